//! Chromium's DevTools protocol, over a pipe to the sandbox: JSON messages that each end in NUL.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::TryStreamExt;
use lifeboat_protocol::{Code, Error, Result, text::head};
use lifeboat_runtime::Pipe;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::{sleep, timeout},
};
use tokio_util::{
    codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead},
    io::StreamReader,
};

/// Room for a screenshot.
const MESSAGE_BYTES: usize = 32 << 20;
/// A browser holds hundreds of megabytes, so one that nobody uses is ended. The next action starts it again.
const IDLE: Duration = Duration::from_secs(15 * 60);
/// For Chromium to end by itself, and its profile to be removed.
const GOODBYE: Duration = Duration::from_secs(5);
/// A page can open dialogs without end.
const NEWS_KEPT: usize = 10;
const NEWS_BYTES: usize = 500;
pub const DOWNLOADS: &str = "/tmp/downloads";

pub fn failed(why: impl std::fmt::Display) -> Error {
    Code::BrowserFailed.because(why)
}

struct Request {
    session: Option<String>,
    method: &'static str,
    params: Value,
    reply: Option<oneshot::Sender<Result<Value>>>,
}

/// Dropping it ends the browser.
pub struct DevTools {
    requests: mpsc::UnboundedSender<Request>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    waiting: Mutex<HashMap<u64, oneshot::Sender<Result<Value>>>>,
    news: Mutex<Vec<String>>,
    ended: OnceLock<Error>,
}

impl DevTools {
    pub fn over(pipe: Pipe) -> Self {
        let (requests, queue) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared::default());
        tokio::spawn(carry(pipe, queue, requests.downgrade(), shared.clone()));
        Self { requests, shared }
    }

    pub fn is_open(&self) -> bool {
        self.shared.ended.get().is_none()
    }

    /// What pages have done unasked since the last call of this.
    pub fn take_news(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.news.lock())
    }

    /// For a tab's `session`, or else for the browser itself.
    pub async fn call(&self, session: Option<&str>, method: &'static str, params: Value) -> Result<Value> {
        let (reply, answer) = oneshot::channel();
        let _ = self.requests.send(Request { session: session.map(str::to_owned), method, params, reply: Some(reply) });
        answer.await.map_err(|_| self.shared.ended.get().cloned().unwrap_or_else(|| failed("the browser ended")))?
    }
}

async fn carry(
    Pipe { reader, writer, .. }: Pipe,
    mut queue: mpsc::UnboundedReceiver<Request>,
    requests: mpsc::WeakUnboundedSender<Request>,
    shared: Arc<Shared>,
) {
    let write = async {
        for id in 1u64.. {
            let Ok(Some(Request { session, method, params, reply })) = timeout(IDLE, queue.recv()).await else { break };
            shared.waiting.lock().extend(reply.map(|reply| (id, reply)));
            let mut message = json!({"id": id, "method": method, "params": params});
            if let Some(session) = session {
                message["sessionId"] = session.into();
            }
            // If the pipe has ended, the reader learns why.
            writer.send(format!("{message}\0").as_bytes()).await;
        }
        let _ = shared.ended.set(failed("the browser was closed"));
        writer.finish();
        sleep(GOODBYE).await;
        Ok(())
    };
    let read = async {
        let codec = AnyDelimiterCodec::new_with_max_length(vec![0], Vec::new(), MESSAGE_BYTES);
        let mut messages = FramedRead::new(StreamReader::new(reader.map_err(std::io::Error::other)), codec);
        while let Some(message) = messages.try_next().await.map_err(unreadable)? {
            let message =
                serde_json::from_slice(&message).map_err(|error| failed(format!("Chromium's answer: {error}")))?;
            if let (Some(response), Some(requests)) = (shared.receive(message), requests.upgrade()) {
                let _ = requests.send(response);
            }
        }
        Ok(())
    };
    let ended: Result<()> = tokio::select! { ended = write => ended, ended = read => ended };
    let _ = shared.ended.set(ended.err().unwrap_or_else(|| failed("the browser ended")));
    shared.waiting.lock().clear();
}

fn unreadable(error: AnyDelimiterCodecError) -> Error {
    match error {
        AnyDelimiterCodecError::Io(error) => match error.downcast::<Error>() {
            Ok(error) if error.code == Code::RuntimeDisconnected => Code::CutOff.because(error),
            Ok(error) => failed(format!("the browser ended: {error}")),
            Err(error) => failed(error),
        },
        AnyDelimiterCodecError::MaxChunkLengthExceeded => {
            failed(format!("Chromium sent a message of more than {MESSAGE_BYTES} bytes"))
        }
    }
}

impl Shared {
    /// Gives the response to an event that holds a page up.
    fn receive(&self, mut message: Value) -> Option<Request> {
        if let Some(id) = message["id"].as_u64() {
            let refusal = message["error"]["message"].as_str().map(failed);
            let _ = self.waiting.lock().remove(&id)?.send(refusal.map_or_else(|| Ok(message["result"].take()), Err));
            return None;
        }
        let params = &message["params"];
        let text = |field: &str| head(params[field].as_str().unwrap_or_default(), NEWS_BYTES);
        let (method, params) = match message["method"].as_str()? {
            "Page.javascriptDialogOpening" => {
                self.note(format!("The page's {} dialog was accepted: {:?}", text("type"), text("message")));
                ("Page.handleJavaScriptDialog", json!({"accept": true}))
            }
            // Only a tab that is opened to fill an origin's storage has its requests paused.
            "Fetch.requestPaused" => {
                let headers = json!([{"name": "Content-Type", "value": "text/html"}]);
                let page = json!({"requestId": params["requestId"], "responseCode": 200, "responseHeaders": headers, "body": ""});
                ("Fetch.fulfillRequest", page)
            }
            "Browser.downloadWillBegin" => {
                self.note(format!("{:?} is being downloaded to {DOWNLOADS}.", text("suggestedFilename")));
                return None;
            }
            _ => return None,
        };
        Some(Request { session: message["sessionId"].as_str().map(str::to_owned), method, params, reply: None })
    }

    fn note(&self, sentence: String) {
        let mut news = self.news.lock();
        if news.len() < NEWS_KEPT {
            news.push(sentence);
        }
    }
}
