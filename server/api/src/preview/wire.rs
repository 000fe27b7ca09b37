//! One exchange with an app, over a connection of its own through the guest.

use std::{convert::Infallible, io};

use axum::{body::Body, extract::Request, response::Response};
use bytes::Bytes;
use futures::{SinkExt, TryStreamExt, sink};
use hyper::{client::conn::http1, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use lifeboat_protocol::{Code, Result};
use lifeboat_runtime::{Pipe, PipeWriter};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

/// Returns once the answer's head has come. Both bodies go on streaming.
pub async fn exchange(pipe: Pipe, request: Request) -> Result<Response> {
    let failed = |error: hyper::Error| Code::PreviewFailed.because(format!("{:#}", anyhow::Error::from(error)));
    let handshake = http1::Builder::new().title_case_headers(true).handshake(TokioIo::new(as_socket(pipe)));
    let (mut sender, connection) = handshake.await.map_err(failed)?;
    // It ends by itself once the answer has been read, or is no longer wanted.
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await.map_err(failed)?.map(Body::new))
}

fn as_socket(Pipe { reader, writer, .. }: Pipe) -> impl AsyncRead + AsyncWrite + Send + Unpin {
    // A pipe that has ended says why through its reader, after any answer that came first.
    let sink = sink::unfold(writer, |writer: PipeWriter, data: Bytes| async move {
        writer.send(&data).await;
        Ok::<_, Infallible>(writer)
    });
    let sink = Box::pin(sink.sink_map_err(io::Error::other));
    tokio::io::join(StreamReader::new(reader.map_err(io::Error::other)), SinkWriter::new(CopyToBytes::new(sink)))
}

/// Carries a WebSocket's bytes until either side hangs up.
pub async fn tunnel(visitor: OnUpgrade, app: OnUpgrade) {
    let Ok((visitor, app)) = tokio::try_join!(visitor, app) else { return };
    let (mut from_visitor, mut to_visitor) = tokio::io::split(TokioIo::new(visitor));
    let (mut from_app, mut to_app) = tokio::io::split(TokioIo::new(app));
    tokio::select! {
        _ = tokio::io::copy(&mut from_visitor, &mut to_app) => {}
        _ = tokio::io::copy(&mut from_app, &mut to_visitor) => {}
    }
    let _ = to_visitor.shutdown().await;
}
