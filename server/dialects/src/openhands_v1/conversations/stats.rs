//! Tokens and cost, in OpenHands' shape. It is read often, so it is written straight from the snapshot.

use std::{collections::VecDeque, sync::Arc};

use lifeboat_core::conversation::Bill;
use lifeboat_protocol::{
    agent::{Total, Totals},
    provider::Usage,
};
use serde::{Serialize, Serializer, ser::SerializeMap};

pub struct Stats {
    pub totals: Totals,
    /// With `None` the lists of calls are left out, as in an update.
    pub bills: Option<Arc<VecDeque<Arc<Bill>>>>,
}

#[derive(Serialize)]
struct Metrics<'a> {
    model_name: &'a str,
    accumulated_cost: f64,
    max_budget_per_task: (),
    accumulated_token_usage: Tokens<'a>,
    #[serde(flatten)]
    calls: Option<Calls<'a>>,
}

#[derive(Default, Serialize)]
struct Calls<'a> {
    costs: Vec<Cost<'a>>,
    response_latencies: Vec<Latency<'a>>,
    token_usages: Vec<Tokens<'a>>,
}

#[derive(Serialize)]
struct Cost<'a> {
    model: &'a str,
    cost: f64,
    timestamp: f64,
}

#[derive(Serialize)]
struct Latency<'a> {
    model: &'a str,
    latency: f64,
    response_id: &'a str,
}

#[derive(Serialize)]
struct Tokens<'a> {
    model: &'a str,
    prompt_tokens: u64,
    completion_tokens: u64,
    cache_read_tokens: u64,
    cache_write_tokens: u64,
    reasoning_tokens: u64,
    context_window: u64,
    per_turn_token: u64,
    response_id: &'a str,
}

impl<'a> Tokens<'a> {
    fn new(model: &'a str, usage: Usage, context_window: Option<u64>, response_id: &'a str) -> Self {
        Self {
            model,
            prompt_tokens: usage.prompt,
            completion_tokens: usage.completion,
            cache_read_tokens: usage.cache_read,
            cache_write_tokens: usage.cache_write,
            reasoning_tokens: usage.reasoning,
            context_window: context_window.unwrap_or(0),
            per_turn_token: usage.prompt.saturating_add(usage.completion),
            response_id,
        }
    }
}

impl Stats {
    fn metrics<'a>(&'a self, usage_id: &str, total: &'a Total) -> Metrics<'a> {
        let calls = self.bills.as_ref().map(|bills| {
            let mut calls = Calls::default();
            for Bill { place, call } in bills.iter().map(Arc::as_ref).filter(|bill| bill.call.usage_id == usage_id) {
                let model = call.model.as_str();
                let response_id = call.response_id.as_str();
                let timestamp = place.timestamp.as_duration().as_secs_f64();
                calls.costs.extend(call.cost.filter(|cost| *cost > 0.0).map(|cost| Cost { model, cost, timestamp }));
                calls.response_latencies.push(Latency { model, latency: call.seconds, response_id });
                calls.token_usages.push(Tokens::new(model, call.tokens, call.context_window, response_id));
            }
            calls
        });
        let sum = Tokens::new(&total.model, total.tokens, total.context_window, "");
        Metrics {
            model_name: &total.model,
            accumulated_cost: total.cost,
            max_budget_per_task: (),
            accumulated_token_usage: Tokens { per_turn_token: total.latest_tokens, ..sum },
            calls,
        }
    }
}

impl Serialize for Stats {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let by_usage = self.totals.iter().map(|(usage_id, total)| (usage_id, self.metrics(usage_id, total)));
        let mut stats = serializer.serialize_map(Some(1))?;
        stats.serialize_entry("usage_to_metrics", &by_usage.collect::<std::collections::BTreeMap<_, _>>())?;
        stats.end()
    }
}
