//! The Lifeboat program: its command line, its settings, and the wiring that makes a server of the other crates.

mod allocator;
mod app;
mod bucket;
mod config;
mod demo;
mod doctor;
mod history;
mod local_server;
mod private;
mod prune;
mod replica;
mod scratch;
mod serve;
mod store;
mod telemetry;

use std::{io::Read, path::PathBuf, process::ExitCode};

use anyhow::{Context, ensure};
use clap::{CommandFactory, Parser, Subcommand};
use jiff::Timestamp;
use lifeboat_cli::{ClientCommand, report, terminal};

use self::config::{Config, Flags};

/// Far more than any provider's error or any screen.
const EXPLAIN_BYTES: u64 = 16 << 20;

/// A build that is not optimised needs more than the usual 2 MiB for a migration. Only what is used takes memory.
const STACK_BYTES: usize = 8 << 20;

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
    /// Run a server for one program: print its address and key, and remove all that it made when stdin closes
    Private {
        /// The image of a runtime that names none
        #[arg(long)]
        image: Option<String>,
    },
    /// Work in a container, kill it, wipe it, and watch the work go on
    Demo {
        /// The image to work in
        #[arg(long)]
        image: Option<String>,
    },
    /// Check the settings, the store, the file history, the engine and the image, and say how to mend each fault
    Doctor(doctor::Doctor),
    /// List or remove orphans: runtimes and checkpoints that are in the engine, and not in the store
    Prune(prune::Prune),
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Exit with 0 if the server on this machine answers
    Health(Flags),
    /// Back up a SQLite store and its file history, or copy them into PostgreSQL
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

fn main() -> ExitCode {
    let command = Cli::parse().command;
    if matches!(command, Command::Serve(_) | Command::Private { .. }) {
        allocator::restart_with_settings();
    }
    run(command).unwrap_or_else(|error| report(&error, false, 1)).into()
}

fn run(command: Command) -> anyhow::Result<u8> {
    // The server's log waits for its settings.
    if !matches!(command, Command::Serve(_)) {
        telemetry::start("warn", |_| None)?;
    }
    match command {
        Command::Doctor(doctor) => return block_on(doctor.run()),
        Command::Client(command) => return block_on(command.run(local_server::locate)),
        Command::Serve(flags) => {
            let config = Config::load_with_dotenv(&flags)?;
            telemetry::start("warn,lifeboat=info", |name| config.dotenv.get(name))?;
            config.warn_of_unknown_names();
            serve::allow_more_descriptors();
            match config.database_url.clone() {
                Some(url) => block_on(replica::serve(config, url)),
                None => block_on(serve::serve(config)),
            }
        }
        Command::Private { image } => block_on(private::serve(settings(&Flags { image, ..Flags::default() })?)),
        Command::Demo { image } => block_on(demo::demo(settings(&Flags { image, ..Flags::default() })?)),
        Command::Health(flags) => block_on(serve::health(&settings(&flags)?)),
        Command::Prune(prune) => block_on(prune.run()),
        Command::Store(command) => block_on(command.run()),
        Command::Guest { path } => lifeboat_guest_binary::write(&path).context("cannot save the guest"),
        Command::Explain { now, config } => explain(now, &settings(&Flags { config, ..Flags::default() })?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lifeboat", &mut script);
            terminal::write_raw(&script)
        }
    }
    .map(|()| 0)
}

/// The settings that `serve` would have here, with a warning for each line of `.env` that does not count.
fn settings(flags: &Flags) -> anyhow::Result<Config> {
    let config = Config::load_with_dotenv(flags)?;
    config.warn_of_unknown_names();
    config.dotenv.warnings().for_each(|warning| tracing::warn!("{warning}"));
    Ok(config)
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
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
