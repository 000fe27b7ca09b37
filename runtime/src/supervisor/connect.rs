//! Reaching a guest, and telling a hung one from a slow one.

use std::{sync::Arc, time::Duration};

use lifeboat_protocol::{
    Code, Result,
    message::{FromGuest, Hello, ToGuest, VERSION, Welcome},
};
use tokio::time::{sleep, timeout};

use super::World;
use crate::{
    Record,
    engine::{Connection, ContainerState},
    link::Link,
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
pub async fn patiently(world: &Arc<World>, record: &Record) -> Result<Greeted> {
    tokio::select! {
        greeted = primary(world, record) => greeted,
        () = proven_silent(world.clone(), record.clone()) => Err(no_answer()),
    }
}

/// For a guest that is already proven silent: finds out whether only the link was at fault.
pub async fn promptly(world: &Arc<World>, record: &Record) -> Result<Greeted> {
    let connection = world.engine.attach(&record.container).await?;
    timeout(PROMPTLY, greet(world, record, connection)).await.map_err(|_| no_answer())?
}

/// Over a link on which nothing has happened since the first greeting.
pub async fn again(world: &World, record: &Record, link: Link) -> Result<Greeted> {
    link.send(&ToGuest::Hello(hello(world, record).await?));
    timeout(PROMPTLY, welcome(link)).await.map_err(|_| no_answer())?
}

pub async fn fallback(world: &Arc<World>, record: &Record) -> Result<Greeted> {
    let start = async { greet(world, record, world.engine.attach_fallback(&record.container).await?).await };
    timeout(FALLBACK_START, start).await.map_err(|_| no_answer())?
}

/// Resolves once a busy host can no longer explain a guest's silence. Race it against the guest's answer.
///
/// The proof is a second guest in the same container: if that can be started and answer, through the same engine and
/// under the same limits, then the first has had its chance.
pub async fn proven_silent(world: Arc<World>, record: Record) {
    for _ in 0..LOOKS {
        sleep(PATIENCE).await;
        if inspect(&world, &record).await != Ok(ContainerState::Running) {
            return;
        }
        if fallback(&world, &record).await.is_ok() {
            return sleep(PROMPTLY).await;
        }
    }
}

/// An engine that is frozen counts as away, so that the callers' wait for it begins.
pub async fn inspect(world: &World, record: &Record) -> Result<ContainerState> {
    let frozen = |_| Code::EngineUnavailable.because(format!("the engine did not answer within {INSPECTION:?}"));
    timeout(INSPECTION, world.engine.inspect(&record.container)).await.map_err(frozen)?
}

async fn primary(world: &Arc<World>, record: &Record) -> Result<Greeted> {
    greet(world, record, world.engine.attach(&record.container).await?).await
}

async fn greet(world: &Arc<World>, record: &Record, connection: Connection) -> Result<Greeted> {
    let (ledger, runtime) = (world.ledger.clone(), record.id);
    let on_live = move |scope, live| ledger.live(runtime, scope, live);
    welcome(Link::open(connection, hello(world, record).await?, on_live)).await
}

async fn hello(world: &World, record: &Record) -> Result<Hello> {
    Ok(Hello {
        version: VERSION,
        nonce: rand::random(),
        term: world.settings.term,
        working_dir: record.layout.working_dir.clone(),
        user: record.layout.user.clone(),
        env: record.spec.env.clone(),
        new_paths: record.layout.new_paths.clone(),
        secrets: world.ledger.secrets(record.id).await?,
    })
}

async fn welcome(mut link: Link) -> Result<Greeted> {
    match link.receive().await {
        Some(FromGuest::Welcome(welcome)) if welcome.version == VERSION => Ok(Greeted { link, welcome }),
        Some(_) => Err(Code::RuntimeDisconnected.because("the guest speaks another version of the protocol")),
        None => Err(Code::RuntimeDisconnected.because("the container ended before its guest answered")),
    }
}

fn no_answer() -> lifeboat_protocol::Error {
    Code::RuntimeDisconnected.because("the guest does not answer")
}
