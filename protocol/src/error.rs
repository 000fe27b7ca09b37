//! Every error code, with its meaning and its remedy. `docs/errors.md` is generated from this table.

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A stable code, and the details of this occurrence.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub code: Code,
    pub detail: String,
}

impl Error {
    /// Says which service of a project it is about.
    pub fn in_service(self, name: &str) -> Self {
        self.code.because(format!("service `{name}`: {self}"))
    }
}

/// Who can do something about an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// It is an action's outcome, and the conversation goes on.
    Agent,
    /// The request was refused, and nothing changed.
    Caller,
    /// It stops the work that it meets, which can be resumed. A model never sees it.
    Person,
}

#[derive(Debug, Clone, Copy)]
pub struct Meaning {
    pub name: &'static str,
    pub audience: Audience,
    pub http_status: u16,
    /// The same request or task may succeed later, unchanged.
    pub retryable: bool,
    pub message: &'static str,
    pub remedy: &'static str,
}

macro_rules! codes {
    ($($variant:ident $name:literal $audience:ident $status:literal $retryable:literal $message:literal $remedy:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
        #[serde(rename_all = "snake_case")]
        pub enum Code {
            $($variant),*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub const fn meaning(self) -> Meaning {
                match self {
                    $(Self::$variant => Meaning {
                        name: $name,
                        audience: Audience::$audience,
                        http_status: $status,
                        retryable: $retryable,
                        message: $message,
                        remedy: $remedy,
                    }),*
                }
            }
        }
    };
}

codes! {
    FileNotFound "file_not_found" Agent 404 false "There is no such file or folder." "Check the path; relative ones start at the working directory.";
    PermissionDenied "permission_denied" Agent 403 false "The user may not do that." "Change the file's mode, or pass another `user`.";
    IsADirectory "is_a_directory" Agent 400 false "The path is a folder." "Name a file, or use `list`.";
    NotADirectory "not_a_directory" Agent 400 false "A part of the path is not a folder." "Check the path.";
    AlreadyExists "already_exists" Agent 409 false "That name is taken." "Choose another, or remove what has it.";
    NotEmpty "not_empty" Agent 409 false "The folder is not empty." "To remove it with all that it holds, set `recursive`.";
    DiskFull "disk_full" Agent 507 false "The sandbox's disk is full." "Remove files, then try again.";
    IoError "io_error" Agent 400 false "The sandbox's system refused the operation." "See the details.";
    FileTooLarge "file_too_large" Agent 413 false "The file is too large for this action." "Use the `files` route or a shell command.";
    BinaryFile "binary_file" Agent 400 false "The file is not text." "Use the `files` route for raw bytes.";
    Unencodable "unencodable" Agent 400 false "The file's encoding is unknown, so it takes only ASCII changes." "Convert the file to UTF-8 first.";
    NoMatch "no_match" Agent 400 false "The text to replace was not found." "Read the file, and copy the text exactly.";
    NotUnique "not_unique" Agent 400 false "The text to replace is not unique." "Add the lines around it, or set `replace_all`.";
    NothingToUndo "nothing_to_undo" Agent 400 false "No earlier version of this file is kept." "Write the file again.";
    MaskedText "masked_text" Agent 400 false "The text has a mask in place of a secret, and it is not clear which." "Edit around the secret, or write it from its variable in a command.";
    InvalidArgument "invalid_argument" Agent 400 false "A value makes no sense for this action." "See the details.";
    UnknownUser "unknown_user" Agent 400 false "The image has no such user or group." "Use a name from its `/etc/passwd`, or a number.";
    SpawnFailed "spawn_failed" Agent 503 true "A process could not be started." "Stop some processes, or raise `pids` or `memory_mb`.";
    SyntaxError "syntax_error" Agent 400 false "The command does not parse, and none of it ran." "Mend the command.";
    ShellBusy "shell_busy" Agent 409 false "A command is still running in this shell." "Use `poll`, `input` or `interrupt`, or another `shell`.";
    FolderLost "folder_lost" Agent 409 false "A new shell or interpreter could not return to its folder, so nothing was run." "See `cwd` for where it is now. Change to the right folder, then run it again.";
    NothingRunning "nothing_running" Agent 409 false "No command is running in this shell." "Start one with `run`.";
    JobNotFound "job_not_found" Agent 404 false "There is no such job." "See `job_list`.";
    ProcessNotFound "process_not_found" Agent 404 false "There is no such process." "See `process_list`. A process ends with its container.";
    PythonUnavailable "python_unavailable" Agent 400 false "The image has no Python." "Install `python3`, or use an image that has it.";
    McpUnknownServer "mcp_unknown_server" Agent 404 false "No MCP server has that name." "Add it to the runtime's `mcp_servers`.";
    McpFailed "mcp_failed" Agent 502 false "The MCP server or its tool failed." "See the details. The server is started again for the next call.";
    BrowserFailed "browser_failed" Agent 502 false "The browser could not do that." "See the details. An image needs Chromium to have a browser.";
    CutOff "cut_off" Agent 503 true "A failure cut the action off, and it was not run again." "Check what it had done, then run it again if that is safe.";
    Cancelled "cancelled" Agent 409 false "The action was cancelled." "Check what it had done.";

    InvalidRequest "invalid_request" Caller 422 false "The request has a missing, unknown or senseless field." "See the details.";
    MalformedJson "malformed_json" Caller 400 false "The body is not JSON." "See the details for the position.";
    TooLarge "too_large" Caller 413 false "The request is past a limit." "See docs/limits.md. Send large files to the `files` route.";
    Unauthorized "unauthorized" Caller 401 false "The key is missing or wrong." "Send it as `Authorization: Bearer`, `X-Session-API-Key` or `X-API-Key`.";
    Forbidden "forbidden" Caller 403 false "This key opens only its own runtime." "Use the server's key.";
    BadTicket "bad_ticket" Caller 401 false "The ticket has expired, or is not for this." "Ask for a new one at `POST /api/tickets`.";
    ForeignOrigin "foreign_origin" Caller 403 false "Pages of this origin may not connect." "Add the origin to `[browser] allowed_origins`.";
    PortClosed "port_closed" Caller 502 true "Nothing in the sandbox listens on that port." "Start the app, on `localhost` or on all addresses, then load the page again.";
    NotFound "not_found" Caller 404 false "There is no such route or object." "Check the id. `/docs` lists the routes.";
    MethodNotAllowed "method_not_allowed" Caller 405 false "The route does not take this method." "See `/docs`.";
    Conflict "conflict" Caller 409 false "The object's state does not allow this now." "See the details.";
    WrongEngine "wrong_engine" Caller 409 false "The runtime lives in another engine, and was left as it is." "Start the server on the engine that the details name, or bring the runtime over with `migrate`.";
    NoSuchStep "no_such_step" Caller 409 false "The history has no step for that moment: it was merged with a later one, or thinned out." "Use the nearest step, which the details name.";
    IdempotencyMismatch "idempotency_mismatch" Caller 422 false "This `Idempotency-Key` was used with another body." "Use a fresh key for each distinct request.";
    Unsupported "unsupported" Caller 501 false "This server or engine cannot do that." "See the details.";
    AtCapacity "at_capacity" Caller 429 true "The server has as much work as it is allowed." "Wait for `Retry-After`, delete runtimes, or raise the limit.";

    ImageUnavailable "image_unavailable" Person 422 false "The image could be neither found nor pulled." "Check its name, and `docker login` for its registry.";
    EngineRefused "engine_refused" Person 422 false "The container engine refused the request." "See the details for the engine's own words.";
    ServiceFailed "service_failed" Person 422 false "An entrypoint failed, or a service did not turn healthy." "See the details for its name and its last output.";
    EngineUnavailable "engine_unavailable" Person 503 true "The container engine cannot be reached." "Start it, or check `DOCKER_HOST`. Accepted actions stay pending.";
    RuntimeDisconnected "runtime_disconnected" Person 503 true "The container was lost, and recovery is off or exhausted." "See the log for the cause. The next action starts afresh.";
    TerminalLost "terminal_lost" Person 503 true "The terminal was lost with its container, or with the link to it." "Open another. The files in the kept paths are still there.";
    PreviewFailed "preview_failed" Person 502 true "The app in the sandbox gave no HTTP answer." "See the app's own output. It must speak plain HTTP/1 on that port.";
    ModelAuth "model_auth" Person 502 false "The model provider refused the key." "Give the agent another key, then run it again.";
    ModelQuota "model_quota" Person 502 false "The model provider's credit or budget is spent." "Add credit or switch the model, then run again.";
    ModelRefused "model_refused" Person 502 false "The model provider refused the request." "See the details for the provider's own words.";
    ModelContextFull "model_context_full" Person 502 false "The conversation does not fit the model, and cannot be condensed further." "Switch to a model with a larger context, or start another conversation.";
    ModelUnavailable "model_unavailable" Person 503 true "The model provider is limited or down, and waiting is off or exhausted." "Run again later, or switch the model.";
    MaxIterations "max_iterations" Person 409 true "The run has taken as many steps as it may." "Run again to go on.";
    MaxBudget "max_budget" Person 409 false "The agent has spent as much as it may." "A new run has a new `max_budget_per_run`; `max_budget_per_task` is final.";
    StoreFailed "store_failed" Person 503 true "The server could not write or read its store." "Check the database, or the disk of the data directory. Nothing unrecorded was run.";
    HistoryUnavailable "history_unavailable" Person 503 true "The file history cannot be written or read." "Check its disk or its bucket. Commands go on, and saving catches up.";
    HistoryDamaged "history_damaged" Person 409 false "A part of the file history is missing or has been altered." "`lifeboat doctor` names the files. Put the packs back from a backup.";
    WrongSecretKey "wrong_secret_key" Person 409 false "A stored secret was encrypted with another key." "Start the server with the earlier `LIFEBOAT_SECRET_KEY`, or set the secret again.";
    ShuttingDown "shutting_down" Person 503 true "The server is stopping." "Send the request again with the same `Idempotency-Key`.";
    ReplicaLost "replica_lost" Person 503 true "The replica that serves the store went away." "Send the request again, with the answer's `Idempotency-Key` if it has one; otherwise check its effects first.";
    Internal "internal" Person 500 false "Something unforeseen went wrong." "Report the details.";
}

impl Code {
    pub fn because(self, detail: impl std::fmt::Display) -> Error {
        Error { code: self, detail: detail.to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_code_is_written_under_its_documented_name() {
        for code in Code::ALL {
            assert_eq!(serde_json::to_value(code).unwrap(), code.meaning().name);
        }
    }
}
