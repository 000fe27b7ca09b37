//! Carries out one call. Its actions take their ids from the call's place in the log, so a call that is made again
//! after a restart finds their outcomes, and nothing runs twice.

use std::{path::Path, sync::Arc, time::Duration};

use lifeboat_protocol::{
    Action, ActionId, Code, Observation, Result, Status,
    action::{Glob, Grep, Mcp},
    agent::{Answer, Place, ToolKind, ToolOutcome},
    limits::MAX_OUTPUT_BYTES,
    observation::Image,
};
use lifeboat_provider::{Content, ToolCall};
use lifeboat_runtime::Origin;
use serde_json::{Value, json};

use super::arguments::{Invocation, Search, TaskTracker, TrackerCommand, resolve};
use crate::{
    actions::{self, Call, Target},
    agent::{Agent, briefing, clipped, history::History, settings::Settings},
    editor, idempotency,
};

/// The action that does a call's work, as against those that prepare for it.
pub(super) const MAIN: &str = "main";
/// Below this, not even an error message would fit.
const MIN_RESULT_BYTES: usize = 256;
/// How long an interrupt waits for the output of the command that it stops.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

pub struct Workbench<'a> {
    agent: &'a Agent,
    settings: &'a Settings,
    pub(super) history: &'a History,
    target: Target,
    place: Place,
    pub(super) max_bytes: usize,
}

fn origin(agent: &Agent, place: Place, step: &str) -> Origin {
    idempotency::origin(&("tool call", agent.conversation.id, place, step), &())
}

pub(super) fn answer(text: String, details: Value) -> Answer {
    let details = if let Value::Object(details) = details { details } else { Default::default() };
    Answer { content: vec![Content::Text(text)], details, ..Answer::default() }
}

fn picture(image: &Image) -> Content {
    Content::Image(format!("data:{};base64,{}", image.media_type, image.data))
}

impl<'a> Workbench<'a> {
    pub fn new(agent: &'a Agent, settings: &'a Settings, history: &'a History, place: Place) -> Result<Self> {
        let target = Target::conversation(&agent.app, agent.conversation.clone())?;
        let max_bytes = settings.llm.max_message_chars.clamp(MIN_RESULT_BYTES, MAX_OUTPUT_BYTES);
        Ok(Self { agent, settings, history, target, place, max_bytes })
    }

    /// What the model can act on is an outcome, never an error.
    pub async fn perform(&self, call: &ToolCall) -> Result<ToolOutcome> {
        let (tool, invocation) = match resolve(&self.history.briefing.tools, call) {
            Ok(resolved) => resolved,
            Err(error) => return Ok(ToolOutcome::Failed { error: clipped(&error, self.max_bytes) }),
        };
        let answer = match invocation {
            Invocation::Terminal(call) => self.terminal(&call).await?,
            Invocation::FileEditor(request) => self.edit(request).await?,
            Invocation::TaskTracker(call) => self.track(&call),
            Invocation::Glob(search) => self.glob(search).await?,
            Invocation::Grep(search) => self.grep(search).await?,
            Invocation::Think(_) => answer("Noted.".into(), Value::Null),
            Invocation::Finish(finish) => answer(finish.message, Value::Null),
            Invocation::InvokeSkill(skill) => self.load_skill(&skill.name),
            Invocation::Mcp { data } => self.mcp(tool, data).await?,
            Invocation::Client(_) => answer("The call was passed to the user's program.".into(), Value::Null),
        };
        Ok(ToolOutcome::Answered { tool: tool.clone(), answer })
    }

    pub(super) async fn act(&self, step: &str, action: Action) -> Result<Arc<Observation>> {
        let origin = Some(origin(self.agent, self.place, step));
        actions::perform(&self.agent.app, Call { target: self.target.clone(), action, origin, unseen: false }).await
    }

    fn absolute(&self, path: Option<&str>) -> String {
        let base = briefing::working_dir(self.agent);
        path.filter(|path| !path.is_empty()).map(|path| within(&base, path)).unwrap_or(base)
    }

    /// An action's output or its error, with whatever else the model must know of it.
    fn report(&self, observation: &Observation, text: &str, details: Value) -> Answer {
        let error = observation.error.as_ref().map(|error| error.message.as_str());
        let late = (observation.status == Status::TimedOut && error.is_none()).then_some("The call timed out.");
        let partial = observation.truncated.then_some("There is more than is shown.");
        let remarks = late.into_iter().chain(partial).chain(observation.notes.iter().map(String::as_str));
        let text = match error {
            Some(error) if !error.contains(text.trim()) => format!("{text}\n{error}"),
            error => error.unwrap_or(text).to_owned(),
        };
        let mut answer = answer(clipped(&text, self.max_bytes), details);
        answer.content.extend(observation.images.iter().map(picture));
        Answer {
            notice: observation.notice(),
            epilogue: remarks.map(|remark| format!("[{remark}]\n")).collect(),
            is_error: observation.status != Status::Completed,
            ..answer
        }
    }

    async fn edit(&self, mut request: editor::Request) -> Result<Answer> {
        request.path = self.absolute(Some(&request.path));
        let origin = origin(self.agent, self.place, "editor");
        let edited = editor::perform(&self.agent.app, &self.target, Some(origin), &request).await?;
        let details = json!({
            "command": request.command,
            "path": request.path,
            "prev_exist": edited.prev_exist,
            "old_content": edited.old_content,
            "new_content": edited.new_content,
        });
        let mut answer = answer(clipped(&edited.text, self.max_bytes), details);
        answer.content.extend(edited.image.iter().map(picture));
        Ok(Answer { notice: edited.notice, is_error: edited.error.is_some(), ..answer })
    }

    fn track(&self, call: &TaskTracker) -> Answer {
        let tasks = match call.command {
            TrackerCommand::Plan => call.task_list.iter().map(|task| json!(task)).collect(),
            TrackerCommand::View => self.history.tasks.clone(),
        };
        let line = |(number, task): (u32, &Value)| {
            let [status, title, notes] = ["status", "title", "notes"].map(|field| task[field].as_str().unwrap_or(""));
            format!("{number}. [{status}] {title}{}{notes}\n", if notes.is_empty() { "" } else { ": " })
        };
        let text = if tasks.is_empty() {
            "The list is empty.".into()
        } else {
            (1..).zip(&tasks).map(line).collect::<String>()
        };
        answer(clipped(&text, self.max_bytes), json!({"command": call.command, "task_list": tasks}))
    }

    async fn glob(&self, Search { pattern, path, .. }: Search) -> Result<Answer> {
        let folder = self.absolute(path.as_deref());
        // The action's patterns are relative to its folder.
        let relative = pattern.strip_prefix(&format!("{}/", folder.trim_end_matches('/'))).unwrap_or(&pattern);
        let glob = Glob { pattern: relative.to_owned(), path: Some(folder.clone()), user: None };
        let found = self.act(MAIN, Action::Glob(glob)).await?;
        let files: Vec<_> = found.entries.iter().flatten().map(|entry| within(&folder, &entry.path)).collect();
        let text = if files.is_empty() && found.error.is_none() { "No file matches.".into() } else { files.join("\n") };
        let details = json!({"files": files, "pattern": pattern, "search_path": folder, "truncated": found.truncated});
        Ok(self.report(&found, &text, details))
    }

    async fn grep(&self, Search { pattern, path, include }: Search) -> Result<Answer> {
        let folder = self.absolute(path.as_deref());
        let (path, glob) = (Some(folder.clone()), include.clone());
        let grep = Grep { pattern: pattern.clone(), path, glob, ignore_case: true, user: None };
        let found = self.act(MAIN, Action::Grep(grep)).await?;
        let mut files: Vec<_> = found.output.lines().filter_map(file_of).map(|file| within(&folder, file)).collect();
        files.dedup();
        let text = match found.error {
            Some(_) => String::new(),
            None if files.is_empty() => "No line matches.".into(),
            None => format!("In {folder}:\n{}", found.output),
        };
        let details = json!({
            "matches": files,
            "pattern": pattern,
            "search_path": folder,
            "include_pattern": include,
            "truncated": found.truncated,
        });
        Ok(self.report(&found, &text, details))
    }

    fn load_skill(&self, name: &str) -> Answer {
        let skill = self.settings.context.skills.iter().find(|skill| skill.name == name && skill.is_invocable());
        let text = skill.map(|skill| briefing::guidance(name, &skill.content));
        let text = text.unwrap_or_else(|| format!("There is no skill `{name}` to load."));
        Answer { is_error: skill.is_none(), ..answer(text, json!({"skill_name": name})) }
    }

    async fn mcp(&self, kind: &ToolKind, arguments: serde_json::Map<String, Value>) -> Result<Answer> {
        let ToolKind::Mcp { server, tool, .. } = kind.clone() else { return Ok(Answer::default()) };
        let details = json!({"tool_name": tool});
        let call = Mcp { server, tool, arguments: arguments.into_iter().collect(), timeout: None };
        let observation = self.act(MAIN, Action::Mcp(call)).await?;
        Ok(self.report(&observation, &observation.output, details))
    }
}

fn within(folder: &str, path: &str) -> String {
    Path::new(folder).join(path).display().to_string()
}

/// The file of a line `file:number:text`. A file's name may hold colons too.
fn file_of(line: &str) -> Option<&str> {
    let numbered = |rest: &str| rest.split_once(':').is_some_and(|(number, _)| number.parse::<u64>().is_ok());
    line.match_indices(':').find(|(at, _)| numbered(&line[at + 1..])).map(|(at, _)| &line[..at])
}

/// Whether the action that does a call's work has been accepted.
pub async fn has_begun(agent: &Agent, place: Place) -> Result<bool> {
    let (conversation, id) = (&agent.conversation, ActionId(origin(agent, place, MAIN).key));
    match actions::find(&agent.app, conversation.runtime_id, Some(conversation.id), id).await {
        Err(error) if error.code == Code::NotFound => Ok(false),
        found => found.map(|_| true),
    }
}

/// Stops what is under way of an interrupted call, and says how far it got.
pub async fn cancel(agent: &Agent, place: Place) -> String {
    let (app, conversation) = (&agent.app, &agent.conversation);
    let stop = async {
        let id = ActionId(origin(agent, place, MAIN).key);
        let mut flight = actions::find(app, conversation.runtime_id, Some(conversation.id), id).await?;
        flight.cancel(app).await?;
        flight.outcome(app).await
    };
    let advice = "The user interrupted this call. Check what it had done before you repeat it.";
    match tokio::time::timeout(CANCEL_WAIT, stop).await {
        Ok(Ok(observation)) if !observation.output.is_empty() => {
            format!("{}{advice} Its output so far:\n{}", observation.notice(), observation.output)
        }
        Ok(Ok(observation)) => format!("{}{advice}", observation.notice()),
        _ => advice.to_owned(),
    }
}
