//! A WebSocket, opened as any other call is, so that it gets the same TLS, proxies and errors.

use anyhow::ensure;
use reqwest::{Method, StatusCode, Upgraded};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{handshake::client::generate_key, protocol::Role},
};

use super::Client;

pub type Socket = WebSocketStream<Upgraded>;

impl Client {
    pub async fn socket(&self, path: &str) -> anyhow::Result<Socket> {
        self.with_retries(|| async {
            let request =
                self.request(Method::GET, path).header("connection", "upgrade").header("upgrade", "websocket");
            let request = request.header("sec-websocket-version", "13").header("sec-websocket-key", generate_key());
            let response = self.send(request).await?;
            let upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
            ensure!(upgraded, "no WebSocket was opened; a proxy on the way may not pass them on");
            Ok(WebSocketStream::from_raw_socket(response.upgrade().await?, Role::Client, None).await)
        })
        .await
    }
}
