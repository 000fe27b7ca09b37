//! A runtime or a conversation, as a client sees it.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream::BoxStream};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use sse_stream::{Sse, SseStream};

use crate::{
    Api, LONG_PATIENCE, Replied, Reply, docker::docker, eventually, eventually_some, in_time, kubernetes, text,
};

/// Whatever takes actions. The methods about the log need a conversation.
#[derive(Debug, Clone)]
pub struct Sandbox {
    pub api: Api,
    pub id: String,
    pub runtime_id: String,
    /// `/api/runtimes/{id}` or `/api/conversations/{id}`.
    pub path: String,
}

impl Sandbox {
    pub(crate) fn new(api: &Api, collection: &str, id: &str, runtime_id: &str) -> Self {
        let path = format!("/api/{collection}/{id}");
        Self { api: api.clone(), id: id.to_owned(), runtime_id: runtime_id.to_owned(), path }
    }

    /// The request for an action, for adding headers or for reading an error.
    pub fn action(&self, action: &Value) -> RequestBuilder {
        self.api.request(Method::POST, &format!("{}/actions", self.path)).json(action)
    }

    /// An action's observation.
    pub async fn act(&self, action: Value) -> Result<Value> {
        self.action(&action).reply().await?.expect(200)
    }

    /// A `run` action's observation.
    pub async fn run(&self, command: &str) -> Result<Value> {
        self.act(json!({"kind": "run", "command": command})).await
    }

    /// The output of a command that must succeed, without trailing white space.
    pub async fn sh(&self, command: &str) -> Result<String> {
        let observation = self.run(command).await?;
        ensure!(observation["status"] == "completed" && observation["exit_code"] == 0, "`{command}`: {observation}");
        Ok(text(&observation, "output").trim_end().to_owned())
    }

    /// Has an action accepted, and returns its `Location`.
    pub async fn begin(&self, action: Value) -> Result<String> {
        let reply = self.action(&action).header("prefer", "respond-async").reply().await?;
        reply.expect(202)?;
        Ok(reply.header("location").to_owned())
    }

    /// Waits for the observation at a `Location`.
    pub async fn outcome(&self, location: &str) -> Result<Value> {
        eventually_some("the action has an outcome", async || {
            Ok(Some(self.api.get(location).await?.ok()?).filter(|state| state["status"] != "pending"))
        })
        .await
    }

    /// The runtime or the conversation itself.
    pub async fn state(&self) -> Result<Value> {
        self.api.get(&self.path).await?.ok()
    }

    pub fn runtime_path(&self) -> String {
        format!("/api/runtimes/{}", self.runtime_id)
    }

    pub async fn runtime(&self) -> Result<Value> {
        self.api.get(&self.runtime_path()).await?.ok()
    }

    /// Waits until the runtime has these fields.
    pub async fn runtime_becomes(&self, fields: Value) -> Result<()> {
        eventually(&format!("the runtime has {fields}"), async || {
            let runtime = self.runtime().await?;
            ensure!(crate::has(&runtime, &fields), "it is {runtime}");
            Ok(true)
        })
        .await
    }

    /// Waits until every answered action is in the file history.
    pub async fn saved(&self) -> Result<()> {
        self.runtime_becomes(json!({"unsaved_actions": 0})).await
    }

    /// Runs a command that must succeed, waits until it is saved, and returns its action's id.
    pub async fn step(&self, command: &str) -> Result<String> {
        let observation = self.run(command).await?;
        ensure!(observation["status"] == "completed" && observation["exit_code"] == 0, "`{command}`: {observation}");
        self.saved().await?;
        Ok(text(&observation, "action_id").to_owned())
    }

    /// Of the runtime's files.
    pub async fn rewind(&self, to: Value) -> Result<Reply> {
        self.api.post(&format!("{}/rewind", self.runtime_path()), to).await
    }

    pub async fn container(&self) -> Result<String> {
        Ok(text(&self.runtime().await?, "container_id").to_owned())
    }

    pub async fn kill_container(&self) -> Result<()> {
        let container = self.container().await?;
        match kubernetes::selected() {
            true => kubernetes::signal_guest(&container, "KILL").await,
            false => docker(&["kill", &container]).await.map(drop),
        }
    }

    pub async fn remove_container(&self) -> Result<()> {
        let container = self.container().await?;
        match kubernetes::selected() {
            true => kubernetes::kubectl(&["delete", "pod", &container]).await.map(drop),
            false => docker(&["rm", "--force", &container]).await.map(drop),
        }
    }

    /// A request to the runtime's `files` or `archive` route.
    pub fn transfer(&self, method: Method, route: &str, path: &str) -> RequestBuilder {
        self.api.request(method, &format!("{}/{route}", self.runtime_path())).query(&[("path", path)])
    }

    pub async fn upload(&self, path: &str, content: impl Into<reqwest::Body>) -> Result<()> {
        self.transfer(Method::PUT, "files", path).body(content).reply().await?.ok().map(drop)
    }

    pub async fn download(&self, path: &str) -> Result<Reply> {
        self.transfer(Method::GET, "files", path).reply().await
    }

    /// Waits for a file, as the sign that a command has got so far. It adds nothing to the log.
    pub async fn file_appears(&self, path: &str) -> Result<()> {
        eventually(&format!("{path} exists"), async || Ok(self.download(path).await?.status == 200)).await
    }

    /// The whole log.
    pub async fn log(&self) -> Result<Vec<Value>> {
        let mut events = Vec::new();
        loop {
            let page = self.api.items(&format!("{}/log?after={}", self.path, events.len())).await?;
            if page.is_empty() {
                return Ok(events);
            }
            events.extend(page);
        }
    }

    /// The log's events of one kind.
    pub async fn logged(&self, kind: &str) -> Result<Vec<Value>> {
        Ok(self.log().await?.into_iter().filter(|event| event["kind"] == kind).collect())
    }

    /// Waits for the first event of a kind.
    pub async fn until_logged(&self, kind: &str) -> Result<Value> {
        let first = async || Ok(self.logged(kind).await?.into_iter().next());
        eventually_some(&format!("the log has a `{kind}`"), first).await
    }

    /// Follows the log live, from its start or from after `last_event_id`.
    pub async fn follow(&self, last_event_id: Option<u64>) -> Result<Follower> {
        let mut request = self.api.request(Method::GET, &format!("{}/log", self.path));
        if let Some(id) = last_event_id {
            request = request.header("last-event-id", id);
        }
        let response = request.header("accept", "text/event-stream").send().await?.error_for_status()?;
        // The server's keep-alive frames would otherwise let a loop over the events go on for ever.
        let events =
            SseStream::from_bytes_stream(response.bytes_stream()).take_until(tokio::time::sleep(LONG_PATIENCE));
        Ok(Follower(events.boxed()))
    }
}

pub struct Follower(BoxStream<'static, Result<Sse, sse_stream::Error>>);

impl Follower {
    /// The next event. A stored one must come with its `seq` as the frame's id.
    pub async fn next(&mut self) -> Result<Value> {
        loop {
            let frame = in_time("an event", self.0.next()).await?.context("the stream ended")??;
            let Some(data) = frame.data else { continue };
            let event: Value = serde_json::from_str(&data)?;
            ensure!(frame.id == event["seq"].as_u64().map(|seq| seq.to_string()), "the id {:?} on {event}", frame.id);
            return Ok(event);
        }
    }

    /// The events up to and including the next one of a kind.
    pub async fn through(&mut self, kind: &str) -> Result<Vec<Value>> {
        let mut events = vec![self.next().await?];
        while events.last().is_some_and(|event| event["kind"] != kind) {
            events.push(self.next().await?);
        }
        Ok(events)
    }
}
