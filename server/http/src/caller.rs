//! Who is asking, and what they may reach. A route gets at a runtime or a conversation only through its [`Caller`].

use std::sync::Arc;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, header, request::Parts},
};
use lifeboat_agent::Agent;
use lifeboat_core::{Core, conversation::Conversation, idempotency, outbound::Reach, target::Target};
use lifeboat_protocol::{Code, ConversationId, Result, RuntimeId};
use lifeboat_provider::Llm;
use lifeboat_runtime::{RequestKey, Runtime};
use serde::Serialize;

use crate::{
    app::App,
    keys::Access,
    prefix::Prefix,
    problem::{Problem, Reply},
};

const IDEMPOTENCY_KEY_BYTES: usize = 255;

pub struct Caller {
    pub app: Arc<App>,
    /// The one runtime that the caller's key opens; `None` for the server's key.
    pub confined_to: Option<RuntimeId>,
    /// The runtime in the path, else the one whose key was sent.
    pub addressed: Option<RuntimeId>,
    pub headers: HeaderMap,
}

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let caller = Self::authenticate(app, parts, None)?;
        caller.may_reach_path(parts.uri.path()).await?;
        Ok(caller)
    }
}

pub fn sent_keys(headers: &HeaderMap) -> [Option<&str>; 3] {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = text(header::AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, key)| key.trim());
    [text("x-session-api-key"), bearer, text("x-api-key")]
}

impl Caller {
    /// `extra_key` is one that came some other way than in a header.
    pub fn authenticate(app: &Arc<App>, parts: &Parts, extra_key: Option<&str>) -> Result<Self> {
        let [session, bearer, plain] = sent_keys(&parts.headers);
        // Some clients send two keys: the server's, and that of the runtime that they mean.
        let sent = [extra_key, session, bearer, plain];
        let accesses = sent.map(|key| app.keys.check(key?));
        let keyed_runtime = accesses.iter().find_map(|access| match access {
            Some(Access::Runtime(id)) => Some(*id),
            Some(Access::Server) | None => None,
        });
        let confined_to = match keyed_runtime {
            _ if accesses.contains(&Some(Access::Server)) => None,
            Some(id) => Some(id),
            None if sent == [None; 4] => return Err(Code::Unauthorized.because("the request has no API key")),
            None => return Err(Code::Unauthorized.because("the API key is wrong")),
        };
        let addressed = Self::prefixed_runtime(parts)?.or(keyed_runtime);
        let caller = Self { app: app.clone(), confined_to, addressed, headers: parts.headers.clone() };
        addressed.map_or(Ok(()), |id| caller.may_reach(id))?;
        Ok(caller)
    }

    /// The runtime that a path under `/r/{id}` names.
    pub fn prefixed_runtime(parts: &Parts) -> Result<Option<RuntimeId>> {
        let parse =
            |Prefix(id): &Prefix| id.parse().map_err(|_| Code::NotFound.because(format!("there is no runtime {id}")));
        parts.extensions.get().map(parse).transpose()
    }

    pub fn core(&self) -> &Arc<Core> {
        &self.app.core
    }

    /// How far this caller may send the server. An application that made a runtime serves it tools and secrets from the
    /// address at which it takes its events.
    pub fn reach(&self) -> Reach {
        let Some(runtime) = self.confined_to else { return Reach::Network };
        let own = self.core().webhooks.matching(|webhook| webhook.is_translated && webhook.runtime_id == Some(runtime));
        Reach::Only(own.iter().map(|webhook| webhook.origin()).collect())
    }

    pub fn may_call_model(&self, llm: &Llm) -> Result<()> {
        match llm.custom_origin() {
            Some(origin) if self.confined_to.is_some() && !self.app.settings.model_origins.allow(&origin) => {
                Err(Code::Forbidden.because(format!(
                    "llm.base_url: a runtime's key may not make the server call {origin}; list it in `[runtimes] model_origins`"
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn require_server_key(&self) -> Result<()> {
        match self.confined_to {
            None => Ok(()),
            Some(_) => Err(Code::Forbidden.because("this needs the server's key, and a runtime's was sent")),
        }
    }

    pub fn may_reach(&self, runtime: RuntimeId) -> Result<()> {
        match self.confined_to {
            Some(own) if own != runtime => Err(Code::Forbidden.because("the key belongs to another runtime")),
            _ => Ok(()),
        }
    }

    /// Turns another runtime's key away before its body is read, whatever the route goes on to check.
    async fn may_reach_path(&self, path: &str) -> Result<()> {
        let named = |collection| path.strip_prefix(collection)?.split('/').next()?.parse::<uuid::Uuid>().ok();
        match (self.confined_to, named("/api/runtimes/"), named("/api/conversations/")) {
            (Some(_), Some(runtime), _) => self.may_reach(runtime.into()),
            (Some(_), _, Some(conversation)) => self.conversation(conversation.into()).await.map(drop),
            _ => Ok(()),
        }
    }

    pub fn runtime(&self, id: RuntimeId) -> Result<Runtime> {
        self.may_reach(id)?;
        self.app.core.runtimes.get(id)
    }

    /// The addressed runtime, else the default one, which is made at first use.
    pub async fn addressed_runtime(&self) -> Result<Runtime> {
        match self.addressed {
            Some(id) => self.runtime(id),
            None => self.core().runtimes.default_runtime().await,
        }
    }

    pub async fn conversation(&self, id: ConversationId) -> Result<Arc<Conversation>> {
        let conversation = self.app.core.conversations.get(id).await?;
        self.may_reach(conversation.runtime_id)?;
        Ok(conversation)
    }

    pub async fn agent(&self, id: ConversationId) -> Result<Agent> {
        self.app.agents.of(self.conversation(id).await?)
    }

    /// Where the conversation's actions run.
    pub async fn conversation_target(&self, id: ConversationId) -> Result<Target> {
        self.core().runtimes.target_of(self.conversation(id).await?)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).and_then(|value| value.to_str().ok())
    }

    /// From the `Idempotency-Key` header. A key counts within one `route`, which must name its object too, and one
    /// caller's scope.
    pub fn request_key(&self, route: impl Serialize, body: &impl Serialize) -> Result<Option<RequestKey>> {
        let Some(key) = self.headers.get("idempotency-key") else { return Ok(None) };
        if !(1..=IDEMPOTENCY_KEY_BYTES).contains(&key.len()) {
            let rule = format!("Idempotency-Key: must be from 1 to {IDEMPOTENCY_KEY_BYTES} bytes long");
            return Err(Code::InvalidRequest.because(rule));
        }
        Ok(Some(idempotency::request_key(&(route, self.confined_to, key.as_bytes()), body)))
    }

    /// The server's address, as this caller reaches it.
    pub fn base_url(&self) -> String {
        match &self.app.settings.public_url {
            Some(url) => url.trim_end_matches('/').to_owned(),
            None => format!("http://{}", self.header("host").unwrap_or("localhost")),
        }
    }
}
