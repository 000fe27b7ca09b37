//! The figures behind `/metrics`. Every label's values come from a fixed set, so the number of series is bounded.

use std::{sync::LazyLock, time::Duration};

use lifeboat_protocol::{
    Observation,
    event::{EventBody, RecoveryAttempt},
    state::RuntimeStatus::{Creating, Failed, Ready, Recovering, Stopped},
};
use prometheus_client::{
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use serde::Serialize;

use crate::app::App;

type Labels<const N: usize> = [(&'static str, String); N];

struct Counts {
    actions: Family<Labels<2>, Counter>,
    action_seconds: Family<Labels<1>, Histogram, fn() -> Histogram>,
    recoveries: Family<Labels<2>, Counter>,
    recoveries_failed: Counter,
    provider_waits: Family<Labels<2>, Counter>,
}

static COUNTS: LazyLock<Counts> = LazyLock::new(|| Counts {
    actions: Family::default(),
    // From half a millisecond to half an hour.
    action_seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 4.0, 12))),
    recoveries: Family::default(),
    recoveries_failed: Counter::default(),
    provider_waits: Family::default(),
});

/// A word of the API, such as a status, as a label.
fn label(name: &'static str, word: impl Serialize) -> (&'static str, String) {
    (name, serde_json::to_value(word).ok().and_then(|word| word.as_str().map(str::to_owned)).unwrap_or_default())
}

pub fn action_ended(kind: &'static str, observation: &Observation, took: Duration) {
    COUNTS.actions.get_or_create(&[label("kind", kind), label("status", observation.status)]).inc();
    COUNTS.action_seconds.get_or_create(&[label("kind", kind)]).observe(took.as_secs_f64());
}

pub fn recovery_started(attempt: &RecoveryAttempt) {
    COUNTS.recoveries.get_or_create(&[label("cause", attempt.cause), label("method", attempt.method)]).inc();
}

pub fn recovery_failed() {
    COUNTS.recoveries_failed.inc();
}

pub fn event_logged(event: &EventBody) {
    let (step, retry) = match event {
        EventBody::RuntimeRecoveryScheduled(retry) => ("scheduled", retry),
        EventBody::RuntimeRecoveryInjected(retry) => ("injected", retry),
        EventBody::RuntimeRecoveryExhausted(retry) => ("exhausted", retry),
        _ => return,
    };
    COUNTS.provider_waits.get_or_create(&[label("class", retry.class), label("step", step)]).inc();
}

/// In the OpenMetrics text format.
pub fn render(app: &App) -> Result<String, std::fmt::Error> {
    let runtimes = Family::<Labels<1>, Gauge>::default();
    let statuses: Vec<_> = app.runtimes.list().iter().map(|runtime| runtime.record().status).collect();
    for status in [Creating, Ready, Recovering, Stopped, Failed] {
        let count = statuses.iter().filter(|other| **other == status).count();
        runtimes.get_or_create(&[label("status", status)]).set(count as i64);
    }
    let (commits, gauge) = (app.store.commit_totals(), |count: usize| ConstGauge::new(count as i64));
    let mut registry = Registry::with_prefix("lifeboat");
    registry.register("actions", "Actions that got an outcome", COUNTS.actions.clone());
    registry.register(
        "action_seconds",
        "From an action's arrival to its stored outcome",
        COUNTS.action_seconds.clone(),
    );
    registry.register("actions_unfinished", "Actions that are queued or under way", gauge(app.flights.count()));
    registry.register("runtimes", "Runtimes", runtimes);
    registry.register("recoveries", "Attempts to recover a container", COUNTS.recoveries.clone());
    registry.register("recoveries_failed", "Recoveries that were given up", COUNTS.recoveries_failed.clone());
    registry.register("provider_waits", "Steps of waits for a model provider", COUNTS.provider_waits.clone());
    registry.register("pool_ready", "Started containers in the warm pool", gauge(app.runtimes.spares()));
    registry.register("store_commits", "Commits", ConstCounter::new(commits.count));
    registry.register("store_commits_failed", "Commits that failed", ConstCounter::new(commits.failed));
    registry.register("store_commit_seconds", "Time spent waiting for commits", ConstCounter::new(commits.seconds));
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    registry.register("tasks", "Tasks that the server is running", gauge(tasks));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
}
