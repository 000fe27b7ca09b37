//! `/api/usage`

use jiff::Timestamp;
use lifeboat_http::{Caller, Json, Query, Routes};
use lifeboat_protocol::api::{RuntimeUsage, UsageList, UsageSample};
use lifeboat_protocol::state::RuntimeStatus;
use lifeboat_runtime::{Runtime, Sample};
use serde::Deserialize;
use utoipa::IntoParams;

pub fn routes() -> Routes {
    Routes::tagged("runtimes")
        .get("/api/usage", "Get the CPU and memory use of the last five minutes", list_usage)
        .about(
            "Of each `ready` or `recovering` runtime that the key opens. One at work has a sample every 2 s, an \
             idle one every 5 s.",
        )
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// Only the samples after this time, such as the latest `at` of an earlier answer.
    #[param(value_type = Option<String>, format = DateTime)]
    after: Option<Timestamp>,
}

async fn list_usage(caller: Caller, Query(UsageQuery { after }): Query<UsageQuery>) -> Json<UsageList> {
    let is_shown = |runtime: &Runtime| {
        caller.may_reach(runtime.id()).is_ok()
            && matches!(runtime.record().status, RuntimeStatus::Ready | RuntimeStatus::Recovering)
    };
    let rounded = |Sample { at, cpu, memory_bytes }| UsageSample { at, cpu: (cpu * 1e3).round() / 1e3, memory_bytes };
    let describe = |runtime: Runtime| RuntimeUsage {
        runtime_id: runtime.id(),
        samples: runtime.usage_after(after.unwrap_or(Timestamp::MIN)).into_iter().map(rounded).collect(),
    };
    Json(UsageList { items: caller.core().runtimes.list().into_iter().filter(is_shown).map(describe).collect() })
}
