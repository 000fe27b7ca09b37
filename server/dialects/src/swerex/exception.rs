//! Failures as the client wants them: status 511, and the name of a Python class to raise.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use lifeboat_http::{Json, Problem};
use lifeboat_protocol::{Code, Error, error::Audience};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::refusal::{self, Refusal};

const RAISED: StatusCode = StatusCode::NETWORK_AUTHENTICATION_REQUIRED;

pub type Answer<T> = Result<T, Exception>;

pub enum Exception {
    Raised(Box<Raised>),
    Ours(Error),
}

#[derive(Serialize, ToSchema)]
#[schema(as = swerex::Raised)]
pub struct Raised {
    message: String,
    class_path: &'static str,
    traceback: &'static str,
    #[schema(value_type = Object)]
    extra_info: Value,
}

#[derive(Serialize, ToSchema)]
#[schema(as = swerex::Failure)]
#[serde(untagged)]
pub enum Failure {
    Raised { swerexception: Raised },
    Refused(Refusal),
}

impl Exception {
    pub fn new(class_path: &'static str, message: impl Into<String>) -> Self {
        Self::Raised(Box::new(Raised { class_path, message: message.into(), traceback: "", extra_info: json!({}) }))
    }

    pub fn timeout(message: String) -> Self {
        Self::new("swerex.exceptions.CommandTimeoutError", message)
    }

    pub fn session_exists(name: &str) -> Self {
        Self::new("swerex.exceptions.SessionExistsError", format!("session {name} already exists"))
    }

    pub fn no_session(name: &str) -> Self {
        Self::new("swerex.exceptions.SessionDoesNotExistError", format!("session '{name}' does not exist"))
    }

    pub fn bad_syntax(command: &str, complaint: &str) -> Self {
        Self::Raised(Box::new(Raised {
            class_path: "swerex.exceptions.BashIncorrectSyntaxError",
            message: format!("The command {command:?} does not parse, and none of it ran:\n{complaint}"),
            traceback: "",
            extra_info: json!({"bash_stdout": "", "bash_stderr": complaint}),
        }))
    }

    /// `error_msg` is the caller's own heading.
    pub fn non_zero(error_msg: &str, command: &str, exit_code: i32, output: &str) -> Self {
        let heading = if error_msg.is_empty() { String::new() } else { format!("{error_msg}: ") };
        let message = format!("{heading}Command {command:?} failed with exit code {exit_code}. It printed:\n{output}");
        Self::new("swerex.exceptions.NonZeroExitCodeError", message)
    }
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}

impl IntoResponse for Exception {
    fn into_response(self) -> Response {
        match self {
            Self::Ours(error) => Problem::from(error).into_response(),
            Self::Raised(raised) => (RAISED, Json(Failure::Raised { swerexception: *raised })).into_response(),
        }
    }
}

/// A refused request keeps its status. Anything else is raised, so that its message reaches the person.
pub fn shape(error: &Error) -> (StatusCode, Json<Failure>) {
    let meaning = error.code.meaning();
    if meaning.audience == Audience::Caller {
        return (refusal::status_of(error), Json(Failure::Refused(Refusal::of(error))));
    }
    let class_path = match error.code {
        Code::FileNotFound => "builtins.FileNotFoundError",
        Code::PermissionDenied => "builtins.PermissionError",
        Code::IsADirectory => "builtins.IsADirectoryError",
        Code::NotADirectory => "builtins.NotADirectoryError",
        Code::AlreadyExists => "builtins.FileExistsError",
        Code::DiskFull | Code::IoError | Code::SpawnFailed => "builtins.OSError",
        Code::InvalidArgument => "builtins.ValueError",
        Code::Unencodable => "builtins.UnicodeDecodeError",
        _ => "swerex.exceptions.SwerexException",
    };
    let extra_info = json!({"code": error.code, "retryable": meaning.retryable});
    let swerexception = Raised { class_path, message: error.detail.clone(), traceback: "", extra_info };
    (RAISED, Json(Failure::Raised { swerexception }))
}
