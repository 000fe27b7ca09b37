//! What a client needs of every answer, whichever replica gives it: CORS, a check of a WebSocket's origin, errors in its
//! reader's language, and a connection that it can trust. A forwarded request passes here more than once,
//! so each step can be repeated.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderMap, HeaderName, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{Code, Error};
use reqwest::Url;
use tower::{Layer, ServiceExt};
use tower_http::cors::{AllowCredentials, AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

use crate::{
    browser::{AllowedOrigin, Browser},
    e2b,
    language::Language,
    problem::{self, Problem},
    site::PreviewRequest,
    unread, vary,
};

/// Besides those that a page may always read.
const EXPOSED: [&str; 9] = [
    "content-disposition",
    "idempotency-key",
    "lifeboat-role",
    "lifeboat-size",
    "location",
    "mcp-session-id",
    "retry-after",
    "www-authenticate",
    "x-request-id",
];
const PREFLIGHT_KEPT: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct ClientRules(Arc<Rules>);

struct Rules {
    browser: Browser,
    public_origin: Option<String>,
    /// `None` if no other origin is allowed.
    cors: Option<CorsLayer>,
}

impl ClientRules {
    pub fn new(browser: &Browser, public_url: Option<&str>) -> Self {
        let public_url = public_url.and_then(|url| Url::parse(url).ok());
        Self(Arc::new(Rules {
            browser: browser.clone(),
            public_origin: public_url.map(|url| url.origin().ascii_serialization()),
            cors: (!browser.allowed_origins.is_empty()).then(|| cors(browser)),
        }))
    }

    pub fn around(self, routes: Router) -> Router {
        routes.layer((middleware::from_fn(unread::skip_or_close), middleware::from_fn_with_state(self, apply)))
    }
}

fn cors(browser: &Browser) -> CorsLayer {
    let browser = browser.clone();
    let mut named = browser.clone();
    // Lifeboat has no cookies, but a proxy before it may, and those are not for just any page.
    named.allowed_origins.retain(|allowed| *allowed != AllowedOrigin::Any);
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| origin.to_str().is_ok_and(|text| browser.allows(text))))
        .allow_credentials(AllowCredentials::predicate(move |origin, _| {
            origin.to_str().is_ok_and(|text| named.allows(text))
        }))
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .allow_private_network(true)
        .expose_headers(EXPOSED.map(HeaderName::from_static))
        .max_age(PREFLIGHT_KEPT)
        .vary(Vec::<HeaderName>::new())
}

async fn apply(State(ClientRules(rules)): State<ClientRules>, mut request: Request, next: Next) -> Response {
    let language = Language::of(request.headers());
    let preview = PreviewRequest::of(&request, &rules.browser);
    if preview.is_none() {
        e2b::set_apart(&mut request);
    }
    let response = match (rules.foreign_page(&request, preview), preview, &rules.cors) {
        (Some(error), ..) => Problem::from(error).into_response(),
        (None, Some(preview), _) => {
            request.extensions_mut().insert(preview);
            next.run(request).await
        }
        (None, None, Some(cors)) => {
            let Ok(mut response) = cors.layer(next).oneshot(request).await;
            vary::add(response.headers_mut(), "origin");
            response
        }
        (None, None, None) => next.run(request).await,
    };
    problem::translate(response, language)
}

impl Rules {
    /// Browsers apply no CORS to a WebSocket, and MCP demands the same check. A client that names no origin is no page.
    fn foreign_page(&self, request: &Request, preview: Option<PreviewRequest>) -> Option<Error> {
        let origin = origin(request.headers()).filter(|_| {
            request.headers().contains_key(header::UPGRADE)
                || request.uri().path().ends_with("/mcp") && preview.is_none()
        })?;
        let admitted = is_own(origin, request.headers())
            || self.public_origin.as_deref() == Some(origin)
            || self.browser.allows(origin)
            || (origin == "null" && matches!(preview, Some(PreviewRequest::ByPath)));
        (!admitted).then(|| foreign(origin))
    }
}

pub fn foreign(origin: &str) -> Error {
    Code::ForeignOrigin.because(format!("`{origin}` is neither this address's own origin nor an allowed one"))
}

pub fn origin(request: &HeaderMap) -> Option<&str> {
    request.get(header::ORIGIN).map(|origin| origin.to_str().unwrap_or_default())
}

/// The scheme is not compared, since a proxy may have ended TLS.
pub fn is_own(origin: &str, request: &HeaderMap) -> bool {
    let host = request.get(header::HOST).and_then(|host| host.to_str().ok());
    let own = |((scheme, _), host)| Url::parse(&format!("{scheme}://{host}")).ok().map(|url| url.origin());
    let own = origin.split_once("://").zip(host).and_then(own);
    own.is_some_and(|own| Url::parse(origin).is_ok_and(|url| url.origin() == own))
}
