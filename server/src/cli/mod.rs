//! The command line: the server itself, its upkeep, and a client for a running one.

mod agent;
mod archives;
mod client;
mod copy;
mod demo;
mod dockerignore;
mod doctor;
mod events;
mod exec;
mod images;
mod objects;
mod outcome;
mod run;
mod scratch;
pub mod serve;
mod shell;
mod store;
mod terminal;
mod transcript;
mod watch;

use std::{io::Read, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use clap::{Args, CommandFactory, Parser, Subcommand};
use jiff::Timestamp;

use self::{
    client::{Client, Refusal},
    terminal::{ClosedPipe, Signalled, Signals},
};
use crate::{
    config::{self, Config, Flags},
    telemetry,
};

/// Far more than any provider's error or any screen.
const EXPLAIN_BYTES: u64 = 16 << 20;
/// What a shell reports for a program that SIGPIPE ended.
const PIPE_CLOSED: u8 = 141;

#[derive(Parser)]
#[command(name = "lifeboat", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(Flags),
    /// Work in a container, kill it, remove it, and watch the work go on
    Demo {
        /// The image to work in
        #[arg(long)]
        image: Option<String>,
    },
    /// Check the settings, the store, the engine and the image, and say how to mend each fault
    Doctor(doctor::Doctor),
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Exit with 0 if the server on this machine answers
    Health(Flags),
    /// Back up a SQLite store, or copy it into PostgreSQL
    #[command(subcommand)]
    Store(store::Command),
    /// Save the guest, the program that runs in each sandbox
    Guest { path: PathBuf },
    /// Read a provider's raw HTTP response, or terminal text, on stdin, and say when it would be retried
    Explain {
        /// The time at which it was received, in RFC 3339 [default: now]
        #[arg(long, value_name = "TIME")]
        now: Option<Timestamp>,
        /// A TOML file of settings
        #[arg(long, value_name = "FILE", env = "LIFEBOAT_CONFIG")]
        config: Option<PathBuf>,
    },
    /// Print the completions for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum ClientCommand {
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
    /// Save every file of a runtime, and print the checkpoint's id
    Checkpoint(Connected<objects::Checkpoint>),
    /// Remove runtimes, conversations or checkpoints
    #[command(visible_alias = "remove")]
    Rm(Connected<objects::Remove>),
    /// Have the server pull an image
    Pull(Connected<images::Pull>),
    /// Have the server build an image, and print its name
    Build(Connected<images::Build>),
}

#[derive(Args)]
struct Connected<T: Args> {
    #[command(flatten)]
    command: T,
    #[command(flatten)]
    options: client::Options,
}

pub fn main() -> ExitCode {
    // A client runs in any project's folder, whose `.env` must not say where the operator's keys are sent.
    let dotenv = if matches!(Cli::parse().command, Command::Client(_)) { Ok(()) } else { config::load_dotenv() };
    // Again, since some flags are variables too.
    run(Cli::parse().command, dotenv).unwrap_or_else(|error| report(&error, false, 1)).into()
}

fn run(command: Command, dotenv: anyhow::Result<()>) -> anyhow::Result<u8> {
    telemetry::start(if matches!(command, Command::Serve(_)) { "warn,lifeboat=info" } else { "warn" })?;
    match command {
        Command::Doctor(doctor) => return block_on(doctor.run(dotenv)),
        Command::Client(command) => return block_on(command.run()),
        _ if dotenv.is_err() => dotenv,
        Command::Serve(flags) => block_on(serve::serve(Config::load(&flags)?)),
        Command::Demo { image } => block_on(demo::demo(Config::load(&Flags { image, ..Flags::default() })?)),
        Command::Health(flags) => block_on(serve::health(&Config::load(&flags)?)),
        Command::Store(command) => block_on(command.run()),
        Command::Guest { path } => lifeboat_runtime::engine::write_guest(&path).context("cannot save the guest"),
        Command::Explain { now, config } => explain(now, &Config::load(&Flags { config, ..Flags::default() })?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lifeboat", &mut script);
            terminal::write_raw(&script)
        }
    }
    .map(|()| 0)
}

impl ClientCommand {
    async fn run(self) -> anyhow::Result<u8> {
        match self {
            Self::Run(it) => it.in_a_sandbox(run::Run::run).await,
            Self::Exec(it) => it.in_a_sandbox(exec::Exec::run).await,
            Self::Shell(it) => it.in_a_sandbox(async |it, client, signals| signals.race(it.run(client)).await).await,
            Self::Attach(it) => it.in_a_sandbox(async |it, client, signals| signals.race(it.run(client)).await).await,
            Self::Agent(it) => it.connect(1, agent::Agent::run).await,
            Self::Ls(it) => it.plainly(objects::List::run).await,
            Self::Create(it) => it.plainly(objects::Spec::create).await,
            Self::Cp(it) => it.plainly(copy::Transfer::run).await,
            Self::Logs(it) => it.plainly(events::Logs::run).await,
            Self::Checkpoint(it) => it.plainly(objects::Checkpoint::run).await,
            Self::Rm(it) => it.plainly(objects::Remove::run).await,
            Self::Pull(it) => it.plainly(images::Pull::run).await,
            Self::Build(it) => it.plainly(images::Build::run).await,
        }
    }
}

impl<T: Args> Connected<T> {
    /// `failure` is the exit code for an error.
    async fn connect(
        self,
        failure: u8,
        run: impl AsyncFnOnce(T, &Client, &mut Signals) -> anyhow::Result<u8>,
    ) -> anyhow::Result<u8> {
        let (json, mut signals) = (self.options.json, Signals::listen()?);
        let ended = async { run(self.command, &Client::new(self.options).await?, &mut signals).await };
        Ok(ended.await.unwrap_or_else(|error| report(&error, json, failure)))
    }

    /// For a command that passes a program's exit code on.
    async fn in_a_sandbox(
        self,
        run: impl AsyncFnOnce(T, &Client, &mut Signals) -> anyhow::Result<u8>,
    ) -> anyhow::Result<u8> {
        self.connect(outcome::NOT_FINISHED, run).await
    }

    /// For a command that has nothing to undo after Ctrl-C.
    async fn plainly(self, run: impl AsyncFnOnce(T, &Client) -> anyhow::Result<()>) -> anyhow::Result<u8> {
        self.connect(1, async |command, client, signals| signals.race(run(command, client)).await.map(|()| 0)).await
    }
}

/// Returns the exit code.
fn report(error: &anyhow::Error, json: bool, failure: u8) -> u8 {
    if let Some(Signalled(number)) = error.downcast_ref() {
        return 128 + number;
    }
    if error.is::<ClosedPipe>() {
        return PIPE_CLOSED;
    }
    terminal::print_aside(&format!("error: {error:#}\n"));
    match error.downcast_ref() {
        Some(Refusal(problem)) if json => _ = terminal::print_json(problem),
        Some(refusal) => refusal.remedy().into_iter().for_each(|remedy| terminal::print_aside(&format!("{remedy}\n"))),
        None => {}
    }
    failure
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // Dropping the tasks would end supervisors, which an action's task takes for its runtime's deletion.
    std::mem::forget(runtime);
    telemetry::flush();
    result
}

fn explain(now: Option<Timestamp>, config: &Config) -> anyhow::Result<()> {
    let mut input = Vec::new();
    std::io::stdin().take(EXPLAIN_BYTES + 1).read_to_end(&mut input).context("cannot read stdin")?;
    ensure!(input.len() as u64 <= EXPLAIN_BYTES, "the input is larger than {EXPLAIN_BYTES} bytes");
    let policy = config.provider_recovery.resolve().map_err(anyhow::Error::msg)?;
    let explanation = lifeboat_provider::explain(&input, now.unwrap_or_else(Timestamp::now), &policy);
    println!("{}", serde_json::to_string(&explanation)?);
    Ok(())
}
