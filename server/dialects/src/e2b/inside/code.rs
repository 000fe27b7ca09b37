//! The code interpreter. A context is a named interpreter, and a cell is a `python` action that answers as a notebook's.

use std::{collections::BTreeMap, convert::Infallible};

use axum::{
    body::Body,
    http::header,
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use lifeboat_core::{
    actions::{ActionWatch, Call},
    documents::Kind,
    idempotency,
    listeners::Listener,
    target::Target,
};
use lifeboat_http::{Json, Path, Reply};
use lifeboat_protocol::{
    Action, Code, Observation, Result,
    action::{CloseInterpreter, DEFAULT_INTERPRETER, Python},
    limits::MAX_OUTPUT_BYTES,
    observation::{self, CellResult, Exception},
    state::RuntimeStatus,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;
use uuid::Uuid;

use super::visit::Visit;

const CONTEXTS: Kind<Context> = Kind::named("e2b context");
const PYTHON: &str = "python";
/// The name of an error that is not the cell's own exception.
const SANDBOX_ERROR: &str = "SandboxError";
const FORMS: [(&str, &str); 9] = [
    ("text/plain", "text"),
    ("text/html", "html"),
    ("text/markdown", "markdown"),
    ("text/latex", "latex"),
    ("image/svg+xml", "svg"),
    ("image/png", "png"),
    ("image/jpeg", "jpeg"),
    ("application/pdf", "pdf"),
    ("application/javascript", "javascript"),
];

#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::Cell)]
pub struct Request {
    code: String,
    context_id: Option<String>,
    /// Only `python`.
    language: Option<String>,
    /// For this cell alone.
    env_vars: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = e2b::NewContext)]
pub struct NewContext {
    language: Option<String>,
    cwd: Option<String>,
}

/// It is stored.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::Context)]
pub struct Context {
    id: String,
    language: String,
    /// Where it starts.
    cwd: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::CellEvent)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Line {
    /// The time is in nanoseconds since 1970.
    Stdout {
        text: String,
        timestamp: i64,
    },
    Stderr {
        text: String,
        timestamp: i64,
    },
    Result {
        is_main_result: bool,
        /// By their short names, such as `text` and `png`.
        #[serde(flatten)]
        #[schema(ignore)]
        forms: BTreeMap<&'static str, Value>,
    },
    Error(Exception),
    NumberOfExecutions {
        execution_count: u64,
    },
}

/// Hanging up interrupts the cell.
struct Interrupter(Option<ActionWatch>);

impl Drop for Interrupter {
    fn drop(&mut self) {
        if let Some(mut action) = self.0.take() {
            tokio::spawn(async move { action.cancel().await });
        }
    }
}

fn check_language(language: Option<&str>) -> Result<()> {
    match language.filter(|name| !name.eq_ignore_ascii_case(PYTHON)) {
        Some(name) => Err(Code::Unsupported.because(format!("language: only Python is run, and not `{name:.100}`"))),
        None => Ok(()),
    }
}

pub async fn execute(visit: Visit, Json(request): Json<Request>) -> Reply<Response> {
    check_language(request.language.as_deref())?;
    let context = find(&visit, request.context_id.as_deref().unwrap_or(DEFAULT_INTERPRETER)).await?;
    let cell = Python {
        code: request.code,
        interpreter: Some(context.id),
        env: request.env_vars.unwrap_or_default(),
        notebook: true,
        max_output_bytes: Some(MAX_OUTPUT_BYTES),
        ..Python::default()
    };
    let core = &visit.app.core;
    let runtime = &visit.sandbox.runtime;
    // The key gives the action an id that can be listened for before it starts.
    let request_key = idempotency::request_key(&Uuid::now_v7(), &());
    let listener = core.listeners.listen(runtime.id(), request_key.key.into());
    let target = Target::runtime(runtime.clone());
    let action = core.actions.start(Call {
        target,
        action: Action::Python(cell),
        request_key: Some(request_key),
        unseen: false,
    })?;
    let body = Body::from_stream(lines(visit, action, listener).map(|line| Ok::<_, Infallible>(on_one_line(&line))));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response())
}

fn lines(visit: Visit, mut action: ActionWatch, mut listener: Listener) -> impl Stream<Item = Line> {
    let mut interrupter = Interrupter(Some(action.clone()));
    let runtime = visit.sandbox.runtime.clone();
    let recoveries = runtime.record().recoveries;
    // What is printed while a link is mended has gaps that nothing marks.
    let is_unbroken =
        move || runtime.record().status == RuntimeStatus::Ready && runtime.record().recoveries == recoveries;
    async_stream::stream! {
        let mut sent = Sent::default();
        let mut is_live = true;
        let outcome = loop {
            tokio::select! {
                biased;
                Some((stream, text)) = listener.chunks.recv(), if is_live => {
                    is_live = is_unbroken();
                    if is_live {
                        yield sent.more(stream, text);
                    }
                }
                outcome = action.outcome() => break outcome,
            }
        };
        match outcome {
            Ok(outcome) => {
                interrupter.0.take();
                for line in sent.rest(&outcome) {
                    yield line;
                }
                action.mark_told();
            }
            Err(error) => yield failure(error.detail),
        }
    }
}

/// Python's `splitlines`, by which the SDK reads, also splits at three characters that JSON leaves as they are.
fn on_one_line(line: &Line) -> String {
    let escape = |json: String, end: char| json.replace(end, &format!("\\u{:04x}", u32::from(end)));
    ['\u{85}', '\u{2028}', '\u{2029}'].into_iter().fold(json!(line).to_string(), escape) + "\n"
}

fn failure(value: String) -> Line {
    Line::Error(Exception { name: SANDBOX_ERROR.into(), traceback: value.clone(), value })
}

/// How many bytes of each stream.
#[derive(Default)]
struct Sent {
    stdout: usize,
    stderr: usize,
}

impl Sent {
    fn more(&mut self, stream: observation::Stream, text: String) -> Line {
        let timestamp = Timestamp::now().as_nanosecond() as i64;
        if stream == observation::Stream::Stderr {
            self.stderr += text.len();
            return Line::Stderr { text, timestamp };
        }
        self.stdout += text.len();
        Line::Stdout { text, timestamp }
    }

    fn rest(mut self, outcome: &Observation) -> Vec<Line> {
        let unsent =
            |text: &Option<String>, sent| text.as_deref().and_then(|it| it.get(sent..)).unwrap_or_default().to_owned();
        let notes: String = outcome.notes.iter().map(|note| format!("[{note}]\n")).collect();
        let stdout = (observation::Stream::Stdout, unsent(&outcome.stdout, self.stdout));
        let stderr = (observation::Stream::Stderr, unsent(&outcome.stderr, self.stderr) + &outcome.notice() + &notes);
        let printed = [stdout, stderr].into_iter().filter(|(_, text)| !text.is_empty());
        let mut lines = Vec::from_iter(printed.map(|(stream, text)| self.more(stream, text)));
        let cell = outcome.cell.as_deref();
        lines.extend(cell.iter().flat_map(|cell| &cell.results).map(result));
        lines.extend(cell.map(|cell| Line::NumberOfExecutions { execution_count: cell.count }));
        lines.extend(match (&outcome.error, cell.and_then(|cell| cell.exception.clone()), outcome.exit_code) {
            (Some(error), ..) => Some(failure(format!("{}\n{}", error.message, outcome.notice()).trim_end().into())),
            // A model may be shown nothing but the traceback.
            (None, Some(it), _) => Some(Line::Error(Exception { traceback: outcome.notice() + &it.traceback, ..it })),
            (None, None, Some(code)) if cell.is_none() => {
                Some(failure(format!("the interpreter ended with {code}. {notes}")))
            }
            (None, None, Some(code @ 1..)) => Some(Line::Error(Exception {
                name: "SystemExit".into(),
                value: code.to_string(),
                traceback: String::new(),
            })),
            (None, None, _) => None,
        });
        lines
    }
}

fn result(CellResult { is_value, forms }: &CellResult) -> Line {
    let mut others = forms.clone();
    let mut shown = BTreeMap::from_iter(
        FORMS.into_iter().filter_map(|(media_type, name)| Some((name, json!(others.remove(media_type)?)))),
    );
    shown.extend(others.remove("application/json").and_then(|text| Some(("json", serde_json::from_str(&text).ok()?))));
    shown.extend((!others.is_empty()).then(|| ("extra", json!(others))));
    let unquoted = |text: &String| {
        ['\'', '"'].into_iter().find_map(|quote| Some(json!(text.strip_prefix(quote)?.strip_suffix(quote)?)))
    };
    shown.extend(forms.get("text/plain").and_then(unquoted).map(|text| ("text", text)));
    Line::Result { is_main_result: *is_value, forms: shown }
}

fn key(visit: &Visit, id: &str) -> String {
    format!("{}/{id}", visit.sandbox.runtime.id())
}

fn default_context(visit: &Visit) -> Context {
    let cwd = visit.sandbox.runtime.record().layout.working_dir.clone();
    Context { id: DEFAULT_INTERPRETER.into(), language: PYTHON.into(), cwd }
}

async fn find(visit: &Visit, id: &str) -> Result<Context> {
    if id == DEFAULT_INTERPRETER {
        return Ok(default_context(visit));
    }
    let unknown = || Code::ProcessNotFound.because(format!("there is no context {id:.100}"));
    let id: Uuid = id.parse().map_err(|_| unknown())?;
    visit.app.core.documents.get(&CONTEXTS, &key(visit, &id.to_string())).await?.ok_or_else(unknown)
}

/// An interpreter remembers its folder, through recoveries too.
async fn start(visit: &Visit, context: &Context) -> Result<()> {
    let cell = Python { interpreter: Some(context.id.clone()), cwd: Some(context.cwd.clone()), ..Python::default() };
    let started = visit.act(Action::Python(cell)).await?;
    if started.exit_code != Some(0) {
        close(visit, context).await?;
        return Err(Code::InvalidArgument.because(format!("cwd: {}", started.output.trim())));
    }
    Ok(())
}

async fn close(visit: &Visit, context: &Context) -> Result<()> {
    visit.act(Action::CloseInterpreter(CloseInterpreter { interpreter: Some(context.id.clone()) })).await.map(drop)
}

pub async fn create_context(visit: Visit, Json(request): Json<NewContext>) -> Reply<Json<Context>> {
    check_language(request.language.as_deref())?;
    let usual = default_context(&visit);
    let context = Context { id: Uuid::now_v7().to_string(), cwd: request.cwd.unwrap_or(usual.cwd), ..usual };
    start(&visit, &context).await?;
    visit
        .app
        .core
        .documents
        .put(&CONTEXTS, &key(&visit, &context.id), Some(visit.sandbox.runtime.id().0), &context)
        .await?;
    Ok(Json(context))
}

pub async fn list_contexts(visit: Visit) -> Reply<Json<Vec<Context>>> {
    let made = visit.app.core.documents.list(&CONTEXTS, &key(&visit, "")).await?;
    Ok(Json([default_context(&visit)].into_iter().chain(made).collect()))
}

pub async fn remove_context(visit: Visit, Path(id): Path<String>) -> Reply<()> {
    let context = find(&visit, &id).await?;
    close(&visit, &context).await?;
    Ok(visit.app.core.documents.delete(&CONTEXTS, vec![key(&visit, &context.id)]).await?)
}

pub async fn restart_context(visit: Visit, Path(id): Path<String>) -> Reply<()> {
    let context = find(&visit, &id).await?;
    close(&visit, &context).await?;
    Ok(start(&visit, &context).await?)
}
