//! Makes the calls. Every failure leaves here classified, and with the caller's secrets masked.

use std::{borrow::Cow, error::Error as _, sync::OnceLock, time::Duration};

use futures::StreamExt;
use genai::{
    Error, ModelIden, ServiceTarget,
    adapter::AdapterKind,
    chat::{ChatOptions, ChatRequest, ChatStreamEvent},
    resolver::{AuthData, Endpoint},
    webc,
};
use jiff::{Timestamp, tz::TimeZone};
use reqwest::header::HeaderMap;
use serde_json::Value;
use tracing::{Dispatch, instrument::WithSubscriber};

use super::{
    catalog::{Route, Wire},
    llm::Llm,
    message::{Delta, Message, Reply, Tool},
    options, repair,
    reply::Draft,
    request,
};
use crate::{Failure, FailureClass, classify};

/// A host that has not answered by then is down, however long its model may take.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The longest replies, of 128,000 tokens with an event of 400 bytes for each, come to a fifth of this.
const MAX_STREAM_BYTES: usize = 256 * 1024 * 1024;

/// Share one: it owns the connection pool, which is built at the first call.
#[derive(Debug)]
pub struct Client {
    zone: TimeZone,
    genai: OnceLock<Result<genai::Client, String>>,
}

/// How one attempt failed.
enum Fault {
    /// The provider answered with an error, or with a success that holds one.
    Reply {
        status: u16,
        headers: HeaderMap,
        body: String,
    },
    Dropped(String),
    Other(FailureClass, String),
}

impl Client {
    /// `zone` is for reset times that are stated without one: pass [`Policy::zone`](crate::Policy::zone).
    pub fn new(zone: TimeZone) -> Self {
        Self { zone, genai: OnceLock::new() }
    }

    /// Asks the model for its next reply. Dropping the future abandons the call.
    ///
    /// The first broken connection is retried at once. A passing failure with no stated time is retried until
    /// `llm.num_retries` retries have been made. What is returned after that is for [`Policy`](crate::Policy).
    /// `on_delta` is called only where `llm.stream` is set.
    pub async fn complete(
        &self,
        llm: &Llm,
        history: &[Message],
        tools: &[Tool],
        mut on_delta: impl FnMut(Delta) + Send,
    ) -> Result<Reply, Failure> {
        let route = Route::of(llm).map_err(|why| Failure::new(FailureClass::BadRequest, &why))?;
        let genai = self.genai.get_or_init(connect).as_ref();
        let genai = genai.map_err(|why| Failure::new(FailureClass::BadRequest, why))?;
        let mut call = Call { genai, llm, route, history: Cow::Borrowed(history), tools };
        let (mut retries, mut dropped_before) = (0, false);
        loop {
            let attempt = within(llm.timeout, "llm.timeout", call.attempt(&mut on_delta)).await.flatten();
            let dropped = matches!(attempt, Err(Fault::Dropped(_)));
            let reply = attempt.map_err(|fault| self.classify(llm, fault));
            let failure = match reply.and_then(|draft| draft.finish(llm, history, tools)) {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            if let Some(repaired) = repair::without_the_cause(&call.history, &failure) {
                tracing::warn!(model = llm.model, reason = failure.reason, "asking again without what was refused");
                call.history = Cow::Owned(repaired);
                continue;
            }
            if dropped && !dropped_before {
                dropped_before = true;
            } else if failure.class.passes() && failure.reset.is_none() && retries < llm.num_retries.unwrap_or(0) {
                tokio::time::sleep(llm.quick_wait(retries)).await;
            } else {
                return Err(failure);
            }
            retries += 1;
            tracing::debug!(model = llm.model, retries, reason = failure.reason, "calling the model again");
            if llm.stream {
                on_delta(Delta::Restart);
            }
        }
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

fn connect() -> Result<genai::Client, String> {
    let pool = reqwest::Client::builder()
        .user_agent(concat!("lifeboat/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        // A redirect to another host would carry `x-api-key` with it.
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .map_err(|error| format!("could not set up HTTPS: {}", causes(&error)))?;
    genai::Client::builder().with_reqwest(pool).build().map_err(|error| error.to_string())
}

async fn within<T>(seconds: Option<f64>, setting: &str, work: impl Future<Output = T>) -> Result<T, Fault> {
    let limit = seconds.filter(|seconds| *seconds > 0.0).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let Some(limit) = limit else { return Ok(work.await) };
    let late = |_| Fault::Other(FailureClass::Transient, format!("no answer within {limit:?} ({setting})"));
    tokio::time::timeout(limit, work).await.map_err(late)
}

/// genai logs error bodies, in which a provider may have echoed the key.
fn unlogged<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    work.with_subscriber(Dispatch::none())
}

struct Call<'a> {
    genai: &'a genai::Client,
    llm: &'a Llm,
    route: Route<'a>,
    history: Cow<'a, [Message]>,
    tools: &'a [Tool],
}

impl Call<'_> {
    async fn attempt(&self, on_delta: &mut (impl FnMut(Delta) + Send)) -> Result<Draft, Fault> {
        if self.llm.stream
            && let Some(draft) = self.streamed(on_delta).await?
        {
            return Ok(draft);
        }
        self.whole().await
    }

    fn prepare(&self, stream: bool) -> (ServiceTarget, ChatRequest, ChatOptions) {
        let url = self.route.url(stream);
        let adapter = match self.route.wire {
            Wire::Chat if self.route.provider == "mistral" => AdapterKind::Mistral,
            Wire::Chat => AdapterKind::OpenAI,
            Wire::Responses => AdapterKind::OpenAIResp,
            Wire::Anthropic => AdapterKind::Anthropic,
            Wire::Gemini => AdapterKind::Gemini,
        };
        let target = ServiceTarget {
            endpoint: Endpoint::from_owned(url.clone()),
            auth: AuthData::RequestOverride { url, headers: self.route.headers.clone().into() },
            // genai drops all before the first `::`, which a fine-tuned model's name contains.
            model: ModelIden::new(adapter, format!("lifeboat::{}", self.route.name)),
        };
        (
            target,
            request::build(self.llm, &self.route, &self.history, self.tools),
            options::build(self.llm, &self.route, self.tools),
        )
    }

    async fn whole(&self) -> Result<Draft, Fault> {
        let (target, request, options) = self.prepare(false);
        let (body, parsed) = match unlogged(self.genai.exec_chat(target, request, Some(&options))).await {
            Ok(mut response) => (response.captured_raw_body.take().unwrap_or_default(), Some(response)),
            Err(Error::ChatResponseGeneration { response_body, .. }) => (*response_body, None),
            Err(error) => return Err(fault(error)),
        };
        let mut draft = Draft::default();
        draft.read(self.route.wire, &body, &mut |_| {});
        if let Some(parsed) = parsed {
            draft.take(self.route.wire, parsed.content, parsed.reasoning_content, parsed.usage);
        }
        if draft.answered && classify::error_in(&body).is_none() { Ok(draft) } else { Err(inside(body.to_string())) }
    }

    /// `None` for a success without any event. genai discards such a body, so only a plain call can show what it is.
    async fn streamed(&self, on_delta: &mut (impl FnMut(Delta) + Send)) -> Result<Option<Draft>, Fault> {
        let (target, request, options) = self.prepare(true);
        let (sender, mut frames) = tokio::sync::mpsc::unbounded_channel();
        let options = options.with_raw_frame_fn(move |_, frame| _ = sender.send(frame.data.to_owned()));
        let response = unlogged(self.genai.exec_chat_stream(target, request, Some(&options))).await;
        let mut events = response.map_err(fault)?.stream;
        let (wire, mut draft, mut bytes) = (self.route.wire, Draft::default(), 0);
        loop {
            let event =
                within(self.llm.stream_idle_timeout, "llm.stream_idle_timeout", unlogged(events.next())).await?;
            while let Ok(frame) = frames.try_recv() {
                bytes += frame.len();
                let Ok(document) = serde_json::from_str(&frame) else { continue };
                if classify::error_in(&document).is_some() {
                    return Err(inside(frame));
                }
                draft.read(wire, &document, on_delta);
            }
            if bytes > MAX_STREAM_BYTES {
                return Err(Fault::Other(
                    FailureClass::Transient,
                    format!("the reply is over {MAX_STREAM_BYTES} bytes"),
                ));
            }
            match event {
                Some(Ok(ChatStreamEvent::Chunk(chunk))) if wire != Wire::Chat => on_delta(Delta::Text(&chunk.content)),
                Some(Ok(ChatStreamEvent::ReasoningChunk(chunk))) if wire != Wire::Chat => {
                    on_delta(Delta::Reasoning(&chunk.content));
                }
                // `[DONE]` is proof of the end. In the other protocols genai also takes a closed connection for one.
                Some(Ok(ChatStreamEvent::End(end))) if draft.stopped() || (wire == Wire::Chat && draft.answered) => {
                    let (content, usage) = (end.captured_content.unwrap_or_default(), end.captured_usage);
                    draft.take(wire, content, end.captured_reasoning_content, usage.unwrap_or_default());
                    return Ok(Some(draft));
                }
                None if draft.stopped() && draft.answered => return Ok(Some(draft)),
                None | Some(Ok(ChatStreamEvent::End(_))) if bytes == 0 => return Ok(None),
                None | Some(Ok(ChatStreamEvent::End(_))) => {
                    return Err(Fault::Dropped("the stream ended before the reply did".into()));
                }
                // Every event has been searched for an error above. genai also objects to `"error": null`.
                Some(Ok(_) | Err(Error::ChatResponse { .. })) => {}
                Some(Err(error)) => return Err(fault(error)),
            }
        }
    }
}

fn inside(body: String) -> Fault {
    Fault::Reply { status: 200, headers: HeaderMap::new(), body }
}

fn fault(error: Error) -> Fault {
    match error {
        Error::HttpError { status, headers, body, .. }
        | Error::WebModelCall { webc_error: webc::Error::ResponseFailedStatus { status, headers, body }, .. } => {
            Fault::Reply { status: status.as_u16(), headers: *headers, body }
        }
        Error::WebModelCall { webc_error: webc::Error::Reqwest(error), .. } => broken(error),
        Error::WebModelCall {
            webc_error:
                webc::Error::ResponseFailedNotJson { body, .. } | webc::Error::ResponseFailedInvalidJson { body, .. },
            ..
        } => inside(body),
        Error::WebStream { error, cause, .. } => match error.downcast::<Error>() {
            Ok(boxed) => fault(*boxed),
            Err(other) => other.downcast().map_or(Fault::Dropped(cause), |error| broken(*error)),
        },
        Error::StreamParse { serde_error, .. } => Fault::Dropped(format!("an event was cut short: {serde_error}")),
        other => Fault::Other(FailureClass::Transient, other.to_string()),
    }
}

fn broken(error: reqwest::Error) -> Fault {
    // The rest of a URL may hold credentials.
    let host = error.url().and_then(|url| url.host_str()).unwrap_or("the provider");
    let cause = error.source().map_or_else(|| "no cause given".to_owned(), causes);
    let why = format!("the connection to {host} failed: {cause}");
    if error.is_builder() || cause.contains("invalid peer certificate") {
        Fault::Other(FailureClass::BadRequest, why)
    } else {
        Fault::Dropped(why)
    }
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
