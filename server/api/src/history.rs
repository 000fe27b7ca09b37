//! A runtime's file history: its steps, what they changed, and going back to one.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use lifeboat_core::{
    moments,
    rewind::{self, Files},
};
use lifeboat_history::{Mark, Scope, Step};
use lifeboat_http::{
    Caller, IDEMPOTENCY_KEY, Json, Path, Query, Repeat, Reply, Routes, media,
    page::{Page, PageQuery},
};
use lifeboat_protocol::{
    ActionId, Code, ConversationId, Result, RuntimeId,
    api::{ConversationRewind, ConversationRewound, FileChange, Rewind, Rewound, StepAction, StepInfo},
};
use lifeboat_runtime::{Moment, Runtime, Span};
use serde::Deserialize;
use utoipa::IntoParams;
use uuid::Uuid;

pub fn routes() -> Routes {
    Routes::tagged("history")
        .get("/api/runtimes/{id}/history", "List the steps of the file history, oldest first", list_steps)
        .answers::<media::Items<StepInfo>>()
        .get("/api/runtimes/{id}/changes", "List the files that changed", list_changes)
        .about("Folders, and Lifeboat's own files, are left out. With no step named, all changes are listed.")
        .answers::<media::Items<FileChange>>()
        .get("/api/runtimes/{id}/patch", "Get changes as a patch", get_patch)
        .about("`git apply` takes it. A file over 4 MiB is only named.")
        .answers::<media::Patch>()
        .post("/api/runtimes/{id}/rewind", "Take every file back to a step", rewind_runtime)
        .about("Processes end. Later steps stay, so a rewind can be taken back too.")
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
        .post(
            "/api/conversations/{id}/rewind",
            "Take a conversation and its files back to an event",
            rewind_conversation,
        )
        .about("The log only grows, by a `rewind` event.")
        .repeats(Repeat::ByHeader(IDEMPOTENCY_KEY))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SpanQuery {
    /// The changes of the step that ends with this action. With `since`, all up to it.
    action_id: Option<ActionId>,
    /// The same by a step's number.
    step: Option<u64>,
    /// All changes after this action.
    since: Option<ActionId>,
    /// The same by a step's number.
    since_step: Option<u64>,
}

impl SpanQuery {
    async fn span(self, caller: &Caller, runtime: &Runtime) -> Result<Span> {
        let from = moments::named(caller.core(), runtime, self.since, self.since_step).await?;
        let to = moments::named(caller.core(), runtime, self.action_id, self.step).await?;
        Ok(match (from, to) {
            (Some(from), to) => Span::Between(from, to.unwrap_or(Moment::Latest)),
            (None, Some(to)) => Span::Of(to),
            (None, None) => Span::All,
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct FolderQuery {
    /// Only the files below this folder, which are named relative to it; the working directory if absent.
    path: Option<String>,
    /// Hides secrets, for a patch that is to be read and not applied.
    #[serde(default)]
    masked: bool,
}

fn describe(step: Step) -> StepInfo {
    let action = |mark: &Mark| match mark {
        Mark::Action { id, summary } => Some(StepAction { action_id: *id, summary: summary.clone() }),
        Mark::Message { .. } => None,
    };
    let actions = step.all_marks().filter_map(action).collect();
    let before_message = step.all_marks().any(|mark| mark.action_id().is_none());
    StepInfo {
        step: step.number,
        at: step.at,
        actions,
        before_message,
        rewound_to: step.rewound_to,
        inexact: step.is_inexact,
        omission: step.omission,
        processes: step.activity.processes.into_iter().map(|process| process.command).collect(),
    }
}

async fn list_steps(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<StepInfo>>> {
    let steps = caller.runtime(id)?.steps().await?;
    Ok(Json(page.select(steps.into_iter().map(describe), |info| Uuid::from_u128(info.step.into()))?))
}

async fn list_changes(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(query): Query<SpanQuery>,
    Query(page): Query<PageQuery>,
) -> Reply<Json<Page<FileChange>>> {
    let runtime = caller.runtime(id)?;
    let limit = page.limit()? as usize;
    // A page's id is the number of changes before it.
    let skip = usize::try_from(page.page_id.unwrap_or_default().as_u128());
    let skip = skip.map_err(|_| Code::InvalidRequest.because("page_id: is not the id of a page of changes"))?;
    let mut items = runtime.changes(query.span(&caller, &runtime).await?, skip, limit + 1).await?;
    let next_page_id = (items.len() > limit).then(|| Uuid::from_u128((skip + limit) as u128));
    items.truncate(limit);
    Ok(Json(Page { items, next_page_id }))
}

async fn get_patch(
    caller: Caller,
    Path(id): Path<RuntimeId>,
    Query(query): Query<SpanQuery>,
    Query(FolderQuery { path, masked }): Query<FolderQuery>,
) -> Reply<Response> {
    let runtime = caller.runtime(id)?;
    let folder = std::path::Path::new(&runtime.record().layout.working_dir).join(path.unwrap_or_default());
    let folder = lifeboat_runtime::engine::normal_path(&folder.to_string_lossy());
    let steps = runtime.pin_span(query.span(&caller, &runtime).await?).await?;
    let mut patch = runtime.patch(&steps, Scope { folder: &folder, heeds_gitignore: false }).await?;
    if masked {
        caller.core().secrets.output_masker(id, None).mask(&mut patch);
    }
    Ok(patch_response(patch))
}

pub fn patch_response(patch: String) -> Response {
    ([(header::CONTENT_TYPE, "text/x-patch; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], patch)
        .into_response()
}

async fn rewind_runtime(caller: Caller, Path(id): Path<RuntimeId>, Json(to): Json<Rewind>) -> Reply<Json<Rewound>> {
    let request_key = caller.request_key(("rewind", id), &to)?;
    Ok(Json(rewind::runtime(caller.core(), caller.runtime(id)?, to, request_key).await?))
}

async fn rewind_conversation(
    caller: Caller,
    Path(id): Path<ConversationId>,
    Json(to): Json<ConversationRewind>,
) -> Reply<Json<ConversationRewound>> {
    let request_key = caller.request_key(("rewind", id), &to)?;
    let files = to.files.map_or(Files::Unstated, |files| if files { Files::Rewind } else { Files::Leave });
    Ok(Json(caller.app.agents.rewind(caller.conversation(id).await?, to.seq, files, request_key).await?))
}
