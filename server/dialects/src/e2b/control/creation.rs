//! Making a sandbox: from a template, a snapshot or another sandbox.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use lifeboat_core::{
    Core, idempotency,
    steps::{Steps, failed_with, succeeded},
    unanswered::Creation,
};
use lifeboat_http::{Caller, Created, EngineKind, Json, Path, Reply};
use lifeboat_protocol::{
    Action, Code, Result,
    action::{Exec, JobStart, Replay},
    observation::{Cause, Loss, Method, Recovery},
    state::{AtDeadline, ForkPoint, Network, RuntimeSpec},
    text,
};
use lifeboat_runtime::RequestKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{describe::Access, find, network::Rules};
use crate::e2b::{
    errors::{self, Refusal, refuse_unknown},
    sandbox::{MAKE_ACCOUNT, Profile, Sandbox, Settings, USUAL_HOME, USUAL_TIMEOUT, USUAL_USER},
    templates::{self, Source},
};

const MOST_FORKS: u32 = 100;
/// For a template's ready command to succeed, in seconds.
const READY_WAIT: u32 = 300;
const AWAIT_READY: &str = r#"until /bin/bash -l -c "$0"; do sleep 0.1 || sleep 1; done"#;
const START_JOB: &str = "start";
/// The most that a spec takes. A sandbox that was stopped for being idle would look paused.
const NEVER_IDLE: f64 = 1e9;
/// Of a failed set-up's output.
const SHOWN_BYTES: usize = 2000;

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::NewSandbox)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// A template, a snapshot or an image.
    #[serde(rename = "templateID")]
    template_id: String,
    /// Seconds; 300 if absent.
    timeout: Option<u32>,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
    #[serde(default)]
    env_vars: BTreeMap<String, String>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u64>,
    /// At its timeout it is paused, and not deleted.
    auto_pause: Option<bool>,
    /// No process outlives a pause, whatever this says. The next command is told.
    auto_pause_memory: Option<bool>,
    auto_resume: Option<AutoResume>,
    /// A sandbox needs its token, whatever this says.
    secure: Option<bool>,
    #[serde(rename = "allow_internet_access")]
    allow_internet_access: Option<bool>,
    network: Option<Rules>,
    #[serde(flatten)]
    #[schema(ignore)]
    unknown: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::AutoResume)]
struct AutoResume {
    enabled: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = e2b::Fork)]
pub struct Fork {
    /// From 1 to 100; 1 if absent.
    count: Option<u32>,
    timeout: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = e2b::Forked)]
#[serde(rename_all = "lowercase")]
pub enum Forked {
    Sandbox(Access),
    Error(Refusal),
}

struct Order {
    /// Without what every sandbox has.
    spec: RuntimeSpec,
    settings: Settings,
    metadata: BTreeMap<String, String>,
    timeout: u32,
    /// On E2B, it would have its source's processes.
    lacks_processes: bool,
    /// What its source had lost.
    losses: Vec<Recovery>,
}

pub async fn create(caller: Caller, Json(request): Json<Request>) -> Reply<Created<Access>> {
    caller.require_server_key()?;
    refuse_unknown(&request.unknown)?;
    if caller.app.settings.engine == EngineKind::Local {
        return Err(Code::Unsupported
            .because("an E2B sandbox needs a container, and the local engine has none")
            .into());
    }
    let core = caller.core();
    let sent_key = caller.request_key("e2b sandboxes", &request)?;
    let fingerprint = idempotency::digest(&request);
    let mut rules = request.network.unwrap_or_default();
    rules.allow_internet_access = request.allow_internet_access;
    let Source { spec, profile, lacks_processes, losses } = templates::resolve(core, &request.template_id).await?;
    let order = Order {
        spec: RuntimeSpec {
            env: request.env_vars,
            cpus: request.cpu_count.map(f64::from).or(spec.cpus),
            memory_mb: request.memory_mb.or(spec.memory_mb),
            network: rules.policy()?.map_or(Network::Bridge, Network::Policy),
            ..spec
        },
        settings: Settings {
            template: request.template_id,
            profile,
            at_timeout: if request.auto_pause == Some(true) { AtDeadline::Stop } else { AtDeadline::Delete },
            resumes_by_itself: request.auto_resume.is_some_and(|resume| resume.enabled),
            has_public_ports: rules.allow_public_traffic != Some(false),
        },
        metadata: request.metadata,
        timeout: request.timeout.unwrap_or(USUAL_TIMEOUT),
        lacks_processes,
        losses,
    };
    let creation = Creation::begin(core, sent_key, fingerprint).await?;
    let sandbox = order.make(core, creation.request_key).await?;
    creation.answer(core).await?;
    Ok(Created(Access::to(&sandbox, &caller)))
}

pub async fn fork(caller: Caller, Path(id): Path<String>, Json(request): Json<Fork>) -> Reply<Created<Vec<Forked>>> {
    let parent = find(&caller, &id)?;
    let count = request.count.unwrap_or(1);
    if !(1..=MOST_FORKS).contains(&count) {
        return Err(Code::InvalidRequest.because(format!("count: must be from 1 to {MOST_FORKS}")).into());
    }
    let core = caller.core();
    let route = ("e2b forks", parent.runtime.id());
    let creation =
        Creation::begin(core, caller.request_key(route, &request)?, idempotency::digest(&(route, &request))).await?;
    let losses = parent.untold_losses(core).await?;
    let from = ForkPoint {
        runtime_id: parent.runtime.id(),
        action_id: None,
        step: Some(parent.runtime.save_now().await?.number),
    };
    let order = Order {
        spec: RuntimeSpec { from: Some(from), ..RuntimeSpec::default() },
        metadata: parent.metadata(),
        settings: parent.settings,
        timeout: request.timeout.unwrap_or(USUAL_TIMEOUT),
        lacks_processes: true,
        losses,
    };
    let key_of =
        |number| RequestKey { key: idempotency::digest(&(creation.request_key.key, number)), ..creation.request_key };
    let forks = join_all((0..count).map(|number| order.make(core, key_of(number)))).await;
    creation.answer(core).await?;
    let shown = forks.into_iter().map(|fork| match fork {
        Ok(sandbox) => Forked::Sandbox(Access::to(&sandbox, &caller)),
        Err(error) => Forked::Error(errors::of_control(&error).1.0),
    });
    Ok(Created(shown.collect()))
}

impl Order {
    /// Every part can be repeated, for a request that is sent again.
    async fn make(&self, core: &Arc<Core>, request_key: RequestKey) -> Result<Sandbox> {
        let Self { settings, timeout, .. } = self;
        let spec = RuntimeSpec {
            // The account may have yet to be made, so each action names its own.
            user: Some("root".into()),
            working_dir: Some(settings.profile.cwd.clone().unwrap_or(USUAL_HOME.into())),
            persist: vec![USUAL_HOME.into()],
            sudo: Some(true),
            idle_seconds: Some(NEVER_IDLE),
            // For one whose caller goes away while it is set up.
            deadline: Some(settings.deadline(timeout.saturating_add(READY_WAIT))),
            labels: settings.labels(&self.metadata),
            ..self.spec.clone()
        };
        let runtime = core.runtimes.create(spec, Some(request_key), None).await?;
        if let Err(error) = set_up(&Steps::new(core.clone(), runtime.clone(), None), &settings.profile).await {
            if !error.code.meaning().retryable {
                core.runtimes.delete(runtime.id()).await?;
            }
            return Err(error);
        }
        for notice in &self.losses {
            core.notices.add(runtime.id(), notice.clone()).await?;
        }
        if self.lacks_processes {
            let message = "The sandbox has every file of its source, and none of its processes or variables.".into();
            let lost = vec![Loss::Processes, Loss::ShellState];
            let notice = Recovery { cause: Cause::Requested, method: Method::Migrate, lost, message, service: None };
            core.notices.add(runtime.id(), notice).await?;
        }
        core.runtimes.set_deadline(&runtime, Some(settings.deadline(*timeout))).await?;
        Ok(Sandbox { runtime, settings: settings.clone() })
    }
}

async fn set_up(steps: &Steps, profile: &Profile) -> Result<()> {
    run(steps, "making its account", "root", [MAKE_ACCOUNT, "sh", USUAL_USER]).await?;
    // Without the account nothing would work in its next container.
    steps.runtime.save_now().await?;
    if let Some(command) = profile.start_command.clone() {
        let user = Some(profile.user.clone());
        let job = JobStart { command, job: Some(START_JOB.into()), user, restart: true, ..JobStart::default() };
        let started = steps.unseen("start", Action::JobStart(job)).await?;
        if !failed_with(&started, Code::AlreadyExists) {
            succeeded(&started)?;
        }
    }
    match &profile.ready_command {
        Some(command) => run(steps, "its template's ready command", &profile.user, [AWAIT_READY, command]).await,
        None => Ok(()),
    }
}

/// The first of `words` is a script, and the others are its arguments.
async fn run<const N: usize>(steps: &Steps, purpose: &str, user: &str, words: [&str; N]) -> Result<()> {
    let exec = Exec {
        argv: ["/bin/sh", "-c"].into_iter().chain(words).map(String::from).collect(),
        user: Some(user.into()),
        timeout: Some(READY_WAIT.into()),
        merge_output: true,
        replay: Some(Replay::Always),
        ..Exec::default()
    };
    let ran = steps.unseen(purpose, Action::Exec(exec)).await?;
    let ending = match (&ran.error, ran.exit_code) {
        (Some(error), _) => error.message.clone(),
        (None, Some(0)) => return Ok(()),
        (None, Some(code)) => format!("it exited with {code}"),
        (None, None) => format!("it did not succeed within {READY_WAIT} s"),
    };
    let printed = text::tail(ran.stdout.as_deref().unwrap_or_default().trim(), SHOWN_BYTES);
    Err(Code::ServiceFailed.because(format!("the sandbox failed at {purpose}: {ending}. {printed}")))
}
