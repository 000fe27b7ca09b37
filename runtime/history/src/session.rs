//! The server's end of one stream to a scanner.
//!
//! Many tasks may ask at once. The scanner answers in order, so each gets the reading end after the one before it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::{Buf, Bytes, BytesMut};
use futures::{TryStreamExt, stream::BoxStream};
use lifeboat_protocol::{Code, Error, Result};
use lifeboat_scanner::wire::{self, Coverage, Edit, FRAME_BYTES, Facts, Reply, Request, TreePath};
use tokio::{
    sync::{Mutex, oneshot},
    time::{Instant, timeout},
};

/// A scanner that is silent for this long has been stopped, or waits for a disk that does not answer.
const SILENCE: Duration = Duration::from_secs(60);
/// Edits wait for each other up to this size.
const BATCH_BYTES: usize = 128 * 1024;

/// The way to a scanner's input.
#[async_trait]
pub trait Stream: Send + Sync + 'static {
    /// False once the stream has ended.
    async fn send(&self, bytes: &[u8]) -> bool;
}

/// Dropping its last clone ends the scanner.
#[derive(Clone)]
pub struct Session {
    pub facts: Arc<Facts>,
    /// No earlier than `facts.now` was read.
    opened: Instant,
    line: Arc<Mutex<Line>>,
}

struct Line {
    input: Box<dyn Stream>,
    unsent: Vec<u8>,
    /// Gets the reading end once every earlier answer has been read.
    last_turn: oneshot::Receiver<Replies>,
}

struct Replies {
    output: BoxStream<'static, Result<Bytes>>,
    buffer: BytesMut,
}

/// Call `finish` after its last reply. Otherwise every later request fails.
pub(crate) struct Answer {
    replies: Replies,
    next_turn: oneshot::Sender<Replies>,
}

fn ended() -> Error {
    Code::RuntimeDisconnected.because("the sandbox stopped answering while its files were being read or written")
}

pub(crate) fn unexpected() -> Error {
    Code::Internal.because("the sandbox's scanner gave an answer that makes no sense")
}

impl Replies {
    async fn next(&mut self) -> Result<Reply> {
        loop {
            if let Some((length, rest)) = self.buffer.split_first_chunk() {
                let length = u32::from_le_bytes(*length) as usize;
                if length > FRAME_BYTES {
                    return Err(unexpected());
                }
                if let Some(frame) = rest.get(..length) {
                    let reply = postcard::from_bytes(frame).map_err(|_| unexpected());
                    self.buffer.advance(4 + length);
                    return reply;
                }
            }
            let more = timeout(SILENCE, self.output.try_next()).await.map_err(|_| ended())??;
            self.buffer.extend_from_slice(&more.ok_or_else(ended)?);
        }
    }
}

impl Answer {
    pub async fn next(&mut self) -> Result<Reply> {
        self.replies.next().await
    }

    pub fn finish(self) {
        let _ = self.next_turn.send(self.replies);
    }
}

impl Line {
    fn queue(&mut self, request: &Request) -> Result<()> {
        self.unsent.extend(wire::encode(request).map_err(|error| Code::Internal.because(error))?);
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        let bytes = std::mem::take(&mut self.unsent);
        // The scanner may first have to send a large file, so only the reading side can tell that it is silent.
        if self.input.send(&bytes).await { Ok(()) } else { Err(ended()) }
    }
}

impl Session {
    pub async fn open(
        input: impl Stream,
        output: BoxStream<'static, Result<Bytes>>,
        coverage: Coverage,
    ) -> Result<Self> {
        let (first_turn, last_turn) = oneshot::channel();
        let _ = first_turn.send(Replies { output, buffer: BytesMut::new() });
        let line = Arc::new(Mutex::new(Line { input: Box::new(input), unsent: Vec::new(), last_turn }));
        let session = Self { facts: Arc::default(), opened: Instant::now(), line };
        let Reply::Facts(facts) = session.ask_once(Request::Open(coverage)).await? else { return Err(unexpected()) };
        Ok(Self { facts: Arc::new(facts), opened: Instant::now(), ..session })
    }

    /// A time on the sandbox's clock that is no later than `instant` was.
    pub fn time_of(&self, instant: Instant) -> i64 {
        let age = self.opened.saturating_duration_since(instant);
        self.facts.now.saturating_sub(age.as_nanos().try_into().unwrap_or(i64::MAX))
    }

    pub(crate) async fn ask(&self, request: Request) -> Result<Answer> {
        let (next_turn, last_turn) = oneshot::channel();
        let turn = {
            let mut line = self.line.lock().await;
            line.queue(&request)?;
            line.flush().await?;
            std::mem::replace(&mut line.last_turn, last_turn)
        };
        Ok(Answer { replies: turn.await.map_err(|_| ended())?, next_turn })
    }

    /// For a request that has one reply.
    pub(crate) async fn ask_once(&self, request: Request) -> Result<Reply> {
        let mut answer = self.ask(request).await?;
        let reply = answer.next().await?;
        answer.finish();
        Ok(reply)
    }

    pub(crate) async fn edit(&self, edit: Edit) -> Result<()> {
        let mut line = self.line.lock().await;
        line.queue(&Request::Edit(edit))?;
        if line.unsent.len() < BATCH_BYTES {
            return Ok(());
        }
        // Removing a large folder takes a while, but nothing takes this long.
        timeout(10 * SILENCE, line.flush()).await.map_err(|_| ended())?
    }

    /// Whether an unchanged folder in this area can be skipped whole.
    pub(crate) async fn probe(&self, area: &str) -> Result<bool> {
        Ok(matches!(self.ask_once(Request::Probe(TreePath::from(area.as_bytes()))).await?, Reply::Yes))
    }
}
