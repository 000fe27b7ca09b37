//! Opening and closing sessions.

use lifeboat_core::{documents::Kind, shell_sessions::ShellSessions, steps::succeeded};
use lifeboat_http::Json;
use lifeboat_protocol::{
    Status,
    action::{InvalidBytes, Run},
    quote,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    client::{Client, Done},
    exception::{Answer, Exception},
};

pub static SESSIONS: ShellSessions =
    ShellSessions { records: Kind::named("swe-rex session"), shell_prefix: "swe-rex-" };
/// Added to `startup_timeout`, whose default of a second fails on any busy host.
const STARTUP_GRACE_SECONDS: f64 = 30.0;

/// The only kind that there is.
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = swerex::SessionType)]
#[serde(rename_all = "snake_case")]
pub enum SessionType {
    #[default]
    Bash,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = swerex::SessionName)]
pub struct SessionName {
    #[serde(default = "default_name")]
    session: String,
    #[serde(default)]
    session_type: SessionType,
}

pub fn default_name() -> String {
    "default".into()
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = swerex::NewSession)]
pub struct NewSession {
    #[serde(flatten)]
    name: SessionName,
    /// Files that the shell sources, in order.
    #[serde(default)]
    startup_source: Vec<String>,
    #[serde(default)]
    startup_timeout: f64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = swerex::Opened)]
pub struct Opened {
    output: String,
    session_type: SessionType,
}

#[derive(Serialize, ToSchema)]
#[schema(as = swerex::Closed)]
pub struct Closed {
    session_type: SessionType,
}

pub async fn create(client: Client, Json(new): Json<NewSession>) -> Answer<Json<Opened>> {
    let steps = client.steps("create_session", &new).await?;
    let name = &new.name.session;
    let timeout = new.startup_timeout + STARTUP_GRACE_SECONDS;
    let startup = Run {
        command: new.startup_source.iter().map(|path| source(path)).collect(),
        timeout: Some(timeout),
        invalid_bytes: InvalidBytes::Escape,
        ..Run::default()
    };
    let started = SESSIONS.open(&steps, name, startup).await?.ok_or_else(|| Exception::session_exists(name))?;
    succeeded(&started)?;
    match started.status {
        Status::TimedOut => Err(Exception::timeout(format!("the startup files took over {timeout} seconds"))),
        _ => Ok(Json(Opened { output: started.output.clone(), session_type: SessionType::Bash })),
    }
}

fn source(path: &str) -> String {
    match path.strip_prefix("~/") {
        Some(in_home) => format!(". ~/{}\n", quote(in_home)),
        None => format!(". {}\n", quote(path)),
    }
}

pub async fn close(client: Client, Json(name): Json<SessionName>) -> Answer<Json<Closed>> {
    let steps = client.steps("close_session", &name).await?;
    match SESSIONS.close(steps, &name.session).await? {
        true => Ok(Json(Closed { session_type: SessionType::Bash })),
        false => Err(Exception::no_session(&name.session)),
    }
}

/// The sandbox and its files stay.
pub async fn close_all(client: Client) -> Answer<Json<Done>> {
    SESSIONS.close_all(&client.steps("close", &()).await?).await?;
    Ok(Json(Done {}))
}
