//! `/api/usage`

use jiff::Timestamp;
use lifeboat_protocol::{RuntimeId, state::RuntimeStatus};
use lifeboat_runtime::{Runtime, Sample};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::http::{Caller, Json, Query};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// Only the samples after this time, such as the latest `at` of an earlier answer.
    #[param(value_type = Option<String>, format = DateTime)]
    after: Option<Timestamp>,
}

#[derive(Serialize, ToSchema)]
pub struct UsageList {
    items: Vec<RuntimeUsage>,
}

#[derive(Serialize, ToSchema)]
struct RuntimeUsage {
    runtime_id: RuntimeId,
    /// Oldest first.
    samples: Vec<UsageSample>,
}

#[derive(Serialize, ToSchema)]
struct UsageSample {
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    /// In cores, since the sample before.
    cpu: f64,
    memory_bytes: u64,
}

/// Get the CPU and memory use of the last five minutes
///
/// Of each `ready` or `recovering` runtime that the key opens. One at work has a sample every 2 s, an idle one every 5 s.
#[utoipa::path(get, path = "/api/usage", tag = "runtimes", params(UsageQuery),
    responses((status = OK, body = UsageList)))]
pub async fn list_usage(caller: Caller, Query(UsageQuery { after }): Query<UsageQuery>) -> Json<UsageList> {
    let is_shown = |runtime: &Runtime| {
        caller.may_reach(runtime.id()).is_ok()
            && matches!(runtime.record().status, RuntimeStatus::Ready | RuntimeStatus::Recovering)
    };
    let rounded = |Sample { at, cpu, memory_bytes }| UsageSample { at, cpu: (cpu * 1e3).round() / 1e3, memory_bytes };
    let describe = |runtime: Runtime| RuntimeUsage {
        runtime_id: runtime.id(),
        samples: runtime.usage_after(after.unwrap_or(Timestamp::MIN)).into_iter().map(rounded).collect(),
    };
    Json(UsageList { items: caller.app.runtimes.list().into_iter().filter(is_shown).map(describe).collect() })
}
