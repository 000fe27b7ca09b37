//! A process's output and a folder's changes, as they happen. Neither is stored.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use lifeboat_core::lines;
use lifeboat_http::{Caller, Language, Path, Problem, Query, Reply, Routes, media};
use lifeboat_protocol::{
    Code, RuntimeId,
    message::PipeTarget,
    stream::{FileEvent, ProcessEvent},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::time::timeout;
use utoipa::IntoParams;

/// Well within the minute after which proxies commonly close a silent connection.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const LINES: &str = "An empty line keeps the connection open. After a failure, the last line is `{\"problem\": …}`.";

pub fn routes() -> Routes {
    Routes::tagged("actions")
        .get("/api/runtimes/{id}/processes/{pid}/output", "Follow a process's output", follow_process)
        .about(LINES)
        .answers::<media::JsonLines<ProcessEvent>>()
        .get("/api/runtimes/{id}/watch", "Follow the changes in a folder", watch_folder)
        .about(LINES)
        .answers::<media::JsonLines<FileEvent>>()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct From {
    /// In bytes; 0 is the start. From now if absent.
    offset: Option<u64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Folder {
    path: String,
    /// Also the folders below it.
    #[serde(default)]
    recursive: bool,
    user: Option<String>,
}

async fn follow_process(
    caller: Caller,
    Path((id, pid)): Path<(RuntimeId, u32)>,
    Query(From { offset }): Query<From>,
) -> Reply<Response> {
    pass_on::<ProcessEvent>(&caller, id, PipeTarget::ProcessOutput { pid, offset }).await
}

async fn watch_folder(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(Folder { path, recursive, user }): Query<Folder>,
) -> Reply<Response> {
    pass_on::<FileEvent>(&caller, id, PipeTarget::Watch { path, recursive, user }).await
}

async fn pass_on<T>(caller: &Caller, id: RuntimeId, target: PipeTarget) -> Reply<Response>
where
    T: Serialize + DeserializeOwned + Send + 'static,
{
    let events = lines::of::<T>(caller.runtime(id)?.open_pipe(None, target).await?);
    let draining = caller.core().shutdown.draining.clone();
    let lines = stream::unfold(Some((events, draining)), async |state| {
        let (mut events, draining) = state?;
        let stopping = || Ok(Some(Err(Code::ShuttingDown.because("the server is stopping"))));
        match draining.run_until_cancelled(timeout(KEEP_ALIVE, events.next())).await.unwrap_or_else(stopping) {
            Ok(None) => None,
            Ok(Some(Ok(event))) => Some((json!(event).to_string(), Some((events, draining)))),
            Ok(Some(Err(error))) => {
                Some((json!({"problem": Problem::from(error).body(Language::English)}).to_string(), None))
            }
            Err(_) => Some((String::new(), Some((events, draining)))),
        }
    });
    let body = Body::from_stream(lines.map(|line| Ok::<_, Infallible>(line + "\n")));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response())
}
