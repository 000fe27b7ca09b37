//! The callers, as tasks in the server's runtime. They use the core as the routes do.

use std::{sync::Arc, time::Duration};

use lifeboat_core::{
    Core,
    actions::{ActionWatch, Call},
    lifecycle::{self, NewConversation, Placement},
    target::Target,
};
use lifeboat_protocol::{Code, Observation, Result, RuntimeId, Scope, message::PipeTarget, state::Migration};
use lifeboat_runtime::RequestKey;
use tokio::time::sleep;
use uuid::Uuid;

use crate::{audit, steps, work::Request, world::Shared};

const RETRY: Duration = Duration::from_millis(400);
/// A fork may never work, as its step may be gone or broken.
const FORK_TRIES: u32 = 5;

pub async fn serve(core: Arc<Core>, shared: Shared, request: Request) {
    // These may fail, and are not tried again: the invariants hold either way.
    let _: Result<()> = match request {
        Request::SetUp { project } => return set_up(&core, &shared, project).await,
        Request::Act { job } => return act(&core, &shared, job).await,
        Request::Audit => return audit::run(&core, &shared).await,
        Request::Cancel { job } => cancel(&core, &shared, job).await,
        Request::DeleteConversation(id) => {
            async { lifecycle::delete(&core, core.conversations.get(id).await?).await }.await
        }
        Request::DeleteRuntime(id) => core.runtimes.delete(id).await,
        Request::Stop(id) => async { core.runtimes.get(id)?.stop().await }.await,
        Request::Migrate(id) => async { core.runtimes.get(id)?.migrate(Migration::default()).await }.await,
        Request::Rewind(id) => steps::rewind(&core, &shared, id).await,
        Request::ForkFromStep(id) => steps::fork_from_step(&core, &shared, id).await,
        Request::ForkFromCheckpoint(id) => steps::fork_from_checkpoint(&core, &shared, id).await,
        Request::MarkMessage(id) => steps::mark_message(&core, &shared, id),
        Request::Download(id) => download(&core, id).await,
    };
}

pub async fn download(core: &Core, runtime: RuntimeId) -> Result<()> {
    let target = PipeTarget::ReadArchive { path: "/workspace".into(), user: None };
    core.runtimes.get(runtime)?.open_pipe(None, target).await.map(drop)
}

pub fn keyed(key: Uuid) -> Option<RequestKey> {
    Some(RequestKey { key, fingerprint: key })
}

async fn set_up(core: &Arc<Core>, shared: &Shared, project: usize) {
    let mut tries = 0;
    while let Err(error) = try_set_up(core, shared, project).await {
        shared.lock().log(format_args!("project{project} is not set up: {:?}", error.code));
        // Only a store that went back loses a runtime that its caller has had.
        if error.code == Code::NotFound && shared.lock().work.projects[project].runtime.is_some() {
            shared.lock().note_gone(project, 0);
            return;
        }
        tries += 1;
        if tries == FORK_TRIES && shared.lock().work.projects[project].inherits.is_some() {
            shared.lock().work.projects[project].is_deleted = true;
            return;
        }
        sleep(RETRY).await;
    }
    let checkpoint = {
        let mut world = shared.lock();
        world.work.projects[project].is_set_up = true;
        world.work.projects[project].spec.checkpoint.filter(|_| world.chance.percent(50))
    };
    if let Some(checkpoint) = checkpoint {
        // The audit deletes one that stays.
        _ = core.checkpoints.delete(checkpoint).await;
    }
}

async fn try_set_up(core: &Arc<Core>, shared: &Shared, number: usize) -> Result<()> {
    let (known, spec, key, scopes) = {
        let project = &shared.lock().work.projects[number];
        (
            project.runtime,
            project.spec.clone(),
            project.key,
            Vec::from_iter(project.users.iter().map(|user| user.conversation)),
        )
    };
    let runtime = match known {
        Some(id) => core.runtimes.get(id)?,
        None => {
            let runtime = core.runtimes.create(spec, keyed(key), None).await?;
            let mut world = shared.lock();
            world.work.projects[number].runtime = Some(runtime.id());
            if let Some(files) = world.work.projects[number].inherits.take() {
                world.engine.sandbox(runtime.id()).expected.note_fork(files);
            }
            let name = world.engine.sandbox(runtime.id()).name.clone();
            let read_only = runtime.record().spec.read_only;
            world.log(format_args!("project{number} has {name}, read-only {read_only}"));
            runtime
        }
    };
    for (user, scope) in scopes.into_iter().enumerate() {
        if scope.is_some() {
            let new = NewConversation {
                id: scope,
                placement: Placement::Join(runtime.clone()),
                workspace: Default::default(),
                tags: Default::default(),
                request_key: None,
                agent: None,
                secrets: Default::default(),
                servers: None,
                unsupported: Vec::new(),
            };
            lifecycle::create(core, new).await?;
        }
        let mut world = shared.lock();
        world.work.projects[number].users[user].joined_at = Some(world.now);
    }
    Ok(())
}

/// Where the job runs.
pub fn place_of(shared: &Shared, job: usize) -> (RuntimeId, Scope) {
    let work = &shared.lock().work;
    let project = &work.projects[work.jobs[job].project];
    (project.runtime.unwrap_or_default(), project.users[work.jobs[job].user].conversation)
}

async fn act(core: &Core, shared: &Shared, job: usize) {
    loop {
        let answer = send(core, shared, job).await;
        shared.turn_of(job).await;
        match answer {
            Ok((outcome, action)) => {
                action.mark_told();
                return shared.lock().receive(job, &outcome);
            }
            Err(error) if error.code == Code::NotFound => return shared.lock().receive_not_found(job),
            Err(error) if matches!(error.code, Code::StoreFailed | Code::EngineUnavailable) => sleep(RETRY).await,
            Err(error) => return shared.lock().violate(format_args!("action{job} met {:?}: {error}", error.code)),
        }
    }
}

async fn send(core: &Core, shared: &Shared, job: usize) -> Result<(Arc<Observation>, ActionWatch)> {
    let target = match place_of(shared, job) {
        (runtime, None) => Target::runtime(core.runtimes.get(runtime)?),
        (_, Some(conversation)) => core.runtimes.target_of(core.conversations.get(conversation).await?)?,
    };
    let call = {
        let job = &shared.lock().work.jobs[job];
        Call { target, action: job.action.clone(), request_key: keyed(job.id.0), unseen: job.unseen }
    };
    let mut action = core.actions.start(call)?;
    Ok((action.outcome().await?, action))
}

async fn cancel(core: &Core, shared: &Shared, job: usize) -> Result<()> {
    let (runtime, scope) = place_of(shared, job);
    let id = shared.lock().work.jobs[job].id;
    core.actions.find(runtime, scope, id).await?.cancel().await
}
