//! Creating and deleting conversations, together with the runtimes that they own.

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::{
    Code, ConversationId, Result,
    limits::PATH_BYTES,
    message::PipeTarget,
    state::{ExecutionStatus, ForkPoint, RuntimeSpec},
};
use lifeboat_runtime::{RequestKey, Runtime};
use lifeboat_store::ConversationQuery;
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::{
    Core,
    conversation::{Change, Conversation, Progress, Setup, State, now},
    documents::Kind,
    idempotency,
    mcp::Servers,
    secrets,
    target::Target,
};

/// Each of `workspace` and `tags`. They are part of the state, which an agent stores at every step.
const LABEL_BYTES: usize = 64 * 1024;
const TITLE_CHARS: usize = 200;
/// A runtime that is slower than this gets the folder with the conversation's first action.
const FOLDER_WAIT: Duration = Duration::from_secs(2);
/// For a runtime that was made for a conversation: the latest one that was deleted from it. That the store knows no
/// conversation on a runtime proves nothing by itself, as it may be a backup from before the first was stored.
const LOST_A_CONVERSATION: Kind<ConversationId> = Kind::named("deleted conversation");

pub struct NewConversation {
    pub id: Option<ConversationId>,
    pub placement: Placement,
    pub workspace: Map<String, Value>,
    pub tags: Map<String, Value>,
    pub request_key: Option<RequestKey>,
    pub agent: Option<(Setup, Progress)>,
    pub secrets: secrets::Initial,
    pub servers: Option<Servers>,
    /// The fields of the request that have no effect here.
    pub unsupported: Vec<String>,
}

pub enum Placement {
    /// A runtime of its own, deleted with the last conversation on it.
    Own(Box<RuntimeSpec>),
    Join(Runtime),
}

/// A repeat of a request gets the same one.
pub fn new_id(chosen: Option<ConversationId>, request_key: Option<RequestKey>) -> ConversationId {
    chosen.or(request_key.map(|request_key| request_key.key.into())).unwrap_or_else(|| Uuid::now_v7().into())
}

/// Also says whether this request, or an earlier one with its idempotency key, is what created the conversation.
pub async fn create(core: &Arc<Core>, new: NewConversation) -> Result<(Arc<Conversation>, bool)> {
    let NewConversation { id, placement, mut workspace, tags, request_key, agent, secrets, servers, mut unsupported } =
        new;
    check_labels(None, Some(&tags))?;
    check_workspace(&mut workspace)?;
    let id = new_id(id, request_key);
    check_id(core, id)?;
    let core = core.clone();
    core.shutdown
        .clone()
        .detached(async move {
            let _turn = core.turns.take(id.0).await;
            if let Some(first) = core.conversations.find(id).await? {
                let fingerprint = first.snapshot().state.fingerprint;
                let repeated = request_key.is_some() && fingerprint.is_some();
                idempotency::check_same(fingerprint, request_key.filter(|_| repeated))?;
                return Ok((first, repeated));
            }
            let is_own = matches!(placement, Placement::Own(_));
            let runtime = match placement {
                Placement::Join(runtime) => runtime,
                Placement::Own(spec) => {
                    // If the server dies between the two commits, a repeat finds this runtime again.
                    let request_key = idempotency::request_key(&("runtime of", id), &spec);
                    core.runtimes.create(*spec, Some(request_key), Some(id)).await?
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
            let setup = setup.map(|setup| Setup { unsupported: std::mem::take(&mut unsupported), ..setup });
            let mut draft = core.conversations.draft(State {
                id,
                runtime_id: runtime.id(),
                created_at: now(),
                fingerprint: request_key.map(|request_key| request_key.fingerprint),
                execution_status: ExecutionStatus::Idle,
                workspace: Arc::new(workspace),
                tags: Arc::new(tags),
                working_dir,
                title: None,
                forked_from: None,
                parent: None,
                notices_before: Some(if is_own { 0 } else { runtime.notice_count() }),
                agent,
                unsupported,
            })?;
            setup.map_or(Ok(()), |setup| draft.set_setup(setup))?;
            if let Some(servers) = servers {
                draft.also(core.mcp.document(id.0, &servers)?);
            }
            Ok((core.secrets.insert(secrets, &core.conversations, &runtime, draft).await?, true))
        })
        .await
}

/// A runtime for the fork `id` of a conversation, with the files of `point`, and its parent's secrets.
pub async fn fork_runtime(core: &Core, point: ForkPoint, id: ConversationId) -> Result<Runtime> {
    let parent = core.runtimes.get(point.runtime_id)?;
    let RuntimeSpec { idle_seconds, ttl_seconds, .. } = parent.record().spec;
    let spec = RuntimeSpec { from: Some(point), idle_seconds, ttl_seconds, ..RuntimeSpec::default() };
    let request_key = idempotency::request_key(&("runtime of", id), &spec);
    let runtime = core.runtimes.create(spec, Some(request_key), Some(id)).await?;
    core.secrets.copy(&Target::runtime(parent), &Target::runtime(runtime.clone())).await?;
    Ok(runtime)
}

/// Commits the `draft` of a fork, with the secrets and the MCP servers of its `source`. Must not be cancelled.
pub async fn insert_fork(core: &Core, source: &Target, mut draft: Change) -> Result<Arc<Conversation>> {
    let runtime = core.runtimes.get(draft.state.runtime_id)?;
    let servers = core.mcp.servers(source.runtime.id(), source.scope()).await?;
    draft.also(core.mcp.document(draft.state.id.0, &servers)?);
    core.secrets.insert(core.secrets.copy_of(source), &core.conversations, &runtime, draft).await
}

/// Commits the `draft` of a sub-agent, with the secrets of its `parent`. Must not be cancelled.
pub async fn insert_child(core: &Core, parent: &Target, draft: Change) -> Result<Arc<Conversation>> {
    core.secrets.insert(core.secrets.copy_of(parent), &core.conversations, &parent.runtime, draft).await
}

/// The store files secrets, MCP servers and actions under their owner's bare id, so the two would share theirs.
pub fn check_id(core: &Core, id: ConversationId) -> Result<()> {
    match core.runtimes.get(id.0.into()) {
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

pub fn check_workspace(workspace: &mut Map<String, Value>) -> Result<()> {
    workspace.retain(|_, value| !value.is_null());
    let is_path = |dir: &str| (1..=PATH_BYTES).contains(&dir.len()) && !dir.contains('\0');
    if workspace.get("working_dir").is_some_and(|dir| !dir.as_str().is_some_and(is_path)) {
        let rule = format!("workspace.working_dir: must be a path of 1 to {PATH_BYTES} bytes, with no NUL");
        return Err(Code::InvalidRequest.because(rule));
    }
    check_size("workspace", workspace)
}

/// Its shells end, and its sub-agents go. Its runtime goes too, if that was made for a conversation and nobody else uses it.
pub async fn delete(core: &Arc<Core>, conversation: Arc<Conversation>) -> Result<()> {
    let shared = core.clone();
    let work = async move {
        let Some(runtime) = remove(&shared, &conversation).await? else { return Ok(()) };
        let is_used_directly = shared.in_flight.any_sent_to(runtime.id()) || runtime.record().has_own_work;
        if !is_used_directly && is_abandoned(&shared, &runtime).await? {
            return match shared.runtimes.delete(runtime.id()).await {
                // Its last two conversations were deleted at once.
                Err(error) if error.code == Code::NotFound => Ok(()),
                deleted => deleted,
            };
        }
        end_scope(&shared, &runtime, conversation.id);
        Ok(())
    };
    core.shutdown.detached(work).await
}

/// The same, but its runtime stays.
pub async fn delete_alone(core: &Core, conversation: &Arc<Conversation>) -> Result<()> {
    if let Some(runtime) = remove(core, conversation).await? {
        end_scope(core, &runtime, conversation.id);
    }
    Ok(())
}

/// Whether the runtime was made for a conversation, and the last one on it has been deleted.
pub(crate) async fn is_abandoned(core: &Core, runtime: &Runtime) -> Result<bool> {
    let on_it = ConversationQuery { runtime: Some(runtime.id()), ..ConversationQuery::default() };
    Ok(core.documents.get(&LOST_A_CONVERSATION, &runtime.id().to_string()).await?.is_some()
        && core.conversations.count(&on_it).await? == 0)
}

/// Answers with its runtime, if that still exists.
async fn remove(core: &Core, conversation: &Arc<Conversation>) -> Result<Option<Runtime>> {
    let id = conversation.runtime_id;
    let runtime = core.runtimes.get(id).ok();
    if runtime.as_ref().is_some_and(|runtime| runtime.record().owner.is_some()) {
        core.documents.put(&LOST_A_CONVERSATION, &id.to_string(), Some(id.0), &conversation.id).await?;
    }
    // Before, so that a server that dies here leaves none without a parent, and after, for one made meanwhile.
    delete_children(core, conversation).await?;
    core.conversations.remove(conversation).await?;
    core.secrets.forget(id, Some(conversation.id));
    core.mcp.close(id, Some(conversation.id));
    core.actions.browsers.close(id, Some(conversation.id));
    delete_children(core, conversation).await?;
    Ok(runtime)
}

async fn delete_children(core: &Core, parent: &Conversation) -> Result<()> {
    for id in parent.children() {
        let Some(child) = core.conversations.find(id).await? else { continue };
        match Box::pin(delete_alone(core, &child)).await {
            Err(error) if error.code == Code::NotFound => {}
            deleted => deleted?,
        }
    }
    Ok(())
}

fn end_scope(core: &Core, runtime: &Runtime, conversation: ConversationId) {
    let scope = Some(conversation);
    core.in_flight.ids_in(scope).into_iter().for_each(|action| runtime.cancel(action));
    runtime.close_scope(scope);
}
