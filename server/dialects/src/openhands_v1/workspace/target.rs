//! Where a request works, and how it runs one of our scripts there.

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};
use lifeboat_core::{
    command_history::{CommandHistories, CommandHistory},
    steps::{Steps, succeeded},
    target::Target,
};
use lifeboat_http::{App, Caller, Input, Path, PathValues, Problem, Reply};
use lifeboat_protocol::{
    Action, Code, ConversationId, Observation, Result,
    action::{Exec, Replay},
};
use serde::Deserialize;

/// The list of changes in a very large repository fits.
const SCRIPT_OUTPUT_BYTES: usize = 16 << 20;
/// OpenHands' client gives up after a minute.
const SCRIPT_SECONDS: f64 = 55.0;

/// Its actions are the runtime's own, so they never enter a conversation's log.
pub struct Workspace {
    pub steps: Steps,
    /// Of the conversation in the path, else of the runtime.
    pub history: CommandHistory,
    /// The conversation's; otherwise the runtime's applies.
    pub working_dir: Option<String>,
}

#[derive(Deserialize)]
struct InPath {
    id: Option<ConversationId>,
}

/// The last part of a path, which may also name a conversation.
#[derive(Deserialize)]
pub struct Item<T> {
    pub item: T,
}

impl<T> PathValues for Item<T> {}

impl Input for Workspace {}

impl FromRequestParts<Arc<App>> for Workspace {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        let Path(InPath { id }) = Path::from_request_parts(parts, app).await?;
        Ok(Self::of(&caller, id, parts).await?)
    }
}

impl Workspace {
    pub async fn of(caller: &Caller, conversation: Option<ConversationId>, parts: &Parts) -> Result<Self> {
        let histories = parts.extensions.get::<CommandHistories>();
        let histories = histories.ok_or_else(|| Code::Internal.because("the route has no history of commands"))?;
        let target = match conversation {
            Some(id) => caller.conversation_target(id).await?,
            None => Target::runtime(caller.addressed_runtime().await?),
        };
        let state = target.conversation.as_ref().map(|conversation| conversation.snapshot().state);
        Ok(Self {
            steps: Steps::new(caller.core().clone(), target.runtime.clone(), None),
            history: histories.of(caller.core().clone(), target),
            working_dir: state.and_then(|state| state.workspace.get("working_dir")?.as_str().map(str::to_owned)),
        })
    }

    /// For an action that may safely run twice, and whose outcome no model reads.
    pub async fn act(&self, action: Action) -> Result<Arc<Observation>> {
        let observation = self.steps.unseen(action.kind(), action).await?;
        succeeded(&observation).map(|()| observation)
    }

    /// What a script of ours prints. A caller's text reaches it only as `arguments`, never as code.
    pub async fn script(&self, script: &str, arguments: &[&str]) -> Result<String> {
        let exec = Exec {
            argv: script_argv(script, arguments),
            cwd: self.working_dir.clone(),
            timeout: Some(SCRIPT_SECONDS),
            max_output_bytes: Some(SCRIPT_OUTPUT_BYTES),
            replay: Some(Replay::Always),
            ..Exec::default()
        };
        let ended = self.act(Action::Exec(exec)).await?;
        match ended.exit_code {
            _ if ended.truncated => {
                Err(Code::TooLarge.because(format!("the answer is over {SCRIPT_OUTPUT_BYTES} bytes")))
            }
            Some(0) => Ok(ended.stdout.clone().unwrap_or_default()),
            Some(_) => Err(Code::IoError.because(ended.stderr.as_deref().unwrap_or_default().trim())),
            None => Err(Code::IoError.because(format!("there was no answer within {SCRIPT_SECONDS} seconds"))),
        }
    }
}

pub fn script_argv(script: &str, arguments: &[&str]) -> Vec<String> {
    ["/bin/sh", "-c", script, "sh"].iter().chain(arguments).map(|word| (*word).to_owned()).collect()
}
