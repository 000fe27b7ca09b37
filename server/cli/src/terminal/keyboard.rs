//! Stdin, read on a thread of its own, since a read cannot be cancelled.

use std::io::{IsTerminal, Read};

use anyhow::{Context, bail, ensure};
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 16 * 1024;
/// Linux's limit for a terminal.
const LINE_BYTES: usize = 4095;
const NOT_UTF8: &str = "stdin is not valid UTF-8";

/// Reads nothing until it is first asked, so a command that needs no input leaves stdin to the next.
#[derive(Default)]
pub struct Keyboard {
    chunks: Option<mpsc::Receiver<std::io::Result<Vec<u8>>>>,
    /// The start of a character.
    unfinished: Vec<u8>,
    column: usize,
}

impl Keyboard {
    /// `None` at the end. It can be cancelled without losing anything.
    pub async fn bytes(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        self.chunks.get_or_insert_with(start_reading).recv().await.transpose().context("cannot read stdin")
    }

    /// To be typed into a terminal.
    pub async fn text(&mut self) -> anyhow::Result<Option<String>> {
        let Some(chunk) = self.bytes().await? else {
            ensure!(self.unfinished.is_empty(), "{NOT_UTF8}: it ends in the middle of a character");
            return Ok(None);
        };
        self.unfinished.extend(chunk);
        let whole = match std::str::from_utf8(&self.unfinished) {
            Ok(text) => text.len(),
            Err(error) if error.error_len().is_none() => error.valid_up_to(),
            Err(_) => bail!("{NOT_UTF8}; convert it with `iconv`, or send bytes with `lifeboat exec --stdin`"),
        };
        let text = String::from_utf8(self.unfinished.drain(..whole).collect())?.replace('\r', "");
        if !std::io::stdin().is_terminal() {
            self.check_typable(&text)?;
        }
        Ok(Some(text))
    }

    /// The sandbox's terminal would cut a long line short, and take a control character for a key that edits it.
    fn check_typable(&mut self, text: &str) -> anyhow::Result<()> {
        for byte in text.bytes() {
            self.column = if byte == b'\n' { 0 } else { self.column + 1 };
            let is_text = !byte.is_ascii_control() || byte.is_ascii_whitespace();
            ensure!(is_text, "stdin has a control character; send it with `lifeboat exec --stdin`");
            ensure!(
                self.column <= LINE_BYTES,
                "stdin has a line of over {LINE_BYTES} bytes; send it with `lifeboat exec --stdin`"
            );
        }
        Ok(())
    }
}

fn start_reading() -> mpsc::Receiver<std::io::Result<Vec<u8>>> {
    let (sender, chunks) = mpsc::channel(1);
    std::thread::spawn(move || {
        loop {
            let mut chunk = vec![0; CHUNK_BYTES];
            let read = match std::io::stdin().read(&mut chunk) {
                Ok(0) => return,
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => continue,
                read => read.map(|bytes| chunk[..bytes].to_vec()),
            };
            if sender.blocking_send(read).is_err() {
                return;
            }
        }
    });
    chunks
}

/// All of it.
pub async fn read_stdin(max_bytes: usize) -> anyhow::Result<Vec<u8>> {
    let mut keyboard = Keyboard::default();
    let mut all = Vec::new();
    while let Some(chunk) = keyboard.bytes().await? {
        all.extend(chunk);
        ensure!(all.len() <= max_bytes, "stdin is larger than {max_bytes} bytes; send a file with `lifeboat cp`");
    }
    Ok(all)
}

/// All of it, as an editor on any system may have saved it.
pub async fn read_text(max_bytes: usize) -> anyhow::Result<String> {
    let text = String::from_utf8(read_stdin(max_bytes).await?).context(NOT_UTF8)?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}
