//! The `mcp` and `mcp_tools` actions. Stdio servers run in the sandbox; HTTP servers are called from here.
//!
//! Servers are registered for a scope, and stored sealed. A conversation also has its runtime's, and its own win.
//! These actions have no journal: one that a failure cuts off is `interrupted`, and is never sent again.

mod call;
mod config;
mod editors;
mod outcome;
mod pool;
mod registry;
mod session;
mod streamable;
mod variables;
mod wire;

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::{Action, Observation, Result, RuntimeId, Scope, action::McpTools};
use lifeboat_runtime::{Manager, PendingOutcome, Runtime, Submission};
use lifeboat_store::{Store, Write};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::mpsc, time::Instant};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use self::{
    call::Call,
    pool::{Pool, SessionKey},
    registry::Registry,
};
pub use self::{
    config::Servers,
    editors::{CONFIG_BYTES, is_enabled, listed_servers},
};
use crate::{secrets::Secrets, target::Target, vault::Vault};

/// For a start that nobody asked for. Calls to that server wait behind it.
const UNASKED_START: Duration = Duration::from_secs(30);

pub struct Mcp {
    registry: Registry,
    pool: Pool,
    /// When servers were last registered, for any scope.
    registered: Mutex<Option<Instant>>,
}

impl Mcp {
    pub(crate) fn new(store: Arc<Store>, vault: Arc<Vault>, secrets: Arc<Secrets>) -> Self {
        Self { registry: Registry { store, vault, secrets }, pool: Pool::default(), registered: Mutex::default() }
    }

    /// Ends the servers of a conversation, or with no scope those of a runtime and all its conversations.
    pub(crate) fn close(&self, runtime: RuntimeId, scope: Scope) {
        self.pool.close(runtime, scope, |_| true);
    }

    /// Replaces the target's own servers. Each starts at its first call; one that is unchanged goes on running.
    pub async fn register(&self, target: &Target, servers: &Servers) -> Result<()> {
        let owner = target.owner();
        // Servers that another key sealed can still be replaced.
        let before = self.registry.own_servers(owner).await.unwrap_or_default();
        target.commit(&self.registry.store, self.document(owner, servers)?).await?;
        self.pool.close(target.runtime.id(), target.scope(), |name| before.0.get(name) != servers.0.get(name));
        *self.registered.lock() = Some(Instant::now());
        Ok(())
    }

    /// The write that makes these the servers of a runtime or a conversation.
    pub(crate) fn document(&self, owner: Uuid, servers: &Servers) -> Result<Write> {
        self.registry.document(owner, servers)
    }

    /// For a creating request, whose repeat must finish what the first left undone, and undo nothing.
    pub(crate) async fn register_first(&self, target: &Target, servers: &Servers) -> Result<()> {
        if self.registry.has_list(target.owner()).await? { Ok(()) } else { self.register(target, servers).await }
    }

    /// Those that the scope can call.
    pub async fn servers(&self, runtime: RuntimeId, scope: Scope) -> Result<Servers> {
        self.registry.servers(runtime, scope).await
    }

    /// Whether the tools that the target can call may be others than at `since`.
    pub fn has_news(&self, runtime: RuntimeId, scope: Scope, since: Instant) -> bool {
        let registered = *self.registered.lock();
        registered.max(self.pool.tools_changed(runtime, scope)) >= Some(since)
    }

    /// The `result` that `mcp_tools` would have. It is no action, so nothing of it is stored.
    pub async fn tools(&self, target: &Target, request: McpTools) -> Result<Value> {
        let action = Action::McpTools(request);
        let mut call = Call::new(&self.registry, &self.pool, &target.runtime, target.scope(), &action)?;
        let listing = call.answer(&CancellationToken::new()).await?;
        let masker = self.registry.secrets.output_masker(target.runtime.id(), target.scope());
        Ok(outcome::of_answer(Default::default(), &action, listing, &masker).result.unwrap_or_default())
    }

    /// For each runtime that becomes ready, starts the servers that ended with its last link. Runs for ever.
    pub(crate) async fn revive(
        self: Arc<Self>,
        manager: Arc<Manager>,
        mut readied: mpsc::UnboundedReceiver<RuntimeId>,
    ) {
        while let Some(id) = readied.recv().await {
            let Ok(runtime) = manager.get(id) else { continue };
            for (scope, name) in self.pool.servers_of(id) {
                // If this fails, the next call tries again, and reports why.
                tokio::spawn(tokio::time::timeout(UNASKED_START, self.clone().restart(runtime.clone(), scope, name)));
            }
        }
    }

    async fn restart(self: Arc<Self>, runtime: Runtime, scope: Scope, name: String) -> Result<()> {
        let key = SessionKey { runtime: &runtime, scope, name: &name };
        if self.pool.was_cut_off(&key).await {
            let launch = self.registry.launch(runtime.id(), scope, &name).await?;
            self.pool.session(&key, launch, Arc::default()).await?;
        }
        Ok(())
    }

    /// As [`Runtime::submit`], for `mcp` and `mcp_tools`.
    pub(crate) fn submit(self: &Arc<Self>, runtime: &Runtime, submission: Submission) -> PendingOutcome {
        let mcp = self.clone();
        let on = runtime.clone();
        let Submission { id, scope, action, .. } = submission.clone();
        runtime.run_server_action(submission, |cancelled| async move {
            let mut call = match Call::new(&mcp.registry, &mcp.pool, &on, scope, &action) {
                Ok(call) => call,
                Err(error) => return Observation::failed(id, error),
            };
            let answer = call.answer(&cancelled).await;
            let masker = mcp.registry.secrets.output_masker(on.id(), scope);
            let mut observation = match answer {
                Ok(result) => outcome::of_answer(id, &action, result, &masker),
                Err(error) => outcome::of_error(id, error, &masker),
            };
            call.remarks.into_iter().for_each(|remark| observation.remark(remark));
            Observation { attempts: call.attempts.max(1), ..observation }
        })
    }

    /// For an action that an earlier server accepted, and so may have sent.
    pub(crate) fn take_over(self: &Arc<Self>, runtime: &Runtime, submission: Submission) -> PendingOutcome {
        if submission.action.nature().is_safe_to_repeat() {
            return self.submit(runtime, submission);
        }
        let outcome = outcome::of_error(submission.id, call::in_doubt("Lifeboat stopped"), &Default::default());
        runtime.run_server_action(submission, |_| async { outcome })
    }
}
