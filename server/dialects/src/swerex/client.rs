//! A caller whose `X-Request-ID`, if it sent one, is an idempotency key.

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};
use lifeboat_core::{idempotency, steps::Steps};
use lifeboat_http::{App, Caller, Input, Problem, Reply, SentRequestId};
use lifeboat_protocol::Result;
use serde::Serialize;
use utoipa::ToSchema;

pub struct Client {
    caller: Caller,
    request_id: Option<SentRequestId>,
}

/// The answer to a request that has nothing to say.
#[derive(Serialize, ToSchema)]
#[schema(as = swerex::Done)]
pub struct Done {}

impl Input for Client {}

impl FromRequestParts<Arc<App>> for Client {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        Ok(Self { caller: Caller::from_request_parts(parts, app).await?, request_id: parts.extensions.remove() })
    }
}

impl Client {
    pub async fn steps(self, route: &str, body: &(impl Serialize + Sync)) -> Result<Steps> {
        let Self { caller, request_id } = self;
        let runtime = caller.addressed_runtime().await?;
        let request_key = request_id.map(|SentRequestId(id)| {
            idempotency::request_key(&("swe-rex", route, runtime.id(), caller.confined_to, id.as_bytes()), body)
        });
        Ok(Steps::new(caller.core().clone(), runtime, request_key))
    }
}
