//! What a runtime is made from, and its first record.

use std::sync::Arc;

use jiff::Timestamp;
use lifeboat_history::PinnedStep;
use lifeboat_protocol::{
    ConversationId, Result,
    state::{RuntimeSpec, RuntimeStatus},
};
use uuid::Uuid;

use crate::{Checkpoint, Record, RequestKey, engine::Membership, world::World};

#[derive(Default)]
pub struct Blueprint {
    pub spec: RuntimeSpec,
    pub fork_of: Option<ForkSource>,
    pub request_key: Option<RequestKey>,
    pub owner: Option<ConversationId>,
    pub membership: Option<Membership>,
}

#[derive(Clone)]
pub enum ForkSource {
    Step {
        step: Arc<PinnedStep>,
        /// The name of its image.
        image: String,
        /// As `Record::has_own_root`.
        has_own_root: bool,
    },
    /// One that release 0.1.0 kept in the engine.
    Checkpoint(Box<Checkpoint>),
}

impl World {
    /// The record of a runtime that has nothing in the engine yet.
    pub(crate) async fn new_record(
        &self,
        Blueprint { spec, fork_of, request_key, owner, membership }: &Blueprint,
    ) -> Result<Record> {
        let configured = self.settings.default_image.as_deref();
        let image = match (fork_of, spec.image.as_deref()) {
            (Some(ForkSource::Checkpoint(checkpoint)), _) => checkpoint.image.clone(),
            (Some(ForkSource::Step { image, .. }), _) => image.clone(),
            (None, Some(named)) if Some(named) != configured => named.to_owned(),
            (None, _) => self.engine.default_image(configured).await?,
        };
        let id = Uuid::now_v7();
        let (history_space, has_parents_root) = match fork_of {
            None => (Some(id), false),
            Some(ForkSource::Step { step, has_own_root, .. }) => (Some(step.space), *has_own_root),
            Some(ForkSource::Checkpoint(_)) => (None, false),
        };
        Ok(Record {
            engine: Some(self.engine_identity().await?),
            id: id.into(),
            created_at: Timestamp::now(),
            request_key: *request_key,
            owner: *owner,
            image,
            last_used: None,
            spec: spec.clone(),
            layout: Default::default(),
            membership: membership.clone(),
            is_entrypoint_held: membership.is_some(),
            status: RuntimeStatus::Creating,
            container: String::new(),
            generation: 0,
            life: String::new(),
            epoch: String::new(),
            claims: None,
            saved_image: None,
            history_space,
            has_inherited_root: has_parents_root && spec.read_only,
            has_own_work: false,
            rewinding: None,
            keyed_rewinds: Vec::new(),
            successor: None,
            former_engines: Vec::new(),
            unreported_restoration: Default::default(),
            unknown_work: None,
            unreported_losses: Vec::new(),
            unreported_replacement: None,
            notices: Default::default(),
            recoveries: 0,
            last_recovery: None,
        })
    }
}
