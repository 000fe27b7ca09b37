//! Streams of events, which go on at the next holder where their route allows it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{HeaderValue, header},
    response::Response,
};
use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use lifeboat_http::Repeat;

use crate::{attempt::Answer, buffered::BufferedRequest, front::Front, streams::chunks};

/// So that a stream which keeps ending at once is no busy loop.
const RESUME_PAUSE: Duration = Duration::from_millis(50);

pub fn is_event_stream(response: &Response) -> bool {
    response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

/// Passes on whole events only. A log goes on from its last one at the next holder; any other stream ends.
pub fn relay(front: Arc<Front>, mut buffered: BufferedRequest, Answer { response, mut gone }: Answer) -> Response {
    let (head, mut body) = response.into_parts();
    let leaving = front.leaving.clone().cancelled_owned();
    let resumes = buffered.repeat == Repeat::FromLastEvent;
    let events = async_stream::stream! {
        loop {
            let mut chunks = Box::pin(chunks(body, gone));
            let mut frames = Frames::default();
            while let Some(Ok(chunk)) = chunks.next().await {
                let Some(whole) = frames.push(&chunk) else { continue };
                if let Some(id) = last_id(&whole) {
                    buffered.head.headers.insert(LAST_EVENT_ID, id);
                }
                yield Ok::<_, Infallible>(whole);
            }
            drop(chunks);
            if !resumes {
                break;
            }
            tokio::time::sleep(RESUME_PAUSE).await;
            match front.deliver(&buffered).await {
                Ok(answer) if is_event_stream(&answer.response) => {
                    body = answer.response.into_body();
                    gone = answer.gone;
                }
                _ => break,
            }
        }
    };
    // A log never ends by itself, and its reader can go on at another replica.
    Response::from_parts(
        head,
        if resumes { Body::from_stream(events.take_until(leaving)) } else { Body::from_stream(events) },
    )
}

const LAST_EVENT_ID: header::HeaderName = header::HeaderName::from_static("last-event-id");

/// Holds back at most one event, which our own server wrote.
#[derive(Default)]
struct Frames(BytesMut);

impl Frames {
    fn push(&mut self, chunk: &[u8]) -> Option<Bytes> {
        let searched = self.0.len().saturating_sub(1);
        self.0.extend_from_slice(chunk);
        let end = self.0.get(searched..)?.windows(2).rposition(|pair| pair == b"\n\n")?;
        Some(self.0.split_to(searched + end + 2).freeze())
    }
}

fn last_id(frames: &[u8]) -> Option<HeaderValue> {
    let id = frames.rsplit(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(b"id:"))?;
    HeaderValue::from_bytes(id.trim_ascii()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_an_event_is_neither_passed_on_nor_counted_however_the_stream_is_split() {
        let whole = "id: 1\ndata: a\n\nid: 2\ndata: id: 9\n\ndata: live\n\n";
        let half = "id: 3\ndata: cu";
        for step in 1..60 {
            let mut frames = Frames::default();
            let wire = format!("{whole}{half}");
            let passed: Vec<_> = wire.as_bytes().chunks(step).filter_map(|chunk| frames.push(chunk)).collect();
            assert_eq!(passed.concat(), whole.as_bytes());
            assert_eq!(passed.iter().rev().find_map(|frames| last_id(frames)).unwrap(), "2");
        }
    }
}
