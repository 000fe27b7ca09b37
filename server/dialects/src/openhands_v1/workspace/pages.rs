//! A workspace's files at addresses that a frame or an image can have. Those can send no header, so a cookie opens them.
//!
//! The cookie holds a ticket for this alone, and a page is given an opaque origin, so it cannot act as the server's.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderName, header, request::Parts},
    response::{IntoResponse, NoContent, Response},
};
use cookie::{Cookie, SameSite};
use lifeboat_http::{App, Caller, Path, Reply, site::loopback_host, tickets};
use lifeboat_protocol::{Code, ConversationId, Result, RuntimeId, message::PipeTarget};

const COOKIE: &str = "lifeboat_workspace";
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const SANDBOX: &str = "sandbox allow-downloads allow-forms allow-modals allow-popups allow-scripts";

type SetCookie = ([(HeaderName, String); 1], NoContent);

/// For all runtimes if it names none.
fn grant(runtime: Option<RuntimeId>) -> (&'static str, Option<RuntimeId>) {
    ("workspace pages", runtime)
}

fn set_cookie(caller: &Caller, value: String, lifetime: Duration) -> SetCookie {
    let lifetime = lifetime.try_into().unwrap_or_default();
    let cookie = Cookie::build((COOKIE, value)).path("/").http_only(true).max_age(lifetime);
    // Only such a cookie works in another site's page, and browsers take it only over TLS or from their own machine.
    let cookie = match caller.base_url().starts_with("https:") || loopback_host(&caller.headers).is_some() {
        true => cookie.secure(true).same_site(SameSite::None).partitioned(true),
        false => cookie.same_site(SameSite::Lax),
    };
    ([(header::SET_COOKIE, cookie.to_string())], NoContent)
}

pub async fn begin_session(caller: Caller) -> SetCookie {
    set_cookie(&caller, tickets::issue(&grant(caller.confined_to), &caller.app.keys, LIFETIME).0, LIFETIME)
}

pub async fn end_session(caller: Caller) -> SetCookie {
    set_cookie(&caller, String::new(), Duration::ZERO)
}

pub async fn index(app: State<Arc<App>>, Path(id): Path<ConversationId>, parts: Parts) -> Reply<Response> {
    file(app, Path((id, String::new())), parts).await
}

pub async fn file(
    State(app): State<Arc<App>>,
    Path((id, path)): Path<(ConversationId, String)>,
    parts: Parts,
) -> Reply<Response> {
    let conversation = app.core.conversations.get(id).await;
    admit(&app, &parts, conversation.as_ref().ok().map(|it| it.runtime_id))?;
    let conversation = conversation?;
    if path.split('/').any(|name| name == "..") {
        return Err(Code::InvalidArgument.because("the path leaves the workspace").into());
    }
    let runtime = app.core.runtimes.get(conversation.runtime_id)?;
    let folder = conversation.snapshot().state.absolute_working_dir(&runtime.record().layout.working_dir);
    let open = async |path: String| {
        let pipe = runtime.open_pipe(None, PipeTarget::ReadFile { path: path.clone(), user: None }).await;
        pipe.map(|pipe| (pipe, mime_guess::from_path(path).first_or_text_plain()))
    };
    let (pipe, media_type) = match open(format!("{folder}/{path}")).await {
        Err(error) if error.code == Code::IsADirectory => open(format!("{folder}/{path}/index.html")).await?,
        opened => opened?,
    };
    let charset = if media_type.type_() == "text" { "; charset=utf-8" } else { "" };
    let headers = [
        (header::CONTENT_TYPE, &*format!("{media_type}{charset}")),
        (header::CONTENT_SECURITY_POLICY, SANDBOX),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, Body::from_stream(pipe.reader)).into_response())
}

fn admit(app: &Arc<App>, parts: &Parts, runtime: Option<RuntimeId>) -> Result<()> {
    let lines = parts.headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut ours = lines.flat_map(Cookie::split_parse).flatten().filter(|cookie| cookie.name() == COOKIE);
    let opens = |ticket: &str| [None, runtime].iter().any(|it| tickets::check(&grant(*it), &app.keys, ticket).is_ok());
    if ours.any(|cookie| opens(cookie.value())) {
        return Ok(());
    }
    let caller = Caller::authenticate(app, parts, None)?;
    runtime.map_or(Ok(()), |id| caller.may_reach(id))
}
