//! The figures behind `/metrics`. Every label's values come from a fixed set, so the number of series is bounded.

use std::{sync::LazyLock, time::Duration};

use lifeboat_protocol::{
    Observation,
    event::{EventBody, RecoveryAttempt},
    observation::{Cause, Method},
    state::RuntimeStatus::{self, Creating, Failed, Ready, Recovering, Stopped},
};
use lifeboat_runtime::HistoryStatus;
use lifeboat_store::CommitTotals;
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
    recoveries: recoveries_at_zero(),
    recoveries_failed: Counter::default(),
    provider_waits: Family::default(),
});

/// A series that appears only with its first count has no rate, so an alert would miss the first recovery.
fn recoveries_at_zero() -> Family<Labels<2>, Counter> {
    let family = Family::default();
    for cause in [Cause::Oom, Cause::Killed, Cause::Removed, Cause::Unresponsive, Cause::EngineRestart, Cause::NodeLost]
    {
        for method in [Method::Reconnect, Method::Fallback, Method::Restart, Method::Migrate, Method::Reset] {
            drop(family.get_or_create(&[label("cause", cause), label("method", method)]));
        }
    }
    family
}

/// A word of the API, such as a status, as a label.
fn label(name: &'static str, word: impl Serialize) -> (&'static str, String) {
    (name, serde_json::to_value(word).ok().and_then(|word| word.as_str().map(str::to_owned)).unwrap_or_default())
}

pub(crate) fn action_ended(kind: &'static str, observation: &Observation, took: Duration) {
    COUNTS.actions.get_or_create(&[label("kind", kind), label("status", observation.status)]).inc();
    COUNTS.action_seconds.get_or_create(&[label("kind", kind)]).observe(took.as_secs_f64());
}

pub(crate) fn recovery_started(attempt: &RecoveryAttempt) {
    COUNTS.recoveries.get_or_create(&[label("cause", attempt.cause), label("method", attempt.method)]).inc();
}

pub(crate) fn recovery_failed() {
    COUNTS.recoveries_failed.inc();
}

pub(crate) fn event_logged(event: &EventBody) {
    let (step, retry) = match event {
        EventBody::RuntimeRecoveryScheduled(retry) => ("scheduled", retry),
        EventBody::RuntimeRecoveryInjected(retry) => ("injected", retry),
        EventBody::RuntimeRecoveryExhausted(retry) => ("exhausted", retry),
        _ => return,
    };
    COUNTS.provider_waits.get_or_create(&[label("class", retry.class), label("step", step)]).inc();
}

/// What is read when the metrics are asked for, and not counted as it happens.
pub struct Gauges {
    pub runtimes: Vec<RuntimeStatus>,
    pub unfinished_actions: usize,
    pub spares: usize,
    pub histories: Vec<HistoryStatus>,
    pub commits: CommitTotals,
}

/// In the OpenMetrics text format.
pub fn render(
    Gauges { runtimes: statuses, unfinished_actions, spares, histories, commits }: Gauges,
) -> Result<String, std::fmt::Error> {
    let runtimes = Family::<Labels<1>, Gauge>::default();
    for status in [Creating, Ready, Recovering, Stopped, Failed] {
        let count = statuses.iter().filter(|other| **other == status).count();
        runtimes.get_or_create(&[label("status", status)]).set(count as i64);
    }
    let gauge = |count: usize| ConstGauge::new(count as i64);
    let mut registry = Registry::with_prefix("lifeboat");
    registry.register("actions", "Actions that got an outcome", COUNTS.actions.clone());
    registry.register(
        "action_seconds",
        "From an action's arrival to its stored outcome",
        COUNTS.action_seconds.clone(),
    );
    registry.register("actions_unfinished", "Actions that are queued or under way", gauge(unfinished_actions));
    registry.register("runtimes", "Runtimes", runtimes);
    registry.register("recoveries", "Attempts to recover a container", COUNTS.recoveries.clone());
    registry.register("recoveries_failed", "Recoveries that were given up", COUNTS.recoveries_failed.clone());
    registry.register("provider_waits", "Steps of waits for a model provider", COUNTS.provider_waits.clone());
    registry.register("pool_ready", "Started containers in the warm pools", gauge(spares));
    let sum = |figure: fn(&HistoryStatus) -> u64| ConstGauge::new(histories.iter().map(figure).sum::<u64>() as i64);
    registry.register("history_bytes", "What the runtimes' file histories take", sum(|it| it.bytes));
    registry.register(
        "history_unsaved_actions",
        "Answered actions whose changes are not saved",
        sum(|it| it.unsaved_actions),
    );
    let lag = histories.iter().map(|it| it.lag).max().unwrap_or_default();
    registry.register(
        "history_lag_seconds",
        "How long the oldest of those has waited",
        ConstGauge::new(lag.as_secs_f64()),
    );
    registry.register("store_commits", "Commits", ConstCounter::new(commits.count));
    registry.register("store_commits_failed", "Commits that failed", ConstCounter::new(commits.failed));
    registry.register("store_commit_seconds", "Time spent waiting for commits", ConstCounter::new(commits.seconds));
    let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
    registry.register("tasks", "Tasks that the server is running", gauge(tasks));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map(|()| text)
}
