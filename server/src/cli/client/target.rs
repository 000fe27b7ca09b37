//! What an operator means by an id, the start of one, or a name.

use anyhow::{Context, bail};
use lifeboat_protocol::Code;
use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Client, is_refusal, text};

/// Fewer characters are more likely a slip than an id.
const SHORTEST_START: usize = 4;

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

pub struct Target {
    pub kind: Kind,
    pub object: Value,
}

impl Target {
    pub fn id(&self) -> &str {
        text(&self.object, "id")
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.kind.collection(), self.id())
    }

    pub fn actions(&self) -> String {
        self.path() + "/actions"
    }

    pub fn last_seq(&self) -> u64 {
        self.object["last_seq"].as_u64().unwrap_or_default()
    }

    pub fn runtime_id(&self) -> &str {
        if self.kind == Kind::Runtime { self.id() } else { text(&self.object, "runtime_id") }
    }
}

/// The conversation in which the command line works on a runtime. A runtime's own actions have no live output.
pub fn console_of(runtime: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("lifeboat:command-line:{runtime}").as_bytes())
}

impl Client {
    /// A runtime or a conversation; without a reference, the runtime that the key or the address names, or the default.
    pub async fn sandbox(&self, reference: Option<&str>) -> anyhow::Result<Target> {
        let Some(reference) = reference else {
            let object = self.call(|| self.request(Method::POST, "/api/runtimes/addressed")).await?;
            return Ok(Target { kind: Kind::Runtime, object });
        };
        self.find(reference, &[Kind::Runtime, Kind::Conversation]).await
    }

    /// The target itself, or for a runtime its [`console_of`].
    pub async fn conversation(&self, target: Target) -> anyhow::Result<Target> {
        if target.kind == Kind::Conversation {
            return Ok(target);
        }
        let (id, tags) = (console_of(target.id()), json!({"client": "command line"}));
        let request = json!({"conversation_id": id, "runtime_id": target.id(), "tags": tags});
        let object = self.call(|| self.request(Method::POST, "/api/conversations").json(&request)).await?;
        Ok(Target { kind: Kind::Conversation, object })
    }

    /// A conversation, or a runtime's latest active one, or without a reference the latest active of all.
    pub async fn existing_conversation(&self, reference: Option<&str>) -> anyhow::Result<Target> {
        let mut prefix = String::new();
        if let Some(reference) = reference {
            match self.find(reference, &[Kind::Runtime, Kind::Conversation]).await? {
                target if target.kind == Kind::Conversation => return Ok(target),
                runtime => prefix = format!("/r/{}", runtime.id()),
            }
        }
        let page = self.get(&format!("{prefix}/api/conversations/search?limit=1&sort_order=UPDATED_AT_DESC")).await?;
        let object = page["items"].get(0).context("there is no conversation yet; `run` and `agent` make one")?.clone();
        Ok(Target { kind: Kind::Conversation, object })
    }

    pub async fn find(&self, reference: &str, kinds: &[Kind]) -> anyhow::Result<Target> {
        let (reference, mut found) = (reference.trim(), Vec::new());
        if let Ok(id) = Uuid::try_parse(reference) {
            for &kind in kinds {
                match self.get(&format!("{}/{id}", kind.collection())).await {
                    Ok(object) => return Ok(Target { kind, object }),
                    // A runtime's key may not ask about what is not its own.
                    Err(error) if is_refusal(&error, Code::NotFound) || is_refusal(&error, Code::Forbidden) => {}
                    Err(error) => return Err(error),
                }
            }
        } else {
            found = self.search(reference, kinds).await?;
        }
        if found.len() > 1 {
            let ids: Vec<_> = found.iter().take(5).map(Target::id).collect();
            bail!("`{reference}` could be any of {}, such as {}", found.len(), ids.join(", "));
        }
        let kinds: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
        found.pop().with_context(|| format!("there is no {} `{reference}`; see `lifeboat ls`", kinds.join(" or ")))
    }

    async fn search(&self, reference: &str, kinds: &[Kind]) -> anyhow::Result<Vec<Target>> {
        let (start, mut found) = (reference.to_ascii_lowercase(), Vec::new());
        if kinds.contains(&Kind::Runtime) {
            let named = self.list("/api/runtimes", &[("label", &format!("name={reference}"))]).await?;
            found.extend(named.into_iter().map(|object| Target { kind: Kind::Runtime, object }));
        }
        if found.is_empty() && start.len() >= SHORTEST_START && start.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
        {
            for &kind in kinds {
                let all = self.list(&kind.collection(), &[]).await?.into_iter().map(|object| Target { kind, object });
                found.extend(all.filter(|target| target.id().starts_with(&start)));
            }
        }
        Ok(found)
    }
}
