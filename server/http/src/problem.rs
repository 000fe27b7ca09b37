//! Errors as `application/problem+json` (RFC 9457). This is the one place where a code becomes a status.

use lifeboat_protocol::api::ProblemBody;
use std::sync::Arc;

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{ActionId, Code, Error, Observation};

use crate::language::{Language, Wording};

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

impl From<Error> for Problem {
    fn from(mut error: Error) -> Self {
        if error.code == Code::InvalidRequest {
            leave_out_value(&mut error.detail);
        }
        Self { error, action_id: None, observation: None }
    }
}

/// serde quotes a value that stands where it wants another type. In `env` or `headers`, that value is a credential.
fn leave_out_value(detail: &mut String) {
    if let Some((before, rest)) = detail.split_once("invalid type: ")
        && let Some((found, expected)) = rest.rsplit_once(", expected ")
        && let Some((kind, _)) = found.split_once(['"', '`'])
    {
        *detail = format!("{before}invalid type: {}, expected {expected}", kind.trim_end());
    }
}

impl Problem {
    pub fn body(&self, language: Language) -> ProblemBody {
        let meaning = self.error.code.meaning();
        let Wording { title, remedy } = language.wording(self.error.code);
        ProblemBody {
            code: self.error.code,
            status: meaning.http_status,
            title: title.into(),
            detail: self.error.detail.clone(),
            remedy: remedy.into(),
            retryable: meaning.retryable,
            action_id: self.action_id,
            observation: self.observation.clone(),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let body = self.body(Language::English);
        let status = StatusCode::from_u16(body.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(body)).into_response();
        let advice = match self.error.code {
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
