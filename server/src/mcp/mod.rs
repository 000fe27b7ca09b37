//! The `mcp` and `mcp_tools` actions. Stdio servers run in the sandbox; HTTP servers are called from here.
//!
//! Servers are registered for a scope, and stored sealed. A conversation also has its runtime's, and its own win.
//! These actions have no journal: one that a failure cuts off is `interrupted`, and is never sent again.

mod call;
mod config;
mod outcome;
mod pool;
mod session;
mod wire;

use std::sync::Arc;

use lifeboat_protocol::{Action, Code, Error, Observation, Result, RuntimeId, Scope};
use lifeboat_runtime::{Runtime, Submission, Ticket};
use lifeboat_store::Write;
use uuid::Uuid;

use self::call::Call;
pub use self::{
    config::Servers,
    pool::{Pool, revive},
};
use crate::{actions::Target, app::App, vault::Sealed};

const DOCUMENT: &str = "mcp_servers";

fn failed(why: impl std::fmt::Display) -> Error {
    Code::McpFailed.because(why)
}

/// Replaces the target's own servers. Each starts at its first call; one that is unchanged goes on running.
pub async fn register(app: &App, target: &Target, servers: &Servers) -> Result<()> {
    let owner = target.owner();
    // Servers that another key sealed can still be replaced.
    let before = stored(app, owner).await.unwrap_or_default();
    target.commit(app, document(app, owner, servers)?).await?;
    app.mcp.close(target.runtime.id(), target.scope(), |name| before.0.get(name) != servers.0.get(name));
    Ok(())
}

/// The write that makes these the servers of a runtime or a conversation.
pub fn document(app: &App, owner: Uuid, servers: &Servers) -> Result<Write> {
    Write::document(DOCUMENT, owner, Some(owner), &app.vault.seal_json(servers)?)
}

/// For a creating request, whose repeat must finish what the first left undone, and undo nothing.
pub async fn register_first(app: &App, target: &Target, servers: &Servers) -> Result<()> {
    match app.store.document::<Sealed>(DOCUMENT, &target.owner().to_string()).await? {
        None => register(app, target, servers).await,
        Some(_) => Ok(()),
    }
}

/// Those that the scope can call.
pub async fn servers(app: &App, runtime: RuntimeId, scope: Scope) -> Result<Servers> {
    let mut servers = stored(app, runtime.0).await?;
    if let Some(conversation) = scope {
        servers.0.extend(stored(app, conversation.0).await?.0);
    }
    Ok(servers)
}

async fn stored(app: &App, owner: Uuid) -> Result<Servers> {
    let sealed: Option<Sealed> = app.store.document(DOCUMENT, &owner.to_string()).await?;
    let opened = sealed.map_or(Ok(Servers::default()), |sealed| app.vault.open_json(&sealed));
    opened.map_err(|error| error.code.because(format!("the list of MCP servers cannot be read: {error}")))
}

pub fn serves(action: &Action) -> bool {
    matches!(action, Action::Mcp(_) | Action::McpTools(_))
}

/// As [`Runtime::submit`], for an action that this module [`serves`].
pub fn submit(app: &Arc<App>, runtime: &Runtime, submission: Submission) -> Ticket {
    let (app, on, Submission { id, scope, action, .. }) = (app.clone(), runtime.clone(), submission.clone());
    runtime.run_errand(submission, |cancelled| async move {
        let mut call = match Call::new(&app, &on, scope, &action) {
            Ok(call) => call,
            Err(error) => return Observation::failed(id, error),
        };
        let (answer, masker) = (call.answer(&cancelled).await, app.secrets.masker(on.id()));
        let observation = match answer {
            Ok(result) => outcome::of_answer(id, &action, result, &masker),
            Err(error) => outcome::of_error(id, error, &masker),
        };
        Observation { attempts: call.attempts.max(1), notes: call.notes, ..observation }
    })
}

/// For an action that an earlier server accepted, and so may have sent.
pub fn take_over(app: &Arc<App>, runtime: &Runtime, submission: Submission) -> Ticket {
    if submission.action.only_reads() {
        return submit(app, runtime, submission);
    }
    let outcome = outcome::of_error(submission.id, call::cut_off("Lifeboat stopped"), &Default::default());
    runtime.run_errand(submission, |_| async { outcome })
}
