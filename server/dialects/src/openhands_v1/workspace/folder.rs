//! Readies an agent's working directory as front-ends expect it: an empty one becomes a repository, so that its changes
//! can be listed, and a repository gives a worktree if one is asked for.

use std::time::Duration;

use lifeboat_core::steps::{Steps, succeeded};
use lifeboat_protocol::{
    Action, Code, ConversationId, Result,
    action::{Exec, Replay},
};

use super::target::script_argv;

const SCRIPT: &str = include_str!("folder.sh");
/// A large repository takes a while to check out.
const SECONDS: f64 = 600.0;
/// A conversation is made even if its runtime is away.
const PLAIN_WAIT: Duration = Duration::from_secs(5);

/// Gives the folder to work in instead, if there is one.
pub async fn ready(steps: &Steps, folder: &str, worktree_for: Option<ConversationId>) -> Result<Option<String>> {
    let argv = script_argv(SCRIPT, &[folder, &worktree_for.map(|id| id.to_string()).unwrap_or_default()]);
    let exec = Exec { argv, timeout: Some(SECONDS), replay: Some(Replay::Always), ..Exec::default() };
    let running = steps.unseen("folder", Action::Exec(exec));
    if worktree_for.is_none() {
        let _ = tokio::time::timeout(PLAIN_WAIT, running).await;
        return Ok(None);
    }
    let ended = running.await?;
    succeeded(&ended)?;
    if ended.exit_code != Some(0) {
        let why = ended.stderr.as_deref().unwrap_or_default().trim();
        return Err(Code::IoError.because(format!("worktree: none could be made of {folder}: {why}")));
    }
    Ok(ended.stdout.clone().filter(|folder| !folder.is_empty()))
}
