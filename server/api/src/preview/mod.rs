//! Previews: any port of a sandbox, as a site that a browser can open.
//!
//! The app gets no key and no ticket, and its pages never share an origin with the console. Under the server's own
//! host they are given an opaque one; under `preview_domain`, or `localhost`, each site has a host to itself.

mod headers;
mod ports;
mod wire;

use std::{convert::Infallible, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode, Version, header},
    middleware::Next,
    response::{Html, IntoResponse, Response},
};
use cookie::{Cookie, SameSite};
use lifeboat_http::{
    App, EngineKind, Problem, Routes, client_rules,
    e2b::TRAFFIC_TOKEN_HEADER,
    keys::Access,
    media,
    site::{PATH, PreviewRequest, Site, TICKET},
    tickets,
};
use lifeboat_protocol::{Code, Result, message::PipeTarget, state::RuntimeStatus};
use reqwest::Url;
use tower::{Layer, ServiceExt, service_fn};
use tower_http::cors::{AllowHeaders, CorsLayer};

use self::headers::Admitted;
use crate::console;

pub(crate) fn routes() -> Routes {
    Routes::tagged("browser")
        .get("/api/runtimes/{id}/ports", "List the ports that are listening", ports::list_ports)
        .served_elsewhere(Method::GET, "/preview/{site}/{ticket}/{*path}", "Reach a port of a sandbox", "preview")
        .about(
            "Open the `url` of a ticket of scope `preview`. `site` is the port, `-`, and the runtime's id. Every \
             method is passed on, and so is a WebSocket. The answer is the app's, with any status. See docs/previews.md.",
        )
        .answers::<media::Unknown>()
        .public()
}

/// Takes the requests for previews, and a browser's for `/`, before the router sees them.
pub async fn intercept(State(app): State<Arc<App>>, request: Request, routes: Next) -> Response {
    match request.extensions().get::<PreviewRequest>().copied() {
        None if let Some(redirect) = console::lead_here(&request) => redirect.into_response(),
        None => routes.run(request).await,
        Some(PreviewRequest::ByOpenName(site, name)) if app.keys.is_open_name(site.runtime_id, name) => {
            without_ticket(&app, site, hex::encode(name), request).await.map_err(Problem::from).into_response()
        }
        Some(PreviewRequest::ByOpenName(..)) => {
            Problem::from(Code::BadTicket.because("no sandbox has this address")).into_response()
        }
        Some(PreviewRequest::ByHost(site)) if let Some(key) = runtimes_key(&app, site, &request) => {
            without_ticket(&app, site, key, request).await.map_err(Problem::from).into_response()
        }
        Some(PreviewRequest::ByHost(site)) => by_host(&app, site, request).await.map_err(Problem::from).into_response(),
        Some(PreviewRequest::ByPath) => {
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
    let path = request.uri().path();
    let query = request.uri().query();
    let mut parts = path.strip_prefix(PATH).unwrap_or_default().splitn(3, '/');
    let site = parts.next().and_then(|site| site.parse::<Site>().ok());
    let ticket = parts.next();
    let rest = parts.next();
    let (site, ticket) =
        site.zip(ticket).ok_or_else(|| Code::BadTicket.because("this is not the `url` of a ticket"))?;
    tickets::check(&site.grant(), &app.keys, ticket)?;
    if request.headers().contains_key("service-worker") {
        return Err(Code::Unsupported.because("a preview can have a service worker only under `preview_domain`"));
    }
    let public_url = app.settings.public_url.as_deref().and_then(|url| Url::parse(url).ok());
    let base = public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'));
    let prefix = format!("{base}{PATH}{site}/{ticket}");
    let target = target(app, rest.unwrap_or_default(), query);
    if let Some(own_host) =
        site.on_localhost(request.headers()).filter(|_| public_url.is_none() && opens_a_tab(&request))
    {
        let location = format!("{own_host}{target}{}{TICKET}={ticket}", if target.contains('?') { '&' } else { '?' });
        return Ok((StatusCode::TEMPORARY_REDIRECT, [(header::LOCATION, location)]).into_response());
    }
    // Relative links start at the last slash.
    if rest.is_none() && !headers::asks_for_a_socket(request.headers()) {
        return Ok((StatusCode::TEMPORARY_REDIRECT, [(header::LOCATION, prefix + &target)]).into_response());
    }
    let visitor = Admitted { site, ticket: ticket.to_owned(), prefix: Some(prefix), target };
    forward(app, visitor, request).await
}

/// Only a browser is sure to resolve names under `localhost`, and a frame could not keep the ticket's cookie.
fn opens_a_tab(request: &Request) -> bool {
    request.method() == Method::GET && request.headers().get("sec-fetch-dest").is_some_and(|it| it == "document")
}

async fn by_host(app: &Arc<App>, site: Site, request: Request) -> Result<Response> {
    let path = request.uri().path();
    let query = request.uri().query();
    let target = target(app, path.strip_prefix('/').unwrap_or(path), query);
    let in_query = query.unwrap_or_default().split('&').find_map(|pair| pair.strip_prefix(TICKET)?.strip_prefix('='));
    let ticket = match in_query {
        Some(ticket) => tickets::check(&site.grant(), &app.keys, ticket).map(|()| ticket.to_owned())?,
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

fn runtimes_key(app: &App, site: Site, request: &Request) -> Option<String> {
    let key = request.headers().get(TRAFFIC_TOKEN_HEADER)?.to_str().ok()?;
    (app.keys.check(key) == Some(Access::Runtime(site.runtime_id))).then(|| key.to_owned())
}

/// What admits this visitor never expires, so a visit must not keep a stopped runtime coming back.
async fn without_ticket(app: &Arc<App>, site: Site, secret: String, request: Request) -> Result<Response> {
    let runtime = app.core.runtimes.get(site.runtime_id);
    if !runtime.is_ok_and(|runtime| runtime.record().status != RuntimeStatus::Stopped) {
        return Err(Code::PortClosed.because("the sandbox is stopped, or was deleted"));
    }
    let path = request.uri().path();
    let target = target(app, path.strip_prefix('/').unwrap_or(path), request.uri().query());
    forward(app, Admitted { site, ticket: secret, prefix: None, target }, request).await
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
    match app.settings.public_url.as_deref().is_some_and(|url| url.starts_with("https:")) {
        true => cookie.secure(true).same_site(SameSite::None).partitioned(true).to_string(),
        false => cookie.same_site(SameSite::Lax).to_string(),
    }
}

fn ticket_in_cookie(app: &App, site: Site, request: &Request) -> Result<String> {
    let headers = request.headers();
    // A browser sends the cookie for another preview's page too.
    if let Some(origin) = client_rules::origin(headers)
        && !client_rules::is_own(origin, headers)
        && !app.settings.browser.allows(origin)
        && headers.get("sec-fetch-site").is_none_or(|relation| relation != "same-origin")
    {
        return Err(client_rules::foreign(origin));
    }
    let mut refusal = Code::BadTicket.because("the request has no ticket; open the `url` of one");
    for line in headers.get_all(header::COOKIE) {
        let cookies = Cookie::split_parse(String::from_utf8_lossy(line.as_bytes())).flatten();
        for cookie in cookies.filter(|cookie| cookie.name() == TICKET) {
            match tickets::check(&site.grant(), &app.keys, cookie.value()) {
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
    let port = PipeTarget::Port { port: visitor.site.port, shared_network: app.settings.engine == EngineKind::Local };
    let wants_page = console::wants_a_page(&request);
    let pipe = match app.core.runtimes.get(visitor.site.runtime_id)?.open_pipe(None, port).await {
        Err(error) if error.code == Code::PortClosed && wants_page => {
            let page = include_str!("closed.html").replace("{port}", &visitor.site.port.to_string());
            return Ok((StatusCode::BAD_GATEWAY, Html(page)).into_response());
        }
        opened => opened?,
    };
    let mut response = wire::exchange(pipe, request).await?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let socket = socket.ok_or_else(|| Code::PreviewFailed.because("the app switched protocols unasked"))?;
        let tunnel = wire::tunnel(socket, hyper::upgrade::on(&mut response));
        tokio::spawn(app.core.shutdown.draining.clone().run_until_cancelled_owned(tunnel));
    }
    let status = response.status();
    let headers = headers::for_visitor(response.headers(), &visitor);
    Ok((status, headers, response.into_body()).into_response())
}
