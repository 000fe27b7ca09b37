//! Joins this terminal to one in a sandbox.

use anstream::adapter::StripBytes;
use futures::{SinkExt, StreamExt};
use lifeboat_protocol::api::{TerminalControl, TerminalEnd};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_tungstenite::tungstenite::Message;

use crate::{
    client::Socket,
    terminal::{Keyboard, size, stdout_is_terminal, write_raw},
};

#[derive(Default)]
pub struct Relay {
    /// Nothing that is drawn is shown.
    pub is_mute: bool,
    keyboard: Keyboard,
    /// Typed once stdin has ended.
    typed_at_end: &'static str,
    stdin_has_ended: bool,
    /// A file or a pipe gets the text without the terminal's codes.
    codes: StripBytes,
}

impl Relay {
    pub fn typing_at_end(typed_at_end: &'static str) -> Self {
        Self { typed_at_end, ..Self::default() }
    }

    /// Returns the server's last frame, or `None` if the connection was lost.
    pub async fn run(&mut self, socket: Socket) -> anyhow::Result<Option<TerminalEnd>> {
        let (mut outgoing, mut incoming) = socket.split();
        let mut resized = signal(SignalKind::window_change())?;
        let resize = |(cols, rows)| Message::text(json!(TerminalControl::Resize { cols, rows }).to_string());
        let typing = async {
            let mut next = resize(size());
            while outgoing.send(next).await.is_ok() {
                next = tokio::select! {
                    _ = resized.recv() => resize(size()),
                    typed = self.keyboard.bytes(), if !self.stdin_has_ended => {
                        let typed = typed?;
                        self.stdin_has_ended = typed.is_none();
                        Message::binary(typed.unwrap_or_else(|| self.typed_at_end.into()))
                    }
                };
            }
            // What the server has already sent is still to be shown.
            std::future::pending().await
        };
        let showing = async {
            while let Some(Ok(message)) = incoming.next().await {
                match message {
                    Message::Binary(_) if self.is_mute => {}
                    Message::Binary(drawn) if stdout_is_terminal() => write_raw(&drawn)?,
                    Message::Binary(drawn) => {
                        let text = self.codes.strip_next(&drawn).flatten().copied().filter(|byte| *byte != b'\r');
                        write_raw(&text.collect::<Vec<_>>())?;
                    }
                    Message::Text(frame) => return Ok(serde_json::from_str(&frame).ok()),
                    _ => {}
                }
            }
            Ok(None)
        };
        tokio::select! {
            ended = showing => ended,
            failed = typing => failed,
        }
    }
}
