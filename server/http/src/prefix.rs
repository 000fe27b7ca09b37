//! Every route is also served under `/r/{id}`, for the runtime of that id.

use axum::extract::Request;

/// The `{id}` of a path that began `/r/{id}`.
#[derive(Clone)]
pub struct Prefix(pub String);

/// The id and the rest, if `target` has the prefix.
pub fn split(target: &str) -> Option<(&str, &str)> {
    let rest = target.strip_prefix("/r/")?;
    Some(rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())))
}

/// Moves the prefix from the request's path to its extensions.
pub fn strip(mut request: Request) -> Request {
    let Some((id, rest)) = request.uri().path_and_query().and_then(|target| split(target.as_str())) else {
        return request;
    };
    let prefix = Prefix(id.to_owned());
    if let Ok(uri) = format!("/{}", rest.strip_prefix('/').unwrap_or(rest)).parse() {
        *request.uri_mut() = uri;
        request.extensions_mut().insert(prefix);
    }
    request
}
