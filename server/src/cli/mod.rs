//! The command line.

mod demo;
pub mod serve;
mod store;

use std::{io::Read, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use clap::{Parser, Subcommand};
use jiff::Timestamp;

use crate::{
    config::{self, Config, Flags},
    telemetry,
};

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
    telemetry::start(if matches!(command, Command::Demo { .. }) { "warn" } else { "warn,lifeboat=info" })?;
    match command {
        Command::Serve(flags) => block_on(serve::serve(Config::load(&flags)?)),
        Command::Demo { image } => block_on(demo::demo(Config::load(&Flags { image, ..Flags::default() })?)),
        Command::Health(flags) => block_on(health(Config::load(&flags)?)),
        Command::Store(command) => block_on(command.run()),
        Command::Guest { path } => lifeboat_runtime::engine::write_guest(&path).context("cannot save the guest"),
        Command::Explain { now, config } => explain(now, &Config::load(&Flags { config, ..Flags::default() })?),
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // Dropping the tasks would end supervisors, which an action's task takes for its runtime's deletion.
    std::mem::forget(runtime);
    telemetry::flush();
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
