//! The `Vary` header, which several steps add to.

use axum::http::{HeaderMap, HeaderValue, header};

/// Adds `name` unless it is listed.
pub fn add(response: &mut HeaderMap, name: &'static str) {
    let mut names: Vec<&str> = response.get_all(header::VARY).iter().filter_map(|line| line.to_str().ok()).collect();
    if !names.iter().flat_map(|line| line.split(',')).any(|listed| listed.trim() == name) {
        names.push(name);
        if let Ok(line) = HeaderValue::try_from(names.join(", ")) {
            response.insert(header::VARY, line);
        }
    }
}
