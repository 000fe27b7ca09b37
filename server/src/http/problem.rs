//! Errors as `application/problem+json` (RFC 9457). This is the one place where a code becomes a status.

use std::sync::Arc;

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{ActionId, Code, Error, Observation};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Json, Language, Wording};

/// Long enough for a runtime to be deleted or an action to end, short enough for a client's own timeout.
const RETRY_AFTER_SECONDS: &str = "5";

pub type Reply<T> = Result<T, Problem>;

#[derive(Debug, Clone)]
pub struct Problem {
    pub error: Error,
    /// The action that was accepted before the error, and so can be asked about.
    pub action_id: Option<ActionId>,
    pub observation: Option<Arc<Observation>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct ProblemBody<'a> {
    /// Stable.
    code: Code,
    status: u16,
    /// Plain, and the same for every occurrence of the code. Like `remedy`, it follows `Accept-Language`.
    title: &'a str,
    /// The cause of this occurrence.
    detail: &'a str,
    remedy: &'a str,
    /// The same request or task may succeed later, unchanged.
    retryable: bool,
    /// An action that was accepted before the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    action_id: Option<ActionId>,
    /// Its recorded outcome, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    observation: Option<&'a Observation>,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { error, action_id: None, observation: None }
    }
}

impl Problem {
    pub fn body(&self, language: Language) -> ProblemBody<'_> {
        let (meaning, Wording { title, remedy }) = (self.error.code.meaning(), language.wording(self.error.code));
        ProblemBody {
            code: self.error.code,
            status: meaning.http_status,
            title,
            detail: &self.error.detail,
            remedy,
            retryable: meaning.retryable,
            action_id: self.action_id,
            observation: self.observation.as_deref(),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (code, body) = (self.error.code, self.body(Language::English));
        let status = StatusCode::from_u16(body.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(body)).into_response();
        let advice = match code {
            Code::AtCapacity => Some((header::RETRY_AFTER, RETRY_AFTER_SECONDS)),
            Code::Unauthorized | Code::BadTicket => Some((header::WWW_AUTHENTICATE, "Bearer")),
            _ => None,
        };
        response.headers_mut().extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        // A dialect finds it here, and answers in its own shape.
        response.extensions_mut().insert(self.error.clone());
        response.extensions_mut().insert(self);
        response
    }
}

/// Leaves any answer but a problem of this process's own making as it is.
pub(super) fn translate(mut response: Response, language: Language) -> Response {
    let Some(problem) = response.extensions_mut().remove::<Problem>() else { return response };
    if language != Language::English {
        *response.body_mut() = Json(problem.body(language)).into_response().into_body();
        response.headers_mut().remove(header::CONTENT_LENGTH);
    }
    language.label(response.headers_mut());
    response
}
