//! One action from the command line: sending it, stopping it, and what its outcome means to a shell script.

use lifeboat_protocol::{Action, ActionId, Observation, Status, api::ActionState};

use super::{
    client::{Answer, Client},
    terminal::{self, tell},
};

/// As `timeout` has it.
const TIMED_OUT: u8 = 124;
/// As Docker has it: the fault is not the command's.
pub const NOT_FINISHED: u8 = 125;

/// An action that the server has accepted.
pub struct Accepted<'a> {
    client: &'a Client,
    path: &'a str,
    pub id: ActionId,
    request: Box<dyn Fn() -> reqwest::RequestBuilder + 'a>,
}

impl<'a> Accepted<'a> {
    pub async fn send(client: &'a Client, path: &'a str, action: &'a Action) -> anyhow::Result<Self> {
        let request = Box::new(client.keyed(path, action));
        let state: ActionState = client.call(|| request().header("prefer", "respond-async")).await?;
        Ok(Self { client, path, id: state.action_id(), request })
    }

    pub async fn outcome(&self) -> anyhow::Result<Observation> {
        let answer: Answer<Observation> = self.client.call(&self.request).await?;
        if self.client.json {
            terminal::print_json(&answer.json)?;
        }
        Ok(answer.value)
    }

    pub async fn cancel(&self) -> anyhow::Result<()> {
        self.client.delete(&format!("{}/{}", self.path, self.id)).await
    }
}

/// Says what the output does not.
pub fn remark_on(observation: &Observation) {
    let notices = observation.recoveries.iter().map(|recovery| &recovery.message);
    notices
        .chain(&observation.notes)
        .chain(observation.error.iter().map(|error| &error.message))
        .for_each(|news| tell(news));
    if observation.oom_killed {
        tell("a process was killed because the sandbox ran out of memory");
    }
    if observation.status == Status::TimedOut {
        tell("the command was stopped at its timeout");
    }
    if observation.truncated {
        let place = observation.log_path.as_ref().map(|path| format!("; more of it is in {path}"));
        tell(&format!("the middle of the output was left out{}", place.unwrap_or_default()));
    }
}

/// `None` while the command is still running.
pub fn exit_code(observation: &Observation) -> Option<u8> {
    match observation.status {
        Status::Running | Status::WaitingForInput => None,
        Status::Completed => Some(observation.exit_code.and_then(|code| code.try_into().ok()).unwrap_or(NOT_FINISHED)),
        Status::TimedOut => Some(TIMED_OUT),
        Status::Failed | Status::Interrupted => Some(NOT_FINISHED),
    }
}
