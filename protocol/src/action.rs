//! What a caller can ask a runtime to do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{browser::BrowserStep, message::WindowSize};

/// Declares each action's fields, and [`Action`] over them, so that a new kind is named in one place.
macro_rules! actions {
    ($($(#[$doc:meta])* $kind:literal => $variant:ident($fields:ident)),* $(,)?) => {
        /// One thing to do in a runtime. Relative paths start at the working directory.
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
        #[serde(tag = "kind", rename_all = "snake_case")]
        pub enum Action {
            $($(#[$doc])* $variant($fields)),*
        }

        impl Action {
            pub const KINDS: &[&str] = &[$($kind),*];

            pub fn kind(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $kind),*
                }
            }

            /// Unlike the derived reader, which buffers a tagged enum, this names the field at fault.
            #[cfg(feature = "server")]
            pub(crate) fn from_fields(kind: &str, fields: serde_json::Value) -> Result<Self, String> {
                match kind {
                    $($kind => serde_path_to_error::deserialize(fields).map(Self::$variant).map_err(|e| e.to_string()),)*
                    _ => Err(format!("unknown kind `{kind}`, expected one of {}", Self::KINDS.join(", "))),
                }
            }
        }
    };
}

/// An action's fields: unknown ones are refused, and absent ones are not written back.
macro_rules! fields {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$required_doc:meta])* $required:ident: $required_type:ty,)*
        ; $($(#[$optional_doc:meta])* $optional:ident: $optional_type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
        #[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$required_doc])* pub $required: $required_type,)*
            $($(#[$optional_doc])* #[serde(default, skip_serializing_if = "is_default")] pub $optional: $optional_type,)*
        }
    )*};
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

actions! {
    /// Run a command in a persistent shell on a terminal.
    "run" => Run(Run),
    /// Type into a command that was left running, then wait as `poll` does.
    "input" => Input(Input),
    /// Wait for the end or the next prompt of a command that was left running.
    "poll" => Poll(Poll),
    /// Stop a command that was left running: SIGINT, then SIGKILL. The shell lives on.
    "interrupt" => Interrupt(Poll),
    /// End a shell and forget its state. The next `run` starts a fresh one.
    "close_shell" => CloseShell(CloseShell),
    /// Run one process, with no shell and no terminal.
    "exec" => Exec(Exec),
    /// Read a text file, or some of its lines.
    "read" => Read(Read),
    /// Create or replace a file, making its parents.
    "write" => Write(Write),
    /// Replace text in a file.
    "edit" => Edit(Edit),
    /// Insert lines into a file.
    "insert" => Insert(Insert),
    /// Take back the latest `write`, `edit` or `insert` of a file.
    "undo" => Undo(Undo),
    /// Describe a file, a folder or a link.
    "stat" => Stat(Stat),
    /// Make a folder and its parents, unless it is there.
    "mkdir" => Mkdir(Mkdir),
    /// Give a file or a folder another path.
    "move" => Move(Move),
    /// Remove a file, a link or a folder.
    "remove" => Remove(Remove),
    /// List a folder.
    "list" => List(List),
    /// Find files by name.
    "glob" => Glob(Glob),
    /// Find lines by a regular expression.
    "grep" => Grep(Grep),
    /// Run a cell in a persistent interpreter.
    "python" => Python(Python),
    /// End an interpreter and forget its variables. The next cell starts a fresh one.
    "close_interpreter" => CloseInterpreter(CloseInterpreter),
    /// Call a tool of an MCP server.
    "mcp" => Mcp(Mcp),
    /// List the tools of an MCP server.
    "mcp_tools" => McpTools(McpTools),
    /// Use the sandbox's Chromium. Each conversation has its own.
    "browser" => Browser(Browser),
    /// Start a background job.
    "job_start" => JobStart(JobStart),
    /// List the background jobs.
    "job_list" => JobList(JobList),
    /// Read a job's output from an offset.
    "job_output" => JobOutput(JobOutput),
    /// Wait for a job's end.
    "job_wait" => JobWait(JobWait),
    /// Stop a job: SIGTERM, then SIGKILL after `timeout`.
    "job_stop" => JobStop(JobWait),
    /// Start a process that is then reached by its pid, and whose output is followed byte for byte.
    "process_start" => ProcessStart(ProcessStart),
    /// List those that are running.
    "process_list" => ProcessList(ProcessList),
    /// Write to a process's input, close that, or resize its terminal.
    "process_input" => ProcessInput(ProcessInput),
    /// Send a signal to a process and its group.
    "process_signal" => ProcessSignal(ProcessSignal),
    /// Wait for a process's end.
    "process_wait" => ProcessWait(ProcessWait),
}

fields! {
    Run {
        command: String,
        ;
        /// Seconds. Without it the adaptive policy decides.
        timeout: Option<f64>,
        on_timeout: OnTimeout,
        /// The shell's name; `default` if absent.
        shell: Option<String>,
        replay: Option<Replay>,
        /// Leave the command running, and type a retry when its screen shows a provider's failure.
        watch: bool,
        /// Come back as `running` after this many seconds without output.
        idle_timeout: Option<f64>,
        /// Regular expressions. Come back as `running` as soon as the output matches one.
        expect: Vec<String>,
        /// Go on waiting at a prompt, instead of coming back as `waiting_for_input`.
        ignore_prompts: bool,
        /// Run nothing, and fail with `syntax_error`, unless the whole command parses.
        check_syntax: bool,
        /// Report `shell` with the command's end.
        describe_shell: bool,
        max_output_bytes: Option<usize>,
        invalid_bytes: InvalidBytes,
    }

    Input {
        /// Sent as it is: end it with `\n` to press Enter.
        text: String,
        ;
        shell: Option<String>,
        /// Seconds to wait; 30 if absent.
        timeout: Option<f64>,
        idle_timeout: Option<f64>,
        expect: Vec<String>,
        ignore_prompts: bool,
        max_output_bytes: Option<usize>,
    }

    Poll {
        ;
        shell: Option<String>,
        /// Seconds to wait; 30 if absent.
        timeout: Option<f64>,
        idle_timeout: Option<f64>,
        expect: Vec<String>,
        ignore_prompts: bool,
        max_output_bytes: Option<usize>,
    }

    CloseShell {
        ;
        shell: Option<String>,
    }

    Exec {
        argv: Vec<String>,
        ;
        /// At end of file when absent.
        stdin: Option<String>,
        stdin_base64: Option<String>,
        cwd: Option<String>,
        /// Added to the image's and the runtime's.
        env: BTreeMap<String, String>,
        /// Start from an empty environment.
        clear_env: bool,
        user: Option<String>,
        /// Seconds. No limit if absent.
        timeout: Option<f64>,
        /// With `keep` the answer is `running`, and the rest of the output is dropped.
        on_timeout: OnTimeout,
        /// Send stderr to `stdout`, in order.
        merge_output: bool,
        /// On a runtime: mask only the runtime's own secrets, and show its conversations' as the `files` route does.
        show_conversation_secrets: bool,
        max_output_bytes: Option<usize>,
        invalid_bytes: InvalidBytes,
        replay: Option<Replay>,
    }

    Read {
        path: String,
        ;
        /// The first line to return, counted from 1.
        start_line: Option<u64>,
        /// The last line to return.
        end_line: Option<u64>,
        max_output_bytes: Option<usize>,
        user: Option<String>,
    }

    Write {
        path: String,
        content: String,
        ;
        /// Fail with `already_exists` instead of replacing a file.
        create_only: bool,
        /// The permission bits of a file that did not exist, as a number: 493 is `0o755`.
        new_mode: Option<u32>,
        user: Option<String>,
    }

    Edit {
        path: String,
        /// Literal text that occurs exactly once, unless `replace_all`.
        old: String,
        new: String,
        ;
        replace_all: bool,
        user: Option<String>,
    }

    Insert {
        path: String,
        /// The text goes after this line; 0 is the top.
        line: u64,
        text: String,
        ;
        user: Option<String>,
    }

    Undo {
        path: String,
        ;
        user: Option<String>,
    }

    Stat {
        path: String,
        ;
        user: Option<String>,
    }

    Mkdir {
        path: String,
        ;
        user: Option<String>,
    }

    Move {
        path: String,
        /// The new path itself, not a folder to move into. Its parents are made.
        to: String,
        ;
        /// Replace a file or an empty folder at `to`, instead of failing with `already_exists`.
        overwrite: bool,
        user: Option<String>,
    }

    Remove {
        path: String,
        ;
        /// Remove a folder with all that it holds, instead of failing with `not_empty`.
        recursive: bool,
        user: Option<String>,
    }

    List {
        ;
        path: Option<String>,
        /// Levels to descend; 1 if absent.
        depth: Option<usize>,
        /// Leave out names that start with a dot.
        skip_hidden: bool,
        /// Leave out all but folders.
        only_folders: bool,
        /// Give each entry the `facts` that `stat` would.
        with_facts: bool,
        /// The most entries to return; 2,000 if absent.
        limit: Option<usize>,
        user: Option<String>,
    }

    Glob {
        pattern: String,
        ;
        path: Option<String>,
        user: Option<String>,
    }

    Grep {
        pattern: String,
        ;
        path: Option<String>,
        /// Search only the files that match this glob.
        glob: Option<String>,
        ignore_case: bool,
        user: Option<String>,
    }

    Python {
        code: String,
        ;
        /// Seconds, after which the cell is interrupted and its variables kept. No limit if absent.
        timeout: Option<f64>,
        /// Move the interpreter here first.
        cwd: Option<String>,
        /// The interpreter's name; `default` if absent.
        interpreter: Option<String>,
        /// For this cell alone.
        env: BTreeMap<String, String>,
        /// Answer as a notebook's kernel does: with `stdout`, `stderr` and `cell`, in place of `output` and `images`.
        notebook: bool,
        max_output_bytes: Option<usize>,
        replay: Option<Replay>,
    }

    CloseInterpreter {
        ;
        interpreter: Option<String>,
    }

    Mcp {
        server: String,
        tool: String,
        ;
        arguments: BTreeMap<String, serde_json::Value>,
        /// Seconds; 120 if absent.
        timeout: Option<f64>,
    }

    McpTools {
        server: String,
        ;
        timeout: Option<f64>,
    }

    Browser {
        /// Taken in order. After one that fails, only those that look at the page are.
        steps: Vec<BrowserStep>,
        ;
        /// Add a picture of the page as it is afterwards.
        screenshot: bool,
        /// Seconds for all the steps; 60 if absent.
        timeout: Option<f64>,
    }

    JobStart {
        command: String,
        ;
        /// The job's name; one is made up if absent.
        job: Option<String>,
        cwd: Option<String>,
        env: BTreeMap<String, String>,
        user: Option<String>,
        /// Start it again after a recovery ends it.
        restart: bool,
    }

    JobList { ; }

    JobOutput {
        job: String,
        ;
        /// In bytes: the `next_offset` of an earlier answer.
        offset: u64,
        max_output_bytes: Option<usize>,
    }

    JobWait {
        job: String,
        ;
        timeout: Option<f64>,
    }

    ProcessStart {
        argv: Vec<String>,
        ;
        cwd: Option<String>,
        env: BTreeMap<String, String>,
        user: Option<String>,
        /// Keep its input open for `process_input`. It is at end of file otherwise.
        stdin: bool,
        /// Run it on a terminal of this size.
        terminal: Option<WindowSize>,
        /// Seconds, after which it is killed. No limit if absent.
        timeout: Option<f64>,
        /// Seconds to wait for its end before answering `running`.
        wait: Option<f64>,
        /// Have it wait, for up to a minute, for somebody to follow its output, so that none is dropped.
        hold_output: bool,
    }

    ProcessList { ; }

    ProcessInput {
        pid: u32,
        ;
        base64: Option<String>,
        /// Close its input after that.
        close: bool,
        /// Its terminal's new size.
        terminal: Option<WindowSize>,
    }

    ProcessSignal {
        pid: u32,
        /// Linux's number: 9 is SIGKILL.
        signal: i32,
        ;
    }

    ProcessWait {
        pid: u32,
        ;
        /// Seconds, after which the answer is `running`. No limit if absent.
        timeout: Option<f64>,
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnTimeout {
    /// Stop the command. The shell keeps its state and its background jobs.
    #[default]
    #[serde(alias = "kill")]
    Stop,
    /// Leave it running.
    Keep,
}

/// Whether an action that a failure cut off may run again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Replay {
    /// Only if it changes nothing.
    #[default]
    Safe,
    Always,
    Never,
}

/// How output that is not UTF-8 becomes text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum InvalidBytes {
    /// As U+FFFD.
    #[default]
    Replace,
    /// As `\xff`.
    Escape,
    /// Byte N as the private character U+EF00 + N, from which the bytes can be had again. Each byte of a real
    /// character from U+EF80 to U+EFFF is treated in the same way.
    Keep,
}

impl Input {
    pub fn typing(text: String, then: Poll) -> Self {
        let Poll { shell, timeout, idle_timeout, expect, ignore_prompts, max_output_bytes } = then;
        Self { text, shell, timeout, idle_timeout, expect, ignore_prompts, max_output_bytes }
    }
}

pub const DEFAULT_SHELL: &str = "default";
pub const DEFAULT_INTERPRETER: &str = "default";
/// Before a user's name in a file action: the files are that user's, and root's rights apply.
pub const WITH_ROOTS_RIGHTS: char = '+';

impl Action {
    /// Its kind, and the start of its command or its path, on one line.
    pub fn summary(&self) -> String {
        const SUBJECT_BYTES: usize = 100;
        let subject = match self {
            Self::Run(Run { command, .. }) | Self::JobStart(JobStart { command, .. }) => command,
            Self::Exec(Exec { argv, .. }) | Self::ProcessStart(ProcessStart { argv, .. }) => {
                &argv.iter().take(16).map(|word| crate::text::head(word, SUBJECT_BYTES)).collect::<Vec<_>>().join(" ")
            }
            Self::Python(cell) => &cell.code,
            Self::Read(Read { path, .. })
            | Self::Write(Write { path, .. })
            | Self::Edit(Edit { path, .. })
            | Self::Insert(Insert { path, .. })
            | Self::Undo(Undo { path, .. })
            | Self::Mkdir(Mkdir { path, .. })
            | Self::Move(Move { path, .. })
            | Self::Remove(Remove { path, .. }) => path,
            _ => return self.kind().to_owned(),
        };
        let start = crate::text::head(subject, SUBJECT_BYTES);
        let cut = if start.len() < subject.len() { "…" } else { "" };
        format!("{} `{}{cut}`", self.kind(), start.trim().replace(char::is_control, " "))
    }

    /// The shell that this action speaks to, if it is a shell action.
    pub fn shell(&self) -> Option<&str> {
        match self {
            Self::Run(Run { shell, .. })
            | Self::Input(Input { shell, .. })
            | Self::Poll(Poll { shell, .. })
            | Self::Interrupt(Poll { shell, .. })
            | Self::CloseShell(CloseShell { shell }) => Some(shell.as_deref().unwrap_or(DEFAULT_SHELL)),
            _ => None,
        }
    }

    /// The interpreter that this action speaks to, if any.
    pub fn interpreter(&self) -> Option<&str> {
        match self {
            Self::Python(Python { interpreter, .. }) | Self::CloseInterpreter(CloseInterpreter { interpreter }) => {
                Some(interpreter.as_deref().unwrap_or(DEFAULT_INTERPRETER))
            }
            _ => None,
        }
    }

    /// The caller's own choice, which beats the runtime's.
    pub fn replay(&self) -> Option<Replay> {
        match self {
            Self::Run(Run { replay, .. }) | Self::Exec(Exec { replay, .. }) | Self::Python(Python { replay, .. }) => {
                *replay
            }
            _ => None,
        }
    }

    /// The user that the action names, in place of the runtime's.
    pub fn user(&self) -> Option<&str> {
        match self {
            Self::Exec(Exec { user, .. })
            | Self::Read(Read { user, .. })
            | Self::Write(Write { user, .. })
            | Self::Edit(Edit { user, .. })
            | Self::Insert(Insert { user, .. })
            | Self::Undo(Undo { user, .. })
            | Self::Stat(Stat { user, .. })
            | Self::Mkdir(Mkdir { user, .. })
            | Self::Move(Move { user, .. })
            | Self::Remove(Remove { user, .. })
            | Self::List(List { user, .. })
            | Self::Glob(Glob { user, .. })
            | Self::JobStart(JobStart { user, .. })
            | Self::ProcessStart(ProcessStart { user, .. })
            | Self::Grep(Grep { user, .. }) => user.as_deref(),
            Self::Run(_)
            | Self::Input(_)
            | Self::Poll(_)
            | Self::Interrupt(_)
            | Self::CloseShell(_)
            | Self::Python(_)
            | Self::Mcp(_)
            | Self::McpTools(_)
            | Self::Browser(_)
            | Self::CloseInterpreter(_)
            | Self::ProcessList(_)
            | Self::ProcessInput(_)
            | Self::ProcessSignal(_)
            | Self::ProcessWait(_)
            | Self::JobList(_)
            | Self::JobOutput(_)
            | Self::JobWait(_)
            | Self::JobStop(_) => None,
        }
    }
}
