//! What a client tells a conversation's agent.

use lifeboat_agent::Agent;
use lifeboat_core::{
    conversation::{Confirmation, SecurityAnalyzer},
    rewind::Files,
};
use lifeboat_http::{Caller, Json, Path, Reply, Success};
use lifeboat_protocol::{Code, ConversationId, Result, state::ExecutionStatus};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{
    events,
    info::{ConversationInfo, Detail},
};
use crate::openhands_v1::{
    agent::{read, with_llm},
    answers::success,
    settings,
};

type Id = Path<ConversationId>;
type Answer = Reply<Json<Success>>;

#[derive(Serialize, ToSchema)]
#[schema(as = v1::AgentWords)]
pub struct AgentWords {
    response: String,
}

pub async fn run(caller: Caller, Path(id): Id) -> Answer {
    let agent = caller.agent(id).await?;
    // Also before, since a short run can be over by the time that `run` returns.
    agent.conversation.control.note_asked();
    let started = agent.run().await;
    agent.conversation.control.note_asked();
    Ok(started.map(|()| success())?)
}

pub async fn pause(caller: Caller, Path(id): Id) -> Answer {
    caller.agent(id).await?.pause().await?;
    Ok(success())
}

pub async fn interrupt(caller: Caller, Path(id): Id) -> Answer {
    caller.agent(id).await?.interrupt().await?;
    Ok(success())
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::Navigation)]
pub struct Navigation {
    /// Null for the start.
    event_id: Option<String>,
}

pub async fn navigate(
    caller: Caller,
    Path(id): Id,
    Json(Navigation { event_id }): Json<Navigation>,
) -> Reply<Json<ConversationInfo>> {
    let conversation = caller.conversation(id).await?;
    let seq = match event_id {
        Some(event) => events::place_named(&conversation, "event_id", &event).await?.seq,
        None => 0,
    };
    caller.app.agents.rewind(conversation.clone(), seq, Files::IfAlone, None).await?;
    Ok(Json(ConversationInfo::new(&caller.app, conversation.snapshot(), Detail::default())))
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::Verdict)]
pub struct Verdict {
    accept: bool,
    reason: Option<String>,
}

pub async fn respond(caller: Caller, Path(id): Id, Json(verdict): Json<Verdict>) -> Answer {
    let agent = caller.agent(id).await?;
    match verdict.accept {
        // A second click must not resume a run that has since been paused.
        true if agent.conversation.snapshot().state.execution_status != ExecutionStatus::WaitingForConfirmation => {}
        true => agent.run().await.or_else(|error| if error.code == Code::Conflict { Ok(()) } else { Err(error) })?,
        false => agent.reject(verdict.reason.as_deref().unwrap_or("The user rejected it.")).await?,
    }
    Ok(success())
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::PolicyChange)]
pub struct Policy {
    policy: Confirmation,
}

pub async fn confirmation_policy(caller: Caller, Path(id): Id, Json(request): Json<Policy>) -> Answer {
    caller.agent(id).await?.set_confirmation(request.policy).await?;
    Ok(success())
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::AnalyzerChange)]
pub struct Analyzer {
    security_analyzer: Option<SecurityAnalyzer>,
}

pub async fn security_analyzer(caller: Caller, Path(id): Id, Json(request): Json<Analyzer>) -> Answer {
    caller.agent(id).await?.set_analyzer(request.security_analyzer).await?;
    Ok(success())
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::ModelChange)]
pub struct Model {
    #[schema(value_type = Object)]
    llm: Map<String, Value>,
}

async fn switch(caller: &Caller, agent: &Agent, llm: Map<String, Value>) -> Result<()> {
    agent.replace_setup(with_llm(&*agent.setup()?, &caller.core().vault, llm)?).await
}

pub async fn switch_llm(caller: Caller, Path(id): Id, Json(request): Json<Model>) -> Answer {
    let agent = caller.agent(id).await?;
    let llm = unsealed(&caller, request.llm)?;
    caller.may_call_model(&read("llm", &llm.clone().into())?)?;
    switch(&caller, &agent, llm).await?;
    Ok(success())
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::ProfileChange)]
pub struct Profile {
    profile_name: String,
}

pub async fn switch_profile(caller: Caller, Path(id): Id, Json(Profile { profile_name }): Json<Profile>) -> Answer {
    let agent = caller.agent(id).await?;
    let mut llm = settings::profile(&caller, &profile_name).await?.as_object().cloned().unwrap_or_default();
    caller.may_call_model(&read("llm", &llm.clone().into())?)?;
    llm.insert("usage_id".into(), format!("profile:{profile_name}").into());
    switch(&caller, &agent, llm).await?;
    Ok(success())
}

#[derive(Deserialize, ToSchema)]
#[schema(as = v1::Question)]
pub struct Question {
    question: String,
}

pub async fn ask_agent(caller: Caller, Path(id): Id, Json(request): Json<Question>) -> Reply<Json<AgentWords>> {
    Ok(Json(AgentWords { response: caller.agent(id).await?.ask_aside(&request.question).await? }))
}

pub async fn condense(caller: Caller, Path(id): Id) -> Answer {
    caller.agent(id).await?.condense().await?;
    Ok(success())
}

pub async fn final_response(caller: Caller, Path(id): Id) -> Reply<Json<AgentWords>> {
    Ok(Json(AgentWords { response: caller.agent(id).await?.final_response().await? }))
}

/// Opens the keys that a front-end got sealed with its settings. Only the server's key is given any.
pub fn unsealed(caller: &Caller, fields: Map<String, Value>) -> Result<Map<String, Value>> {
    let mut value = Value::Object(fields);
    if caller.confined_to.is_none() {
        settings::unseal(&caller.core().vault, &mut value)?;
    }
    Ok(if let Value::Object(fields) = value { fields } else { Map::new() })
}
