//! Actions, on a runtime or in a conversation.

use lifeboat_protocol::api::{ActionState, Pending};
use std::time::Duration;

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use lifeboat_core::{
    actions::{self, ActionWatch, Call},
    target::Target,
};
use lifeboat_http::{
    Accepted, Caller, IDEMPOTENCY_KEY, Json, Path, Problem, Repeat, Reply, RequestMemory, Routes, media,
};
use lifeboat_protocol::{Action, ActionId, ConversationId, Observation, RuntimeId};
use serde_json::Value;
use utoipa::IntoParams;

/// How long a cancellation waits for the outcome before it answers `pending`.
const CANCEL_WAIT: Duration = Duration::from_secs(10);

pub fn routes() -> Routes {
    Routes::tagged("actions")
        .post("/api/runtimes/{id}/actions", "Run an action on a runtime", run_in_runtime)
        .about("Hanging up does not cancel it.")
        .takes::<Json<Action>>()
        .takes::<media::Parameters<Preference>>()
        .answers::<Json<Observation>>()
        .answers::<Accepted<ActionState>>()
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .post("/api/actions", "Run an action on the addressed runtime", run_in_addressed_runtime)
        .about(
            "That is the one under whose `url` or with whose `key` the request is made, or else the default \
             runtime, which is made at first use.",
        )
        .takes::<Json<Action>>()
        .takes::<media::Parameters<Preference>>()
        .answers::<Json<Observation>>()
        .answers::<Accepted<ActionState>>()
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .post("/api/conversations/{id}/actions", "Run an action in a conversation", run_in_conversation)
        .about("The action and its observation go to the log. Hanging up does not cancel it.")
        .takes::<Json<Action>>()
        .takes::<media::Parameters<Preference>>()
        .answers::<Json<Observation>>()
        .answers::<Accepted<ActionState>>()
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .get("/api/runtimes/{id}/actions/{action_id}", "Get the state of a runtime's action", get_runtime_action)
        .delete("/api/runtimes/{id}/actions/{action_id}", "Cancel a runtime's action", cancel_runtime_action)
        .get(
            "/api/conversations/{id}/actions/{action_id}",
            "Get the state of a conversation's action",
            get_conversation_action,
        )
        .delete(
            "/api/conversations/{id}/actions/{action_id}",
            "Cancel a conversation's action",
            cancel_conversation_action,
        )
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "only describes a header")]
struct Preference {
    /// `respond-async` answers 202 as soon as the action is accepted.
    #[param(rename = "Prefer")]
    prefer: Option<String>,
}

async fn run_in_runtime(
    caller: Caller,
    memory: RequestMemory,
    Path(id): Path<RuntimeId>,
    Json(body): Json<Value>,
) -> Reply<Response> {
    run(&caller, &memory, Target::runtime(caller.runtime(id)?), format!("/api/runtimes/{id}/actions"), body).await
}

async fn run_in_addressed_runtime(caller: Caller, memory: RequestMemory, body: Json<Value>) -> Reply<Response> {
    let id = caller.addressed_runtime().await?.id();
    run_in_runtime(caller, memory, Path(id), body).await
}

async fn run_in_conversation(
    caller: Caller,
    memory: RequestMemory,
    Path(id): Path<ConversationId>,
    Json(body): Json<Value>,
) -> Reply<Response> {
    let target = caller.conversation_target(id).await?;
    run(&caller, &memory, target, format!("/api/conversations/{id}/actions"), body).await
}

async fn run(caller: &Caller, memory: &RequestMemory, target: Target, route: String, body: Value) -> Reply<Response> {
    let action = Action::from_json(body)?;
    let request_key = caller.request_key(&route, &action)?;
    let mut watch = caller.core().actions.start(Call { target, action, request_key, unseen: false })?;
    // From here on the action is in the store, however long it takes.
    memory.release_after(watch.accepted()).await;
    if caller.header("prefer").is_some_and(|prefer| prefer.to_ascii_lowercase().contains("respond-async")) {
        let location = [(header::LOCATION, format!("{route}/{}", watch.id()))];
        return Ok((StatusCode::ACCEPTED, location, state(&mut watch).await?).into_response());
    }
    let (error, observation) = match watch.outcome().await.inspect(|_| watch.mark_told()) {
        Ok(observation) => match actions::fatal(&observation) {
            None => return Ok(Json(observation).into_response()),
            Some(error) => (error, Some(observation)),
        },
        Err(error) => (error, None),
    };
    let action_id = watch.accepted().await.is_ok().then_some(watch.id());
    Err(Problem { error, action_id, observation })
}

async fn state(watch: &mut ActionWatch) -> Reply<Json<ActionState>> {
    let pending = ActionState::Pending { action_id: watch.id(), status: Pending::Pending };
    Ok(Json(watch.accepted().await?.map_or(pending, ActionState::Finished)))
}

/// A caller who starts an action or cancels it may not look at the answer. One who asks for its state does.
async fn read_state(mut watch: ActionWatch) -> Reply<Json<ActionState>> {
    let state = state(&mut watch).await?;
    if matches!(state, Json(ActionState::Finished(_))) {
        watch.mark_told();
    }
    Ok(state)
}

async fn cancel(mut watch: ActionWatch) -> Reply<Json<ActionState>> {
    watch.cancel().await?;
    let _ = tokio::time::timeout(CANCEL_WAIT, watch.outcome()).await;
    state(&mut watch).await
}

async fn of_runtime(caller: &Caller, (id, action): (RuntimeId, ActionId)) -> Reply<ActionWatch> {
    Ok(caller.core().actions.find(caller.runtime(id)?.id(), None, action).await?)
}

async fn of_conversation(caller: &Caller, (id, action): (ConversationId, ActionId)) -> Reply<ActionWatch> {
    Ok(caller.core().actions.find(caller.conversation(id).await?.runtime_id, Some(id), action).await?)
}

async fn get_runtime_action(caller: Caller, Path(ids): Path<(RuntimeId, ActionId)>) -> Reply<Json<ActionState>> {
    read_state(of_runtime(&caller, ids).await?).await
}

async fn cancel_runtime_action(caller: Caller, Path(ids): Path<(RuntimeId, ActionId)>) -> Reply<Json<ActionState>> {
    cancel(of_runtime(&caller, ids).await?).await
}

async fn get_conversation_action(
    caller: Caller,
    Path(ids): Path<(ConversationId, ActionId)>,
) -> Reply<Json<ActionState>> {
    read_state(of_conversation(&caller, ids).await?).await
}

async fn cancel_conversation_action(
    caller: Caller,
    Path(ids): Path<(ConversationId, ActionId)>,
) -> Reply<Json<ActionState>> {
    cancel(of_conversation(&caller, ids).await?).await
}
