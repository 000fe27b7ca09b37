//! The routes that a replica answers for itself, because they are about the process and not the store.

use axum::{
    extract::Request,
    http::{HeaderValue, header},
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{Code, Result};
use prometheus_client::{
    metrics::{counter::Counter, gauge::ConstGauge},
    registry::Registry,
};
use tower::ServiceExt;

use super::front::{Front, Route, problem};
use crate::{
    http::{Json, sent_keys},
    keys::{Access, Keys},
    preview::Visit,
};

pub struct OwnRoutes {
    instance: String,
    keys: Keys,
    registry: Registry,
    pub forwarded: Counter,
    pub repeated: Counter,
}

impl OwnRoutes {
    pub fn new(instance: String, keys: Keys) -> Self {
        let (mut registry, forwarded, repeated) =
            (Registry::with_prefix("lifeboat"), Counter::default(), Counter::default());
        registry.register("standby", "This replica does not hold the lease", ConstGauge::new(1_i64));
        registry.register("forwarded_requests", "Tries at handing a request to the holder", forwarded.clone());
        registry.register("repeated_requests", "Requests sent again after a holder went away", repeated.clone());
        Self { instance, keys, registry, forwarded, repeated }
    }

    pub fn include(request: &Request) -> bool {
        request.method().is_safe()
            && request.extensions().get::<Visit>().is_none()
            && matches!(request.uri().path(), "/health" | "/alive" | "/ready" | "/metrics")
    }

    fn metrics(&self, request: &Request) -> Result<Response> {
        if !sent_keys(request.headers()).into_iter().flatten().any(|key| self.keys.check(key) == Some(Access::Server)) {
            return Err(Code::Unauthorized.because("the request does not have the server's key"));
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .map_err(|error| Code::Internal.because(error))?;
        Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
            .into_response())
    }
}

impl Front {
    /// A standby is ready during a takeover too, as it holds requests until that is over.
    pub(super) async fn answer_for_itself(&self, request: Request) -> Response {
        let route = self.view.borrow().1.clone();
        let role = if matches!(route, Route::Here(_)) { "holder" } else { "standby" };
        let mut response = match (route, request.uri().path()) {
            (_, "/ready") if self.leaving.is_cancelled() => {
                problem(Code::ShuttingDown.because("this replica is stopping"))
            }
            (Route::Here(home), _) => home.routes.clone().oneshot(request).await.into_response(),
            (Route::Down(error), "/ready") => problem(error),
            (_, "/metrics") => self.own.metrics(&request).unwrap_or_else(problem),
            _ => Json(serde_json::json!({"status": "ok", "instance": self.own.instance})).into_response(),
        };
        response.headers_mut().insert("lifeboat-role", HeaderValue::from_static(role));
        response
    }
}
