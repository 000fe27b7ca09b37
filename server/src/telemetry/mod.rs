//! What the server tells its operator: log lines, traces and metrics.

pub mod metrics;

use std::{io::IsTerminal, sync::OnceLock, time::Duration};

use anyhow::{Context, bail};
use axum::http::HeaderMap;
use opentelemetry::{propagation::TextMapPropagator, trace::TracerProvider};
use opentelemetry_sdk::{Resource, propagation::TraceContextPropagator, trace::SdkTracerProvider};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::{EnvFilter, Layer, layer::SubscriberExt, util::SubscriberInitExt};

/// Traces are exported only if one of these is set.
const OTLP_ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];
/// Libraries' log targets that could show a secret: the shell parser's three (whole commands), what MCP servers say,
/// and the unknown parameters of a database URL.
const INDISCREET: [&str; 5] = ["parse", "tokenize", "expansion", "rmcp", "sqlx_postgres::options"];
/// A collector that is away must not hold up a stop.
const FLUSH: Duration = Duration::from_secs(1);

static TRACES: OnceLock<SdkTracerProvider> = OnceLock::new();

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `default` is the filter to use if `LIFEBOAT_LOG` is not set. Call it outside the async runtime.
pub fn start(default: &str) -> anyhow::Result<()> {
    let filter = EnvFilter::try_new(variable("LIFEBOAT_LOG").as_deref().unwrap_or(default)).context("LIFEBOAT_LOG")?;
    let silence = |filter: EnvFilter, target| anyhow::Ok(filter.add_directive(format!("{target}=off").parse()?));
    let filter = INDISCREET.into_iter().try_fold(filter, silence)?;
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match variable("LIFEBOAT_LOG_FORMAT").map(|format| format.to_lowercase()).as_deref() {
        None | Some("text") => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Some("json") => lines.json().flatten_event(true).with_current_span(false).boxed(),
        Some(other) => bail!("LIFEBOAT_LOG_FORMAT: `{other}` is neither `text` nor `json`"),
    };
    let traces = exporter()?.map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("lifeboat"));
        let _ = TRACES.set(provider);
        layer.with_filter(EnvFilter::new("lifeboat=debug"))
    });
    tracing_subscriber::registry().with(lines.with_filter(filter)).with(traces).init();
    Ok(())
}

fn exporter() -> anyhow::Result<Option<SdkTracerProvider>> {
    let Some(name) = OTLP_ENDPOINTS.into_iter().find(|name| variable(name).is_some()) else { return Ok(None) };
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build().context(name)?;
    let service = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "lifeboat".to_owned());
    let resource = Resource::builder().with_service_name(service).build();
    Ok(Some(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build()))
}

/// Makes a request's span part of the trace that its `traceparent` names.
pub fn join_trace(span: &Span, headers: &HeaderMap) {
    if let (Some(_), Some(Ok(parent))) = (TRACES.get(), headers.get("traceparent").map(|parent| parent.to_str())) {
        let carrier = std::collections::HashMap::from([("traceparent".to_owned(), parent.to_owned())]);
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }
}

/// Sends the spans that are still held.
pub fn flush() {
    if let Some(provider) = TRACES.get() {
        let _ = provider.shutdown_with_timeout(FLUSH);
    }
}
