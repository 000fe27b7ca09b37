//! `lifeboat agent`: a run with nobody at the keyboard. The run is the server's, and outlives this command.

use anyhow::{Context, ensure};
use futures::future::OptionFuture;
use lifeboat_protocol::{
    api::{AgentMessage, AgentState, WorkDone},
    event::EventBody,
    state::ExecutionStatus,
};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    client::{Client, Conversation, Item, Kind, Log, briefly, short_id},
    events,
    flags::amount,
    images,
    objects::Spec,
    project::{self, Project},
    terminal::{self, Signalled, Signals, tell},
};

const TASK_BYTES: usize = 4 << 20;
const TOOLS: [&str; 5] = ["terminal", "file_editor", "task_tracker", "glob", "grep"];
const PROJECT_DIR: &str = "/workspace/project";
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
    /// Start in a new runtime, on the files that git would take of this folder, or on a clone of this repository
    #[arg(long, value_name = "DIR|URL", conflicts_with_all = ["sandbox", "resume"])]
    project: Option<String>,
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
    /// What a million tokens of the prompt cost, for a model whose price is not known
    #[arg(long, value_name = "DOLLARS", value_parser = amount, requires = "output_price")]
    input_price: Option<f64>,
    /// What a million tokens of the reply cost
    #[arg(long, value_name = "DOLLARS", value_parser = amount, requires = "input_price")]
    output_price: Option<f64>,
    /// More tools for the agent
    #[arg(long = "tool", value_name = "NAME", value_parser = ["browser", "task", "apply_patch"], conflicts_with = "resume")]
    tools: Vec<String>,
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
                    "if the conversation {} appears in `lifeboat ls`, it is yours to resume or remove",
                    short_id(new_id)
                ));
                return Err(error);
            }
            begun => begun?,
        };
        let id = short_id(conversation.id);
        let path = conversation.path();
        tell(&format!("conversation {}", conversation.id));
        let ended = signals.race(follow(client, &conversation, after)).await;
        if ended.as_ref().is_err_and(|error| error.is::<Signalled>()) {
            let _ = signals.race(briefly(client.command(&format!("{path}/agent/interrupt"), &json!({})))).await;
        }
        if ended.is_ok() {
            let _ = signals.race(sum_up(client, &conversation)).await;
        }
        if !matches!(ended, Ok(0)) {
            tell(&format!("to go on: lifeboat agent --resume {id}"));
        }
        ended
    }

    /// Also gives the last event that is not this run's.
    async fn begin(&self, client: &Client, new_id: Uuid) -> anyhow::Result<(Conversation, u64)> {
        let is_new = self.runtime != Spec::default();
        let has_place = self.resume.is_some() || self.sandbox.is_some();
        ensure!(!(is_new && has_place), "a new runtime's flags cannot be given with --resume or --in");
        let task = match self.task.as_deref() {
            Some("-") => Some(terminal::read_text(TASK_BYTES).await?),
            task => task.map(str::to_owned),
        };
        ensure!(task.as_ref().is_none_or(|task| !task.trim().is_empty()), "the task is empty");
        let message = task.map(|text| AgentMessage { text, images: Vec::new(), run: None });
        if let Some(reference) = &self.resume {
            let conversation = client.conversation(client.find(reference, &[Kind::Conversation]).await?).await?;
            self.resume(client, &conversation, message).await?;
            let after = conversation.last_seq;
            return Ok((conversation, after));
        }
        let llm = self.llm().context("name a model with --model or LLM_MODEL, and put its key in LLM_API_KEY")?;
        let tools = TOOLS.into_iter().chain(self.tools.iter().map(String::as_str));
        let agent = json!({"llm": llm, "tools": Vec::from_iter(tools.map(|name| json!({"name": name})))});
        let mut request = json!({"conversation_id": new_id, "agent": agent, "max_budget_per_run": self.budget});
        if let Some(most) = self.max_iterations {
            request["max_iterations"] = most.into();
        }
        let project = OptionFuture::from(self.project.as_deref().map(Project::pack)).await.transpose()?;
        if is_new || project.is_some() {
            let mut spec = self.runtime.resolve(client).await?;
            if let Some(project) = &project {
                request["tags"] = json!({project::TAG: project.source});
                // An image's own working directory may hold files, which would pass for the project's.
                spec.working_dir.get_or_insert(PROJECT_DIR.into());
            }
            request["runtime"] = json!(spec);
        } else {
            request["runtime_id"] = json!(client.sandbox(self.sandbox.as_deref()).await?.runtime_id());
        }
        let creation = client.post("/api/conversations", &request);
        let conversation: Conversation =
            images::while_pulling(client, "Starting", self.runtime.image.as_deref(), creation).await?;
        if let Some(project) = project
            && let Err(error) = project.upload(client, &conversation).await
        {
            let _ = briefly(client.delete(&conversation.path())).await;
            return Err(error);
        }
        client.command(&format!("{}/agent/messages", conversation.path()), &message).await?;
        Ok((conversation, 0))
    }

    async fn resume(
        &self,
        client: &Client,
        conversation: &Conversation,
        message: Option<AgentMessage>,
    ) -> anyhow::Result<()> {
        let path = conversation.path();
        let status = conversation.execution_status;
        ensure!(conversation.agent.is_some(), "the conversation {} has no agent", conversation.id);
        if let Some(llm) = self.llm().filter(|_| self.model.is_some() || status == ExecutionStatus::Error) {
            client.command(&format!("{path}/switch_llm"), &json!({"llm": llm})).await?;
        }
        match message {
            Some(message) => client.command(&format!("{path}/agent/messages"), &message).await,
            None => client.command(&format!("{path}/agent/resume"), &json!({})).await,
        }
    }

    fn llm(&self) -> Option<Value> {
        let given = |value: Option<String>| value.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty());
        let [usual_model, key] = ["LLM_MODEL", "LLM_API_KEY"].map(|name| given(std::env::var(name).ok()));
        // A variable that happens to be set must not cost a conversation its key.
        let model = given(self.model.clone()).or(usual_model.filter(|_| self.resume.is_none() || key.is_some()))?;
        let [input, output] = [self.input_price, self.output_price].map(|price| price.map(|dollars| dollars / 1e6));
        Some(json!({
            "model": model,
            "api_key": key,
            "base_url": given(self.base_url.clone()),
            "input_cost_per_token": input,
            "output_cost_per_token": output,
        }))
    }
}

/// What it has cost, and for a project what can be brought home.
async fn sum_up(client: &Client, conversation: &Conversation) -> anyhow::Result<()> {
    let path = conversation.path();
    let AgentState { cost, is_cost_known, model, .. } = client.get(&format!("{path}/agent")).await?;
    match is_cost_known {
        true => tell(&format!("it has cost {}", terminal::dollars(cost))),
        false => tell(&format!("its cost is not known, as {model} has no price; see --input-price")),
    }
    if conversation.tags.contains_key(project::TAG) {
        let WorkDone { items, .. } = client.get(&format!("{path}/changes")).await?;
        let id = short_id(conversation.id);
        let to = if project::folder_around_here(conversation).is_some() { "" } else { " --to DIR" };
        tell(&match items.len() {
            0 => "no file has changed".to_owned(),
            count => format!(
                "files changed: {count}; see `lifeboat diff {id}`, and take them with `lifeboat apply {id}{to}`"
            ),
        });
    }
    Ok(())
}

/// Only a snapshot says that a run is over: one commit may log several states.
async fn follow(client: &Client, conversation: &Conversation, mut printed: u64) -> anyhow::Result<u8> {
    let mut log = Log::follow(client, conversation.id, printed).await?;
    loop {
        let snapshot: Conversation = client.get(&conversation.path()).await?;
        let last = snapshot.last_seq;
        let code = match snapshot.execution_status {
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
            printed = entry.head.seq;
            if printed > last && matches!(entry.body, Some(EventBody::Status { .. })) {
                break;
            }
        }
    }
}
