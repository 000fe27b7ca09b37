//! What must be known of E2B's requests before they are routed.

use axum::extract::Request;

pub const SANDBOX_HEADER: &str = "e2b-sandbox-id";
/// Holds a sandbox's key, on a request to one of its ports.
pub const TRAFFIC_TOKEN_HEADER: &str = "e2b-traffic-access-token";

/// Two of a sandbox's paths mean something else here, so a request that names a sandbox has them moved under `/e2b`.
pub fn set_apart(request: &mut Request) {
    let path = request.uri().path();
    if matches!(path, "/health" | "/execute")
        && request.headers().contains_key(SANDBOX_HEADER)
        && let Ok(uri) = format!("/e2b{path}").parse()
    {
        *request.uri_mut() = uri;
    }
}
