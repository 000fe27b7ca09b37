//! The web console's static files, from `console/`. They need no key: the page asks for one, and calls the API.

use axum::{
    Router,
    extract::Request,
    http::{HeaderMap, Method, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
    routing::get,
};
use lifeboat_http::{Path, Reply};
use lifeboat_protocol::Code;
use rust_embed::Embed;

#[derive(Embed)]
#[folder = "console/"]
struct Files;

/// With Trusted Types required and no policy allowed, the browser refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; frame-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// xterm.js writes its own styles. It has a frame to itself, which may do that and can fetch nothing.
const TERMINAL_PAGE: &str = "terminal.html";
const TERMINAL_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; \
    frame-ancestors 'self'; base-uri 'none'; form-action 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Every address in the console is relative, so it also works under a proxy's prefix.
pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new()
        .route("/console", get(async |headers: HeaderMap| file("index.html", &headers)))
        .route("/console/", get(async || Redirect::permanent("../console")))
        .route("/console/{*name}", get(async |Path(name): Path<String>, headers: HeaderMap| file(&name, &headers)))
}

/// `/` is a dialect's route, but a browser that opens it has come for the console.
pub fn lead_here(request: &Request) -> Option<Redirect> {
    (request.uri().path() == "/" && wants_a_page(request)).then(|| Redirect::temporary("console"))
}

pub fn wants_a_page(request: &Request) -> bool {
    let accepted = request.headers().get(header::ACCEPT);
    request.method() == Method::GET && accepted.is_some_and(|types| types.as_bytes().starts_with(b"text/html"))
}

fn file(name: &str, request: &HeaderMap) -> Reply<Response> {
    let file = Files::get(name).ok_or_else(|| Code::NotFound.because(format!("the console has no file {name}")))?;
    let tag = format!("\"{}\"", hex::encode(file.metadata.sha256_hash()));
    let headers = [
        (header::ETAG, tag.as_str()),
        (header::CACHE_CONTROL, "no-cache"),
        (header::CONTENT_SECURITY_POLICY, if name == TERMINAL_PAGE { TERMINAL_POLICY } else { POLICY }),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    let cached = request.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    if cached.is_some_and(|tags| tags.contains(&tag)) {
        return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
    }
    let media_type = [(header::CONTENT_TYPE, format!("{}; charset=utf-8", file.metadata.mimetype()))];
    Ok((headers, media_type, file.data).into_response())
}
