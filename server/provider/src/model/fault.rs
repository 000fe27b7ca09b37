//! How one attempt at a call fails.

use std::{error::Error as _, time::Duration};

use reqwest::header::HeaderMap;

use crate::FailureClass;

/// The longest replies, of 128,000 tokens with an event of 400 bytes for each, come to a fifth of this.
pub(super) const MAX_REPLY_BYTES: usize = 256 * 1024 * 1024;

pub(super) enum Fault {
    /// The provider answered with an error, or with a success that holds one.
    Reply {
        status: u16,
        headers: HeaderMap,
        body: String,
    },
    Dropped(String),
    Other(FailureClass, String),
}

impl Fault {
    pub fn in_a_success(body: String) -> Self {
        Self::Reply { status: 200, headers: HeaderMap::new(), body }
    }

    pub fn too_long() -> Self {
        Self::Other(FailureClass::Transient, format!("the reply is over {MAX_REPLY_BYTES} bytes"))
    }

    pub fn ended_early() -> Self {
        Self::Dropped("the stream ended before the reply did".into())
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        // The rest of a URL may hold credentials.
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("the provider");
        let cause = error.source().map_or_else(|| "no cause given".to_owned(), causes);
        let why = format!("the connection to {host} failed: {cause}");
        if error.is_builder() || cause.contains("invalid peer certificate") {
            Self::Other(FailureClass::BadRequest, why)
        } else {
            Self::Dropped(why)
        }
    }
}

pub(super) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub(super) async fn with_time_limit<T>(
    seconds: Option<f64>,
    setting: &str,
    work: impl Future<Output = T>,
) -> Result<T, Fault> {
    let limit = seconds.filter(|seconds| *seconds > 0.0).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let Some(limit) = limit else { return Ok(work.await) };
    let late = |_| Fault::Other(FailureClass::Transient, format!("no answer within {limit:?} ({setting})"));
    tokio::time::timeout(limit, work).await.map_err(late)
}

pub(super) async fn before_idle<T>(seconds: Option<f64>, work: impl Future<Output = T>) -> Result<T, Fault> {
    with_time_limit(seconds, "llm.stream_idle_timeout", work).await
}
