//! Failures as the client wants them: status 511, and the name of a Python class to raise.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use lifeboat_protocol::{Code, Error, error::Audience};
use serde_json::{Value, json};

use crate::http::{Json, Problem};

pub type Answer<T> = Result<T, Exception>;

pub enum Exception {
    Raised { class_path: &'static str, message: String, extra_info: Value },
    Ours(Error),
}

impl Exception {
    pub fn new(class_path: &'static str, message: impl Into<String>) -> Self {
        Self::Raised { class_path, message: message.into(), extra_info: json!({}) }
    }

    pub fn timeout(message: String) -> Self {
        Self::new("swerex.exceptions.CommandTimeoutError", message)
    }

    pub fn bad_syntax(command: &str, complaint: &str) -> Self {
        Self::Raised {
            class_path: "swerex.exceptions.BashIncorrectSyntaxError",
            message: format!("The command {command:?} does not parse, and none of it ran:\n{complaint}"),
            extra_info: json!({"bash_stdout": "", "bash_stderr": complaint}),
        }
    }

    /// `error_msg` is the caller's own heading.
    pub fn non_zero(error_msg: &str, command: &impl std::fmt::Debug, exit_code: i32, output: &str) -> Self {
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
            Self::Raised { class_path, message, extra_info } => {
                let exception =
                    json!({"message": message, "class_path": class_path, "traceback": "", "extra_info": extra_info});
                (StatusCode::NETWORK_AUTHENTICATION_REQUIRED, Json(json!({"swerexception": exception}))).into_response()
            }
        }
    }
}

/// A refused request keeps its status. Anything else is raised, so that its message reaches the person.
pub fn error_response(error: &Error) -> Response {
    let meaning = error.code.meaning();
    if meaning.audience == Audience::Caller {
        let status = if error.code == Code::MalformedJson { 422 } else { meaning.http_status };
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
        return (status, Json(json!({"detail": error.detail, "code": error.code}))).into_response();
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
    Exception::Raised { class_path, message: error.detail.clone(), extra_info }.into_response()
}
