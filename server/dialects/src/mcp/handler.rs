//! The answer to one MCP request. A tool call is one action.

use std::{collections::HashMap, sync::Arc, time::Duration};

use lifeboat_core::{
    actions::{ActionWatch, Call},
    steps::failed_with,
    target::Target,
};
use lifeboat_http::Caller;
use lifeboat_protocol::{Action, Code, Observation, Result};
use lifeboat_runtime::RequestKey;
use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
        ProgressNotificationParam, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
};
use tokio::time::Instant;
use uuid::Uuid;

use super::{answer, tools};

const INSTRUCTIONS: &str = "These tools work in a Linux sandbox. Relative paths start at its working directory. \
    If its container dies it is brought back, with the files of the working directory and the shells' state, and the \
    next result opens with a notice of what was lost. A command that was cut off is never run again for you: check \
    what it had done first.";

/// The calls under way that a client could cancel, by its session and its request's id.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<HashMap<Uuid, ActionWatch>>>);

impl Calls {
    pub async fn cancel(&self, name: Option<Uuid>) {
        let watch = name.and_then(|name| self.0.lock().get(&name).cloned());
        if let Some(mut watch) = watch {
            let _ = watch.cancel().await;
        }
    }

    /// Until the action ends, even if its caller has hung up.
    fn note(&self, name: Uuid, mut watch: ActionWatch) {
        self.0.lock().insert(name, watch.clone());
        let calls = self.clone();
        tokio::spawn(async move {
            let _ = watch.outcome().await;
            calls.0.lock().remove(&name);
        });
    }
}

#[derive(Clone)]
pub struct Handler {
    pub caller: Arc<Caller>,
    pub calls: Calls,
    /// In `calls`.
    pub name: Option<Uuid>,
    pub request_key: RequestKey,
    pub hanging_up_cancels: bool,
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("Lifeboat", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::ALL.iter().map(tools::Tool::offered).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = tools::ALL.iter().find(|tool| tool.name == request.name) else {
            return Err(ErrorData::invalid_params(format!("there is no tool `{}`", request.name), None));
        };
        let performed = async { self.perform(tool.action(request.arguments.unwrap_or_default())?, &context).await };
        let outcome = tokio::select! {
            outcome = performed => outcome,
            Some(never) = self.report_progress(&context) => match never {},
        };
        Ok(answer::of(outcome).into())
    }
}

impl Handler {
    async fn perform(&self, action: Action, context: &RequestContext<RoleServer>) -> Result<Arc<Observation>> {
        let target = Target::runtime(self.caller.addressed_runtime().await?);
        let mut watch = self.caller.core().actions.start(Call {
            target,
            action,
            request_key: Some(self.request_key),
            unseen: false,
        })?;
        if let Some(name) = self.name {
            self.calls.note(name, watch.clone());
        }
        if self.hanging_up_cancels && context.ct.run_until_cancelled(watch.outcome()).await.is_none() {
            watch.cancel().await?;
        }
        let outcome = watch.outcome().await?;
        // A client that has hung up, or has cancelled the call, reads no result.
        if !context.ct.is_cancelled() && !failed_with(&outcome, Code::Cancelled) {
            watch.mark_told();
        }
        Ok(outcome)
    }

    /// Keeps a client that asked for progress from giving up on a long command.
    async fn report_progress(&self, context: &RequestContext<RoleServer>) -> Option<std::convert::Infallible> {
        let token = context.meta.get_progress_token()?;
        let began = Instant::now();
        let every = Duration::try_from_secs_f64(self.caller.app.settings.progress_seconds).ok();
        let every = every.filter(|every| !every.is_zero())?;
        loop {
            tokio::time::sleep(every).await;
            let seconds = began.elapsed().as_secs_f64();
            let report = ProgressNotificationParam::new(token.clone(), seconds);
            context.peer.notify_progress(report.with_message(format!("Running for {seconds:.0} s"))).await.ok()?;
        }
    }
}
