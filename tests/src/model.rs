//! A scripted model behind an OpenAI-compatible server on this machine.
//!
//! Its turn follows from the history that it is sent, so a call that is made again after a crash gets the same reply.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Instant,
};

use anyhow::Result;
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use crate::{Api, Sandbox, eventually, eventually_some, host, list, text};

pub const KEY: &str = "sk-scripted-3f9c1e7a";

pub struct Model {
    url: String,
    shared: Arc<Shared>,
    server: JoinHandle<()>,
}

struct Shared {
    script: Vec<Value>,
    /// By the first message of the conversations that they are for.
    other_scripts: Mutex<HashMap<String, Vec<Value>>>,
    refusals: Mutex<VecDeque<Response>>,
    requests: Mutex<Vec<(Instant, Value)>>,
    held: watch::Sender<bool>,
}

/// A turn that makes these calls, each a name and its arguments.
pub fn calls(calls: &[(&str, Value)]) -> Value {
    let call = |(name, arguments): &(&str, Value)| {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        json!({"id": uuid::Uuid::new_v4().simple().to_string(), "type": "function", "function": {"name": name, "arguments": arguments}})
    };
    json!({"role": "assistant", "content": null, "tool_calls": Value::from_iter(calls.iter().map(call))})
}

pub fn words(text: &str) -> Value {
    json!({"role": "assistant", "content": text})
}

/// The same turn, broken off at the limit on its length.
pub fn cut_off(mut turn: Value) -> Value {
    turn["finish_reason"] = "length".into();
    turn
}

pub fn terminal(command: &str) -> Value {
    calls(&[("terminal", json!({"command": command}))])
}

impl Model {
    /// After its script, and to a request without tools, it says "Done."
    pub async fn start(script: impl IntoIterator<Item = Value>) -> Result<Self> {
        let shared = Arc::new(Shared {
            script: script.into_iter().collect(),
            other_scripts: Mutex::default(),
            refusals: Mutex::default(),
            requests: Mutex::default(),
            held: watch::Sender::default(),
        });
        let listener = TcpListener::bind((host(), 0)).await?;
        let url = format!("http://{}/v1", listener.local_addr()?);
        let router = Router::new().fallback(reply).layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        Ok(Self { url, shared, server: tokio::spawn(async { drop(axum::serve(listener, router).await) }) })
    }

    /// The script of any conversation that begins with this message, such as a sub-agent's.
    pub fn when_asked(&self, message: &str, script: impl IntoIterator<Item = Value>) {
        self.shared.other_scripts.lock().insert(message.to_owned(), script.into_iter().collect());
    }

    /// OpenHands' `llm` object for it.
    pub fn llm(&self, key: &str) -> Value {
        json!({"model": "openai/scripted", "base_url": self.url, "api_key": key, "usage_id": "agent"})
    }

    /// Creates a conversation with this model as its agent. `more` is added to the request.
    pub async fn conversation(&self, api: &Api, more: Value) -> Result<Sandbox> {
        let agent = json!({"llm": self.llm(KEY), "tools": [{"name": "terminal"}, {"name": "file_editor"}]});
        let mut request = json!({"agent": agent, "autotitle": false});
        more.as_object().into_iter().flatten().for_each(|(field, value)| request[field] = value.clone());
        api.conversation_from(request).await
    }

    /// The next call gets this error instead of its turn.
    pub fn refuse(&self, status: u16, message: &str, retry_after: Option<u32>) {
        let headers = retry_after.map(|seconds| [("retry-after", seconds.to_string())]);
        self.shared.refusals.lock().push_back((headers, refusal(status, message)).into_response());
    }

    /// The next call gets this reply, cut off at the limit on its length, instead of its turn.
    pub fn break_off(&self, text: &str) {
        let choice = json!({"message": words(text), "finish_reason": "length"});
        self.shared.refusals.lock().push_back(Json(json!({"choices": [choice]})).into_response());
    }

    /// While it is held, calls are received and not answered.
    pub fn hold(&self, held: bool) {
        self.shared.held.send_replace(held);
    }

    pub fn requests(&self) -> Vec<Value> {
        self.shared.requests.lock().iter().map(|(_, body)| body.clone()).collect()
    }

    pub fn arrivals(&self) -> Vec<Instant> {
        self.shared.requests.lock().iter().map(|(arrival, _)| *arrival).collect()
    }

    pub async fn until_called(&self, times: usize) -> Result<()> {
        eventually(&format!("the model has had {times} calls"), async || Ok(self.arrivals().len() >= times)).await
    }

    /// The texts of the messages of one role, in the latest request.
    pub fn heard(&self, role: &str) -> Vec<String> {
        let request = self.requests().pop().unwrap_or_default();
        let words =
            |message: &Value| message["content"].as_str().map_or_else(|| message["content"].to_string(), str::to_owned);
        list(&request, "messages").iter().filter(|message| message["role"] == role).map(words).collect()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.abort();
    }
}

fn refusal(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap_or_default(), Json(json!({"error": {"message": message}}))).into_response()
}

async fn reply(State(shared): State<Arc<Shared>>, headers: HeaderMap, Json(request): Json<Value>) -> Response {
    let turn = list(&request, "messages").iter().filter(|message| message["role"] == "assistant").count();
    let other_script = shared.other_scripts.lock().get(text(&request["messages"][1], "content")).cloned();
    let turn =
        other_script.as_ref().unwrap_or(&shared.script).get(turn).filter(|_| request["tools"].is_array()).cloned();
    shared.requests.lock().push((Instant::now(), request));
    let _ = shared.held.subscribe().wait_for(|held| !held).await;
    let key = headers.get("authorization").and_then(|key| key.to_str().ok()?.strip_prefix("Bearer ")).unwrap_or("");
    if key != KEY {
        // As real providers do, it repeats the key.
        return refusal(401, &format!("Incorrect API key provided: {key}"));
    }
    let message = turn.unwrap_or_else(|| json!({"role": "assistant", "content": "Done."}));
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120});
    let choice = json!({"index": 0, "message": message, "finish_reason": message.get("finish_reason").unwrap_or(&json!("stop"))});
    let answer =
        json!({"id": uuid::Uuid::new_v4().to_string(), "model": "scripted", "choices": [choice], "usage": usage});
    shared.refusals.lock().pop_front().unwrap_or_else(|| Json(answer).into_response())
}

/// For a conversation with an agent.
impl Sandbox {
    /// Sends a message, and starts a run.
    pub async fn tell(&self, words: &str) -> Result<()> {
        self.command("events", json!({"content": [{"type": "text", "text": words}], "run": true})).await
    }

    pub async fn command(&self, route: &str, body: Value) -> Result<()> {
        self.api.post(&format!("{}/{route}", self.path), body).await?.ok().map(drop)
    }

    /// Waits for the run to stop, and fails unless it does so with this status.
    pub async fn ends(&self, status: &str) -> Result<Value> {
        let stopped = async || Ok(Some(self.state().await?).filter(|state| state["execution_status"] != "running"));
        let state = eventually_some("the run stops", stopped).await?;
        if text(&state, "execution_status") != status {
            anyhow::bail!("expected `{status}`, got {}: {:?}", state["execution_status"], self.logged("error").await?);
        }
        Ok(state)
    }
}
