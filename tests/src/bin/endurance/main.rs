//! Agents and every dialect at once, under random faults, for a long time. What the server holds must level off.
//!
//! The server itself is killed only in the first third, as a restart would hide a leak.

mod clients;
mod levels;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use anyhow::ensure;
use clap::Parser;
use futures::future::try_join_all;
use lifeboat_tests::{
    Result, TestServer,
    docker::{self, docker},
    eventually, json, text,
};
use rand::seq::IndexedRandom;
use tokio::time::{Instant, sleep, sleep_until};

use crate::{
    clients::{CLIENTS, Session},
    levels::Levels,
};

const SAMPLES: u32 = 180;
const SERVER_KILLS: u32 = 3;
const LONGEST_PAUSE_MS: u64 = 6000;
const FAULTS: [&[&str]; 3] = [&["kill"], &["rm", "--force"], &["pause"]];

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    minutes: u64,
}

#[derive(Default)]
struct Tally(RefCell<BTreeMap<String, usize>>);

impl Tally {
    fn count(&self, what: impl Into<String>) {
        *self.0.borrow_mut().entry(what.into()).or_default() += 1;
    }
}

/// Spares the container named `lasting`, whose guest would otherwise never grow old.
async fn inject_fault(label: &str, lasting: &str, tally: &Tally) -> Result<()> {
    sleep(Duration::from_millis(rand::random_range(0..LONGEST_PAUSE_MS))).await;
    let running =
        docker(&["ps", "--quiet", "--filter", &format!("label={label}"), "--filter", "status=running"]).await?;
    let victims: Vec<_> = running.lines().filter(|id| !lasting.starts_with(id)).collect();
    if let Some((victim, fault)) = victims.choose(&mut rand::rng()).zip(FAULTS.choose(&mut rand::rng()))
        && docker(&[fault, &[*victim][..]].concat()).await.is_ok()
    {
        tally.count(format!("faults: {}", fault[0]));
    }
    Ok(())
}

async fn run(server: &mut TestServer, length: Duration, tally: &Tally) -> Result<Vec<Levels>> {
    let api = server.api.clone();
    let label = format!("lifeboat.instance={}", server.instance);
    let lasting = api.runtime(json!({})).await?;
    let container = lasting.container().await?;
    let started = Instant::now();
    let over = Cell::new(false);
    let sessions = try_join_all(CLIENTS.iter().map(async |&(name, client)| {
        while !over.get() {
            client(&Session { api: &api, lasting: &lasting, name, tally }).await?;
        }
        anyhow::Ok(())
    }));
    let faults = async {
        while !over.get() {
            inject_fault(&label, &container, tally).await?;
        }
        anyhow::Ok(())
    };
    let watch = async {
        let mut history = Vec::new();
        for sample in 1..=SAMPLES {
            sleep_until(started + length * sample / SAMPLES).await;
            history.push(Levels::measure(server, &label, &container).await?);
            if sample.is_multiple_of(SAMPLES / 12) && sample <= SERVER_KILLS * SAMPLES / 12 {
                server.restart().await?;
                tally.count("faults: the server killed");
            }
        }
        over.set(true);
        Ok(history)
    };
    let (_, (), history) = tokio::try_join!(sessions, faults, watch)?;
    let runtimes = api.items("/api/runtimes").await?;
    ensure!(runtimes.iter().map(|runtime| text(runtime, "id")).eq([&lasting.id]), "left behind: {runtimes:?}");
    api.delete(&lasting.path).await?.ok()?;
    eventually("nothing is left in the engine", async || Ok(docker::labelled(&label)?.is_empty())).await?;
    Ok(history)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let length = Duration::from_secs(60 * Options::parse().minutes);
    let tally = Tally::default();
    let settings = TestServer::docker().env("LIFEBOAT_PROVIDER_RECOVERY_TRANSIENT_DELAY_SECONDS", 1);
    // Small and short enough that the lasting runtime's steps and actions reach their bounds early in the run.
    let settings = settings.env("LIFEBOAT_HISTORY_MAX_GB", 0.02).env("LIFEBOAT_STORE_RETENTION_DAYS", 0.003);
    let mut server = settings.start().await?;
    let outcome = tokio::select! {
        outcome = run(&mut server, length, &tally) => outcome,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    };
    let history = outcome.inspect_err(|_| eprintln!("{}", server.output()))?;
    tally.0.borrow().iter().for_each(|(what, count)| println!("{count:>8}  {what}"));
    for (name, _) in CLIENTS {
        ensure!(tally.0.borrow().contains_key(&format!("{name}: answered 200")), "{name} never had a success");
    }
    ensure!(!server.output().contains("panicked"), "the server panicked:\n{}", server.output());
    levels::judge(&history)
}
