//! An action's one outcome.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{ActionId, Code, Error, Remark, action::is_default};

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
    /// The facts that `notes` and `suggestions` put into words. Outcomes of release 0.1.0 have only the words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remarks: Vec<Remark>,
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
    /// What `stat` found.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stat: Option<FileFacts>,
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
    /// The process that the action names, or those that are running for `process_list`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub processes: Option<Vec<Process>>,
    /// For a `python` action with `notebook`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cell: Option<Box<Cell>>,
}

/// What a cell gave besides what it printed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Cell {
    /// How many cells its interpreter has run, with this one.
    pub count: u64,
    pub results: Vec<CellResult>,
    pub exception: Option<Exception>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct CellResult {
    /// It is the last expression's value, and not something that was displayed.
    pub is_value: bool,
    /// By media type. Pictures and PDFs are in base64.
    pub forms: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Exception {
    pub name: String,
    pub value: String,
    pub traceback: String,
}

/// One that `process_start` started.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Process {
    pub pid: u32,
    pub argv: Vec<String>,
    pub cwd: String,
    /// Set once it has exited and its output is closed.
    pub end: Option<ProcessEnd>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct ProcessEnd {
    /// Death by signal N is 128+N.
    pub exit_code: i32,
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub oom_killed: bool,
}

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

    /// Adds a remark, with its words in `notes` or `suggestions`.
    pub fn remark(&mut self, remark: Remark) {
        self.remarks = self.all_remarks();
        self.notes.extend(remark.note());
        self.suggestions.extend(remark.suggestions());
        self.remarks.push(remark);
    }

    /// Decide by these, never by `notes` or `suggestions`. Unlike the field, they are right for every release.
    pub fn all_remarks(&self) -> Vec<Remark> {
        if self.remarks.is_empty() {
            Remark::of_first_release(&self.notes, &self.suggestions)
        } else {
            self.remarks.clone()
        }
    }

    pub fn has_remark(&self, remark: &Remark) -> bool {
        self.all_remarks().contains(remark)
    }

    /// The field that holds a stream's text.
    pub fn text_mut(&mut self, stream: Stream) -> &mut String {
        match stream {
            Stream::Output => &mut self.output,
            Stream::Stdout => self.stdout.get_or_insert_default(),
            Stream::Stderr => self.stderr.get_or_insert_default(),
        }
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
    /// Set if it befell another runtime of the project: that service, or `(volumes)`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: Option<String>,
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
    /// The server's store went back in time, as when a backup is restored.
    StoreRollback,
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
    /// No step of the ladder: a caller had the files taken back to an earlier step of their history.
    Rewind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Processes,
    ShellState,
    FilesOutsideWorkspace,
    Workspace,
    /// The engine's host went down, so what had not reached its disk may be missing.
    RecentWrites,
    /// Actions ran that the server's store no longer has.
    Log,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct Entry {
    /// Relative to the folder that was listed or searched.
    pub path: String,
    pub kind: EntryKind,
    pub size: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub facts: Option<Box<FileFacts>>,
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

impl EntryKind {
    /// From the `st_mode` of a Linux file.
    pub fn of_mode(mode: u32) -> Self {
        match mode & 0o170_000 {
            0o100_000 => Self::File,
            0o040_000 => Self::Directory,
            0o120_000 => Self::Symlink,
            _ => Self::Other,
        }
    }
}

/// Of the file that a path leads to. A link that leads nowhere is described itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct FileFacts {
    pub kind: EntryKind,
    /// 0 for all but a file.
    pub size: u64,
    /// The permission bits, as a number: 493 is `0o755`.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// The names of `uid` and `gid`, where the image has them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// In seconds since 1970.
    pub modified: i64,
    /// What the path holds, if it is a symbolic link.
    pub link_target: Option<String>,
}

impl std::fmt::Display for FileFacts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(target) = &self.link_target {
            write!(f, "a link to {target}, which is ")?;
        }
        match self.kind {
            EntryKind::File => write!(f, "a file of {} bytes", self.size)?,
            EntryKind::Directory => write!(f, "a folder")?,
            EntryKind::Symlink => return write!(f, "not there"),
            EntryKind::Other => write!(f, "a pipe, a socket or a device")?,
        }
        write!(f, ", with mode {:o} and owner {}:{}", self.mode, self.uid, self.gid)
    }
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
