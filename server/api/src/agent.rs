//! Steering a conversation's agent. Each route answers with how the agent then stands.

use std::time::Duration;

use lifeboat_agent::{Agent, NewMessage};
use lifeboat_core::conversation::{Confirmation, Risk, SecurityAnalyzer};
use lifeboat_http::{Caller, IDEMPOTENCY_KEY, Json, Path, Query, Repeat, Reply, Routes};
use lifeboat_protocol::{
    Code, ConversationId,
    api::{AgentMessage, AgentState, Approval, ApprovalChange, Verdict},
    provider::Content,
};
use serde::Deserialize;
use utoipa::IntoParams;

const MOST_WAIT_SECONDS: f64 = 3600.0;
const REASON_BYTES: usize = 64 * 1024;

type Id = Path<ConversationId>;
type Answer = Reply<Json<AgentState>>;

pub fn routes() -> Routes {
    let at = |rest: &str| format!("/api/conversations/{{id}}/agent{rest}");
    Routes::tagged("agent")
        .get(&at(""), "Get how the agent stands, or wait for its run to stop", get_agent)
        .post(&at("/messages"), "Send the agent a message", send_message)
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .post(&at("/resume"), "Go on with a run that has stopped, or end its wait for the provider", resume_agent)
        .about("It allows no call that waits for a verdict.")
        .post(&at("/pause"), "Stop after the step that is under way", pause_agent)
        .post(&at("/interrupt"), "Stop at once", interrupt_agent)
        .post(&at("/verdict"), "Allow or refuse the calls that wait, and go on", judge_calls)
        .put(&at("/approval"), "Set which calls wait for a verdict", set_approval)
}

async fn stands(agent: Agent) -> Answer {
    Ok(Json(agent.report().await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wait {
    /// While it runs, hold the answer back for up to this many seconds. 3600 at most.
    #[serde(default)]
    wait: f64,
}

async fn get_agent(caller: Caller, Path(id): Id, Query(Wait { wait }): Query<Wait>) -> Answer {
    if !(0.0..=MOST_WAIT_SECONDS).contains(&wait) {
        return Err(Code::InvalidRequest.because(format!("wait: must be from 0 to {MOST_WAIT_SECONDS}")).into());
    }
    let agent = caller.agent(id).await?;
    agent.wait(Duration::from_secs_f64(wait)).await;
    stands(agent).await
}

async fn send_message(caller: Caller, Path(id): Id, Json(message): Json<AgentMessage>) -> Answer {
    let request_key = caller.request_key(("agent messages", id), &message)?;
    let AgentMessage { text, images, run } = message;
    let text = (!text.is_empty()).then_some(Content::Text(text));
    let content = text.into_iter().chain(images.into_iter().map(Content::Image)).collect();
    let agent = caller.agent(id).await?;
    agent
        .send(NewMessage { content, sender: None, run: run != Some(false), only_as_first: false, request_key })
        .await?;
    stands(agent).await
}

async fn resume_agent(caller: Caller, Path(id): Id) -> Answer {
    let agent = caller.agent(id).await?;
    agent.resume().await?;
    stands(agent).await
}

async fn pause_agent(caller: Caller, Path(id): Id) -> Answer {
    let agent = caller.agent(id).await?;
    agent.pause().await?;
    stands(agent).await
}

async fn interrupt_agent(caller: Caller, Path(id): Id) -> Answer {
    let agent = caller.agent(id).await?;
    agent.interrupt().await?;
    stands(agent).await
}

async fn judge_calls(caller: Caller, Path(id): Id, Json(verdict): Json<Verdict>) -> Answer {
    let reason = verdict.reason.as_deref().unwrap_or("They gave no reason.");
    if reason.len() > REASON_BYTES {
        return Err(Code::TooLarge.because(format!("reason: is longer than {REASON_BYTES} bytes")).into());
    }
    let agent = caller.agent(id).await?;
    agent.judge(&verdict.call_id, (!verdict.allow).then_some(reason)).await?;
    stands(agent).await
}

async fn set_approval(caller: Caller, Path(id): Id, Json(ApprovalChange { ask }): Json<ApprovalChange>) -> Answer {
    let agent = caller.agent(id).await?;
    let is_rated = agent.conversation.snapshot().state.agent.as_ref().is_some_and(|it| it.analyzer.is_some());
    if matches!(ask, Approval::Risky) && !is_rated {
        agent.set_analyzer(Some(SecurityAnalyzer::Model)).await?;
    }
    let policy = match ask {
        Approval::Never => Confirmation::Never,
        Approval::Risky => Confirmation::Risky { threshold: Risk::High, confirm_unknown: true },
        Approval::Always => Confirmation::Always,
    };
    agent.set_confirmation(policy).await?;
    stands(agent).await
}
