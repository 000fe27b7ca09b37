//! An action's one outcome.

use serde::{Deserialize, Serialize};

use crate::{ActionId, Code, Error, action::is_default};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Observation {
    pub action_id: ActionId,
    pub status: Status,
    /// Death by signal N is 128+N.
    pub exit_code: Option<i32>,
    /// What the action printed or read. An `exec` uses `stdout` and `stderr` instead.
    pub output: String,
    /// The middle of the output, or the end of a list, was left out.
    pub truncated: bool,
    /// How many times the action was started.
    pub attempts: u32,
    /// What happened to the container during this action, or since the last one.
    pub recoveries: Vec<Recovery>,
    pub error: Option<ActionError>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stdout: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stderr: Option<String>,
    /// The signal that ended an `exec`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signal: Option<i32>,
    /// The kernel killed a process of this action for want of memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub oom_killed: bool,
    /// The shell's or the interpreter's directory afterwards.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cwd: Option<String>,
    /// A file in the sandbox with the whole output, when `output` is truncated or the command still runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub log_path: Option<String>,
    /// What to do about a command that was left running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suggestions: Vec<String>,
    /// What Lifeboat did unasked, such as answering an installer's question.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
    /// The `expect` pattern that ended the wait. `output` stops before its match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub matched: Option<String>,
    /// `idle_timeout` ended the wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idle: bool,
    /// At the end of a `run` with `describe_shell`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shell: Option<ShellFacts>,
    /// The absolute path that a file action used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// A file's change, in unified format.
    #[serde(default, skip_serializing_if = "is_default")]
    pub diff: Option<String>,
    /// The length of the file that was read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub total_lines: Option<u64>,
    /// What `list` or `glob` found.
    #[serde(default, skip_serializing_if = "is_default")]
    pub entries: Option<Vec<Entry>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<Image>,
    /// The job that the action names, or all of them for `job_list`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub jobs: Option<Vec<Job>>,
    /// Where a job's output goes on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_offset: Option<u64>,
    /// An MCP server's own answer: a tool's result, or its list of tools.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<serde_json::Value>,
}

/// The note on an `input` that came too late.
pub const NOT_TYPED: &str = "The command had already ended, so the text was not typed.";

/// What a shell's prompt might show.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct ShellFacts {
    pub user: String,
    pub hostname: String,
    /// `$!`.
    pub last_job: Option<i32>,
    /// The first `python` on the shell's `PATH`, else the first `python3`.
    pub python: Option<String>,
}

impl Observation {
    pub fn new(action_id: ActionId, status: Status) -> Self {
        Self { action_id, status, attempts: 1, ..Self::default() }
    }

    pub fn failed(action_id: ActionId, error: Error) -> Self {
        Self { error: Some(error.into()), ..Self::new(action_id, Status::Failed) }
    }

    /// The recovery notices as text, for a dialect or a model that has no field for them.
    pub fn notice(&self) -> String {
        self.recoveries.iter().map(|recovery| format!("[{}]\n", recovery.message)).collect()
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It ran to its end, with any exit code.
    #[default]
    Completed,
    /// It could not be done as asked; see `error`.
    Failed,
    /// It was stopped at its `timeout`.
    TimedOut,
    /// It was left running.
    Running,
    /// It was left running, and is blocked on the terminal.
    WaitingForInput,
    /// A failure or a cancellation cut it off. The output so far is kept.
    Interrupted,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct ActionError {
    pub code: Code,
    pub message: String,
}

impl From<Error> for ActionError {
    fn from(error: Error) -> Self {
        Self { code: error.code, message: error.detail }
    }
}

/// The notice of one recovery.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Recovery {
    pub cause: Cause,
    pub method: Method,
    pub lost: Vec<Loss>,
    /// The same in words that a model can act on.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Oom,
    Killed,
    Removed,
    Unresponsive,
    EngineRestart,
    NodeLost,
    /// A caller asked for a migration, or the runtime was stopped while idle.
    Requested,
}

/// The steps of the ladder, cheapest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Reconnect,
    Fallback,
    Restart,
    Migrate,
    Reset,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Processes,
    ShellState,
    FilesOutsideWorkspace,
    Workspace,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Entry {
    /// Relative to the folder that was listed or searched.
    pub path: String,
    pub kind: EntryKind,
    pub size: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    File,
    Directory,
    Symlink,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Image {
    pub media_type: String,
    /// Base64.
    pub data: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Job {
    pub name: String,
    pub command: String,
    pub status: JobStatus,
    pub exit_code: Option<i32>,
    pub restart: bool,
    pub log_path: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    Running,
    Exited,
    /// It ended with its container.
    Lost,
}

/// News of an action under way. It is not stored, and a slow reader may miss some.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Live {
    Output {
        action_id: ActionId,
        stream: Stream,
        text: String,
        /// Bytes left out before `text`, because the command printed faster than is streamed.
        #[serde(default, skip_serializing_if = "is_default")]
        skipped_bytes: u64,
    },
    Progress {
        action_id: ActionId,
        elapsed_seconds: f64,
        /// Counted from the start, as `elapsed_seconds` is.
        deadline_seconds: Option<f64>,
        latest_output: String,
    },
    /// The next piece of the agent's reply, where `llm.stream` is set.
    ReplyDelta {
        text: String,
        reasoning: String,
        /// The call is being made again, so the earlier pieces are void.
        #[serde(default, skip_serializing_if = "is_default")]
        restart: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Output,
    Stdout,
    Stderr,
}
