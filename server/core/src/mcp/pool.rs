//! The sessions that are open. Each scope has its own, as it has its own shells and secrets.

use std::{collections::HashMap, sync::Arc};

use lifeboat_protocol::{Code, Remark, Result, RuntimeId, Scope};
use lifeboat_runtime::Runtime;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{registry::Launch, session::Session, wire::Health};

/// Locked while its server starts, so that it starts once.
type Slot = Arc<tokio::sync::Mutex<Option<Open>>>;
/// By scope and server's name.
type Slots = HashMap<(Scope, String), Slot>;

#[derive(Default)]
pub struct Pool(Mutex<HashMap<RuntimeId, Slots>>);

struct Open {
    session: Arc<Session>,
    launch: Launch,
}

impl Open {
    fn was_cut_off(&self) -> bool {
        self.session.health().ended.get().is_some_and(|why| why.code == Code::CutOff)
    }
}

/// Which server a session is with, and for whom.
pub struct SessionKey<'a> {
    pub runtime: &'a Runtime,
    pub scope: Scope,
    pub name: &'a str,
}

impl Pool {
    /// Also says why an earlier session, with its state, is gone.
    pub async fn session(
        &self,
        key: &SessionKey<'_>,
        launch: Launch,
        health: Arc<Health>,
    ) -> Result<(Arc<Session>, Option<Remark>)> {
        let slot = self.slot(key);
        let mut slot = slot.lock().await;
        let why_new = match &*slot {
            None => None,
            // The notice of the recovery says so.
            Some(open) if open.was_cut_off() => None,
            Some(open) if !open.session.is_open() => Some(Remark::McpSessionRenewed),
            Some(open) if !open.launch.is_like(&launch) => Some(Remark::McpServerRestarted),
            Some(open) => return Ok((open.session.clone(), None)),
        };
        *slot = None;
        let transport = launch.transport(key.runtime, key.scope).await?;
        let session = Arc::new(Session::open(key.runtime, key.scope, &transport, health).await?);
        *slot = Some(Open { session: session.clone(), launch });
        Ok((session, why_new))
    }

    /// The next call starts another. Calls under way keep this one until they end.
    pub fn discard(&self, key: &SessionKey<'_>, session: &Arc<Session>) {
        // If it is locked, another is being started already.
        if let Ok(mut slot) = self.slot(key).try_lock() {
            slot.take_if(|open| Arc::ptr_eq(&open.session, session));
        }
    }

    /// Ends the chosen servers of a conversation, or with no scope those of a runtime and all its conversations.
    pub fn close(&self, runtime: RuntimeId, scope: Scope, chosen: impl Fn(&str) -> bool) {
        let mut runtimes = self.0.lock();
        let Some(mut slots) = runtimes.remove(&runtime) else { return };
        slots.retain(|(of, name), _| !((scope.is_none() || scope == *of) && chosen(name)));
        runtimes.extend((!slots.is_empty()).then_some((runtime, slots)));
    }

    /// The scope and the name of each server that has been called in the runtime.
    pub fn servers_of(&self, runtime: RuntimeId) -> Vec<(Scope, String)> {
        self.0.lock().get(&runtime).into_iter().flat_map(Slots::keys).cloned().collect()
    }

    /// When the tools of one of the scope's servers may last have changed.
    pub fn tools_changed(&self, runtime: RuntimeId, scope: Scope) -> Option<Instant> {
        let runtimes = self.0.lock();
        let slots = runtimes.get(&runtime)?.iter().filter(|((of, _), _)| *of == scope);
        slots.filter_map(|(_, slot)| *slot.try_lock().ok()?.as_ref()?.session.health().tools_changed.lock()).max()
    }

    /// Whether its session ended with the link to the sandbox.
    pub async fn was_cut_off(&self, key: &SessionKey<'_>) -> bool {
        let slot = self.slot(key);
        let open = slot.lock().await;
        open.as_ref().is_some_and(Open::was_cut_off)
    }

    fn slot(&self, SessionKey { runtime, scope, name }: &SessionKey<'_>) -> Slot {
        self.0.lock().entry(runtime.id()).or_default().entry((*scope, (*name).to_owned())).or_default().clone()
    }
}
