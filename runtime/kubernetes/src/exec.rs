//! A process in a pod, over the API server's WebSocket.
//!
//! Not kube's own `exec`, whose task and buffers take a quarter of a megabyte for each link.

use std::{future::ready, io};

use bytes::Bytes;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use lifeboat_protocol::Result;
use lifeboat_runtime::engine::Connection;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use crate::client::Cluster;

/// The first byte of each message names its stream.
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STATUS: u8 = 3;
/// It is filled with zeros before each read.
const READ_BUFFER_BYTES: usize = 8 * 1024;
/// The buffer for writing stays as large as the largest message.
const MESSAGE_BYTES: usize = 32 * 1024;

pub struct Process {
    /// Its stdin and stdout.
    pub connection: Connection,
    /// Kubernetes' `Status`, once stdout has been read to its end.
    pub ending: oneshot::Receiver<Value>,
}

impl Cluster {
    pub async fn exec(&self, pod: &str, container: &str, command: &[&str]) -> Result<Process> {
        let socket = self.upgrade_to_exec(pod, container, command).await?.into_stream().into_inner();
        let config = WebSocketConfig::default().read_buffer_size(READ_BUFFER_BYTES).write_buffer_size(0);
        let (to_pod, from_pod) = WebSocketStream::from_raw_socket(socket, Role::Client, Some(config)).await.split();

        let (end, ending) = oneshot::channel();
        let mut end = Some(end);
        let messages = from_pod.try_filter(|message| ready(message.is_binary())).map_ok(Message::into_data);
        let until_status = messages.try_take_while(move |data| {
            let status = data.strip_prefix(&[STATUS]).and_then(|json| serde_json::from_slice(json).ok());
            let has_ended = status.is_some();
            if let Some((status, end)) = status.zip(end.take_if(|_| has_ended)) {
                let _ = end.send(status);
            }
            ready(Ok(!has_ended))
        });
        let stdout = until_status.try_filter(|data| ready(data.starts_with(&[STDOUT]))).map_ok(|data| data.slice(1..));
        let stdin = to_pod.sink_map_err(io::Error::other).with_flat_map(|data: Bytes| {
            let messages = data.chunks(MESSAGE_BYTES).map(|chunk| Ok(Message::binary([&[STDIN], chunk].concat())));
            stream::iter(Vec::from_iter(messages))
        });
        let reader = Box::pin(StreamReader::new(stdout.map_err(io::Error::other)));
        Ok(Process {
            connection: Connection { reader, writer: Box::pin(SinkWriter::new(CopyToBytes::new(stdin))) },
            ending,
        })
    }
}
