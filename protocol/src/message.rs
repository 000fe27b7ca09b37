//! What the server and a guest say to each other.
//!
//! The server speaks first, with [`Hello`], and may do so again at any time: a new link begins, and the old one's
//! pipes are closed. A server meets the guests of earlier releases, so fields are only ever added, with defaults.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Action, ActionId, Error, Observation, Scope,
    container::Restart,
    observation::{Job, Live, Stream},
};

/// Raised only for a change that an older guest cannot ignore. A guest of another version is replaced.
pub const VERSION: u32 = 1;

/// Raised when a guest learns something that a server must not ask of an earlier one. Release 0.1.0 is revision 0.
pub const REVISION: u32 = 1;

/// The first byte from a bridge to a guest's socket, once it has connected.
pub const BRIDGE_READY: u8 = b'\n';
/// What the init container of a pod reports once the guest is on the claim.
pub const GUEST_IS_KEPT: &str = "the guest is kept";

pub type PipeId = u32;
pub type Secrets = BTreeMap<String, String>;

/// In the state folder of a guest whose link is its standard streams: a socket that can take their place.
pub const LINK_SOCKET: &str = "link.sock";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToGuest {
    Hello(Hello),
    /// Answered by `Pong`.
    Ping,
    /// Claims the action in the journal and runs it. Ignored if this attempt, or a later one, is already claimed.
    Start(Box<Start>),
    /// The data frames with this id are the payload of the next `Start`: see [`Plan::payload_bytes`].
    BeginPayload(PipeId),
    /// Stops an action under way, which then finishes as `interrupted` with the code `cancelled`.
    Cancel(ActionId),
    /// The outcome is stored, so the journal may forget the action.
    Acknowledge(ActionId),
    /// Replaces a scope's secrets. The runtime's own apply to every scope. A value stays masked once it was known.
    SetSecrets(Scope, Secrets),
    /// For an entrypoint that `Hello` held back. Ignored if it has been started in this life.
    StartEntrypoint(Entrypoint),
    /// Ends a conversation's shells and interpreter, and forgets their state.
    CloseScope(Scope),
    /// Answered by `PipeOpened` or `PipeClosed`.
    OpenPipe {
        pipe: PipeId,
        scope: Scope,
        target: PipeTarget,
    },
    /// The guest may send this many more bytes.
    PipeCredit {
        pipe: PipeId,
        bytes: usize,
    },
    /// No more data follows: an upload is complete.
    PipeEof(PipeId),
    /// Gives the pipe up: an upload is discarded, a process killed.
    ClosePipe(PipeId),
    /// Asks for the screen of the command that this watched `run` started. Answered by `Screen`.
    Look(ActionId, Option<Typing>),
    /// For a pipe to a terminal.
    Resize(PipeId, WindowSize),
    /// For a person at the terminal of the command that this watched `run` started. Answered by `Drawn`, with `nonce`.
    Attend {
        nonce: u64,
        run: ActionId,
        attendance: Attendance,
    },
}

/// What a guest can make of a message that it cannot read whole, so that whoever waits for it gets an answer.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartlyRead {
    Start {
        id: ActionId,
        attempt: u32,
        #[serde(default)]
        term: u64,
    },
    OpenPipe {
        pipe: PipeId,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromGuest {
    /// Followed by `Finished` for each claimed action that is no longer running.
    Welcome(Welcome),
    Pong(Vitals),
    Live(Scope, Live),
    /// In the journal before it is sent. `attempts` counts on from `Start::attempt`. An action that an earlier guest
    /// left unfinished is `interrupted`, with the code `cut_off` and its output so far.
    Finished(Box<Observation>),
    /// A piece of a long text, for the `FinishedInPieces` that follows. One outcome's pieces are sent at a time.
    Piece {
        stream: Stream,
        /// The text before this piece is that long.
        offset: usize,
        text: String,
    },
    /// As `Finished`. The streams that are listed came in pieces, with that many bytes in all. The observation has
    /// their shortened texts, for want of a piece.
    FinishedInPieces(Box<Observation>, Vec<(Stream, usize)>),
    /// The guest is reading something long, behind which a `Ping` may wait.
    Receiving,
    /// The journal could not record a claim, so it has a new epoch. Sent before the unrecorded action starts.
    Epoch(String),
    /// `None` if no such command is running.
    Screen(ActionId, Option<Screen>),
    /// `None` if the guest has no such command.
    Drawn(u64, Option<Drawn>),
    /// `size` and `mode` are a file's, where they are known.
    PipeOpened {
        pipe: PipeId,
        size: Option<u64>,
        #[serde(default)]
        mode: Option<u32>,
    },
    /// The server may send this many more bytes.
    PipeCredit {
        pipe: PipeId,
        bytes: usize,
    },
    /// A client of the proxy has sent all that it will, and may still read.
    PipeEof(PipeId),
    /// The pipe's last word. With no error, all data was sent, or an upload is in place.
    PipeClosed {
        pipe: PipeId,
        error: Option<Error>,
        /// Of a terminal's shell.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        exit_code: Option<i32>,
    },
    /// A message that nobody waits for could not be read. This is its name, as the rest may be secret.
    Unreadable(String),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    /// Echoed in `Welcome`. Whatever arrives before that was meant for an earlier link.
    pub nonce: u64,
    /// Of the server's lease; 0 without replicas. A guest ignores a replica's `Hello` or `Start` of an earlier term
    /// than one that it has been greeted in: a frozen server may finish a write long after it was replaced.
    #[serde(default)]
    pub term: u64,
    /// Made if it is missing.
    pub working_dir: String,
    /// Who runs actions, as Docker's `USER`: `name`, `uid`, `name:group` or `uid:gid`. `None` is the guest's own user.
    pub user: Option<String>,
    /// Added to the guest's own environment, which is the image's.
    pub env: BTreeMap<String, String>,
    /// Kept paths that the image did not have. They are given to `user`, once.
    pub new_paths: Vec<String>,
    pub secrets: Vec<(Scope, Secrets)>,
    #[serde(default)]
    pub readiness: Readiness,
    /// Programs get the environment that Docker would give them, and an `exec` leaves no log.
    #[serde(default)]
    pub as_docker: bool,
    /// Started once in each life, unless it has finished in an earlier one.
    #[serde(default)]
    pub entrypoint: Option<Entrypoint>,
    /// No program gets these, named as in `NET_RAW`.
    #[serde(default)]
    pub dropped_capabilities: Vec<String>,
    /// Only under a network policy: the certificates that programs are to trust, in PEM. The guest then listens on
    /// [`PROXY_PORT`].
    #[serde(default)]
    pub authorities: Option<String>,
}

/// Of the sandbox's loopback. It is above those that Linux gives out by itself.
pub const PROXY_PORT: u16 = 61080;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entrypoint {
    pub argv: Vec<String>,
    pub restart: Restart,
}

/// Whether the sandbox's files are ready for work. Release 0.1.0's guest always takes them to be.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    #[default]
    Ready,
    /// A guest that has not begun work waits, so that files can be restored first.
    Unchecked,
    /// Its files are in place, and it waits in a pool. It looks for its user, and tries its shell, whose first start is the slowest.
    Spare,
    /// The guest ends every process, and waits as a new one would. Send it only while no action is running.
    Outdated,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Welcome {
    pub version: u32,
    /// The guest's [`REVISION`].
    #[serde(default)]
    pub revision: u32,
    pub nonce: u64,
    /// Differs each time a guest starts: an unchanged one means that no process was lost.
    pub life: String,
    /// `<journal>.<boot>`. While this is unchanged, an action that is not in `claimed` has never started, or was
    /// acknowledged.
    pub epoch: String,
    pub claimed: Vec<ActionId>,
    /// Why the guest cannot work: no shell starts, or the user is unknown.
    pub fault: Option<Error>,
    /// Jobs that ended with the previous guest. Those with `restart` are running again.
    pub ended_jobs: Vec<Job>,
    /// A shell's saved state, or a Python interpreter's variables, did not come back.
    pub shell_state_lost: bool,
    /// Absent from 0.1.0's guest, which forgets an action entirely once it is acknowledged.
    #[serde(default)]
    pub claim_log: Option<ClaimLog>,
    /// Nothing has run in this life, and nothing will until a `Hello` says that the files are ready. The outcomes, the
    /// fault and what was lost come with the answer to that.
    #[serde(default)]
    pub is_waiting: bool,
}

/// What the journal remembers of all its claims, acknowledged or not. They are numbered from 0.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimLog {
    /// The number that the next claim gets.
    pub count: u64,
    /// The claims with lower numbers are forgotten. No attempt that is remembered is started again.
    pub oldest: u64,
    /// The last few, ending with number `count - 1`.
    pub latest: Vec<(Scope, ActionId)>,
}

impl ClaimLog {
    /// Those of `latest` from this number on.
    pub fn since(&self, number: u64) -> &[(Scope, ActionId)] {
        let wanted = usize::try_from(self.count.saturating_sub(number)).unwrap_or(usize::MAX);
        &self.latest[self.latest.len().saturating_sub(wanted)..]
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vitals {
    /// A command or a job is running, so the runtime is not idle.
    pub busy: bool,
    /// No shell can be started any more.
    pub fault: Option<Error>,
    #[serde(default)]
    pub usage: Option<Usage>,
    /// `ClaimLog::count`.
    #[serde(default)]
    pub claims: Option<u64>,
}

/// What the whole sandbox uses. The times count from any moment before the guest's start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub clock_micros: u64,
    pub cpu_micros: u64,
    pub memory_bytes: u64,
    #[serde(default)]
    pub capacity: Capacity,
}

/// What the sandbox finds that its machine has. The disk is that of its volumes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    pub cores: u32,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    pub disk_used_bytes: u64,
}

/// A terminal's, in characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(utoipa::ToSchema))]
pub struct WindowSize {
    pub cols: u16,
    pub rows: u16,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub id: ActionId,
    /// From 1.
    pub attempt: u32,
    /// As in `Hello`.
    #[serde(default)]
    pub term: u64,
    pub scope: Scope,
    pub action: Action,
    pub plan: Plan,
}

/// The server's policy for one action, decided beforehand so that the guest can follow it with no server attached.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// The scope's own working directory, where it is not the runtime's. Made if it is missing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working_dir: Option<String>,
    /// Where the action's shell or interpreter was last seen, for a guest that has lost its own record of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_folder: Option<String>,
    /// Seconds between progress reports; 0 for none.
    pub progress_seconds: f64,
    /// For a `run` with no `timeout`, in seconds. At the end of one, a command that still works gets the next; one
    /// that is idle, or has had the last, is left running.
    pub periods: Vec<f64>,
    /// For a lone install: the same command with its non-interactive flag, run once if the first stops at the
    /// installer's own question.
    pub rerun: Option<String>,
    /// The installers whose own question may be answered: by `rerun`, or else in place.
    pub confirm: Vec<String>,
    /// Always false. Release 0.1.0's guest needs the field.
    pub installs: bool,
    /// Advice for this kind of command, should it be left running.
    pub advice: Vec<String>,
    /// The `content` of a `write`, or the stdin of an `exec`, is not in the action. It came before it, and is this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload_bytes: Option<u64>,
}

/// A watched command's terminal, as a person would see it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Screen {
    /// Changes whenever another program gets the terminal.
    pub program: u64,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attendance {
    /// The `next` of an earlier answer. Without it, the answer draws the screen as it stands.
    pub from: Option<u64>,
    pub keys: Vec<u8>,
    pub size: Option<WindowSize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drawn {
    /// For a terminal, and not masked.
    pub bytes: Vec<u8>,
    pub next: u64,
    pub ended: bool,
}

/// Typed, with Enter a moment later, only while `program` has the terminal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Typing {
    pub program: u64,
    pub text: String,
}

/// The other end of a byte stream. Pipes are not journalled, and end with their link.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PipeTarget {
    ReadFile {
        path: String,
        user: Option<String>,
    },
    /// Makes parents. The file appears whole at `PipeEof`, or not at all.
    WriteFile {
        path: String,
        user: Option<String>,
        mode: Option<u32>,
    },
    /// A tar of a folder's contents, named relative to it.
    ReadArchive {
        path: String,
        user: Option<String>,
    },
    /// Unpacks a tar into a folder, which is made if need be.
    WriteArchive {
        path: String,
        user: Option<String>,
    },
    /// A process's stdin and stdout. If it fails, the end of its stderr is in the error.
    Process {
        argv: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: Option<String>,
        /// It gets what the image's start-up files export, as a shell does.
        #[serde(default)]
        activated: bool,
    },
    /// The scanner of the file history. With `freeze`, every other process is stopped until the pipe ends.
    Scanner {
        freeze: bool,
    },
    /// An interactive shell on a terminal of its own. Its bytes are not masked, so it is given no secrets.
    Terminal(WindowSize),
    /// A TCP connection to the sandbox's loopback: IPv4, else IPv6.
    Port {
        port: u16,
        /// The loopback is not the sandbox's alone, so the listener must be one of its processes.
        shared_network: bool,
    },
    /// The next connection that a program makes to [`PROXY_PORT`]. It opens when there is one.
    Egress,
    /// A [`ProcessEvent`](crate::stream::ProcessEvent) on each line, from `offset` on, or else from now.
    ProcessOutput {
        pid: u32,
        offset: Option<u64>,
    },
    /// A [`FileEvent`](crate::stream::FileEvent) on each line. It opens once the folder is watched.
    Watch {
        path: String,
        recursive: bool,
        user: Option<String>,
    },
}
