//! Random faults under streams of actions that each append one line, and then an audit: nothing is lost, doubled or
//! misreported, and nothing is left in the engine.
//!
//! It uses Docker, or under `tests/cluster/with-cluster` Kubernetes. The seed fixes the faults and the pauses between
//! them. What each one meets is up to the machine.

mod audit;
mod faults;
mod nodes;
mod plan;
mod rewinds;
mod stream;

use std::{
    cell::Cell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use clap::Parser;
use futures::future::try_join_all;
use lifeboat_tests::{Context, Result, docker, eventually, json, kubernetes};
use tokio::time::sleep;

use self::{faults::System, plan::Fault, stream::Stream};

const PROGRESS_EVERY: usize = 50;
/// Less than two floods.
const MEMORY_MB: u64 = 96;

/// How often each thing happened, by its description.
type Tally = BTreeMap<String, usize>;

#[derive(Parser)]
struct Options {
    /// Random if absent.
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, default_value_t = 1000)]
    faults: usize,
    /// Runtimes that take actions and faults at once.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..))]
    runtimes: u8,
    /// Two replicas on PostgreSQL, which are killed, frozen and restarted too.
    #[arg(long)]
    replicas: bool,
}

async fn run(system: &System, plans: &[Vec<(Duration, Fault)>]) -> Result<Tally> {
    let streams =
        try_join_all(plans.iter().map(|_| Stream::open(&system.apis, json!({"memory_mb": MEMORY_MB})))).await?;
    let total = plans.iter().map(Vec::len).sum::<usize>();
    let inflicted = Cell::new(0_usize);
    let faults = try_join_all(streams.iter().zip(plans).map(async |(stream, plan)| {
        for &(pause, fault) in plan {
            sleep(pause).await;
            system.inflict(fault, stream, &streams).await.with_context(|| format!("in the fault {fault:?}"))?;
            inflicted.set(inflicted.get() + 1);
            if inflicted.get().is_multiple_of(PROGRESS_EVERY) {
                eprintln!("{} faults", inflicted.get());
            }
        }
        anyhow::Ok(())
    }));
    let actions = try_join_all(streams.iter().map(|stream| stream.send_until(|| inflicted.get() == total)));
    tokio::try_join!(faults, actions)?;

    system.verify_history().await?;
    let mut tally = Tally::new();
    for (_, fault) in plans.concat() {
        *tally.entry(format!("faults: {fault:?}")).or_default() += 1;
    }
    for stream in &streams {
        let sandbox = &stream.sandbox;
        audit::check(stream, &mut tally).await.with_context(|| format!("in runtime {}", sandbox.runtime_id))?;
        sandbox.api.delete(&sandbox.path).await?.ok()?;
    }
    let label = format!("lifeboat.instance={}", system.instance);
    eventually("nothing is left in the engine", async || {
        let left = labelled(&label).await?;
        ensure!(left.is_empty(), "leaked: {left:?}");
        Ok(true)
    })
    .await?;
    Ok(tally)
}

/// What the engine has with that label.
async fn labelled(label: &str) -> Result<Vec<String>> {
    if !kubernetes::selected() {
        return docker::labelled(label);
    }
    let objects = kubernetes::labelled(label).await?;
    Ok(objects.iter().map(|object| format!("{} {}", object["kind"], object["metadata"]["name"])).collect())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let started = Instant::now();
    let seed = options.seed.unwrap_or_else(rand::random);
    println!("Seed {seed}: {} faults on {} runtimes", options.faults, options.runtimes);
    let system = System::start(options.replicas).await?;
    let plans = plan::make(seed, &options);
    let outcome = tokio::select! {
        outcome = run(&system, &plans) => outcome,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    };
    if outcome.is_err() {
        eprintln!("{}", system.output().await);
    }
    for (what, count) in outcome? {
        println!("{count:>8}  {what}");
    }
    println!("Passed in {} s: nothing lost, doubled, misreported or leaked.", started.elapsed().as_secs());
    Ok(())
}
