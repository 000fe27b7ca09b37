//! `lifeboat logs`, and how an event reads in a terminal. Only Lifeboat's own words start a line: all else is indented.

use jiff::{Timestamp, tz::TimeZone};
use lifeboat_protocol::{
    Action, Observation, Status,
    agent::{ModelReply, ToolKind, ToolOutcome, ToolResult},
    event::{EventBody, ProviderRetry},
    provider::Content,
    state::ExecutionStatus,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    client::{Client, Entry, Item, Log, short_id},
    terminal::{self, escaped, one_line},
};

#[derive(clap::Args)]
pub struct Logs {
    /// A conversation, or a runtime for its latest active one [default: the latest active of all]
    id: Option<String>,
    /// Go on printing events as they come
    #[arg(long, short)]
    follow: bool,
    /// Start after this event
    #[arg(long, value_name = "SEQ", default_value_t = 0)]
    after: u64,
}

impl Logs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let conversation = client.existing_conversation(self.id.as_deref()).await?;
        if self.follow {
            let mut log = Log::follow(client, conversation.id, self.after).await?;
            loop {
                if let Item::Event(entry) = log.next().await? {
                    print(client, &entry)?;
                }
            }
        }
        let mut after = Some(self.after);
        while let Some(seq) = after {
            let entries;
            (entries, after) = Entry::page(client, conversation.id, seq).await?;
            entries.iter().try_for_each(|entry| print(client, entry))?;
        }
        Ok(())
    }
}

pub fn print(client: &Client, entry: &Entry) -> anyhow::Result<()> {
    if client.json {
        return terminal::print_json(&entry.json);
    }
    let heading = entry.body.as_ref().map_or_else(|| Some(entry.head.kind.clone()), headline);
    let time = local(entry.head.timestamp, "%T");
    let heading = heading.map(|heading| format!("{time} {}\n", one_line(&heading)));
    let details = escaped(&entry.body.as_ref().map(details).unwrap_or_default());
    let lines = details.trim_end().lines().map(|line| format!("         {line}\n"));
    terminal::print(&heading.into_iter().chain(lines).collect::<String>())
}

pub fn local(time: Timestamp, format: &str) -> String {
    time.to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
}

fn word(value: &impl Serialize) -> String {
    json!(value).as_str().unwrap_or_default().replace('_', " ")
}

/// `None` for an event that only adds to the one before it, or that means nothing to a reader.
pub fn headline(body: &EventBody) -> Option<String> {
    let about = |retry: &ProviderRetry| format!("{} ({})", word(&retry.class), retry.reason);
    Some(match body {
        EventBody::Action { action, .. } => match &**action {
            Action::Run(run) => format!("$ {}", run.command.lines().next().unwrap_or_default()),
            Action::Exec(exec) => format!("exec {}", exec.argv.join(" ")),
            Action::Browser(browser) => format!("browser {}", json!(browser.steps)),
            other => {
                let fields = json!(other);
                let subject = ["server", "tool", "job", "pattern", "path", "text"].map(|field| fields[field].as_str());
                [other.kind()].into_iter().chain(subject.into_iter().flatten()).collect::<Vec<_>>().join(" ")
            }
        },
        EventBody::Recovery(attempt) => {
            let count = format!(", retry {} of {}", attempt.attempt, attempt.max_attempts);
            let cause = word(&attempt.cause);
            let method = word(&attempt.method);
            format!("recovery: {cause}, so {method}{}", if attempt.attempt > 0 { &count } else { "" })
        }
        EventBody::Checkpoint { .. } => "checkpoint".to_owned(),
        EventBody::EgressDenied(denial) => format!("refused {}:{}: {}", denial.host, denial.port, denial.reason),
        EventBody::Rewind { to_seq, .. } => format!("rewound to event {to_seq}"),
        EventBody::Error(fatal) => format!("error {}: {}", fatal.code.meaning().name, fatal.message),
        EventBody::RuntimeRecoveryScheduled(retry) => {
            let time = retry.retry_at.map(|time| local(time, "%F %T %Z")).unwrap_or_default();
            format!("retry {} of {} at {time}: {}", retry.attempt, retry.max_attempts, about(retry))
        }
        EventBody::RuntimeRecoveryInjected(retry) => format!("retry {} of {} now", retry.attempt, retry.max_attempts),
        EventBody::RuntimeRecoveryExhausted(retry) => format!("no retries are left: {}", about(retry)),
        EventBody::Message(_) => "user".to_owned(),
        EventBody::ModelReply(reply) if !said(reply).is_empty() => "agent".to_owned(),
        EventBody::ToolResult(result) if !complaint(result).is_empty() => format!("the call of {} failed", result.name),
        EventBody::SystemPrompt(briefing) if !briefing.left_out.is_empty() => "left out".to_owned(),
        EventBody::Hook(run) if run.blocks => format!("a {:?} hook refused", run.point),
        EventBody::Hook(run) if run.error.is_some() => format!("a {:?} hook failed", run.point),
        EventBody::SubAgent(news) => {
            let state = if news.held.is_empty() { "started" } else { "waits for a confirmation" };
            format!("the sub-agent {} ({}) {state}", short_id(news.conversation_id), news.name)
        }
        EventBody::Condensation(_) => "the history was condensed".to_owned(),
        EventBody::Status { execution_status: ExecutionStatus::Running } => return None,
        EventBody::Setting { name, .. } if name == "title" => return None,
        EventBody::Status { execution_status } => format!("status: {}", word(execution_status)),
        EventBody::Setting { name, .. } => format!("setting: {name}"),
        EventBody::Observation { .. }
        | EventBody::ModelReply(_)
        | EventBody::ToolResult(_)
        | EventBody::SystemPrompt(_)
        | EventBody::Hook(_)
        | EventBody::Usage(_)
        | EventBody::Pause
        | EventBody::Interrupt => return None,
    })
}

fn details(body: &EventBody) -> String {
    match body {
        EventBody::Action { action, .. } => match &**action {
            Action::Run(run) => run.command.lines().skip(1).map(|line| format!("> {line}\n")).collect(),
            Action::Python(python) => python.code.lines().map(|line| format!("> {line}\n")).collect(),
            _ => String::new(),
        },
        EventBody::Observation { observation, .. } => outcome(observation),
        EventBody::Error(fatal) => format!("{}\n{}", fatal.detail, fatal.code.meaning().remedy),
        EventBody::Message(message) => words(&message.content),
        EventBody::ModelReply(reply) => said(reply),
        EventBody::ToolResult(result) => complaint(result),
        EventBody::SystemPrompt(briefing) => briefing.left_out.join("\n"),
        EventBody::Hook(run) => run.error.clone().or(run.reason.clone()).unwrap_or_default(),
        EventBody::SubAgent(news) => {
            news.held.iter().map(|call| format!("{} {}\n", call.name, call.arguments)).collect()
        }
        _ => String::new(),
    }
}

fn outcome(observation: &Observation) -> String {
    let Observation { output, stdout, stderr, diff, error, exit_code, status, total_lines, .. } = observation;
    let ending = match (status, error, exit_code, total_lines) {
        (_, Some(error), ..) => format!("[{}]", error.message),
        (Status::Completed, _, _, Some(lines)) => return format!("[{lines} lines]"),
        (Status::Completed, _, None | Some(0), _) => String::new(),
        (Status::Completed, _, Some(code), _) => format!("[exit code {code}]"),
        _ => format!("[{}]", word(status)),
    };
    let notice = observation.notice();
    let parts = [Some(&notice), diff.as_ref().or(Some(output)), stdout.as_ref(), stderr.as_ref(), Some(&ending)];
    parts.into_iter().flatten().filter(|part| !part.is_empty()).map(|part| format!("{}\n", part.trim_end())).collect()
}

fn words(content: &[Content]) -> String {
    let part = |part: &Content| match part {
        Content::Text(text) => format!("{text}\n"),
        Content::Image(_) => "[image]\n".to_owned(),
    };
    content.iter().map(part).collect()
}

/// Its text, thoughts and last words. Its other calls appear as the actions that they cause.
fn said(ModelReply { message, tools, .. }: &ModelReply) -> String {
    let calls = message.tool_calls.iter().zip(tools).filter_map(|(call, tool)| {
        let field = match tool.as_ref()? {
            ToolKind::Think => "thought",
            ToolKind::Finish => "message",
            _ => return None,
        };
        Some(serde_json::from_str::<Value>(&call.arguments).ok()?[field].as_str()?.to_owned())
    });
    [message.text.clone()]
        .into_iter()
        .chain(calls)
        .filter(|part| !part.trim().is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// A command's failure is in its observation already.
fn complaint(result: &ToolResult) -> String {
    match &result.outcome {
        ToolOutcome::Answered { tool, answer } if answer.is_error && *tool != ToolKind::Terminal => {
            words(&answer.content)
        }
        ToolOutcome::Answered { .. } => String::new(),
        ToolOutcome::Failed { error: why } | ToolOutcome::Rejected { reason: why, .. } => why.clone(),
    }
}
