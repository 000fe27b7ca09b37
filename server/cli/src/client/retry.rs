//! Which failures pass, and how long they are waited out.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use anyhow::{anyhow, bail};
use lifeboat_protocol::Code;
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::Client;
use crate::terminal::tell;

/// An address that has never answered is more likely wrong than restarting.
const FIRST_CONTACT: Duration = Duration::from_secs(3);
/// A try that lasted this long had reached the server, so its end is a new failure.
const REACHED_AFTER: Duration = Duration::from_secs(15);
/// Longer than a shell takes to stop a command that ignores SIGINT.
const LAST_CALL: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PASSING: [Code; 3] = [Code::ShuttingDown, Code::ReplicaLost, Code::StoreFailed];

/// The server's problem document.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Refusal {
    /// `None` for a code of a later release.
    code: Option<Code>,
    detail: String,
    /// `None` if it would only point at what has been said.
    pub remedy: Option<String>,
    pub json: Value,
}

impl Refusal {
    /// `None` unless `json` is a problem, or the shorter error of one of the agent's routes.
    pub fn of(json: Value) -> Option<Self> {
        let remedy = json["remedy"].as_str().filter(|remedy| !remedy.starts_with("See ")).map(str::to_owned);
        Some(Self {
            code: Code::deserialize(&json["code"]).ok(),
            detail: json["detail"].as_str()?.to_owned(),
            remedy,
            json,
        })
    }
}

/// The server went away, in a way that is no error of the HTTP client's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Lost(pub String);

pub fn is_refusal(error: &anyhow::Error, code: Code) -> bool {
    error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.code == Some(code))
}

/// For a last call on the way out, which must not wait for a server that is away.
pub async fn briefly<T>(call: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::time::timeout(LAST_CALL, call).await?
}

fn passes(error: &anyhow::Error) -> bool {
    error.downcast_ref::<reqwest::Error>().is_some_and(|error| !error.is_builder())
        || error.is::<Lost>()
        || PASSING.into_iter().any(|code| is_refusal(error, code))
}

/// The tries of one call.
pub struct Retry<'a> {
    client: &'a Client,
    tried_at: Instant,
    failing_since: Option<Instant>,
    pause: Duration,
}

impl Retry<'_> {
    /// Returns when it is time for the next try, or with the error if there is to be none.
    pub async fn after(&mut self, error: anyhow::Error) -> anyhow::Result<()> {
        let Client { url, has_answered, patience, .. } = self.client;
        if !passes(&error) {
            return Err(error);
        }
        let connected = !error.downcast_ref::<reqwest::Error>().is_some_and(reqwest::Error::is_connect);
        if connected && !error.is::<Refusal>() && self.tried_at.elapsed() > REACHED_AFTER {
            has_answered.store(true, Ordering::Relaxed);
            self.failing_since = None;
        }
        let known = has_answered.load(Ordering::Relaxed);
        let cause = error.root_cause().to_string();
        if known && self.failing_since.is_none() {
            tell(&format!("lost the server ({cause}); trying again"));
        }
        let waited = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        if !known && waited >= FIRST_CONTACT.min(*patience) {
            bail!("no server answers at {url} ({cause}); start one with `lifeboat serve`, or pass --url");
        }
        if waited >= *patience {
            bail!(
                "the server at {url} has been away for {} s ({cause}); work that it accepted goes on",
                waited.as_secs()
            );
        }
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        self.tried_at = Instant::now();
        Ok(())
    }
}

impl Client {
    pub fn retry(&self) -> Retry<'_> {
        Retry { client: self, tried_at: Instant::now(), failing_since: None, pause: FIRST_PAUSE }
    }

    pub async fn with_retries<T, F>(&self, attempt: impl Fn() -> F) -> anyhow::Result<T>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        let mut retry = self.retry();
        loop {
            match attempt().await {
                Err(error) => retry.after(error).await?,
                done => return done,
            }
        }
    }

    /// One try.
    pub async fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.inspect_err(|error| {
            self.has_answered.fetch_or(!error.is_connect(), Ordering::Relaxed);
        })?;
        self.has_answered.store(true, Ordering::Relaxed);
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let mut problem: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
        if problem["code"] == Code::Unauthorized.meaning().name {
            problem["remedy"] =
                format!("It came from {}. Set LIFEBOAT_API_KEY to the server's.", self.key_source).into();
        }
        Err(match (Refusal::of(problem), status.as_u16()) {
            (Some(refusal), _) => refusal.into(),
            (None, 502..=504) => Lost(format!("a proxy answered {status}")).into(),
            (None, _) => anyhow!("{} answered {status}; is that a Lifeboat server's address?", self.url),
        })
    }
}
