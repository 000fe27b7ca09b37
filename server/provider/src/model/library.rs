//! One attempt through genai, which speaks Anthropic's, Gemini's and Bedrock's protocols.

use futures::StreamExt;
use genai::{
    Error, ModelIden, ServiceTarget,
    adapter::AdapterKind,
    chat::{ChatOptions, ChatRequest, ChatStreamEvent},
    resolver::{AuthData, Endpoint},
    webc,
};
use tracing::{Dispatch, instrument::WithSubscriber};

use super::{
    catalog::{Route, Wire},
    fault::{Fault, MAX_REPLY_BYTES, before_idle},
    llm::Llm,
    message::{Delta, Finish},
    reply::PartialReply,
    stop::Stop,
};
use crate::{FailureClass, classify};

/// genai logs error bodies, in which a provider may have echoed the key.
fn unlogged<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    work.with_subscriber(Dispatch::none())
}

fn target(route: &Route, stream: bool) -> ServiceTarget {
    let url = route.url(stream);
    let adapter = match route.wire {
        Wire::Bedrock => AdapterKind::BedrockApi,
        Wire::Anthropic if route.provider == "vertex_ai" => AdapterKind::Vertex,
        Wire::Anthropic => AdapterKind::Anthropic,
        _ => AdapterKind::Gemini,
    };
    ServiceTarget {
        endpoint: Endpoint::from_owned(url.clone()),
        auth: AuthData::RequestOverride { url, headers: route.headers.clone().into() },
        // genai drops all before the first `::`, which a fine-tuned model's name contains.
        model: ModelIden::new(adapter, format!("lifeboat::{}", route.name)),
    }
}

pub(super) async fn unstreamed(
    genai: &genai::Client,
    route: &Route<'_>,
    request: ChatRequest,
    options: ChatOptions,
) -> Result<PartialReply, Fault> {
    let (body, parsed) = match unlogged(genai.exec_chat(target(route, false), request, Some(&options))).await {
        Ok(mut response) => (response.captured_raw_body.take().unwrap_or_default(), Some(response)),
        Err(Error::ChatResponseGeneration { response_body, .. }) => (*response_body, None),
        Err(error) => return Err(fault(error)),
    };
    let mut partial = PartialReply::default();
    partial.read(route.wire, &body, &mut |_| {});
    if let Some(parsed) = parsed {
        partial.take(route.wire, parsed.content, parsed.reasoning_content, parsed.usage);
    }
    // genai refuses a reply with no content, where the reason for that is all that matters.
    let is_reply = partial.answered || !matches!(partial.stop().1, Stop::Reply(Finish::Complete));
    if is_reply && classify::error_in(&body).is_none() {
        Ok(partial)
    } else {
        Err(Fault::in_a_success(body.to_string()))
    }
}

/// `None` for a success without any event. genai discards such a body, so only a plain call can show what it is.
pub(super) async fn streamed(
    genai: &genai::Client,
    llm: &Llm,
    route: &Route<'_>,
    request: ChatRequest,
    options: ChatOptions,
    on_delta: &mut (impl FnMut(Delta) + Send),
) -> Result<Option<PartialReply>, Fault> {
    let (sender, mut frames) = tokio::sync::mpsc::unbounded_channel();
    let options = options.with_raw_frame_fn(move |_, frame| _ = sender.send(frame.data.to_owned()));
    let response = unlogged(genai.exec_chat_stream(target(route, true), request, Some(&options))).await;
    let mut events = response.map_err(fault)?.stream;
    let mut partial = PartialReply::default();
    let mut bytes = 0;
    loop {
        let event = before_idle(llm.stream_idle_timeout, unlogged(events.next())).await?;
        while let Ok(frame) = frames.try_recv() {
            bytes += frame.len();
            let Ok(document) = serde_json::from_str(&frame) else { continue };
            if classify::error_in(&document).is_some() {
                return Err(Fault::in_a_success(frame));
            }
            partial.read(route.wire, &document, on_delta);
        }
        if bytes > MAX_REPLY_BYTES {
            return Err(Fault::too_long());
        }
        match event {
            Some(Ok(ChatStreamEvent::Chunk(chunk))) => on_delta(Delta::Text(&chunk.content)),
            Some(Ok(ChatStreamEvent::ReasoningChunk(chunk))) => on_delta(Delta::Reasoning(&chunk.content)),
            // genai also takes a closed connection for the end.
            Some(Ok(ChatStreamEvent::End(end))) if partial.stopped() => {
                let content = end.captured_content.unwrap_or_default();
                let usage = end.captured_usage.unwrap_or_default();
                partial.take(route.wire, content, end.captured_reasoning_content, usage);
                return Ok(Some(partial));
            }
            None | Some(Ok(ChatStreamEvent::End(_))) if bytes == 0 => return Ok(None),
            None | Some(Ok(ChatStreamEvent::End(_))) => return Err(Fault::ended_early()),
            // Every event has been searched for an error above. genai also objects to `"error": null`.
            Some(Ok(_) | Err(Error::ChatResponse { .. })) => {}
            Some(Err(error)) => return Err(fault(error)),
        }
    }
}

fn fault(error: Error) -> Fault {
    match error {
        Error::HttpError { status, headers, body, .. }
        | Error::WebModelCall { webc_error: webc::Error::ResponseFailedStatus { status, headers, body }, .. } => {
            Fault::Reply { status: status.as_u16(), headers: *headers, body }
        }
        Error::WebModelCall { webc_error: webc::Error::Reqwest(error), .. } => error.into(),
        Error::WebModelCall {
            webc_error:
                webc::Error::ResponseFailedNotJson { body, .. } | webc::Error::ResponseFailedInvalidJson { body, .. },
            ..
        } => Fault::in_a_success(body),
        Error::WebStream { error, cause, .. } => match error.downcast::<Error>() {
            Ok(boxed) => fault(*boxed),
            Err(other) => other.downcast::<reqwest::Error>().map_or(Fault::Dropped(cause), |error| (*error).into()),
        },
        Error::StreamParse { serde_error, .. } => Fault::Dropped(format!("an event was cut short: {serde_error}")),
        other => Fault::Other(FailureClass::Transient, other.to_string()),
    }
}
