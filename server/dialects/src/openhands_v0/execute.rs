//! `/execute_action`: gives a request its key, and answers before the client gives up.

use std::{sync::Arc, time::Duration};

use axum::{Extension, http::request::Parts};
use lifeboat_core::{idempotency, steps::Steps};
use lifeboat_http::{Caller, Json, Reply};
use lifeboat_protocol::{Code, Result, limits::TIMEOUT_SECONDS};
use serde_json::Value;

use super::{
    browse, files,
    observation::Observed,
    python,
    request::{Envelope, Requested},
    resend::{LastAnswers, RECEIPTS, UNANSWERED_WINDOW},
    shell,
};
use crate::settings::OpenHands;

const DEFAULT_TIMEOUT_SECONDS: f64 = 120.0;
/// The client gives the whole run up 5 s after an action's timeout.
const LATEST_ANSWER_SECONDS: f64 = 4.5;
/// After these the action is still pending, and the client's next try must join it.
const STILL_PENDING: [Code; 3] = [Code::ShuttingDown, Code::EngineUnavailable, Code::StoreFailed];
const TOO_LATE: &str = "The sandbox did not answer in time; it may be restarting. The action was accepted and may still \
                        take effect, so check before sending it again.";
const TAKEN_FOR_A_RESEND: &str = " This request was taken for a resend of the last one, and has that one's outcome.";

pub async fn execute_action(
    caller: Caller,
    Extension(settings): Extension<Arc<OpenHands>>,
    Extension(answers): Extension<LastAnswers>,
    head: Parts,
    Json(body): Json<Value>,
) -> Reply<Json<Observed>> {
    let fingerprint = idempotency::digest(&body);
    let event = Envelope::read(body)?.action;
    let timeout = event.timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS).clamp(0.0, TIMEOUT_SECONDS);
    let patience = Duration::from_secs_f64(timeout + LATEST_ANSWER_SECONDS);
    let core = caller.core();
    let runtime = caller.addressed_runtime().await?;
    let id = runtime.id();

    let (request_key, receipt) = if event.id.is_some_and(|id| id >= 0) {
        (RECEIPTS.request_key_of_unique(core, id, fingerprint).await?, None)
    } else {
        // A read does no harm twice, and is better fresh.
        let is_resend = |last: &_| !matches!(event.action, Requested::Read(_)) && answers.is_resend(id, last);
        let receipt = RECEIPTS.take(core, id, fingerprint, patience + UNANSWERED_WINDOW, is_resend).await?;
        (receipt.request_key, Some(receipt))
    };

    let mut steps = Steps::new(core.clone(), runtime, Some(request_key));
    let performed = tokio::time::timeout(patience, perform(&mut steps, &settings, event.action, timeout)).await;
    let mut observed = performed.unwrap_or_else(|_| Ok(Observed::error(steps.take_notice() + TOO_LATE)));

    let is_pending = observed.as_ref().is_err_and(|error| STILL_PENDING.contains(&error.code));
    if let Some(receipt) = receipt.filter(|_| !is_pending) {
        if let (Some(first_answered_at), Ok(observed)) = (receipt.first_answered_at, &mut observed) {
            tracing::info!(runtime = %id, %first_answered_at, "took an equal request for a resend, and ran nothing");
            observed.message += TAKEN_FOR_A_RESEND;
        }
        receipt.answered(core).await;
        answers.note(id, &head);
    }
    let observed = observed?;
    steps.answered();
    Ok(Json(observed))
}

async fn perform(steps: &mut Steps, settings: &OpenHands, action: Requested, timeout: f64) -> Result<Observed> {
    match action {
        Requested::Run(command) => shell::run(steps, settings, command, timeout).await,
        Requested::RunIpython(cell) => python::run(steps, cell, timeout).await,
        Requested::Read(reading) => files::read(steps, reading).await,
        Requested::Write(writing) => files::write(steps, writing).await,
        Requested::Edit(editing) => files::edit(steps, editing).await,
        Requested::Browse(visit) => browse::visit(steps, visit, timeout).await,
        Requested::BrowseInteractive(interaction) => browse::interact(steps, interaction, timeout).await,
    }
}
