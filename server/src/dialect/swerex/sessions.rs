//! Which sessions exist. Each is a shell of the runtime and a stored record, so it outlives the server.

use lifeboat_protocol::{
    Action, Code, Result, Status,
    action::{CloseShell, InvalidBytes, Run},
    quote,
};
use lifeboat_store::Write;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    Client, SessionType,
    exception::{Answer, Exception},
};
use crate::{
    dialect::steps::{Steps, succeeded},
    http::Json,
    idempotency,
};

const KIND: &str = "swe-rex session";
/// Each is a shell process and a terminal.
const SESSIONS_PER_RUNTIME: usize = 256;
/// Added to `startup_timeout`, whose default of a second fails on any busy host.
const STARTUP_GRACE_SECONDS: f64 = 30.0;

#[derive(Serialize, Deserialize)]
pub struct Session {
    key: String,
    /// The request that opened it. It names the shell, so a session never meets the state of an earlier one.
    opened_by: Uuid,
    /// What the next command finds.
    leftover: Leftover,
    /// The request that last changed `leftover`, and what it found: a repeat of it must find the same.
    changed_by: Option<(Uuid, Leftover)>,
}

/// What an answer had no place for.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Leftover {
    /// A command was left running, and nobody has seen its end.
    pub running: bool,
    pub notice: String,
    pub output: String,
}

fn key(steps: &Steps, name: &str) -> String {
    format!("{}/{}", steps.runtime.id(), idempotency::digest(&name))
}

/// A runtime's records change one at a time.
async fn turn(steps: &Steps) -> impl Drop + use<> {
    steps.app.creations.take(idempotency::digest(&(KIND, steps.runtime.id()))).await
}

async fn all(steps: &Steps) -> Result<Vec<Session>> {
    steps.app.store.documents(KIND, &steps.runtime.id().to_string()).await
}

impl Session {
    pub async fn find(steps: &Steps, name: &str) -> Answer<Self> {
        steps.app.store.document(KIND, &key(steps, name)).await?.ok_or_else(|| {
            Exception::new("swerex.exceptions.SessionDoesNotExistError", format!("session '{name}' does not exist"))
        })
    }

    pub fn shell(&self) -> Option<String> {
        Some(format!("swe-rex-{}", self.opened_by))
    }

    pub fn leftover_for(&self, steps: &Steps) -> Leftover {
        let repeat = self.changed_by.as_ref().filter(|(by, _)| steps.origin.is_some_and(|origin| origin.key == *by));
        repeat.map_or(&self.leftover, |(_, found)| found).clone()
    }

    /// Costs nothing after a command that left nothing and found nothing.
    pub async fn leave(mut self, steps: &Steps, leftover: Leftover) -> Result<()> {
        if leftover == self.leftover {
            return Ok(());
        }
        self.changed_by = steps.origin.map(|origin| (origin.key, self.leftover_for(steps)));
        self.leftover = leftover;
        let _turn = turn(steps).await;
        if self.is_open(steps).await? { self.save(steps).await } else { Ok(()) }
    }

    async fn is_open(&self, steps: &Steps) -> Result<bool> {
        let stored: Option<Self> = steps.app.store.document(KIND, &self.key).await?;
        Ok(stored.is_some_and(|stored| stored.opened_by == self.opened_by))
    }

    async fn save(&self, steps: &Steps) -> Result<()> {
        steps.app.store.commit(vec![Write::document(KIND, &self.key, Some(steps.runtime.id().0), self)?]).await
    }

    async fn end(&self, steps: &Steps, step: &str) -> Result<()> {
        steps.unseen(step, Action::CloseShell(CloseShell { shell: self.shell() })).await?;
        let _turn = turn(steps).await;
        if self.is_open(steps).await? {
            steps.app.store.commit(vec![Write::DeleteDocument { kind: KIND, key: self.key.clone() }]).await?;
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
pub struct Name {
    #[serde(default = "default_name")]
    session: String,
    #[serde(default)]
    session_type: SessionType,
}

pub fn default_name() -> String {
    "default".into()
}

#[derive(Serialize, Deserialize)]
pub struct Opening {
    #[serde(flatten)]
    name: Name,
    #[serde(default)]
    startup_source: Vec<String>,
    #[serde(default)]
    startup_timeout: f64,
}

pub async fn create(client: Client, Json(opening): Json<Opening>) -> Answer<Json<Value>> {
    let steps = client.steps("create_session", &opening).await?;
    let name = &opening.name.session;
    let opened_by = steps.origin.map_or_else(Uuid::new_v4, |origin| origin.key);
    let session = Session { key: key(&steps, name), opened_by, leftover: Leftover::default(), changed_by: None };
    let timeout = opening.startup_timeout + STARTUP_GRACE_SECONDS;
    let start = Action::Run(Run {
        command: opening.startup_source.iter().map(|path| source(path)).collect(),
        shell: session.shell(),
        timeout: Some(timeout),
        invalid_bytes: InvalidBytes::Escape,
        ..Run::default()
    });
    start.validate()?;
    if !steps.reached("start").await? {
        claim(&steps, &session, name).await?;
    }
    let started = steps.unseen("start", start).await.map_err(Exception::from).and_then(|started| {
        succeeded(&started)?;
        match started.status {
            Status::TimedOut => Err(Exception::timeout(format!("the startup files took over {timeout} seconds"))),
            _ => Ok(Json(json!({"output": started.output, "session_type": SessionType::Bash}))),
        }
    });
    if started.is_err() {
        session.end(&steps, "give up").await?;
    }
    started
}

fn source(path: &str) -> String {
    match path.strip_prefix("~/") {
        Some(in_home) => format!(". ~/{}\n", quote(in_home)),
        None => format!(". {}\n", quote(path)),
    }
}

async fn claim(steps: &Steps, session: &Session, name: &str) -> Answer<()> {
    let _turn = turn(steps).await;
    let open = all(steps).await?;
    if open.iter().any(|other| other.key == session.key && other.opened_by != session.opened_by) {
        return Err(Exception::new("swerex.exceptions.SessionExistsError", format!("session {name} already exists")));
    }
    if open.len() >= SESSIONS_PER_RUNTIME {
        return Err(Code::AtCapacity.because(format!("{SESSIONS_PER_RUNTIME} sessions are open; close one")).into());
    }
    Ok(session.save(steps).await?)
}

pub async fn close(client: Client, Json(name): Json<Name>) -> Answer<Json<Value>> {
    let steps = client.steps("close_session", &name).await?;
    if !steps.reached("close").await? {
        // To its end, or a repeat would find the shell closed and leave the record.
        let (app, session) = (steps.app.clone(), Session::find(&steps, &name.session).await?);
        app.detached(async move { session.end(&steps, "close").await }).await?;
    }
    Ok(Json(json!({"session_type": SessionType::Bash})))
}

/// The sandbox and its files stay.
pub async fn close_all(client: Client) -> Answer<Json<Value>> {
    let steps = client.steps("close", &()).await?;
    for session in all(&steps).await? {
        session.end(&steps, &session.opened_by.to_string()).await?;
    }
    Ok(Json(json!({})))
}
