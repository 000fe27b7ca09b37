//! Keys for creating requests whose clients send none, send equal ones side by side, and resend after a failure.
//!
//! What a request has made stays unclaimed until its answer leaves. If it fails, its client hangs up or its server dies
//! before that, the next equal request takes its key, and so finds the same thing. Nobody has had that yet.

use std::time::Duration;

use jiff::Timestamp;
use lifeboat_protocol::Result;
use lifeboat_runtime::RequestKey;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;

use crate::{Core, documents::Kind};

const UNANSWERED: Kind<Unanswered> = Kind::named("unanswered creation");
/// Longer than any client goes on resending.
const KEPT: Duration = Duration::from_secs(900);

#[derive(Serialize, Deserialize)]
struct Unanswered {
    request_key: RequestKey,
    expires: Timestamp,
}

pub struct Creation {
    pub request_key: RequestKey,
    /// `None` if the client sent a key.
    turn: Option<OwnedMutexGuard<()>>,
}

impl Creation {
    pub async fn begin(core: &Core, sent: Option<RequestKey>, fingerprint: Uuid) -> Result<Self> {
        if let Some(request_key) = sent {
            return Ok(Self { request_key, turn: None });
        }
        let _choosing = core.turns.take(fingerprint).await;
        let now = Timestamp::now();
        let mut abandoned = core.documents.list(&UNANSWERED, "").await?;
        abandoned.retain(|earlier| !core.turns.is_taken(earlier.request_key.key));
        let (expired, recent): (Vec<_>, Vec<_>) = abandoned.into_iter().partition(|earlier| earlier.expires < now);
        let equal = recent.iter().map(|earlier| earlier.request_key).find(|it| it.fingerprint == fingerprint);
        let request_key = equal.unwrap_or(RequestKey { key: Uuid::now_v7(), fingerprint });
        let turn = Some(core.turns.take(request_key.key).await);
        let mut changes = Vec::from_iter(expired.iter().map(|earlier| UNANSWERED.delete(earlier.request_key.key)));
        changes.push(UNANSWERED.put(request_key.key, None, &Unanswered { request_key, expires: now + KEPT })?);
        core.documents.commit(changes).await?;
        Ok(Self { request_key, turn })
    }

    /// The answer may leave only once this has succeeded. Otherwise two callers could get the same thing.
    pub async fn answer(self, core: &Core) -> Result<()> {
        if self.turn.is_some() {
            // No equal request may be between its look at the store and its look at the turns.
            let _choosing = core.turns.take(self.request_key.fingerprint).await;
            core.documents.commit(vec![UNANSWERED.delete(self.request_key.key)]).await?;
        }
        Ok(())
    }
}
