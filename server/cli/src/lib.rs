//! The commands that are clients of a running server. They know it only by its API.

mod agent;
mod archives;
mod check;
mod client;
mod copy;
mod dockerignore;
mod events;
mod exec;
mod flags;
mod history;
mod images;
mod objects;
mod outcome;
mod project;
mod relay;
mod run;
mod shell;
pub mod terminal;
mod transcript;
mod watch;

use clap::{Args, Subcommand};
use futures::{FutureExt, future::LocalBoxFuture};

pub use self::client::{LocalServer, Locate};
use self::{
    client::{Client, Refusal},
    terminal::{ClosedPipe, Signalled, Signals},
};

/// What a shell reports for a program that SIGPIPE ended.
const PIPE_CLOSED: u8 = 141;

#[derive(Subcommand)]
#[expect(clippy::large_enum_variant, reason = "a process has one")]
pub enum ClientCommand {
    /// List runtimes, conversations and checkpoints
    #[command(visible_alias = "list")]
    Ls(Connected<objects::List>),
    /// Create a runtime, and print its id
    Create(Connected<objects::Spec>),
    /// Run a command in a persistent shell, and exit with its code
    Run(Connected<run::Run>),
    /// Run one process, with stdout and stderr apart, and exit with its code
    Exec(Connected<exec::Exec>),
    /// Open a terminal in a sandbox
    Shell(Connected<shell::Shell>),
    /// Return to a command that `run --watch` started
    Attach(Connected<watch::Attach>),
    /// Copy a file or a folder into or out of a sandbox
    #[command(visible_alias = "copy")]
    Cp(Connected<copy::Transfer>),
    /// Print or follow a conversation's log
    #[command(alias = "log")]
    Logs(Connected<events::Logs>),
    /// Give a task to an agent, and print what it does
    Agent(Connected<agent::Agent>),
    /// List the steps of a runtime's file history
    History(Connected<history::Steps>),
    /// Print what a conversation or a runtime has changed, as a patch
    Diff(Connected<history::Diff>),
    /// Merge what a conversation has changed into its project on this machine
    Apply(Connected<project::Apply>),
    /// Take a runtime's files, or a conversation and its files, back to an earlier point
    Rewind(Connected<history::Rewind>),
    /// Save every file of a runtime, and print the checkpoint's id
    Checkpoint(Connected<objects::Checkpoint>),
    /// Remove runtimes, conversations or checkpoints
    #[command(visible_alias = "remove")]
    Rm(Connected<objects::Remove>),
    /// Have the server pull an image
    Pull(Connected<images::Pull>),
    /// Have the server build an image, and print its name
    Build(Connected<images::Build>),
    /// Say which tasks of a benchmark the server would refuse, and why
    Check(Connected<check::Check>),
}

#[derive(Args)]
pub struct Connected<T: Args> {
    #[command(flatten)]
    command: T,
    #[command(flatten)]
    options: client::Options,
}

impl ClientCommand {
    /// Returns the exit code. It is boxed so that the commands are compiled with this crate, and not with its user.
    pub fn run(self, locate: Locate) -> LocalBoxFuture<'static, anyhow::Result<u8>> {
        self.dispatch(locate).boxed_local()
    }

    async fn dispatch(self, locate: Locate) -> anyhow::Result<u8> {
        match self {
            Self::Run(it) => it.in_a_sandbox(locate, run::Run::run).await,
            Self::Exec(it) => it.in_a_sandbox(locate, exec::Exec::run).await,
            Self::Shell(it) => {
                it.in_a_sandbox(locate, async |it, client, signals| signals.race(it.run(client)).await).await
            }
            Self::Attach(it) => {
                it.in_a_sandbox(locate, async |it, client, signals| signals.race(it.run(client)).await).await
            }
            Self::Agent(it) => it.connect(locate, 1, agent::Agent::run).await,
            Self::Ls(it) => it.plainly(locate, objects::List::run).await,
            Self::Create(it) => it.plainly(locate, objects::Spec::create).await,
            Self::Cp(it) => it.plainly(locate, copy::Transfer::run).await,
            Self::Logs(it) => it.plainly(locate, events::Logs::run).await,
            Self::History(it) => it.plainly(locate, history::Steps::run).await,
            Self::Diff(it) => it.plainly(locate, history::Diff::run).await,
            Self::Apply(it) => it.plainly(locate, project::Apply::run).await,
            Self::Rewind(it) => it.plainly(locate, history::Rewind::run).await,
            Self::Checkpoint(it) => it.plainly(locate, objects::Checkpoint::run).await,
            Self::Rm(it) => it.plainly(locate, objects::Remove::run).await,
            Self::Pull(it) => it.plainly(locate, images::Pull::run).await,
            Self::Build(it) => it.plainly(locate, images::Build::run).await,
            Self::Check(it) => {
                it.connect(locate, 2, async |it, client, signals| signals.race(it.run(client)).await).await
            }
        }
    }
}

impl<T: Args> Connected<T> {
    /// `failure` is the exit code for an error.
    async fn connect(
        self,
        locate: Locate,
        failure: u8,
        run: impl AsyncFnOnce(T, &Client, &mut Signals) -> anyhow::Result<u8>,
    ) -> anyhow::Result<u8> {
        let json = self.options.json;
        let mut signals = Signals::listen()?;
        let ended = async { run(self.command, &Client::new(self.options, locate)?, &mut signals).await };
        Ok(ended.await.unwrap_or_else(|error| report(&error, json, failure)))
    }

    /// For a command that passes a program's exit code on.
    async fn in_a_sandbox(
        self,
        locate: Locate,
        run: impl AsyncFnOnce(T, &Client, &mut Signals) -> anyhow::Result<u8>,
    ) -> anyhow::Result<u8> {
        self.connect(locate, outcome::NOT_FINISHED, run).await
    }

    /// For a command that has nothing to undo after Ctrl-C.
    async fn plainly(
        self,
        locate: Locate,
        run: impl AsyncFnOnce(T, &Client) -> anyhow::Result<()>,
    ) -> anyhow::Result<u8> {
        self.connect(locate, 1, async |command, client, signals| signals.race(run(command, client)).await.map(|()| 0))
            .await
    }
}

/// Prints an error, and returns the exit code.
pub fn report(error: &anyhow::Error, json: bool, failure: u8) -> u8 {
    if let Some(Signalled(number)) = error.downcast_ref() {
        return 128 + number;
    }
    if error.is::<ClosedPipe>() {
        return PIPE_CLOSED;
    }
    terminal::print_to_stderr(&format!("error: {error:#}\n"));
    match error.downcast_ref() {
        Some(Refusal { json: problem, .. }) if json => _ = terminal::print_json(problem),
        Some(refusal) => refusal.remedy.iter().for_each(|remedy| terminal::print_to_stderr(&format!("{remedy}\n"))),
        None => {}
    }
    failure
}
