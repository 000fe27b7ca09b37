//! Actions, on a runtime or in a conversation.

use std::{sync::Arc, time::Duration};

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{Action, ActionId, ConversationId, Observation, RuntimeId};
use serde::Serialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::{
    actions::{self, Call, Flight, Target},
    http::{Caller, Json, Path, Problem, Reply},
};

/// How long a cancellation waits for the outcome before it answers `pending`.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "only describes the headers")]
struct ActionHeaders {
    /// A repeat gets the first call's outcome and runs nothing, across server restarts too.
    #[param(rename = "Idempotency-Key")]
    idempotency_key: Option<String>,
    /// `respond-async` answers 202 as soon as the action is accepted.
    #[param(rename = "Prefer")]
    prefer: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum ActionState {
    #[schema(value_type = Observation)]
    Finished(Arc<Observation>),
    Pending {
        action_id: ActionId,
        status: Pending,
    },
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pending {
    Pending,
}

/// Run an action on a runtime
///
/// Hanging up does not cancel it.
#[utoipa::path(post, path = "/api/runtimes/{id}/actions", tag = "actions", request_body = Action,
    params(("id" = RuntimeId, Path), ActionHeaders),
    responses((status = OK, body = Observation), (status = ACCEPTED, body = ActionState, headers(("Location" = String)))))]
pub async fn run_in_runtime(caller: Caller, Path(id): Path<RuntimeId>, Json(body): Json<Value>) -> Reply<Response> {
    run(&caller, Target::runtime(caller.runtime(id)?), format!("/api/runtimes/{id}/actions"), body).await
}

/// Run an action on the addressed runtime
///
/// That is the one under whose `url` or with whose `key` the request is made, or else the default runtime, which is
/// made at first use.
#[utoipa::path(post, path = "/api/actions", tag = "actions", request_body = Action, params(ActionHeaders),
    responses((status = OK, body = Observation), (status = ACCEPTED, body = ActionState, headers(("Location" = String)))))]
pub async fn run_in_addressed_runtime(caller: Caller, body: Json<Value>) -> Reply<Response> {
    let id = caller.addressed_runtime().await?.id();
    run_in_runtime(caller, Path(id), body).await
}

/// Run an action in a conversation
///
/// The action and its observation go to the log. Hanging up does not cancel it.
#[utoipa::path(post, path = "/api/conversations/{id}/actions", tag = "actions", request_body = Action,
    params(("id" = ConversationId, Path), ActionHeaders),
    responses((status = OK, body = Observation), (status = ACCEPTED, body = ActionState, headers(("Location" = String)))))]
pub async fn run_in_conversation(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Json(body): Json<Value>,
) -> Reply<Response> {
    let target = Target::conversation(&caller.app, caller.conversation(id).await?)?;
    run(&caller, target, format!("/api/conversations/{id}/actions"), body).await
}

async fn run(caller: &Caller, target: Target, route: String, body: Value) -> Reply<Response> {
    let action = Action::from_json(body)?;
    let origin = caller.origin(&route, &action)?;
    let mut flight = actions::start(&caller.app, Call { target, action, origin, unseen: false })?;
    if caller.header("prefer").is_some_and(|prefer| prefer.to_ascii_lowercase().contains("respond-async")) {
        let location = [(header::LOCATION, format!("{route}/{}", flight.id))];
        return Ok((StatusCode::ACCEPTED, location, state(flight).await?).into_response());
    }
    let (error, observation) = match flight.outcome(&caller.app).await {
        Ok(observation) => match actions::fatal(&observation) {
            None => return Ok(Json(observation).into_response()),
            Some(error) => (error, Some(observation)),
        },
        Err(error) => (error, None),
    };
    let action_id = flight.accepted().await.is_ok().then_some(flight.id);
    Err(Problem { error, action_id, observation })
}

async fn state(mut flight: Flight) -> Reply<Json<ActionState>> {
    let pending = ActionState::Pending { action_id: flight.id, status: Pending::Pending };
    Ok(Json(flight.accepted().await?.map_or(pending, ActionState::Finished)))
}

async fn cancel(caller: &Caller, mut flight: Flight) -> Reply<Json<ActionState>> {
    flight.cancel(&caller.app).await?;
    let _ = tokio::time::timeout(CANCEL_WAIT, flight.outcome(&caller.app)).await;
    state(flight).await
}

async fn of_runtime(caller: &Caller, (id, action): (RuntimeId, ActionId)) -> Reply<Flight> {
    Ok(actions::find(&caller.app, caller.runtime(id)?.id(), None, action).await?)
}

async fn of_conversation(caller: &Caller, (id, action): (ConversationId, ActionId)) -> Reply<Flight> {
    Ok(actions::find(&caller.app, caller.conversation(id).await?.runtime_id, Some(id), action).await?)
}

/// Get the state of a runtime's action
#[utoipa::path(get, path = "/api/runtimes/{id}/actions/{action_id}", tag = "actions",
    params(("id" = RuntimeId, Path), ("action_id" = ActionId, Path)), responses((status = OK, body = ActionState)))]
pub async fn get_runtime_action(caller: Caller, Path(ids): Path<(RuntimeId, ActionId)>) -> Reply<Json<ActionState>> {
    state(of_runtime(&caller, ids).await?).await
}

/// Cancel a runtime's action
#[utoipa::path(delete, path = "/api/runtimes/{id}/actions/{action_id}", tag = "actions",
    params(("id" = RuntimeId, Path), ("action_id" = ActionId, Path)), responses((status = OK, body = ActionState)))]
pub async fn cancel_runtime_action(caller: Caller, Path(ids): Path<(RuntimeId, ActionId)>) -> Reply<Json<ActionState>> {
    cancel(&caller, of_runtime(&caller, ids).await?).await
}

/// Get the state of a conversation's action
#[utoipa::path(get, path = "/api/conversations/{id}/actions/{action_id}", tag = "actions",
    params(("id" = ConversationId, Path), ("action_id" = ActionId, Path)), responses((status = OK, body = ActionState)))]
pub async fn get_conversation_action(
    caller: Caller,
    Path(ids): Path<(ConversationId, ActionId)>,
) -> Reply<Json<ActionState>> {
    state(of_conversation(&caller, ids).await?).await
}

/// Cancel a conversation's action
#[utoipa::path(delete, path = "/api/conversations/{id}/actions/{action_id}", tag = "actions",
    params(("id" = ConversationId, Path), ("action_id" = ActionId, Path)), responses((status = OK, body = ActionState)))]
pub async fn cancel_conversation_action(
    caller: Caller,
    Path(ids): Path<(ConversationId, ActionId)>,
) -> Reply<Json<ActionState>> {
    cancel(&caller, of_conversation(&caller, ids).await?).await
}
