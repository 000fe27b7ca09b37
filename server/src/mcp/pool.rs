//! The sessions that are open. Each scope has its own, as it has its own shells and secrets.

use std::{collections::HashMap, sync::Arc, time::Duration};

use lifeboat_protocol::{Code, Result, RuntimeId, Scope, message::Secrets};
use lifeboat_runtime::Runtime;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{config::Server, session::Session, wire::Health};
use crate::app::App;

/// For a start that nobody asked for. Calls to that server wait behind it.
const UNASKED_START: Duration = Duration::from_secs(30);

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

/// All that a session depends on: when it changes, the server is started anew.
#[derive(Clone, PartialEq)]
pub struct Launch {
    pub server: Server,
    /// Those in a stdio server's environment.
    exported: Secrets,
}

impl Launch {
    pub async fn find(app: &App, runtime: RuntimeId, scope: Scope, name: &str) -> Result<Self> {
        let mut servers = super::servers(app, runtime, scope).await?.0;
        let Some(server) = servers.remove(name) else {
            let known = Vec::from_iter(servers.into_keys()).join(", ");
            let known = if known.is_empty() { "none is registered".into() } else { format!("there are: {known}") };
            return Err(Code::McpUnknownServer.because(format!("there is no MCP server `{name}`; {known}")));
        };
        let secrets = app.secrets.values(runtime, scope);
        let server = server.filled_in(&secrets);
        Ok(Self { exported: if matches!(server, Server::Stdio { .. }) { secrets } else { Secrets::new() }, server })
    }
}

pub struct Seat<'a> {
    pub runtime: &'a Runtime,
    pub scope: Scope,
    pub name: &'a str,
}

impl Pool {
    /// Also says whether a working session was replaced, and its state lost.
    pub async fn session(&self, seat: &Seat<'_>, launch: Launch, health: Arc<Health>) -> Result<(Arc<Session>, bool)> {
        let slot = self.slot(seat);
        let mut slot = slot.lock().await;
        slot.take_if(|open| !open.session.is_open());
        let replaced = slot.take_if(|open| open.launch != launch).is_some();
        let open = match slot.take() {
            Some(open) => open,
            None => {
                let session = Session::open(seat.runtime, seat.scope, launch.server.clone(), health).await?;
                Open { session: Arc::new(session), launch }
            }
        };
        Ok((slot.insert(open).session.clone(), replaced))
    }

    /// The next call starts another. Calls under way keep this one until they end.
    pub fn discard(&self, seat: &Seat<'_>, session: &Arc<Session>) {
        // If it is locked, another is being started already.
        if let Ok(mut slot) = self.slot(seat).try_lock() {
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

    fn slot(&self, Seat { runtime, scope, name }: &Seat<'_>) -> Slot {
        self.0.lock().entry(runtime.id()).or_default().entry((*scope, (*name).to_owned())).or_default().clone()
    }
}

/// For each runtime that becomes ready, starts the servers that ended with its last link. Runs for ever.
pub async fn revive(app: Arc<App>, mut readied: mpsc::UnboundedReceiver<RuntimeId>) {
    while let Some(runtime) = readied.recv().await {
        let slots = app.mcp.0.lock().get(&runtime).cloned().unwrap_or_default();
        for ((scope, name), slot) in slots {
            let app = app.clone();
            tokio::spawn(tokio::time::timeout(UNASKED_START, async move {
                let ended = slot.lock().await.as_ref().and_then(|open| open.session.health().ended.get().cloned());
                if ended.is_some_and(|why| why.code == Code::CutOff) {
                    let launch = Launch::find(&app, runtime, scope, &name).await?;
                    let seat = Seat { runtime: &app.runtimes.get(runtime)?, scope, name: &name };
                    // If this fails, the next call tries again, and reports why.
                    app.mcp.session(&seat, launch, Arc::default()).await?;
                }
                Result::<()>::Ok(())
            }));
        }
    }
}
