//! One request to an MCP server, from finding its session to giving up on it.
//!
//! A tool is called at most once. Only what provably called nothing is tried again: a start, or a list of tools.

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::{
    Action, Code, Error, Result, Scope,
    action::{Mcp, McpTools},
};
use lifeboat_runtime::Runtime;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{
    config::Server,
    failed,
    pool::{Launch, Seat},
    session::Session,
    wire::Health,
};
use crate::app::App;

/// It covers the server's start too, which may first download the server.
const DEFAULT_SECONDS: f64 = 120.0;
/// Tries through a sandbox that keeps dying.
const TRIES: u32 = 3;

pub struct Call<'a> {
    app: &'a App,
    seat: Seat<'a>,
    /// `None` lists the tools.
    tool: Option<&'a Mcp>,
    seconds: f64,
    health: Arc<Health>,
    /// Once the request may have been sent.
    session: Option<Arc<Session>>,
    pub attempts: u32,
    pub notes: Vec<String>,
}

pub fn cut_off(by: &str) -> Error {
    Code::CutOff.because(format!("{by} during the call, so the tool may or may not have run; it was not called again"))
}

impl<'a> Call<'a> {
    pub fn new(app: &'a App, runtime: &'a Runtime, scope: Scope, action: &'a Action) -> Result<Self> {
        let (name, tool, timeout) = match action {
            Action::Mcp(call) => (&call.server, Some(call), call.timeout),
            Action::McpTools(McpTools { server, timeout }) => (server, None, *timeout),
            _ => return Err(Code::Internal.because("not an MCP action")),
        };
        let (seat, seconds) = (Seat { runtime, scope, name }, timeout.unwrap_or(DEFAULT_SECONDS));
        Ok(Self { app, seat, tool, seconds, health: Arc::default(), session: None, attempts: 0, notes: Vec::new() })
    }

    pub async fn answer(&mut self, cancelled: &CancellationToken) -> Result<Value> {
        let answer = cancelled.run_until_cancelled(self.persist()).await;
        let answer = answer.unwrap_or_else(|| Err(Code::Cancelled.because("the call was cancelled")));
        if let Some(session) = self.session.take().filter(|session| answer.is_err() && session.is_open())
            && !session.responds().await
        {
            self.app.mcp.discard(&self.seat, &session);
        }
        answer
    }

    async fn persist(&mut self) -> Result<Value> {
        let Seat { runtime, scope, name } = self.seat;
        let launch = Launch::find(self.app, runtime.id(), scope, name).await?;
        // Waiting for the sandbox is not the server's time.
        if matches!(launch.server, Server::Stdio { .. }) {
            wake(runtime).await?;
        }
        for _ in 0..TRIES {
            let answer = tokio::time::timeout(Duration::from_secs_f64(self.seconds), self.ask(launch.clone())).await;
            match answer.unwrap_or_else(|_| Err(failed(format!("it did not answer within {} s", self.seconds)))) {
                Err(error) if error.code == Code::CutOff => {
                    // So that this outcome carries the recovery's notice.
                    wake(runtime).await?;
                    if self.session.take().is_some() && self.tool.is_some() {
                        break;
                    }
                }
                answer => return answer.map_err(|error| self.blame(&launch.server, error)),
            }
        }
        Err(cut_off("the link to the sandbox broke"))
    }

    async fn ask(&mut self, launch: Launch) -> Result<Value> {
        self.health = Arc::default();
        let (session, replaced) = self.app.mcp.session(&self.seat, launch, self.health.clone()).await?;
        self.notes.extend(replaced.then(|| "The MCP server was started anew, because its secrets changed.".to_owned()));
        (self.health, self.session) = (session.health().clone(), Some(session.clone()));
        self.attempts += 1;
        match self.tool {
            Some(call) => session.call(call).await,
            None => session.tools().await,
        }
    }

    fn blame(&self, server: &Server, Error { code, mut detail }: Error) -> Error {
        if let Server::Http(remote) = server {
            detail = remote.left_out_of(&detail);
        }
        if let Some(stray) = &*self.health.stray.lock() {
            detail += &format!("\nIts last output was not an MCP message: {stray}");
        }
        code.because(format!("MCP server `{}`: {detail}", self.seat.name))
    }
}

/// Like any action, a call stays pending for as long as the engine is away.
async fn wake(runtime: &Runtime) -> Result<()> {
    loop {
        match runtime.wake().await {
            Err(error) if error.code == Code::EngineUnavailable => {}
            woken => return woken,
        }
    }
}
