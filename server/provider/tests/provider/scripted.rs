//! A provider on loopback that plays back its turns and records what it was asked.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    body::Body,
    http::{HeaderMap, Uri},
    response::Response,
};
use jiff::tz::TimeZone;
use lifeboat_provider::{Client, Delta, Failure, Llm, Message, Reply, Tool};
use serde_json::{Value, json};

pub const KEY: &str = "sk-not/a-real-key";

pub enum Turn {
    Json(u16, Value),
    Events(Vec<Value>),
    Drop,
    Silence,
}

#[derive(Clone)]
pub struct Request {
    pub uri: String,
    pub headers: HeaderMap,
    pub body: Value,
}

pub struct Provider {
    pub llm: Llm,
    pub tools: Vec<Tool>,
    pub streamed: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Provider {
    pub async fn start(mut llm: Value, turns: impl IntoIterator<Item = Turn>) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let turns = Arc::new(Mutex::new(Vec::from_iter(turns).into_iter()));
        let app = Router::new().fallback(move |uri: Uri, headers: HeaderMap, Json(body): Json<Value>| {
            seen.lock().unwrap().push(Request { uri: uri.to_string(), headers, body });
            play(turns.lock().unwrap().next().unwrap())
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        llm["base_url"] = json!(format!("http://{}", listener.local_addr().unwrap()));
        llm["api_key"] = json!(KEY);
        tokio::spawn(axum::serve(listener, app).into_future());
        let parameters = json!({"type": "object", "properties": {"command": {"type": "string"}}});
        let tools = vec![Tool { name: "run".into(), description: "Runs it.".into(), parameters }];
        Self { llm: serde_json::from_value(llm).unwrap(), tools, streamed: String::new(), requests }
    }

    pub async fn ask(&mut self, history: &[Message]) -> Result<Reply, Failure> {
        let on_delta = |delta: Delta| match delta {
            Delta::Text(text) | Delta::Reasoning(text) => self.streamed.push_str(text),
            Delta::Restart => self.streamed.clear(),
        };
        Client::new(TimeZone::UTC).complete(&self.llm, history, &self.tools, on_delta).await
    }

    /// Asks, stores the reply, answers its calls and asks again. Gives the first reply and the second request.
    pub async fn round_trip(&mut self) -> (Reply, Request) {
        let mut history = vec![Message::system("Be brief."), Message::user("Go.")];
        let reply = self.ask(&history).await.unwrap();
        history.push(serde_json::from_value(json!(Message::Assistant(reply.message.clone()))).unwrap());
        history.extend(reply.message.tool_calls.iter().map(|call| Message::tool(&call.id, "ok")));
        self.ask(&history).await.unwrap();
        (reply, self.requests().pop().unwrap())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

async fn play(turn: Turn) -> Response {
    let (status, kind, body) = match turn {
        Turn::Json(status, body) => (status, "application/json", Body::from(body.to_string())),
        Turn::Events(events) => {
            let frame = |event: &Value| match (event.as_str(), event["type"].as_str()) {
                (Some(raw), _) => format!("data: {raw}\n\n"),
                (_, Some(kind)) => format!("event: {kind}\ndata: {event}\n\n"),
                _ => format!("data: {event}\n\n"),
            };
            (200, "text/event-stream", Body::from(events.iter().map(frame).collect::<String>()))
        }
        Turn::Drop => (200, "application/json", Body::from_stream(futures::stream::iter([Err::<String, _>("cut")]))),
        Turn::Silence => std::future::pending().await,
    };
    Response::builder().status(status).header("content-type", kind).body(body).unwrap()
}

pub fn says(message: Value) -> Turn {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 60}});
    Turn::Json(200, json!({"id": "r1", "choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}))
}

pub fn done() -> Turn {
    says(json!({"content": "Done."}))
}

pub fn error(status: u16, message: &str) -> Turn {
    Turn::Json(status, json!({"error": {"message": message}}))
}

pub fn chunk(delta: Value) -> Value {
    json!({"id": "r1", "error": null, "choices": [{"delta": delta}]})
}
