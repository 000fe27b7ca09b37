//! How one try at having a request answered can end, and how replicas tell each other.

use axum::{
    http::HeaderName,
    response::{IntoResponse, Response},
};
use futures::future::BoxFuture;
use lifeboat_http::Problem;
use lifeboat_protocol::{Code, Error};

/// On a forwarded request: the term whose holder it is meant for.
pub const TERM: HeaderName = HeaderName::from_static("lifeboat-term");
/// On the answer to one: this replica is not that holder, and did nothing.
pub const DECLINED: HeaderName = HeaderName::from_static("lifeboat-declined");
/// On the answer to one: this replica stopped serving before it had finished.
pub const UNFINISHED: HeaderName = HeaderName::from_static("lifeboat-unfinished");

/// The start of an answer.
pub struct Answer {
    pub response: Response,
    /// Ends when no more of the body can be expected.
    pub gone: BoxFuture<'static, ()>,
}

pub enum Unanswered {
    /// No server acted on the request.
    NotTaken(Error),
    /// One may have. This is what to say if it cannot be sent again.
    CutOff(Box<Response>),
}

impl Unanswered {
    pub fn cut_off(how: impl std::fmt::Display) -> Self {
        let detail = format!("the replica that had the request {how}; it may or may not have been carried out");
        Self::CutOff(problem(Code::ReplicaLost.because(detail)).into())
    }
}

pub fn problem(error: Error) -> Response {
    Problem::from(error).into_response()
}
