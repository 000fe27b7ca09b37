//! Answers that are still arriving when their server goes away. None hangs, and none looks whole when it is not.

use axum::{
    body::{Body, HttpBody},
    response::Response,
};
use bytes::Bytes;
use futures::{Stream, StreamExt, future::BoxFuture};

use crate::{attempt::Answer, buffered::KEPT_BYTES};

/// The body breaks off if its server goes.
pub fn until_gone(Answer { response, gone }: Answer) -> Response {
    let in_memory = response.body().size_hint().exact().is_some_and(|bytes| bytes <= KEPT_BYTES as u64);
    if in_memory { response } else { response.map(|body| Body::from_stream(chunks(body, gone))) }
}

pub fn chunks(body: Body, mut gone: BoxFuture<'static, ()>) -> impl Stream<Item = Result<Bytes, axum::Error>> {
    async_stream::try_stream! {
        let mut body = body.into_data_stream();
        loop {
            let next = tokio::select! {
                biased;
                next = body.next() => next,
                () = &mut gone => Some(Err(axum::Error::new("the replica that was answering is gone"))),
            };
            let Some(chunk) = next else { break };
            yield chunk?;
        }
    }
}
