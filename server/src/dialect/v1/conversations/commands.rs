//! What a client tells a conversation's agent.

use lifeboat_protocol::{Code, ConversationId, state::ExecutionStatus};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{agent_of, unsealed};
use crate::{
    agent::{Confirmation, SecurityAnalyzer, read},
    dialect::v1::{settings, success},
    http::{Caller, Json, Path, Reply},
    remote,
};

type Id = Path<ConversationId>;
type Answer = Reply<Json<Value>>;

pub async fn run(caller: Caller, Path(id): Id) -> Answer {
    let agent = agent_of(&caller, id).await?;
    // Also before, since a short run can be over by the time that `run` returns.
    agent.conversation.control.note_asked();
    let started = agent.run().await;
    agent.conversation.control.note_asked();
    Ok(started.map(|()| success())?)
}

pub async fn pause(caller: Caller, Path(id): Id) -> Answer {
    agent_of(&caller, id).await?.pause().await?;
    Ok(success())
}

pub async fn interrupt(caller: Caller, Path(id): Id) -> Answer {
    agent_of(&caller, id).await?.interrupt().await?;
    Ok(success())
}

#[derive(Deserialize)]
pub struct Verdict {
    accept: bool,
    reason: Option<String>,
}

pub async fn respond(caller: Caller, Path(id): Id, Json(verdict): Json<Verdict>) -> Answer {
    let agent = agent_of(&caller, id).await?;
    match verdict.accept {
        // A second click must not resume a run that has since been paused.
        true if agent.conversation.snapshot().state.execution_status != ExecutionStatus::WaitingForConfirmation => {}
        true => agent.run().await.or_else(|error| if error.code == Code::Conflict { Ok(()) } else { Err(error) })?,
        false => agent.reject(verdict.reason.as_deref().unwrap_or("The user rejected it.")).await?,
    }
    Ok(success())
}

#[derive(Deserialize)]
pub struct Policy {
    policy: Confirmation,
}

pub async fn confirmation_policy(caller: Caller, Path(id): Id, Json(request): Json<Policy>) -> Answer {
    agent_of(&caller, id).await?.set_confirmation(request.policy).await?;
    Ok(success())
}

#[derive(Deserialize)]
pub struct Analyzer {
    security_analyzer: Option<SecurityAnalyzer>,
}

pub async fn security_analyzer(caller: Caller, Path(id): Id, Json(request): Json<Analyzer>) -> Answer {
    agent_of(&caller, id).await?.set_analyzer(request.security_analyzer).await?;
    Ok(success())
}

#[derive(Deserialize)]
pub struct Model {
    llm: Map<String, Value>,
}

pub async fn switch_llm(caller: Caller, Path(id): Id, Json(request): Json<Model>) -> Answer {
    let (agent, llm) = (agent_of(&caller, id).await?, unsealed(&caller, request.llm)?);
    remote::check_model(&caller, &read("llm", &llm.clone().into())?)?;
    agent.switch_llm(llm).await?;
    Ok(success())
}

#[derive(Deserialize)]
pub struct Profile {
    profile_name: String,
}

pub async fn switch_profile(caller: Caller, Path(id): Id, Json(Profile { profile_name }): Json<Profile>) -> Answer {
    caller.require_server_key()?;
    let agent = agent_of(&caller, id).await?;
    let mut llm = settings::profile(&caller.app, &profile_name).await?.as_object().cloned().unwrap_or_default();
    llm.insert("usage_id".into(), format!("profile:{profile_name}").into());
    agent.switch_llm(llm).await?;
    Ok(success())
}

#[derive(Deserialize)]
pub struct Question {
    question: String,
}

pub async fn ask_agent(caller: Caller, Path(id): Id, Json(request): Json<Question>) -> Answer {
    Ok(Json(json!({"response": agent_of(&caller, id).await?.ask_aside(&request.question).await?})))
}

pub async fn condense(caller: Caller, Path(id): Id) -> Answer {
    agent_of(&caller, id).await?.condense().await?;
    Ok(success())
}

pub async fn final_response(caller: Caller, Path(id): Id) -> Answer {
    Ok(Json(json!({"response": agent_of(&caller, id).await?.final_response().await?})))
}
