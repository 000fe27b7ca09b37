//! What the server tells its operator: log lines and traces.

use std::{io::IsTerminal, sync::OnceLock, time::Duration};

use anyhow::{Context, bail};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{Protocol, WithExportConfig};
use opentelemetry_sdk::{
    Resource,
    resource::{EnvResourceDetector, ResourceDetector},
    trace::SdkTracerProvider,
};
use tracing_subscriber::{EnvFilter, Layer, layer::SubscriberExt, util::SubscriberInitExt};

const FILTER: &str = "LIFEBOAT_LOG";
const FORMAT: &str = "LIFEBOAT_LOG_FORMAT";
/// Those that `.env` may set.
pub const VARIABLES: [&str; 2] = [FILTER, FORMAT];
/// Traces are exported only if one of these is set, or if `OTEL_TRACES_EXPORTER` asks for it.
const OTLP_ENDPOINTS: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT"];
const OTLP_PROTOCOLS: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"];
/// Libraries' log targets that could show a secret: the shell parser's three (whole commands), what MCP servers say,
/// and the database's statements.
const INDISCREET: [&str; 5] = ["parse", "tokenize", "expansion", "rmcp", "tokio_postgres"];
/// A collector that is away must not hold up a stop.
const FLUSH: Duration = Duration::from_secs(1);

static TRACES: OnceLock<SdkTracerProvider> = OnceLock::new();

enum Format {
    Text,
    Json,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn parse_filter(text: &str) -> anyhow::Result<EnvFilter> {
    EnvFilter::try_new(text).ok().context("must be a filter such as `warn,lifeboat=debug`")
}

fn parse_format(text: &str) -> anyhow::Result<Format> {
    match text.to_lowercase().as_str() {
        "text" => Ok(Format::Text),
        "json" => Ok(Format::Json),
        _ => bail!("must be `text` or `json`"),
    }
}

/// For a line of `.env`.
pub fn check_variable(name: &str, value: &str) -> anyhow::Result<()> {
    match name {
        FILTER => parse_filter(value).map(drop),
        FORMAT => parse_format(value).map(drop),
        _ => Ok(()),
    }
}

/// `default` is the filter to use if `LIFEBOAT_LOG` is not set. Call it outside the async runtime.
pub fn start<'a>(default: &str, in_dotenv: impl Fn(&str) -> Option<&'a str>) -> anyhow::Result<()> {
    let setting = |name, default: &str| variable(name).unwrap_or_else(|| in_dotenv(name).unwrap_or(default).to_owned());
    let filter = parse_filter(&setting(FILTER, default)).context(FILTER)?;
    let silence = |filter: EnvFilter, target| anyhow::Ok(filter.add_directive(format!("{target}=off").parse()?));
    let filter = INDISCREET.into_iter().try_fold(filter, silence)?;
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match parse_format(&setting(FORMAT, "text")).context(FORMAT)? {
        Format::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        Format::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
    };
    let traces = exporter()?.map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("lifeboat"));
        let _ = TRACES.set(provider);
        layer.with_filter(EnvFilter::new("lifeboat=debug"))
    });
    tracing_subscriber::registry().with(lines.with_filter(filter)).with(traces).init();
    Ok(())
}

/// The first of these variables that is set, and its value in lower case.
fn choice(names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|name| Some((*name, variable(name)?.trim().to_lowercase())))
}

fn exporter() -> anyhow::Result<Option<SdkTracerProvider>> {
    let endpoint = choice(&OTLP_ENDPOINTS).map(|(name, _)| name);
    let is_wanted = match choice(&["OTEL_TRACES_EXPORTER"]).as_ref().map(|(_, exporter)| exporter.as_str()) {
        _ if choice(&["OTEL_SDK_DISABLED"]).is_some_and(|(_, value)| value == "true") => false,
        None => endpoint.is_some(),
        Some("none") => false,
        Some("otlp") => true,
        Some(_) => bail!("OTEL_TRACES_EXPORTER: must be `otlp` or `none`"),
    };
    if !is_wanted {
        return Ok(None);
    }
    let protocol = match choice(&OTLP_PROTOCOLS).as_ref().map(|(name, protocol)| (name, protocol.as_str())) {
        None | Some((_, "http/protobuf")) => Protocol::HttpBinary,
        Some((_, "http/json")) => Protocol::HttpJson,
        Some((name, _)) => bail!("{name}: must be `http/protobuf` or `http/json`, which collectors take on port 4318"),
    };
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().with_protocol(protocol).build();
    // The library's error repeats the address, which may hold a token.
    let exporter = exporter.ok().with_context(|| {
        let name = endpoint.unwrap_or(OTLP_ENDPOINTS[1]);
        format!("{name}: must be an address such as http://localhost:4318, and any compression must be `gzip`")
    })?;
    let among_attributes = || EnvResourceDetector::new().detect().get(&"service.name".into()).map(|it| it.to_string());
    let service = variable("OTEL_SERVICE_NAME").or_else(among_attributes).unwrap_or_else(|| "lifeboat".to_owned());
    let resource = Resource::builder().with_service_name(service).build();
    Ok(Some(SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build()))
}

/// Sends the spans that are still held.
pub fn flush() {
    if let Some(provider) = TRACES.get() {
        let _ = provider.shutdown_with_timeout(FLUSH);
    }
}
