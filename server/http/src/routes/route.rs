//! What is declared of one route.

use axum::http::Method;

use super::operation::Describe;

pub const IDEMPOTENCY_KEY: &str = "Idempotency-Key";

/// Whether a request may be sent again after a server may have acted on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repeat {
    Never,
    /// It changes nothing.
    Freely,
    /// As `Freely`, and its stream of events goes on from the `Last-Event-ID` of the repeat.
    FromLastEvent,
    /// A repeat with the same value in this header gets the first call's answer, and does nothing.
    ByHeader(&'static str),
}

impl Repeat {
    /// For a route that declares nothing else, and for a request that has no route.
    pub fn usual_for(method: &Method) -> Self {
        if method.is_safe() { Self::Freely } else { Self::Never }
    }
}

/// What a route asks of the process that it reaches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Alive,
    Ready,
    Metrics,
}

pub struct Route {
    pub method: Method,
    pub path: String,
    pub tag: &'static str,
    pub summary: &'static str,
    pub description: Option<&'static str>,
    pub handler_name: &'static str,
    pub operation_id: Option<&'static str>,
    pub inputs: Vec<Describe>,
    pub outputs: Vec<Describe>,
    /// The shape of its errors, if they are not problems.
    pub error: Option<Describe>,
    pub repeat: Repeat,
    pub is_public: bool,
    pub probe: Option<Probe>,
}

impl Route {
    pub fn new(method: Method, path: &str, tag: &'static str, summary: &'static str) -> Self {
        Self {
            repeat: Repeat::usual_for(&method),
            method,
            path: path.to_owned(),
            tag,
            summary,
            description: None,
            handler_name: "",
            operation_id: None,
            inputs: Vec::new(),
            outputs: Vec::new(),
            error: None,
            is_public: false,
            probe: None,
        }
    }
}
