//! What an app may learn from a request, and what it may say in an answer. The app is not trusted.

use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use cookie::Cookie;
use lifeboat_http::site::Site;
use lifeboat_http::{client_rules, keys::Keys, site::TICKET};
use reqwest::Url;

/// They are about one connection, and there are two.
const HOP: &[&str] = &["connection", "expect", "keep-alive", "proxy-", "te", "trailer", "transfer-encoding", "upgrade"];
/// Replicas, and proxies such as nginx, take these as orders from Lifeboat itself.
const ORDERS: &[&str] = &["lifeboat-", "x-accel-redirect", "x-lighttpd-send-file", "x-sendfile"];
/// What a proxy before Lifeboat says of the visitor, often with their token. Its host would also contradict ours.
const FROM_A_PROXY: &[&str] =
    &["cf-access-", "forwarded", "x-amzn-oidc-", "x-auth-request-", "x-forwarded-", "x-goog-iap-", "x-ms-token-"];
/// On the server's own host these would outlast the page, or reach beyond it.
const HOST_WIDE: &[&str] = &[
    "alt-svc",
    "clear-site-data",
    "nel",
    "report-to",
    "service-worker-allowed",
    "set-cookie",
    "strict-transport-security",
    "use-as-dictionary",
    "www-authenticate",
];
/// Without `allow-same-origin`, the page and whatever it opens have an origin that equals no other. A browser enforces
/// every policy that it is sent, so the app's own can only add to this one.
const SANDBOX: &str = "sandbox allow-downloads allow-forms allow-modals allow-pointer-lock allow-popups allow-scripts";

/// An entry that ends in `-` stands for every name that starts so.
fn is_among(name: &HeaderName, list: &[&str]) -> bool {
    list.iter().any(|entry| name == entry || (entry.ends_with('-') && name.as_str().starts_with(entry)))
}

/// A request whose ticket is good.
pub struct Admitted {
    pub site: Site,
    pub ticket: String,
    /// What stands before the app's own paths, on the server's host.
    pub prefix: Option<String>,
    /// The app's own path and query.
    pub target: String,
}

pub fn asks_for_a_socket(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// `headers` as `change` leaves each, less those that are about the connection.
fn carry(headers: &HeaderMap, change: impl Fn(&HeaderName, &HeaderValue) -> Option<HeaderValue>) -> HeaderMap {
    let is_chunked = headers.contains_key(header::TRANSFER_ENCODING);
    let mut carried = HeaderMap::new();
    for (name, value) in headers {
        let stays = is_among(name, HOP) || is_among(name, ORDERS) || (is_chunked && name == header::CONTENT_LENGTH);
        if !stays && let Some(value) = change(name, value) {
            carried.append(name, value);
        }
    }
    if asks_for_a_socket(headers) {
        carried.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
        carried.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
    }
    carried
}

/// To the app, the visitor is on its own machine, which development servers insist on.
pub fn for_app(request: &HeaderMap, visitor: &Admitted, keys: &Keys) -> HeaderMap {
    let host = format!("localhost:{}", visitor.site.port);
    let mut headers = carry(request, |name, value| {
        let text = String::from_utf8_lossy(value.as_bytes());
        let is_key = text.split_whitespace().last().is_some_and(|word| keys.check(word).is_some());
        match name.as_str() {
            "origin" if (text == "null" && visitor.prefix.is_some()) || client_rules::is_own(&text, request) => {
                format!("http://{host}").try_into().ok()
            }
            _ if is_among(name, FROM_A_PROXY) => None,
            // A browser adds these by itself, and those of the server's host are other people's.
            "authorization" if visitor.prefix.is_some() && !text.starts_with("Bearer ") => None,
            "cookie" if visitor.prefix.is_some() => None,
            "cookie" => {
                let others = text.split(';').map(str::trim).filter(|pair| !pair.starts_with(TICKET));
                Some(others.collect::<Vec<_>>().join("; ")).filter(|line| !line.is_empty())?.try_into().ok()
            }
            _ => (!is_key && !text.contains(&visitor.ticket)).then(|| value.clone()),
        }
    });
    if let Ok(host) = HeaderValue::try_from(host) {
        headers.insert(header::HOST, host);
    }
    headers
}

pub fn for_visitor(response: &HeaderMap, visitor: &Admitted) -> HeaderMap {
    let mut headers = carry(response, |name, value| match name.as_str() {
        _ if visitor.prefix.is_some() && is_among(name, HOST_WIDE) => None,
        "location" => value.to_str().ok().and_then(|to| relocate(to, visitor)).or_else(|| Some(value.clone())),
        "set-cookie" => for_this_host_only(value),
        _ => Some(value.clone()),
    });
    if visitor.prefix.is_some() {
        headers.append(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(SANDBOX));
        // The address holds the ticket.
        headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    }
    headers
}

/// Keeps a redirect to the app's own root or address inside the preview. `None` for any other.
fn relocate(location: &str, visitor: &Admitted) -> Option<HeaderValue> {
    let own = Url::parse(&format!("http://localhost:{}", visitor.site.port)).ok()?;
    let url = if location.starts_with('/') { own.join(location) } else { Url::parse(location) }.ok()?;
    let is_loopback = matches!(url.host_str()?, "localhost" | "127.0.0.1" | "[::1]" | "0.0.0.0");
    if !is_loopback || url.port_or_known_default() != Some(visitor.site.port) {
        return None;
    }
    let rest = url.as_str().splitn(4, '/').nth(3)?.trim_start_matches('/');
    format!("{}/{rest}", visitor.prefix.as_deref().unwrap_or_default()).try_into().ok()
}

fn for_this_host_only(line: &HeaderValue) -> Option<HeaderValue> {
    let mut cookie = Cookie::parse(line.to_str().ok()?).ok().filter(|cookie| cookie.name() != TICKET)?;
    if cookie.domain().is_none() {
        return Some(line.clone());
    }
    cookie.unset_domain();
    cookie.to_string().try_into().ok()
}
