//! Reaching a guest, and telling a hung one from a slow one.

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::{
    Code, Error, Result,
    message::{FromGuest, Hello, Readiness, ToGuest, VERSION, Welcome},
};
use tokio::time::{sleep, timeout};

use crate::{
    Record,
    engine::{Connection, ContainerState},
    link::Link,
    world::World,
};

/// Before each look at a silent guest. It also lets somebody's short `docker commit` finish.
const PATIENCE: Duration = Duration::from_secs(2);
/// For a guest that is known to be able to run at once.
const PROMPTLY: Duration = Duration::from_millis(1500);
const INSPECTION: Duration = Duration::from_secs(20);
const FALLBACK_START: Duration = Duration::from_secs(8);
/// A container that cannot even start a second guest is given this many looks: from 20 s to 100 s.
const LOOKS: u32 = 10;

pub struct Greeted {
    pub link: Link,
    pub welcome: Welcome,
}

impl Greeted {
    pub fn healthy(self) -> Result<Self> {
        self.welcome.fault.clone().map_or(Ok(self), Err)
    }
}

/// Waits for as long as the guest may merely be slow.
pub async fn patiently(world: &Arc<World>, record: &Record, readiness: Readiness) -> Result<Greeted> {
    let greeting = async { greet(world, record, world.engine.attach(&record.container).await?, readiness).await };
    unless_silent(world, record, greeting).await
}

async fn unless_silent(
    world: &Arc<World>,
    record: &Record,
    greeting: impl Future<Output = Result<Greeted>>,
) -> Result<Greeted> {
    tokio::select! {
        biased;
        greeted = greeting => greeted,
        why = proven_silent(world.clone(), record.clone()) => Err(why),
    }
}

/// For a guest that is already proven silent: finds out whether only the link was at fault.
pub async fn promptly(world: &Arc<World>, record: &Record) -> Result<Greeted> {
    let connection = world.engine.attach(&record.container).await?;
    timeout(PROMPTLY, greet(world, record, connection, Readiness::Unchecked)).await.map_err(|_| no_answer())?
}

/// Over a link on which no action has been sent since the first greeting.
pub async fn again(world: &Arc<World>, record: &Record, link: Link, readiness: Readiness) -> Result<Greeted> {
    link.send(&ToGuest::Hello(hello(world, record, readiness).await?));
    unless_silent(world, record, welcome(world, record, link)).await
}

pub async fn fallback(world: &Arc<World>, record: &Record) -> Result<Greeted> {
    let start =
        async { greet(world, record, world.engine.attach_fallback(&record.container).await?, Readiness::Ready).await };
    timeout(FALLBACK_START, start).await.map_err(|_| no_answer())?
}

/// Resolves once a busy host can no longer explain a guest's silence. Race it against the guest's answer.
///
/// The proof is a second guest in the same container: if that can be started and answer, through the same engine and
/// under the same limits, then the first has had its chance. The error is the engine's, if it is the engine that
/// does not answer.
pub async fn proven_silent(world: Arc<World>, record: Record) -> Error {
    for _ in 0..LOOKS {
        sleep(PATIENCE).await;
        match inspect(&world, &record).await {
            Ok(ContainerState::Running) => {}
            Ok(_) => break,
            Err(error) => return Code::EngineUnavailable.because(error),
        }
        if fallback(&world, &record).await.is_ok() {
            sleep(PROMPTLY).await;
            break;
        }
    }
    no_answer()
}

/// An engine that is frozen counts as away, so that the callers' wait for it begins.
pub async fn inspect(world: &World, record: &Record) -> Result<ContainerState> {
    unless_frozen(world.engine.inspect(&record.container)).await
}

pub async fn unless_frozen<T>(question: impl Future<Output = Result<T>>) -> Result<T> {
    let frozen = |_| Code::EngineUnavailable.because(format!("the engine did not answer within {INSPECTION:?}"));
    timeout(INSPECTION, question).await.map_err(frozen)?
}

async fn greet(world: &Arc<World>, record: &Record, connection: Connection, readiness: Readiness) -> Result<Greeted> {
    let ledger = world.ledger.clone();
    let runtime = record.id;
    let on_live = move |scope, live| ledger.live(runtime, scope, live);
    let link = Link::open(connection, hello(world, record, readiness).await?, world.memory.clone(), on_live);
    welcome(world, record, link).await
}

async fn hello(world: &World, record: &Record, readiness: Readiness) -> Result<Hello> {
    Ok(Hello {
        version: VERSION,
        nonce: rand::random(),
        term: world.settings.term,
        working_dir: record.layout.working_dir.clone(),
        user: record.layout.user.clone(),
        env: record.spec.env.clone(),
        new_paths: record.layout.new_paths.clone(),
        secrets: world.ledger.secrets(record.id).await?,
        readiness,
        as_docker: record.spec.as_docker,
        entrypoint: record.entrypoint(),
        dropped_capabilities: record.spec.container.dropped_capabilities(),
        authorities: match record.spec.network.policy() {
            Some(_) => Some(world.ledger.authorities(record).await?),
            None => None,
        },
    })
}

async fn welcome(world: &World, record: &Record, mut link: Link) -> Result<Greeted> {
    loop {
        match link.receive().await {
            Some(FromGuest::Welcome(welcome)) if welcome.version == VERSION => {
                if record.spec.network.policy().is_some() && !welcome.is_waiting {
                    world.ledger.serve_proxy(record.id, link.pipes().clone());
                }
                return Ok(Greeted { link, welcome });
            }
            Some(FromGuest::Welcome(_)) => {
                return Err(Code::RuntimeDisconnected.because("the guest speaks another version of the protocol"));
            }
            // It answers an earlier greeting. An outcome is offered again.
            Some(_) => {}
            None => return Err(Code::RuntimeDisconnected.because("the container ended before its guest answered")),
        }
    }
}

pub fn no_answer() -> Error {
    Code::RuntimeDisconnected.because("the guest does not answer")
}
