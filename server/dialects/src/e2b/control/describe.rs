//! What is said of a sandbox.

use std::collections::BTreeMap;

use axum::http::Uri;
use jiff::Timestamp;
use lifeboat_http::{Caller, Json, Path, Query, Reply, site};
use lifeboat_protocol::state::AtDeadline;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{find, network::Rules};
use crate::e2b::sandbox::Sandbox;

/// The SDK uses only what E2B's agent had at this version.
const ENVD_VERSION: &str = "0.6.4";
const MIB: u64 = 1 << 20;

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Sandbox)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    #[serde(rename = "sandboxID")]
    sandbox_id: String,
    #[serde(rename = "templateID")]
    template_id: String,
    #[serde(rename = "clientID")]
    client_id: &'static str,
    envd_version: &'static str,
    /// Both are the runtime's key.
    envd_access_token: String,
    traffic_access_token: String,
    /// Under which its ports are served, with the server's own port.
    domain: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::SandboxDetail)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    access: Access,
    #[schema(value_type = String, format = DateTime)]
    started_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    end_at: Timestamp,
    state: State,
    /// Without a limit, this and the next two are the machine's, or 0 in its first second.
    cpu_count: u32,
    #[serde(rename = "memoryMB")]
    memory_mb: u64,
    #[serde(rename = "diskSizeMB")]
    disk_size_mb: u64,
    metadata: BTreeMap<String, String>,
    lifecycle: Lifecycle,
    #[serde(skip_serializing_if = "Option::is_none")]
    network: Option<Rules>,
    /// Null, as is the next: a paused sandbox is kept until it is deleted.
    paused_retention_seconds: Option<u64>,
    expires_at: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::State)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    Paused,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Lifecycle)]
#[serde(rename_all = "camelCase")]
struct Lifecycle {
    auto_resume: bool,
    /// `kill` or `pause`.
    on_timeout: &'static str,
}

impl Access {
    pub fn to(sandbox: &Sandbox, caller: &Caller) -> Self {
        let key = caller.app.keys.runtime_key(sandbox.runtime.id());
        let port = caller.base_url().parse::<Uri>().ok().and_then(|url| url.port_u16());
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        Self {
            sandbox_id: sandbox.id(&caller.app),
            template_id: sandbox.settings.template.clone(),
            client_id: "lifeboat",
            envd_version: ENVD_VERSION,
            envd_access_token: key.clone(),
            traffic_access_token: key,
            domain: format!("{}{port}", site::domain(&caller.app.settings.browser)),
        }
    }
}

impl State {
    pub fn of(sandbox: &Sandbox) -> Self {
        if sandbox.is_paused() { Self::Paused } else { Self::Running }
    }
}

fn cores(sandbox: &Sandbox) -> u32 {
    sandbox.runtime.record().spec.cpus.map_or(sandbox.runtime.capacity().cores, |cpus| cpus.ceil() as u32)
}

fn memory_bytes(sandbox: &Sandbox) -> u64 {
    sandbox.runtime.record().spec.memory_mb.map_or(sandbox.runtime.capacity().memory_bytes, |mb| mb * MIB)
}

impl Detail {
    pub fn of(sandbox: &Sandbox, caller: &Caller) -> Self {
        let Sandbox { runtime, settings } = sandbox;
        let core = caller.core();
        let on_timeout = if settings.at_timeout == AtDeadline::Stop { "pause" } else { "kill" };
        Self {
            access: Access::to(sandbox, caller),
            started_at: runtime.record().created_at,
            end_at: core.runtimes.deadlines.of(runtime).map_or(runtime.last_used(), |deadline| deadline.at),
            state: State::of(sandbox),
            cpu_count: cores(sandbox),
            memory_mb: memory_bytes(sandbox) / MIB,
            disk_size_mb: runtime.capacity().disk_bytes / MIB,
            metadata: sandbox.metadata(),
            lifecycle: Lifecycle { auto_resume: settings.resumes_by_itself, on_timeout },
            network: Rules::shown(&core.egress.network_of(&runtime.record())),
            paused_retention_seconds: None,
            expires_at: None,
        }
    }
}

pub async fn get(caller: Caller, Path(id): Path<String>) -> Reply<Json<Detail>> {
    Ok(Json(Detail::of(&find(&caller, &id)?, &caller)))
}

/// In seconds since 1970.
#[derive(Deserialize, IntoParams)]
pub struct Span {
    start: Option<i64>,
    end: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Metric)]
#[serde(rename_all = "camelCase")]
pub struct Metric {
    #[schema(value_type = String, format = DateTime)]
    timestamp: Timestamp,
    timestamp_unix: i64,
    cpu_count: u32,
    cpu_used_pct: f64,
    mem_used: u64,
    mem_total: u64,
    /// 0, since `memUsed` leaves out the cache that is not in use.
    mem_cache: u64,
    /// The latest figure for the disk that holds its volumes, which other sandboxes may share.
    disk_used: u64,
    disk_total: u64,
}

pub async fn metrics(caller: Caller, Path(id): Path<String>, Query(span): Query<Span>) -> Reply<Json<Vec<Metric>>> {
    let sandbox = find(&caller, &id)?;
    let wanted = span.start.unwrap_or(i64::MIN)..=span.end.unwrap_or(i64::MAX);
    let capacity = sandbox.runtime.capacity();
    let cpu_count = cores(&sandbox);
    let samples = sandbox.runtime.usage_after(Timestamp::MIN).into_iter();
    let metrics = samples.filter(|sample| wanted.contains(&sample.at.as_second())).map(|sample| Metric {
        timestamp: sample.at,
        timestamp_unix: sample.at.as_second(),
        cpu_count,
        cpu_used_pct: 100.0 * sample.cpu / f64::from(cpu_count.max(1)),
        mem_used: sample.memory_bytes,
        mem_total: memory_bytes(&sandbox),
        mem_cache: 0,
        disk_used: capacity.disk_used_bytes,
        disk_total: capacity.disk_bytes,
    });
    Ok(Json(metrics.collect()))
}
