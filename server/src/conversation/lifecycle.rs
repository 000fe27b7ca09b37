//! Creating and deleting conversations, together with the runtimes that they own.

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::{
    Code, ConversationId, Result,
    limits::PATH_BYTES,
    message::PipeTarget,
    state::{ExecutionStatus, RuntimeSpec},
};
use lifeboat_runtime::{Origin, Runtime};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{Conversation, State, now};
use crate::{
    agent::{Progress, Setup},
    app::App,
    idempotency,
    mcp::{self, Servers},
    runtimes, secrets,
};

/// Each of `workspace` and `tags`. They are part of the state, which an agent stores at every step.
const LABEL_BYTES: usize = 64 * 1024;
const TITLE_CHARS: usize = 200;
/// A runtime that is slower than this gets the folder with the conversation's first action.
const FOLDER_WAIT: Duration = Duration::from_secs(2);

pub struct NewConversation {
    pub id: Option<ConversationId>,
    pub placement: Placement,
    pub workspace: Map<String, Value>,
    pub tags: Map<String, Value>,
    pub origin: Option<Origin>,
    pub agent: Option<(Setup, Progress)>,
    pub secrets: secrets::Initial,
    pub servers: Option<Servers>,
}

pub enum Placement {
    /// A runtime of its own, deleted with it.
    Own(Box<RuntimeSpec>),
    Join(Runtime),
}

/// Also says whether this request, or an earlier one with its idempotency key, is what created the conversation.
pub async fn create(app: &Arc<App>, new: NewConversation) -> Result<(Arc<Conversation>, bool)> {
    let NewConversation { id, placement, mut workspace, tags, origin, agent, secrets, servers } = new;
    check_labels(None, Some(&tags))?;
    check_workspace(&mut workspace)?;
    let id = id.or(origin.map(|origin| origin.key.into())).unwrap_or_else(|| Uuid::now_v7().into());
    check_id(app, id)?;
    let shared = app.clone();
    app.detached(async move {
        let app = shared;
        let _turn = app.creations.take(id.0).await;
        if let Some(first) = app.conversations.find(id).await? {
            let fingerprint = first.snapshot().state.fingerprint;
            let repeated = origin.is_some() && fingerprint.is_some();
            idempotency::check_same(fingerprint, origin.filter(|_| repeated))?;
            return Ok((first, repeated));
        }
        let runtime = match placement {
            Placement::Join(runtime) => runtime,
            Placement::Own(spec) => {
                // If the server dies between the two commits, a repeat finds this runtime again.
                let origin = idempotency::origin(&("runtime of", id), &spec);
                runtimes::create(&app, *spec, Some(origin), Some(id)).await?
            }
        };
        workspace.entry("kind").or_insert("LocalWorkspace".into());
        let usual_dir = runtime.record().layout.working_dir.clone();
        let working_dir = workspace.entry("working_dir").or_insert(usual_dir.clone().into()).as_str();
        let working_dir = working_dir.filter(|dir| *dir != usual_dir).map(str::to_owned);
        if let Some(path) = working_dir.clone() {
            let _ = tokio::time::timeout(FOLDER_WAIT, make_folder(&runtime, path)).await;
        }
        let (setup, agent) = agent.unzip();
        let mut draft = app.conversations.draft(State {
            id,
            runtime_id: runtime.id(),
            created_at: now(),
            fingerprint: origin.map(|origin| origin.fingerprint),
            execution_status: ExecutionStatus::Idle,
            workspace: Arc::new(workspace),
            tags: Arc::new(tags),
            working_dir,
            title: None,
            forked_from: None,
            agent,
        })?;
        setup.map_or(Ok(()), |setup| draft.set_setup(setup))?;
        if let Some(servers) = servers {
            draft.also(mcp::document(&app, id.0, &servers)?);
        }
        Ok((secrets.insert(&app, &runtime, draft).await?, true))
    })
    .await
}

/// The store files secrets, MCP servers and actions under their owner's bare id, so the two would share theirs.
pub fn check_id(app: &App, id: ConversationId) -> Result<()> {
    match app.runtimes.get(id.0.into()) {
        Ok(_) => Err(Code::Conflict.because(format!("{id} is a runtime's id, and cannot also be a conversation's"))),
        Err(_) => Ok(()),
    }
}

/// By unpacking an empty archive there, which needs no program in the image and leaves no record.
async fn make_folder(runtime: &Runtime, path: String) -> Result<()> {
    runtime.open_pipe(None, PipeTarget::WriteArchive { path, user: None }).await?.upload(futures::stream::empty()).await
}

fn check_size(field: &str, object: &Map<String, Value>) -> Result<()> {
    match lifeboat_store::encode(object)?.len() {
        ..=LABEL_BYTES => Ok(()),
        _ => Err(Code::InvalidRequest.because(format!("{field}: is larger than {LABEL_BYTES} bytes"))),
    }
}

pub fn check_labels(title: Option<&str>, tags: Option<&Map<String, Value>>) -> Result<()> {
    if title.is_some_and(|title| !(1..=TITLE_CHARS).contains(&title.trim().chars().count())) {
        return Err(Code::InvalidRequest.because(format!("title: must be from 1 to {TITLE_CHARS} characters long")));
    }
    tags.map_or(Ok(()), |tags| check_size("tags", tags))
}

fn check_workspace(workspace: &mut Map<String, Value>) -> Result<()> {
    workspace.retain(|_, value| !value.is_null());
    let is_path = |dir: &str| (1..=PATH_BYTES).contains(&dir.len()) && !dir.contains('\0');
    if workspace.get("working_dir").is_some_and(|dir| !dir.as_str().is_some_and(is_path)) {
        let rule = format!("workspace.working_dir: must be a path of 1 to {PATH_BYTES} bytes, with no NUL");
        return Err(Code::InvalidRequest.because(rule));
    }
    check_size("workspace", workspace)
}

/// On a shared runtime its shells end, and its files stay.
pub async fn delete(app: &Arc<App>, conversation: Arc<Conversation>) -> Result<()> {
    let shared = app.clone();
    app.detached(async move {
        let (app, scope) = (shared, Some(conversation.id));
        app.conversations.remove(&conversation).await?;
        app.secrets.forget(conversation.runtime_id, scope);
        app.mcp.close(conversation.runtime_id, scope, |_| true);
        let Ok(runtime) = app.runtimes.get(conversation.runtime_id) else { return Ok(()) };
        if runtime.record().owner == scope {
            return runtimes::delete(&app, runtime.id()).await;
        }
        app.flights.ids_in(scope).into_iter().for_each(|action| runtime.cancel(action));
        runtime.close_scope(scope);
        Ok(())
    })
    .await
}
