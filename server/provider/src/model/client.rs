//! Makes the calls. Every failure leaves here classified, and with the caller's secrets masked.

use std::{borrow::Cow, collections::HashMap, sync::OnceLock, time::Duration};

use jiff::{Timestamp, tz::TimeZone};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    catalog::{Route, Wire},
    fault::{Fault, causes, with_time_limit},
    library,
    llm::Llm,
    message::{Delta, Message, Reply, Tool},
    openai, options, repair,
    reply::PartialReply,
    request,
    stop::Stop,
};
use crate::{Failure, FailureClass, classify};

/// A host that has not answered by then is down, however long its model may take.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Further tries, made at once, after a sample that went wrong.
const RESAMPLES: u32 = 2;
/// Beyond this many addresses and models, all is forgotten and learnt again.
const REMEMBERED: usize = 1024;

/// Share one: it owns the connection pool, which is built at the first call.
#[derive(Debug)]
pub struct Client {
    zone: TimeZone,
    pools: OnceLock<Result<Pools, String>>,
    /// By the digest of an address, its key and a model.
    lacks: Mutex<HashMap<u64, Lacks>>,
}

#[derive(Debug)]
struct Pools {
    http: reqwest::Client,
    genai: genai::Client,
}

/// What a server has refused for a model, though we would use it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Lacks {
    responses: bool,
    effort: bool,
}

impl Client {
    /// `zone` is for reset times that are stated without one: pass [`Policy::zone`](crate::Policy::zone).
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, pools: OnceLock::new(), lacks: Mutex::default() }
    }

    /// Asks the model for its next reply. Dropping the future abandons the call.
    ///
    /// The first broken connection, and a sample that went wrong, are retried at once. A passing failure with no stated
    /// time is retried until `llm.num_retries` retries have been made. What is returned after that is for
    /// [`Policy`](crate::Policy). `on_delta` is called only where `llm.stream` is set.
    pub async fn complete(
        &self,
        llm: &Llm,
        history: &[Message],
        tools: &[Tool],
        mut on_delta: impl FnMut(Delta) + Send,
    ) -> Result<Reply, Failure> {
        let route = Route::of(llm).map_err(|why| Failure::new(FailureClass::BadRequest, &why))?;
        let pools = self.pools.get_or_init(connect).as_ref();
        let pools = pools.map_err(|why| Failure::new(FailureClass::BadRequest, why))?;
        let server = llm.server_digest();
        let lacks = self.lacks.lock().get(&server).copied().unwrap_or_default();
        let mut call = Call { pools, llm, route, lacks, history: Cow::Borrowed(history), tools };
        let mut repairs = Vec::new();
        let mut wasted_cost = 0.0;
        let mut resamples = 0;
        let mut retries = 0;
        let mut dropped_before = false;
        loop {
            let attempt = call.attempt(&mut on_delta).await;
            if attempt.as_ref().is_err_and(|fault| call.learn_from(fault)) {
                continue;
            }
            let dropped = matches!(attempt, Err(Fault::Dropped(_)));
            let (failure, is_bad_sample) = match attempt {
                Ok(partial) => {
                    let (reason, stop) = partial.stop();
                    let ended = |class| Failure::new(class, &format!("the provider ended the reply with `{reason}`"));
                    let failed = match stop {
                        Stop::BadSample(class) => (ended(class), true),
                        Stop::Failure(class) => (ended(class), false),
                        Stop::Reply(finish) => {
                            self.remember(server, call.lacks);
                            let reply = partial.into_reply(finish, llm, history, tools);
                            return Ok(Reply { repairs, cost: reply.cost.map(|cost| cost + wasted_cost), ..reply });
                        }
                    };
                    wasted_cost += partial.priced(llm).unwrap_or(0.0);
                    failed
                }
                Err(fault) => {
                    // Groq refuses the request when its model has written a call that it cannot read.
                    let is_bad_sample = matches!(&fault, Fault::Reply { body, .. } if body.contains("tool_use_failed"));
                    (self.classify(llm, fault), is_bad_sample)
                }
            };
            if !is_bad_sample && let Some(repair) = repair::for_refusal(&mut call.history, &failure) {
                tracing::warn!(model = llm.model, reason = failure.reason, "asking again without what was refused");
                repairs.push(repair);
            } else if is_bad_sample && resamples < RESAMPLES {
                resamples += 1;
            } else if dropped && !dropped_before {
                dropped_before = true;
                retries += 1;
            } else if failure.class.passes() && failure.reset.is_none() && retries < llm.num_retries.unwrap_or(0) {
                tokio::time::sleep(llm.quick_wait(retries)).await;
                retries += 1;
            } else {
                return Err(failure);
            }
            tracing::debug!(model = llm.model, retries, reason = failure.reason, "calling the model again");
            if llm.stream {
                on_delta(Delta::Restart);
            }
        }
    }

    /// Only once doing without has worked, since a refusal may have had another cause.
    fn remember(&self, server: u64, lacks: Lacks) {
        if lacks == Lacks::default() {
            return;
        }
        let mut known = self.lacks.lock();
        if known.len() >= REMEMBERED {
            known.clear();
        }
        known.insert(server, lacks);
    }

    fn classify(&self, llm: &Llm, fault: Fault) -> Failure {
        match fault {
            Fault::Reply { status, headers, body } => {
                let headers = headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
                // Before the reason is cut short, which could split a key; and after JSON's escapes are undone.
                let body = llm.mask(&serde_json::from_str::<Value>(&body).map_or(body, |json| json.to_string()));
                classify::http(status, &headers.collect::<Vec<_>>(), &body, Timestamp::now(), &self.zone)
                    .unwrap_or_else(|| Failure::new(FailureClass::Transient, &format!("not a model's reply: {body}")))
            }
            Fault::Dropped(why) => Failure::new(FailureClass::Transient, &llm.mask(&why)),
            Fault::Other(class, why) => Failure::new(class, &llm.mask(&why)),
        }
    }
}

fn connect() -> Result<Pools, String> {
    let http = reqwest::Client::builder()
        .user_agent(concat!("lifeboat/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect to another host would carry `x-api-key` with it.
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .map_err(|error| format!("could not set up HTTPS: {}", causes(&error)))?;
    let genai = genai::Client::builder().with_reqwest(http.clone()).build().map_err(|error| error.to_string())?;
    Ok(Pools { http, genai })
}

struct Call<'a> {
    pools: &'a Pools,
    llm: &'a Llm,
    route: Route<'a>,
    lacks: Lacks,
    history: Cow<'a, [Message]>,
    tools: &'a [Tool],
}

impl Call<'_> {
    /// Whether the refusal shows that the server lacks something which the next attempt can do without.
    fn learn_from(&mut self, fault: &Fault) -> bool {
        let Fault::Reply { status, body, .. } = fault else { return false };
        let before = self.lacks;
        let is_chat_reply = *status == 200 && body.contains("\"choices\"");
        self.lacks.responses |= self.route.may_lack_wire && (matches!(status, 404 | 405 | 501) || is_chat_reply);
        let blames_effort = body.to_ascii_lowercase().replace(['_', '.', ' '], "").contains("reasoningeffort");
        self.lacks.effort |= self.route.wire.is_openai() && matches!(status, 400 | 422) && blames_effort;
        if self.lacks.effort && !before.effort {
            tracing::warn!(model = self.llm.model, "the provider refuses `reasoning_effort`, so it is left out");
        }
        self.lacks != before
    }

    async fn attempt(&self, on_delta: &mut (impl FnMut(Delta) + Send)) -> Result<PartialReply, Fault> {
        // Bedrock streams in a binary form, in which genai does not show why a reply ends.
        if self.llm.stream
            && self.route.wire != Wire::Bedrock
            && let Some(partial) = self.send(true, on_delta).await?
        {
            return Ok(partial);
        }
        self.send(false, on_delta).await?.ok_or_else(Fault::ended_early)
    }

    async fn send(
        &self,
        stream: bool,
        on_delta: &mut (impl FnMut(Delta) + Send),
    ) -> Result<Option<PartialReply>, Fault> {
        let Self { pools, llm, lacks, .. } = *self;
        let mut route = self.route.clone();
        if lacks.responses && route.may_lack_wire {
            route.wire = Wire::Chat;
        }
        let request = request::build(llm, &route, &self.history, self.tools);
        let options = options::build(llm, &route, self.tools, !lacks.effort);
        let sending = async {
            if route.wire.is_openai() {
                openai::post(&pools.http, llm, &route, openai::body(&route, request, options, stream), on_delta).await
            } else if stream {
                library::streamed(&pools.genai, llm, &route, request, options, on_delta).await
            } else {
                library::unstreamed(&pools.genai, &route, request, options).await.map(Some)
            }
        };
        with_time_limit(llm.attempt_seconds(stream), "llm.timeout", sending).await?
    }
}
