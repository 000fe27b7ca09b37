//! A history's events as the protocol has them: a `BashCommand`, and then one `BashOutput` with all the output.

use std::time::Duration;

use jiff::Timestamp;
use lifeboat_core::{
    command_history::{Command, CommandEvent, CommandHistory, OUTPUT_BYTES, Stage},
    wording,
};
use lifeboat_protocol::{Code, Error, Observation, Result, Status};
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

#[derive(Serialize, ToSchema)]
#[schema(as = v1::BashEvent)]
pub struct BashEvent {
    id: Uuid,
    timestamp: String,
    #[serde(flatten)]
    #[schema(inline)]
    body: Body,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "kind")]
enum Body {
    #[serde(rename = "BashCommand")]
    Command { command: String, cwd: Option<String>, timeout: u64 },
    #[serde(rename = "BashOutput")]
    Output { command_id: Uuid, order: u32, exit_code: i32, stdout: Option<String>, stderr: Option<String> },
    /// Only on the socket, for a frame that is refused.
    #[serde(rename = "BashError")]
    Refusal { code: Code, detail: String },
}

/// An output's id is its command's with the last bit flipped, so either leads to the other.
fn twin(id: Uuid) -> Uuid {
    Uuid::from_u128(id.as_u128() ^ 1)
}

pub fn id_of(event: &CommandEvent) -> Uuid {
    match event.stage {
        Stage::Started => event.command.id,
        Stage::Ended => twin(event.command.id),
    }
}

impl BashEvent {
    pub async fn of(history: &CommandHistory, event: &CommandEvent) -> Result<Self> {
        let command = &event.command;
        let body = match event.stage {
            Stage::Started => Body::Command {
                command: command.request.command.clone(),
                cwd: command.request.cwd.clone(),
                timeout: command.timeout().as_secs(),
            },
            Stage::Ended => output(command, history.hand_over(event).await?.as_deref()),
        };
        Ok(Self { id: id_of(event), timestamp: format!("{:.6}", event.timestamp), body })
    }

    pub async fn find(history: &CommandHistory, id: Uuid) -> Result<Option<Self>> {
        let event = match history.get(id).await? {
            Some(command) => Some(command.start_event()),
            None => history.get(twin(id)).await?.and_then(|command| command.end_event()),
        };
        let Some(event) = event else { return Ok(None) };
        Self::of(history, &event).await.map(Some)
    }

    pub fn refusal(Error { code, detail }: Error) -> Self {
        Self { id: Uuid::new_v4(), timestamp: Timestamp::now().to_string(), body: Body::Refusal { code, detail } }
    }

    /// The bytes of its text.
    pub fn size(&self) -> usize {
        match &self.body {
            Body::Command { command: text, .. } | Body::Refusal { detail: text, .. } => text.len(),
            Body::Output { stdout, stderr, .. } => stdout.iter().chain(stderr).map(String::len).sum(),
        }
    }
}

fn output(command: &Command, outcome: Option<&Observation>) -> Body {
    let expired = || wording::bracketed(["This command's output is older than the server keeps.".to_owned()]);
    let stderr = outcome.map_or_else(expired, |outcome| stderr(outcome, command.timeout()));
    // As Python reports a process's end; -1 if it did not reach one.
    let exit_code = outcome.and_then(|outcome| outcome.signal.map(i32::saturating_neg).or(outcome.exit_code));
    Body::Output {
        command_id: command.id,
        order: 0,
        exit_code: exit_code.unwrap_or(-1),
        stdout: outcome.and_then(|outcome| outcome.stdout.clone()).filter(|text| !text.is_empty()),
        stderr: Some(stderr).filter(|text| !text.is_empty()),
    }
}

/// The protocol has no field for what Lifeboat has to say, and stdout is often parsed.
fn stderr(outcome: &Observation, timeout: Duration) -> String {
    let late = format!("The command timed out after {} seconds.", timeout.as_secs());
    let cut = format!("The middle of the output was left out: {OUTPUT_BYTES} bytes of a stream are kept.");
    let limits = [(outcome.status == Status::TimedOut).then_some(late), outcome.truncated.then_some(cut)];
    let added =
        outcome.notice() + &wording::failure_and_remarks(outcome) + &wording::bracketed(limits.into_iter().flatten());
    wording::followed_by(outcome.stderr.as_deref().unwrap_or_default(), &added)
}
