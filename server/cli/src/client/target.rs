//! What an operator means by an id, the start or the end of one, or a name.

use anyhow::{Context, bail};
use jiff::Timestamp;
use lifeboat_protocol::{
    Code, ConversationId, RuntimeId,
    api::{CheckpointInfo, Page, RuntimeInfo},
    state::ExecutionStatus,
};
use reqwest::Method;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{Client, is_refusal};

/// Fewer characters are more likely a slip than an id.
const SHORTEST_PART: usize = 4;

/// The form that people are shown, here and in the console. An id starts with its time, which neighbours share.
pub fn short_id(id: impl ToString) -> String {
    let id = id.to_string();
    id[id.len().saturating_sub(8)..].to_owned()
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    #[value(name = "runtimes", alias = "runtime")]
    Runtime,
    #[value(name = "conversations", alias = "conversation")]
    Conversation,
    #[value(name = "checkpoints", alias = "checkpoint")]
    Checkpoint,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Runtime, Self::Conversation, Self::Checkpoint];

    pub fn name(self) -> &'static str {
        match self {
            Self::Runtime => "runtime",
            Self::Conversation => "conversation",
            Self::Checkpoint => "checkpoint",
        }
    }

    pub fn collection(self) -> String {
        format!("/api/{}s", self.name())
    }
}

/// What the command line needs of a conversation. The whole of it has OpenHands' shape.
#[derive(Deserialize)]
pub struct Conversation {
    pub id: ConversationId,
    pub runtime_id: RuntimeId,
    pub execution_status: ExecutionStatus,
    pub title: Option<String>,
    pub tags: Map<String, Value>,
    pub last_seq: u64,
    pub created_at: Timestamp,
    pub agent: Option<IgnoredAny>,
    pub provider_wait: Option<IgnoredAny>,
    #[serde(default)]
    stats: Value,
}

impl Conversation {
    pub fn path(&self) -> String {
        format!("/api/conversations/{}", self.id)
    }

    /// In US dollars.
    pub fn cost(&self) -> f64 {
        let totals = self.stats["usage_to_metrics"].as_object().into_iter().flatten();
        totals.filter_map(|(_, total)| total["accumulated_cost"].as_f64()).sum()
    }

    pub fn actions(&self) -> String {
        self.path() + "/actions"
    }
}

pub enum Object {
    Runtime(Box<RuntimeInfo>),
    Conversation(Conversation),
    Checkpoint(CheckpointInfo),
}

pub struct Target {
    pub kind: Kind,
    pub object: Object,
    pub json: Value,
}

impl Target {
    fn new(kind: Kind, json: Value) -> anyhow::Result<Self> {
        let object = match kind {
            Kind::Runtime => Deserialize::deserialize(&json).map(Object::Runtime),
            Kind::Conversation => Deserialize::deserialize(&json).map(Object::Conversation),
            Kind::Checkpoint => Deserialize::deserialize(&json).map(Object::Checkpoint),
        };
        Ok(Self { kind, object: object.with_context(|| format!("the server's answer is no {}", kind.name()))?, json })
    }

    pub fn id(&self) -> Uuid {
        match &self.object {
            Object::Runtime(runtime) => runtime.id.0,
            Object::Conversation(conversation) => conversation.id.0,
            Object::Checkpoint(checkpoint) => checkpoint.id.0,
        }
    }

    pub fn runtime_id(&self) -> RuntimeId {
        match &self.object {
            Object::Runtime(runtime) => runtime.id,
            Object::Conversation(conversation) => conversation.runtime_id,
            Object::Checkpoint(checkpoint) => checkpoint.runtime_id,
        }
    }

    pub fn actions(&self) -> String {
        format!("{}/{}/actions", self.kind.collection(), self.id())
    }
}

/// The conversation in which the command line works on a runtime. A runtime's own actions have no live output.
pub fn own_conversation(runtime: RuntimeId) -> ConversationId {
    Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("lifeboat:command-line:{runtime}").as_bytes()).into()
}

impl Client {
    pub async fn all(&self, kind: Kind, filter: &[(&str, &str)]) -> anyhow::Result<Vec<Target>> {
        self.list(&kind.collection(), filter).await?.into_iter().map(|json| Target::new(kind, json)).collect()
    }

    /// A runtime or a conversation; without a reference, the runtime that the key or the address names, or the default.
    pub async fn sandbox(&self, reference: Option<&str>) -> anyhow::Result<Target> {
        let Some(reference) = reference else {
            let runtime = self.call(|| self.request(Method::POST, "/api/runtimes/addressed")).await?;
            return Target::new(Kind::Runtime, runtime);
        };
        self.find(reference, &[Kind::Runtime, Kind::Conversation]).await
    }

    /// The target itself, or for a runtime its [`own_conversation`].
    pub async fn conversation(&self, target: Target) -> anyhow::Result<Conversation> {
        let runtime = target.runtime_id();
        if let Object::Conversation(conversation) = target.object {
            return Ok(conversation);
        }
        let tags = json!({"client": "command line"});
        let request = json!({"conversation_id": own_conversation(runtime), "runtime_id": runtime, "tags": tags});
        self.call(|| self.request(Method::POST, "/api/conversations").json(&request)).await
    }

    /// A conversation, or a runtime's latest active one, or without a reference the latest active of all.
    pub async fn existing_conversation(&self, reference: Option<&str>) -> anyhow::Result<Conversation> {
        let mut prefix = String::new();
        if let Some(reference) = reference {
            let target = self.find(reference, &[Kind::Runtime, Kind::Conversation]).await?;
            prefix = format!("/r/{}", target.runtime_id());
            if let Object::Conversation(conversation) = target.object {
                return Ok(conversation);
            }
        }
        let latest = format!("{prefix}/api/conversations/search?limit=1&sort_order=UPDATED_AT_DESC");
        let mut page: Page<Conversation> = self.get(&latest).await?;
        page.items.pop().context("there is no conversation yet; `run` and `agent` make one")
    }

    pub async fn find(&self, reference: &str, kinds: &[Kind]) -> anyhow::Result<Target> {
        let reference = reference.trim();
        let mut found = Vec::new();
        if let Ok(id) = Uuid::try_parse(reference) {
            for &kind in kinds {
                match self.get(&format!("{}/{id}", kind.collection())).await {
                    Ok(json) => return Target::new(kind, json),
                    // A runtime's key may not ask about what is not its own.
                    Err(error) if is_refusal(&error, Code::NotFound) || is_refusal(&error, Code::Forbidden) => {}
                    Err(error) => return Err(error),
                }
            }
        } else {
            found = self.search(reference, kinds).await?;
        }
        if found.len() > 1 {
            let ids: Vec<_> = found.iter().take(5).map(|target| target.id().to_string()).collect();
            bail!("`{reference}` could be any of {}, such as {}", found.len(), ids.join(", "));
        }
        let kinds: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
        found.pop().with_context(|| format!("there is no {} `{reference}`; see `lifeboat ls`", kinds.join(" or ")))
    }

    async fn search(&self, reference: &str, kinds: &[Kind]) -> anyhow::Result<Vec<Target>> {
        let part = reference.to_ascii_lowercase();
        let mut found = Vec::new();
        if kinds.contains(&Kind::Runtime) {
            found = self.all(Kind::Runtime, &[("label", &format!("name={reference}"))]).await?;
        }
        let may_be_of_an_id = part.len() >= SHORTEST_PART && part.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        if found.is_empty() && may_be_of_an_id {
            let has_part = |id: String| id.starts_with(&part) || id.ends_with(&part);
            for &kind in kinds {
                found.extend(self.all(kind, &[]).await?.into_iter().filter(|it| has_part(it.id().to_string())));
            }
        }
        Ok(found)
    }
}
