//! `lifeboat doctor`: whether `serve` would work with the same flags. It changes no store, so a server may be running.

use std::sync::Arc;

use anyhow::{Context, ensure};
use lifeboat_cli::terminal::{self, Signalled, Signals, one_line};
use lifeboat_history::{History, Verdict};
use lifeboat_http::EngineKind;
use lifeboat_protocol::Observation;
use lifeboat_runtime::engine::local::HOST_IMAGE;
use rustix::fs::{Access, access};
use serde_json::json;
use uuid::Uuid;

use super::{scratch::Scratch, serve};
use crate::{
    app,
    config::keys,
    config::{Config, Flags},
    prune,
};

const SETTINGS: &str = "Correct that value. The manual's Settings page lists them all.";
const KEY: &str = "Set LIFEBOAT_API_KEY to printable ASCII. Replicas must all have the same one.";
const PORT: &str = "Stop the program that has the port, or pass another --port or --host.";
const IMAGE: &str = "Check the name, and `docker login` for its registry, or pass another --image. It needs /bin/sh.";
const SQLITE: &str = "Pass a --data-dir that this user can write to. Replace a damaged store with its backup, and open \
                      a later release's with that release.";
const HISTORY: &str = "Check `[history] url`, its credentials and the secret key. Copy a damaged pack back from a backup; \
                       until then, the files in it are named as lost if they are needed.";
/// Enough to see which runtimes and packs are hit.
const DAMAGE_SHOWN: usize = 5;
const POSTGRES: &str = "Check --database-url, that PostgreSQL is up, and that the user may create tables.";

#[derive(clap::Args)]
pub struct Doctor {
    #[command(flatten)]
    flags: Flags,
    /// Print each check as a line of JSON
    #[arg(long)]
    json: bool,
}

struct Report {
    json: bool,
    faults: u32,
}

impl Report {
    /// Returns whether it passed.
    fn add(&mut self, check: &str, found: anyhow::Result<String>, remedy: &str) -> anyhow::Result<bool> {
        let ok = found.is_ok();
        let detail = found.unwrap_or_else(|fault| format!("{fault:#}"));
        self.faults += u32::from(!ok);
        match (self.json, ok) {
            (true, _) => terminal::print_json(
                &json!({"check": check, "ok": ok, "detail": detail, "remedy": (!ok).then_some(remedy)}),
            ),
            (false, true) => terminal::print_line(&format!("ok     {check:<9}{}", one_line(&detail))),
            (false, false) => {
                terminal::print_line(&format!("FAULT  {check:<9}{}\n{:16}{remedy}", one_line(&detail), ""))
            }
        }?;
        Ok(ok)
    }
}

impl Doctor {
    pub async fn run(self) -> anyhow::Result<u8> {
        let mut report = Report { json: self.json, faults: 0 };
        let mut signals = Signals::listen()?;
        let config = match Config::load_with_dotenv(&self.flags) {
            Ok(config) => config,
            Err(fault) => return report.add("settings", Err(fault), SETTINGS).map(|_| 1),
        };
        config.warn_of_unknown_names();
        if !report.add("settings", settings(&config), SETTINGS)? {
            return Ok(1);
        }
        let checks = async {
            let has_key = report.add("key", key(&config), KEY)?;
            report.add("port", port(&config).await, PORT)?;
            let has_store = report.add(
                "store",
                store(&config).await,
                if config.database_url.is_some() { POSTGRES } else { SQLITE },
            )?;
            if has_store && has_key {
                report.add("history", history(&config).await, HISTORY)?;
            }
            let has_engine = report.add("engine", engine(&config).await, engine_remedy(config.engine))?;
            if has_store && has_engine {
                report.add("orphans", orphans(&config).await, engine_remedy(config.engine))?;
            }
            Ok(has_engine && has_key)
        };
        if signals.race(checks).await? {
            match image(config, &mut signals).await {
                Err(error) if error.is::<Signalled>() => return Err(error),
                found => report.add("image", found, IMAGE)?,
            };
        }
        Ok(u8::from(report.faults > 0))
    }
}

/// The server would start all the same, but not as its `.env` means it to.
fn settings(config: &Config) -> anyhow::Result<String> {
    let report = config.dotenv.report().join(" ");
    ensure!(!config.dotenv.has_faults(), "{report}");
    Ok(if report.is_empty() { "every value makes sense".to_owned() } else { report })
}

fn key(config: &Config) -> anyhow::Result<String> {
    if config.database_url.is_some() {
        keys::shared_key(config)?;
    }
    let found = keys::existing(config, Some(&config.data_dir))?;
    Ok(found.map_or_else(|| "one is made at the first start".to_owned(), |(_, source)| format!("it is in {source}")))
}

async fn port(config: &Config) -> anyhow::Result<String> {
    let address = serve::address(config)?;
    match serve::listen(config).await {
        Ok(_) => Ok(format!("{address} is free")),
        Err(_) if serve::health(config).await.is_ok() => Ok(format!("Lifeboat is running at {address}")),
        Err(fault) => Err(fault),
    }
}

async fn store(config: &Config) -> anyhow::Result<String> {
    let nearest = config.data_dir.ancestors().find(|folder| folder.exists()).context("data_dir has no root")?;
    ensure!(nearest.is_dir(), "{} is not a folder", nearest.display());
    access(nearest, Access::WRITE_OK | Access::EXEC_OK)
        .with_context(|| format!("cannot write to {}", nearest.display()))?;
    Ok(match config.database_url.clone() {
        Some(url) => lifeboat_store::examine_postgres(url).await?,
        None => format!("{}: {}", config.data_dir.display(), lifeboat_store::examine_sqlite(&config.data_dir).await?),
    })
}

/// Reads all of it, so it takes as long as a restore of every runtime would.
async fn history(config: &Config) -> anyhow::Result<String> {
    let packs = crate::history::packs(config)?;
    if let Some(packs) = &packs {
        packs.list(Uuid::nil()).await?;
    }
    let Some(store) = app::read_only_store(config).await? else {
        return Ok("it begins with the first runtime".to_owned());
    };
    let (packs, catalog) = crate::history::parts(config, Arc::new(store)).await?;
    let Verdict { steps, blobs, damage } =
        History::open(config.history.clone(), packs.clone(), catalog).await?.verify().await?;
    ensure!(
        damage.is_empty(),
        "{} of its pieces cannot be read: {}",
        damage.len(),
        damage[..damage.len().min(DAMAGE_SHOWN)].join("; ")
    );
    Ok(format!("{packs}: all {blobs} pieces of its {steps} steps are whole"))
}

async fn engine(config: &Config) -> anyhow::Result<String> {
    let scratch = tempfile::tempdir()?;
    Ok(app::engine(&Config { data_dir: scratch.path().into(), ..config.clone() }, "doctor")?.version().await?)
}

/// They are no fault, since a server works beside them.
async fn orphans(config: &Config) -> anyhow::Result<String> {
    let found = prune::find(config).await?.map(|found| found.owners).unwrap_or_default();
    let names: Vec<_> = found.iter().map(ToString::to_string).collect();
    if names.is_empty() {
        return Ok("the engine has nothing of this store's that the store does not know".to_owned());
    }
    Ok(format!("the store does not know {}; they stay until `lifeboat prune` removes them", names.join(", ")))
}

fn engine_remedy(engine: EngineKind) -> &'static str {
    match engine {
        EngineKind::Docker => {
            "Start Docker, check DOCKER_HOST, or add this user to the group `docker`. `--engine local` needs no Docker, \
             and isolates nothing."
        }
        EngineKind::Kubernetes => "Check KUBECONFIG, and that `kubectl get pods` works with it.",
        EngineKind::Local => "Check `guest_binary`, and that TMPDIR can be written to.",
    }
}

/// Only a real command shows that the image can be had, and that the guest runs in it.
async fn image(config: Config, signals: &mut Signals) -> anyhow::Result<String> {
    let server = Scratch::start(config).await?;
    let _spinner = terminal::spinner("Starting a sandbox");
    let probe = json!({"kind": "run", "command": "echo afloat", "timeout": 60});
    let answer = signals.race(server.post::<Observation>("/api/actions", probe)).await;
    let image = server.app.core.runtimes.list().pop().map(|runtime| runtime.record().image.clone()).unwrap_or_default();
    let place = if image == HOST_IMAGE { "this machine" } else { &image };
    server.clean_up().await?;
    let Observation { output, error, .. } = answer?;
    ensure!(output.contains("afloat"), "a command failed on {place}: {}", error.map_or(output, |error| error.message));
    Ok(format!("a sandbox on {place} starts, and runs a command"))
}
