//! What a tool has at hand for one call. Its actions take their ids from the call's place in the log, so a call that is
//! made again after a restart finds their outcomes, and nothing runs twice.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use lifeboat_core::{
    actions::{ActionWatch, Call},
    idempotency,
    steps::Steps,
    target::Target,
    wording,
};
use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Result, Status,
    agent::{Answer, Briefing, Place},
    limits::MAX_OUTPUT_BYTES,
    observation::Image,
    text::head_and_tail,
};
use lifeboat_provider::Content;
use lifeboat_runtime::RequestKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Agent, spec::Spec};

/// The action that does a call's work, as against those that prepare for it.
pub(super) const MAIN: &str = "main";
/// Of a file that a tool must have read whole before it changes it.
pub(super) const WHOLE_FILE_BYTES: usize = 8 << 20;
/// Below this, not even an error message would fit.
const MIN_RESULT_BYTES: usize = 256;
/// How long an interrupt waits for the output of the command that it stops.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

/// What a call needs to know of the conversation so far.
pub struct Recalled<'a> {
    pub briefing: &'a Briefing,
    pub tasks: &'a [super::Task],
    /// The terminal's command is running on past the timeout that the model gave it.
    pub overdue: bool,
}

pub struct CallContext<'a> {
    pub(super) agent: &'a Agent,
    target: Target,
    pub(super) place: Place,
    pub(super) spec: &'a Spec,
    pub(super) recalled: Recalled<'a>,
    /// Of the result's text.
    pub(super) max_bytes: usize,
}

fn key_of_step(agent: &Agent, place: Place, step: &str) -> RequestKey {
    idempotency::request_key(&("tool call", agent.conversation.id, place, step), &())
}

/// `details` are stored with it, for clients, and for [`details_of`].
pub(super) fn answer(text: String, details: &impl Serialize) -> Answer {
    let details = if let Value::Object(fields) = json!(details) { fields } else { Default::default() };
    Answer { content: vec![Content::Text(text)], details, ..Answer::default() }
}

pub(super) fn details_of<'a, T: Deserialize<'a>>(answer: &'a Answer) -> Option<T> {
    T::deserialize(&answer.details).ok()
}

pub(super) fn picture(image: &Image) -> Content {
    Content::Image(format!("data:{};base64,{}", image.media_type, image.data))
}

pub(super) fn within(folder: &str, path: &str) -> String {
    PathBuf::from_iter(Path::new(folder).join(path).components()).display().to_string()
}

impl<'a> CallContext<'a> {
    pub fn new(agent: &'a Agent, spec: &'a Spec, recalled: Recalled<'a>, place: Place) -> Result<Self> {
        let target = agent.core.runtimes.target_of(agent.conversation.clone())?;
        let max_bytes = spec.llm.max_message_chars.clamp(MIN_RESULT_BYTES, MAX_OUTPUT_BYTES);
        Ok(Self { agent, target, place, spec, recalled, max_bytes })
    }

    pub(super) async fn act(&self, step: &str, action: Action) -> Result<Arc<Observation>> {
        let request_key = Some(key_of_step(self.agent, self.place, step));
        self.agent.core.actions.perform(Call { target: self.target.clone(), action, request_key, unseen: false }).await
    }

    /// For a part of the call that takes several actions.
    pub(super) fn steps(&self, step: &str) -> Steps {
        Steps::on(self.agent.core.clone(), self.target.clone(), Some(key_of_step(self.agent, self.place, step)))
    }

    /// The working directory if there is no `path`.
    pub(super) fn absolute(&self, path: Option<&str>) -> String {
        let base = self.agent.working_dir();
        path.filter(|path| !matches!(*path, "" | ".")).map(|path| within(&base, path)).unwrap_or(base)
    }

    pub(crate) fn shortened(&self, text: &str) -> String {
        head_and_tail(text, self.max_bytes).text
    }

    /// `text` for an action that went well, else its error; with whatever else the model must know of it.
    pub(super) fn report(&self, observation: &Observation, text: &str, details: &impl Serialize) -> Answer {
        let error = observation.error.as_ref().map(|error| error.message.as_str());
        let late =
            (observation.status == Status::TimedOut && error.is_none()).then(|| "The call timed out.".to_owned());
        let remarks = late.into_iter().chain(wording::omissions(observation)).chain(wording::remarks(observation));
        let mut answer = answer(self.shortened(error.unwrap_or(text)), details);
        answer.content.extend(observation.images.iter().map(picture));
        Answer {
            notice: observation.notice(),
            epilogue: wording::bracketed(remarks),
            is_error: observation.status != Status::Completed,
            ..answer
        }
    }
}

async fn main_action(agent: &Agent, place: Place) -> Result<ActionWatch> {
    let id = ActionId(key_of_step(agent, place, MAIN).key);
    agent.core.actions.find(agent.conversation.runtime_id, Some(agent.conversation.id), id).await
}

/// Whether the action that does a call's work has been accepted.
pub async fn has_begun(agent: &Agent, place: Place) -> Result<bool> {
    match main_action(agent, place).await {
        Err(error) if error.code == Code::NotFound => Ok(false),
        found => found.map(|_| true),
    }
}

/// Stops what is under way of an interrupted call, and says how far it got.
pub async fn cancel(agent: &Agent, place: Place) -> String {
    let stop = async {
        let mut watch = main_action(agent, place).await?;
        watch.cancel().await?;
        watch.outcome().await
    };
    let advice = "The user interrupted this call. Check what it had done before you repeat it.";
    match tokio::time::timeout(CANCEL_WAIT, stop).await {
        Ok(Ok(ended)) if ended.status == Status::Completed => {
            let code = ended.exit_code.map(|code| format!(" with exit code {code}")).unwrap_or_default();
            format!("{}This call had ended{code} when the user interrupted the run.\n{}", ended.notice(), ended.output)
        }
        Ok(Ok(observation)) if !observation.output.is_empty() => {
            format!("{}{advice} Its output so far:\n{}", observation.notice(), observation.output)
        }
        Ok(Ok(observation)) => format!("{}{advice}", observation.notice()),
        _ => advice.to_owned(),
    }
}
