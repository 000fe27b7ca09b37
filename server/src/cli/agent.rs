//! `lifeboat agent`: a run with nobody at the keyboard. The run is the server's, and outlives this command.

use anyhow::{Context, ensure};
use lifeboat_protocol::{Code, event::EventBody, state::ExecutionStatus};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    client::{Client, Item, Kind, Log, Target, briefly, is_refusal},
    events, images,
    objects::{Spec, amount},
    terminal::{self, Signalled, Signals, tell},
};

const TASK_BYTES: usize = 4 << 20;
const TOOLS: [&str; 5] = ["terminal", "file_editor", "task_tracker", "glob", "grep"];
/// For a run that stopped with no error. A wrong flag is 2.
const UNFINISHED: u8 = 3;

#[derive(clap::Args)]
pub struct Agent {
    /// What to do, or - to read that from stdin. With --resume it is a further message
    #[arg(required_unless_present = "resume")]
    task: Option<String>,
    /// Go on with this conversation, which is stuck, has failed, is paused or is still running
    #[arg(long, value_name = "ID", conflicts_with_all = ["sandbox", "max_iterations", "budget"])]
    resume: Option<String>,
    /// Such as anthropic/claude-sonnet-4-5. Its key is LLM_API_KEY. [default: LLM_MODEL]
    #[arg(long)]
    model: Option<String>,
    /// The provider's address, if it is not the usual one
    #[arg(long, value_name = "URL", env = "LLM_BASE_URL", hide_env_values = true)]
    base_url: Option<String>,
    /// Stop after this many replies of the model [default: 500]
    #[arg(long, value_name = "N")]
    max_iterations: Option<u32>,
    /// Stop once a run has cost this much
    #[arg(long, value_name = "DOLLARS", value_parser = amount)]
    budget: Option<f64>,
    /// The runtime to work in [default: the default runtime, or a new one if any of its flags is given]
    #[arg(long = "in", value_name = "ID")]
    sandbox: Option<String>,
    #[command(flatten)]
    runtime: Spec,
}

impl Agent {
    pub async fn run(self, client: &Client, signals: &mut Signals) -> anyhow::Result<u8> {
        let new_id = Uuid::new_v4();
        let (conversation, after) = match signals.race(self.begin(client, new_id)).await {
            Err(error) if error.is::<Signalled>() && self.resume.is_none() => {
                // The server goes on creating it.
                tell(&format!(
                    "if the conversation {new_id} appears in `lifeboat ls`, it is yours to resume or remove"
                ));
                return Err(error);
            }
            begun => begun?,
        };
        let (id, path) = (conversation.id(), conversation.path());
        tell(&format!("conversation {id}"));
        let ended = signals.race(follow(client, &conversation, after)).await;
        if ended.as_ref().is_err_and(|error| error.is::<Signalled>()) {
            let _ = signals.race(briefly(client.post(&format!("{path}/interrupt"), &json!({})))).await;
        }
        if !matches!(ended, Ok(0)) {
            tell(&format!("to go on: lifeboat agent --resume {id}"));
        }
        ended
    }

    /// Also gives the last event that is not this run's.
    async fn begin(&self, client: &Client, new_id: Uuid) -> anyhow::Result<(Target, u64)> {
        let is_new = self.runtime != Spec::default();
        let has_place = self.resume.is_some() || self.sandbox.is_some();
        ensure!(!(is_new && has_place), "a new runtime's flags cannot be given with --resume or --in");
        let task = match self.task.as_deref() {
            Some("-") => Some(terminal::read_text(TASK_BYTES).await?),
            task => task.map(str::to_owned),
        };
        ensure!(task.as_ref().is_none_or(|task| !task.trim().is_empty()), "the task is empty");
        let message =
            task.map(|task| json!({"role": "user", "content": [{"type": "text", "text": task}], "run": true}));
        if let Some(reference) = &self.resume {
            let conversation = client.find(reference, &[Kind::Conversation]).await?;
            self.resume(client, &conversation, message).await?;
            let after = conversation.last_seq();
            return Ok((conversation, after));
        }
        let llm = self.llm().context("name a model with --model or LLM_MODEL, and put its key in LLM_API_KEY")?;
        let agent = json!({"llm": llm, "tools": TOOLS.map(|name| json!({"name": name}))});
        let mut request = json!({"conversation_id": new_id, "agent": agent, "initial_message": message, "max_budget_per_run": self.budget});
        if let Some(most) = self.max_iterations {
            request["max_iterations"] = most.into();
        }
        match is_new {
            true => request["runtime"] = self.runtime.to_json(client).await?,
            false => request["runtime_id"] = client.sandbox(self.sandbox.as_deref()).await?.runtime_id().into(),
        }
        let creation = client.post("/api/conversations", &request);
        let object = images::while_pulling(client, "Starting", request["runtime"]["image"].as_str(), creation).await?;
        Ok((Target { kind: Kind::Conversation, object }, 0))
    }

    async fn resume(&self, client: &Client, conversation: &Target, message: Option<Value>) -> anyhow::Result<()> {
        let (path, status) = (conversation.path(), status_of(&conversation.object)?);
        ensure!(!conversation.object["agent"].is_null(), "the conversation {} has no agent", conversation.id());
        if let Some(llm) = self.llm().filter(|_| self.model.is_some() || status == ExecutionStatus::Error) {
            client.post(&format!("{path}/switch_llm"), &json!({"llm": llm})).await?;
        }
        let resumed = match message {
            Some(message) => client.post(&format!("{path}/events"), &message).await,
            // `run` would allow the calls, which nobody has seen here.
            None if status == ExecutionStatus::WaitingForConfirmation => return Ok(()),
            None => client.post(&format!("{path}/run"), &json!({})).await,
        };
        resumed.map(drop).or_else(|error| if is_refusal(&error, Code::Conflict) { Ok(()) } else { Err(error) })
    }

    fn llm(&self) -> Option<Value> {
        let given = |value: Option<String>| value.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let [usual_model, key] = ["LLM_MODEL", "LLM_API_KEY"].map(|name| given(std::env::var(name).ok()));
        // A variable that happens to be set must not cost a conversation its key.
        let model = given(self.model.clone()).or(usual_model.filter(|_| self.resume.is_none() || key.is_some()))?;
        Some(json!({"model": model, "api_key": key, "base_url": given(self.base_url.clone())}))
    }
}

fn status_of(conversation: &Value) -> anyhow::Result<ExecutionStatus> {
    Ok(ExecutionStatus::deserialize(&conversation["execution_status"])?)
}

/// Only a snapshot says that a run is over: one commit may log several states.
async fn follow(client: &Client, conversation: &Target, mut printed: u64) -> anyhow::Result<u8> {
    let mut log = Log::follow(client, conversation.id(), printed).await?;
    loop {
        let snapshot = client.get(&conversation.path()).await?;
        let last = snapshot["last_seq"].as_u64().unwrap_or_default();
        let code = match status_of(&snapshot)? {
            ExecutionStatus::Running => None,
            ExecutionStatus::WaitingForConfirmation => {
                tell("the run waits for a confirmation, which the console can give");
                None
            }
            ExecutionStatus::Finished => Some(0),
            ExecutionStatus::Error => Some(1),
            ExecutionStatus::Stuck | ExecutionStatus::Paused | ExecutionStatus::Idle => Some(UNFINISHED),
        };
        loop {
            if let Some(code) = code.filter(|_| printed >= last) {
                return Ok(code);
            }
            let Item::Event(entry) = log.next().await? else { continue };
            events::print(client, &entry)?;
            printed = entry.seq;
            if printed > last && matches!(entry.body, Some(EventBody::Status { .. })) {
                break;
            }
        }
    }
}
