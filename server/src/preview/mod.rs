//! Previews: any port of a sandbox, as a site that a browser can open.
//!
//! The app gets no key and no ticket, and its pages never share an origin with the console. Under the server's own
//! host they are given an opaque one; under `preview_domain` each site has a host to itself.

mod headers;
mod site;
mod wire;

use std::{convert::Infallible, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode, Version, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use cookie::{Cookie, SameSite};
use lifeboat_protocol::{Code, Result, message::PipeTarget};
use reqwest::Url;
use tower::{Layer, ServiceExt, service_fn};
use tower_http::cors::{AllowHeaders, CorsLayer};

use self::site::{PATH, TICKET};
pub use self::site::{Site, Visit, without_ticket};
use crate::{
    app::App,
    config::EngineKind,
    http::{Problem, edge},
};

/// A request whose ticket is good.
struct Admitted {
    site: Site,
    ticket: String,
    /// What stands before the app's own paths, on the server's host.
    prefix: Option<String>,
    /// The app's own path and query.
    target: String,
}

/// Reach a port of a sandbox
///
/// Open the `url` of a ticket of scope `preview`. Every method is passed on, and so is a WebSocket. See docs/browser.md.
#[utoipa::path(get, path = "/preview/{site}/{ticket}/{path}", operation_id = "preview", tag = "browser", security(()),
    params(("site" = String, Path, description = "The port, `-`, and the runtime's id"), ("ticket" = String, Path),
        ("path" = String, Path, description = "The app's own")),
    responses((status = OK, description = "Whatever the app answers, with any status")))]
pub async fn intercept(State(app): State<Arc<App>>, request: Request, routes: Next) -> Response {
    match request.extensions().get::<Visit>().copied() {
        None => routes.run(request).await,
        Some(Visit::ByHost(site)) => by_host(&app, site, request).await.map_err(Problem::from).into_response(),
        Some(Visit::ByPath) => {
            let is_preflight = request.headers().contains_key(header::ACCESS_CONTROL_REQUEST_METHOD);
            let serve = move |request| {
                let app = app.clone();
                async move { Ok::<_, Infallible>(by_path(&app, request).await.map_err(Problem::from).into_response()) }
            };
            if request.method() == Method::OPTIONS && !is_preflight {
                return serve(request).await.into_response();
            }
            // To a page with an opaque origin its own app is foreign. It is the ticket that keeps others out.
            let open = CorsLayer::permissive().allow_headers(AllowHeaders::mirror_request());
            open.layer(service_fn(serve)).oneshot(request).await.into_response()
        }
    }
}

async fn by_path(app: &Arc<App>, request: Request) -> Result<Response> {
    let (path, query) = (request.uri().path(), request.uri().query());
    let mut parts = path.strip_prefix(PATH).unwrap_or_default().splitn(3, '/');
    let (site, ticket, rest) = (parts.next().and_then(|site| site.parse::<Site>().ok()), parts.next(), parts.next());
    let (site, ticket) =
        site.zip(ticket).ok_or_else(|| Code::BadTicket.because("this is not the `url` of a ticket"))?;
    site.grant().check(&app.keys, ticket)?;
    if request.headers().contains_key("service-worker") {
        return Err(Code::Unsupported.because("a preview can have a service worker only under `preview_domain`"));
    }
    let public_url = app.config.public_url.as_deref().and_then(|url| Url::parse(url).ok());
    let base = public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
    let (prefix, target) = (format!("{base}{PATH}{site}/{ticket}"), target(app, rest.unwrap_or_default(), query));
    // Relative links start at the last slash.
    if rest.is_none() && !headers::asks_for_a_socket(request.headers()) {
        return Ok((StatusCode::TEMPORARY_REDIRECT, [(header::LOCATION, prefix + &target)]).into_response());
    }
    let visitor = Admitted { site, ticket: ticket.to_owned(), prefix: Some(prefix), target };
    forward(app, visitor, request).await
}

async fn by_host(app: &Arc<App>, site: Site, request: Request) -> Result<Response> {
    let (path, query) = (request.uri().path(), request.uri().query());
    let target = target(app, path.strip_prefix('/').unwrap_or(path), query);
    let in_query = query.unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix(TICKET)?.strip_prefix('='));
    let ticket = match in_query {
        Some(ticket) => site.grant().check(&app.keys, ticket).map(|()| ticket.to_owned())?,
        None => ticket_in_cookie(app, site, &request)?,
    };
    if in_query.is_some() && request.method() == Method::GET && !headers::asks_for_a_socket(request.headers()) {
        // Two slashes would name another host.
        let location = format!("/{}", target.trim_start_matches(['/', '\\']));
        let headers = [(header::LOCATION, location), (header::SET_COOKIE, cookie(app, ticket))];
        return Ok((StatusCode::SEE_OTHER, headers).into_response());
    }
    forward(app, Admitted { site, ticket, prefix: None, target }, request).await
}

/// Less any parameter that holds a ticket or a key.
fn target(app: &App, path: &str, query: Option<&str>) -> String {
    let is_ours = |(name, value): (&str, &str)| {
        name == TICKET || app.keys.check(&percent_encoding::percent_decode_str(value).decode_utf8_lossy()).is_some()
    };
    let pairs = query.into_iter().flat_map(|query| query.split('&'));
    match &pairs.filter(|pair| !pair.split_once('=').is_some_and(is_ours)).collect::<Vec<_>>()[..] {
        [] => format!("/{path}"),
        pairs => format!("/{path}?{}", pairs.join("&")),
    }
}

fn cookie(app: &App, ticket: String) -> String {
    let cookie = Cookie::build((TICKET, ticket)).path("/").http_only(true);
    // Only such a cookie works in a frame of another site's page, and it needs TLS.
    match app.config.public_url.as_deref().is_some_and(|url| url.starts_with("https:")) {
        true => cookie.secure(true).same_site(SameSite::None).partitioned(true).to_string(),
        false => cookie.same_site(SameSite::Lax).to_string(),
    }
}

fn ticket_in_cookie(app: &App, site: Site, request: &Request) -> Result<String> {
    let headers = request.headers();
    // A browser sends the cookie for another preview's page too.
    if let Some(origin) = edge::origin(headers)
        && !edge::is_own(origin, headers)
        && !app.config.browser.allows(origin)
        && headers.get("sec-fetch-site").is_none_or(|relation| relation != "same-origin")
    {
        return Err(edge::foreign(origin));
    }
    let mut refusal = Code::BadTicket.because("the request has no ticket; open the `url` of one");
    for line in headers.get_all(header::COOKIE) {
        let cookies = Cookie::split_parse(String::from_utf8_lossy(line.as_bytes())).flatten();
        for cookie in cookies.filter(|cookie| cookie.name() == TICKET) {
            match site.grant().check(&app.keys, cookie.value()) {
                Ok(()) => return Ok(cookie.value().to_owned()),
                Err(error) => refusal = error,
            }
        }
    }
    Err(refusal)
}

async fn forward(app: &Arc<App>, visitor: Admitted, mut request: Request) -> Result<Response> {
    if request.method() == Method::CONNECT {
        return Err(Code::MethodNotAllowed.because("a preview does not take CONNECT"));
    }
    let socket = headers::asks_for_a_socket(request.headers()).then(|| hyper::upgrade::on(&mut request));
    *request.uri_mut() = visitor.target.parse().map_err(|error| Code::InvalidRequest.because(error))?;
    *request.version_mut() = Version::HTTP_11;
    *request.headers_mut() = headers::for_app(request.headers(), &visitor, &app.keys);
    let port = PipeTarget::Port { port: visitor.site.port, shared_network: app.config.engine == EngineKind::Local };
    let pipe = app.runtimes.get(visitor.site.runtime_id)?.open_pipe(None, port).await?;
    let mut response = wire::exchange(pipe, request).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let socket = socket.ok_or_else(|| Code::PreviewFailed.because("the app switched protocols unasked"))?;
        let tunnel = wire::tunnel(socket, hyper::upgrade::on(&mut response));
        tokio::spawn(app.draining.clone().run_until_cancelled_owned(tunnel));
    }
    let (status, headers) = (response.status(), headers::for_visitor(response.headers(), &visitor));
    Ok((status, headers, response.into_body()).into_response())
}
