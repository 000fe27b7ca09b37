//! What a replica that does not hold the lease says of itself, when it is probed.

use axum::{
    extract::Request,
    http::header,
    response::{IntoResponse, Response},
};
use lifeboat_http::{
    Json,
    keys::{Access, Keys},
    sent_keys,
};
use lifeboat_protocol::api::Health;
use lifeboat_protocol::{Code, Result};
use prometheus_client::{
    metrics::{counter::Counter, gauge::ConstGauge},
    registry::Registry,
};

pub struct StandbyProbes {
    instance: String,
    keys: Keys,
    registry: Registry,
    pub forwarded: Counter,
    pub repeated: Counter,
}

impl StandbyProbes {
    pub fn new(instance: String, keys: Keys) -> Self {
        let mut registry = Registry::with_prefix("lifeboat");
        let forwarded = Counter::default();
        let repeated = Counter::default();
        registry.register("standby", "This replica does not hold the lease", ConstGauge::new(1_i64));
        registry.register("forwarded_requests", "Tries at handing a request to the holder", forwarded.clone());
        registry.register("repeated_requests", "Requests sent again after a holder went away", repeated.clone());
        Self { instance, keys, registry, forwarded, repeated }
    }

    pub(crate) fn health(&self) -> Response {
        Json(Health { status: "ok".into(), instance: self.instance.clone() }).into_response()
    }

    pub(crate) fn metrics(&self, request: &Request) -> Result<Response> {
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
