//! What a browser front-end needs: origins, languages, tickets, sockets, terminals, previews and usage.

mod origins;
mod previews;
mod terminals;
mod tickets;

use std::time::Instant;

use futures::{SinkExt, StreamExt};
use lifeboat_tests::{Api, Context, LONG_PATIENCE, Reply, Result, Sandbox, Value, in_time, json, text};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async,
    tungstenite::{Error, Message, client::IntoClientRequest},
};

async fn ticket(api: &Api, grant: Value) -> Result<Value> {
    api.post("/api/tickets", grant).await?.expect(201)
}

async fn url(api: &Api, grant: Value) -> Result<String> {
    Ok(text(&ticket(api, grant).await?, "url").to_owned())
}

/// A client with no key, whose paths are added to `url`.
fn visitor(url: &str) -> Result<Api> {
    Api::new(url, "")?.without_redirects()
}

/// With the time at which a test that still reads from it has hung: pings would keep it waiting for ever.
struct Socket(WebSocketStream<MaybeTlsStream<TcpStream>>, Instant);

impl Socket {
    async fn open(url: &str, headers: &[(&'static str, &str)]) -> Result<Self> {
        let mut request = url.replacen("http:", "ws:", 1).into_client_request()?;
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse()?);
        }
        Ok(Self(in_time("a handshake", connect_async(request)).await??.0, Instant::now() + LONG_PATIENCE))
    }

    /// The answer to a handshake that must fail.
    async fn refusal(url: &str, headers: &[(&'static str, &str)]) -> Result<Reply> {
        let error = Self::open(url, headers).await.err().context("the socket was accepted")?;
        let Error::Http(response) = error.downcast()? else { anyhow::bail!("the refusal was not HTTP") };
        let (head, body) = response.into_parts();
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, bytes: body.unwrap_or_default().into() })
    }

    async fn terminal(sandbox: &Sandbox, query: &str) -> Result<Self> {
        let url = url(&sandbox.api, json!({"scope": "terminal", "runtime_id": sandbox.runtime_id})).await?;
        Self::open(&(url + query), &[]).await
    }

    async fn next(&mut self) -> Result<Message> {
        loop {
            anyhow::ensure!(Instant::now() < self.1, "gave up waiting on the socket");
            match in_time("a frame", self.0.next()).await?.context("the socket ended")?? {
                Message::Ping(_) => {}
                frame => return Ok(frame),
            }
        }
    }

    async fn say(&mut self, text: impl ToString) -> Result<()> {
        Ok(self.0.send(Message::text(text.to_string())).await?)
    }

    async fn type_in(&mut self, keys: &str) -> Result<()> {
        Ok(self.0.send(Message::binary(keys.to_owned())).await?)
    }

    /// What a terminal shows until it has shown `wanted`.
    async fn shows(&mut self, wanted: &str) -> Result<String> {
        let mut screen = Vec::new();
        loop {
            let searched = screen.len().saturating_sub(wanted.len());
            let frame = self.next().await.with_context(|| String::from_utf8_lossy(&screen).into_owned())?;
            anyhow::ensure!(frame.is_binary(), "{frame} came before {wanted:?}");
            screen.extend_from_slice(&frame.into_data());
            if String::from_utf8_lossy(&screen[searched..]).contains(wanted) {
                return Ok(String::from_utf8_lossy(&screen).into_owned());
            }
        }
    }

    /// The next text frame.
    async fn json(&mut self) -> Result<Value> {
        loop {
            if let Message::Text(text) = self.next().await? {
                return Ok(serde_json::from_str(&text)?);
            }
        }
    }

    /// The reason in the closing frame.
    async fn reason(&mut self) -> Result<String> {
        loop {
            if let Message::Close(frame) = self.next().await? {
                return Ok(frame.context("no reason was given")?.reason.to_string());
            }
        }
    }
}
