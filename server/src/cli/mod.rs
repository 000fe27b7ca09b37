//! The command line.

mod demo;
pub mod serve;
mod store;

use std::{
    io::{IsTerminal, Read},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::{Parser, Subcommand};
use jiff::Timestamp;
use tracing_subscriber::EnvFilter;

use crate::config::{self, Config, Flags};

/// Far more than any provider's error or any screen.
const EXPLAIN_BYTES: u64 = 16 << 20;

#[derive(Parser)]
#[command(version, about)]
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
}

pub fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    config::load_dotenv()?;
    let command = Cli::parse().command;
    start_logging(if matches!(command, Command::Demo { .. }) { "warn" } else { "warn,lifeboat=info" })?;
    match command {
        Command::Serve(flags) => block_on(serve::serve(Config::load(&flags)?)),
        Command::Demo { image } => block_on(demo::demo(Config::load(&Flags { image, ..Flags::default() })?)),
        Command::Health(flags) => block_on(health(Config::load(&flags)?)),
        Command::Store(command) => block_on(command.run()),
        Command::Guest { path } => lifeboat_runtime::engine::write_guest(&path).context("cannot save the guest"),
        Command::Explain { now, config } => explain(now, &Config::load(&Flags { config, ..Flags::default() })?),
    }
}

fn start_logging(default: &str) -> anyhow::Result<()> {
    let directives = std::env::var("LIFEBOAT_LOG").unwrap_or_else(|_| default.to_owned());
    let filter = EnvFilter::try_new(directives).context("LIFEBOAT_LOG")?;
    // The shell parser would log whole commands, which may spell out a secret.
    let filter = filter.add_directive("parse=off".parse()?).add_directive("tokenize=off".parse()?);
    let filter = filter.add_directive("expansion=off".parse()?);
    // It would log what MCP servers say, secrets included. Their failures are in the observations.
    let filter = filter.add_directive("rmcp=off".parse()?);
    // It would log the values of a database URL's unknown parameters, which may be passwords.
    let filter = filter.add_directive("sqlx_postgres::options=off".parse()?);
    let colour = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(colour)
        .with_target(false)
        .init();
    Ok(())
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // Dropping the tasks would end supervisors, which an action's task takes for its runtime's deletion.
    std::mem::forget(runtime);
    result
}

async fn health(config: Config) -> anyhow::Result<()> {
    let url = format!("http://{}/health", serve::reachable(serve::address(&config).await?));
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(3)).build()?;
    client.get(url).send().await?.error_for_status()?;
    Ok(())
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
