//! How a request asks for many events, of a conversation or of a history of commands.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use lifeboat_http::{App, Input, Json, Operation, Problem, Query, Reply};
use lifeboat_protocol::Code;
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

/// The most that a page or a batch may hold.
pub const PAGE: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
pub enum SortOrder {
    #[default]
    #[serde(rename = "TIMESTAMP")]
    OldestFirst,
    #[serde(rename = "TIMESTAMP_DESC")]
    NewestFirst,
}

/// The agent server takes them as the body of a `GET`. A browser cannot send one, so they may be in the query too.
pub struct EventIds(pub Vec<String>);

#[derive(Deserialize, IntoParams)]
struct InQuery {
    /// They can also be sent as the body, in a JSON list.
    #[serde(default)]
    event_ids: Vec<String>,
}

impl Input for EventIds {
    fn describe(operation: &mut Operation) {
        operation.parameters::<InQuery>();
    }
}

impl FromRequest<Arc<App>> for EventIds {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Arc<App>) -> Reply<Self> {
        let (mut head, body) = request.into_parts();
        let Query(InQuery { event_ids: mut ids }) = Query::from_request_parts(&mut head, app).await?;
        let Json(body) = Json::<Value>::from_request(Request::from_parts(head, body), app).await?;
        if body.is_array() {
            let invalid = |fault| Code::InvalidRequest.because(format!("event_ids: {fault}"));
            ids.extend(Vec::<String>::deserialize(body).map_err(invalid)?);
        }
        if ids.len() > PAGE {
            return Err(Code::InvalidRequest.because(format!("event_ids: there may be {PAGE} at most")).into());
        }
        Ok(Self(ids))
    }
}
