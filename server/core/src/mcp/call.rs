//! One request to an MCP server, from finding its session to giving up on it.
//!
//! A tool is called at most once. Only what provably called nothing is tried again: a start, or a list of tools. A call
//! that was sent and not answered is in doubt, and never said to have failed.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use lifeboat_protocol::{
    Action, Code, Error, Remark, Result, Scope,
    action::{Mcp, McpTools},
};
use lifeboat_runtime::Runtime;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    config::Transport,
    pool::{Pool, SessionKey},
    registry::{Launch, Registry},
    session::{Failure, Session},
    wire::{Health, failed},
};

/// It covers the server's start too, which may first download the server.
const DEFAULT_SECONDS: f64 = 120.0;
/// Tries through a sandbox that keeps dying.
const TRIES: u32 = 3;

pub struct Call<'a> {
    registry: &'a Registry,
    pool: &'a Pool,
    key: SessionKey<'a>,
    /// `None` lists the tools.
    tool: Option<&'a Mcp>,
    timeout: Option<f64>,
    health: Arc<Health>,
    /// Once the request may have been sent.
    session: Option<Arc<Session>>,
    pub attempts: u32,
    pub remarks: Vec<Remark>,
}

pub fn in_doubt(cause: impl std::fmt::Display) -> Error {
    Code::CutOff.because(format!(
        "the answer was lost, so the tool may or may not have run. It was not called again: check its effects before \
         you repeat it. The cause: {cause}"
    ))
}

impl<'a> Call<'a> {
    pub fn new(
        registry: &'a Registry,
        pool: &'a Pool,
        runtime: &'a Runtime,
        scope: Scope,
        action: &'a Action,
    ) -> Result<Self> {
        let (name, tool, timeout) = match action {
            Action::Mcp(call) => (&call.server, Some(call), call.timeout),
            Action::McpTools(McpTools { server, timeout }) => (server, None, *timeout),
            _ => return Err(Code::Internal.because("not an MCP action")),
        };
        let key = SessionKey { runtime, scope, name };
        Ok(Self {
            registry,
            pool,
            key,
            tool,
            timeout,
            health: Arc::default(),
            session: None,
            attempts: 0,
            remarks: Vec::new(),
        })
    }

    pub async fn answer(&mut self, cancelled: &CancellationToken) -> Result<Value> {
        let answer = cancelled.run_until_cancelled(self.persist()).await;
        let answer = answer.unwrap_or_else(|| {
            let doubt = if self.may_have_called() { "; the tool may or may not have run" } else { "" };
            Err(Code::Cancelled.because(format!("the call was cancelled{doubt}")))
        });
        if self.health.was_renewed.swap(false, Ordering::Relaxed) {
            self.remarks.push(Remark::McpSessionRenewed);
        }
        if let Some(session) = self.session.take().filter(|session| answer.is_err() && session.is_open())
            && !session.responds().await
        {
            self.pool.discard(&self.key, &session);
        }
        answer
    }

    async fn persist(&mut self) -> Result<Value> {
        let SessionKey { runtime, scope, name } = self.key;
        let launch = self.registry.launch(runtime.id(), scope, name).await?;
        if let Some(Mcp { tool, .. }) = self.tool.filter(|call| !launch.server.offers(&call.tool)) {
            return Err(failed(format!("MCP server `{name}`: its settings withhold the tool `{tool}`")));
        }
        // A server's own timeout is meant for its tools, and may be too short for its start.
        let of_server = launch.server.seconds.filter(|seconds| self.tool.is_some() || *seconds > DEFAULT_SECONDS);
        let seconds = self.timeout.or(of_server).unwrap_or(DEFAULT_SECONDS);
        // Waiting for the sandbox is not the server's time.
        if matches!(launch.server.transport, Transport::Stdio { .. }) {
            wake(runtime).await?;
        }
        for _ in 0..TRIES {
            let answer = tokio::time::timeout(Duration::from_secs_f64(seconds), self.ask(&launch)).await;
            let silence = |_| Err(Failure::AnswerLost(failed(format!("it did not answer within {seconds} s"))));
            let (error, is_in_doubt) = match answer.unwrap_or_else(silence) {
                Ok(result) => return Ok(result),
                Err(Failure::Refused(error)) => (error, false),
                Err(Failure::AnswerLost(error)) => (error, self.may_have_called()),
            };
            if error.code != Code::CutOff {
                let error = self.blame(&launch, error);
                return Err(if is_in_doubt { in_doubt(error) } else { error });
            }
            // So that this outcome carries the recovery's notice.
            wake(runtime)
                .await
                .map_err(|error| if is_in_doubt { error.code.because(in_doubt(&error)) } else { error })?;
            self.session = None;
            if is_in_doubt {
                return Err(in_doubt("the link to the sandbox broke"));
            }
        }
        Err(Code::CutOff.because(format!("the link to the sandbox broke {TRIES} times, and no tool was called")))
    }

    fn may_have_called(&self) -> bool {
        self.session.is_some() && self.tool.is_some()
    }

    async fn ask(&mut self, launch: &Launch) -> Result<Value, Failure> {
        self.health = Arc::default();
        let opened = self.pool.session(&self.key, launch.clone(), self.health.clone()).await;
        let (session, why_new) = opened.map_err(Failure::Refused)?;
        self.remarks.extend(why_new);
        self.health = session.health().clone();
        self.session = Some(session.clone());
        self.attempts += 1;
        match self.tool {
            Some(call) => session.call(call).await,
            None => {
                let mut tools = session.tools().await?;
                tools.retain(|tool| tool["name"].as_str().is_some_and(|name| launch.server.offers(name)));
                Ok(json!({"tools": tools}))
            }
        }
    }

    fn blame(&self, launch: &Launch, Error { code, mut detail }: Error) -> Error {
        if let Some(stray) = &*self.health.stray.lock() {
            detail += &format!("\nIts last output was not an MCP message: {stray}");
        }
        // One that cannot be filled in was never started, and its error names only the variable.
        launch.with_secrets().iter().for_each(|transport| transport.masker().mask(&mut detail));
        code.because(format!("MCP server `{}`: {detail}", self.key.name))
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
