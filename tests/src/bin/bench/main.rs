//! Lifeboat beside its peers and the bare engine, in one run, with durability on. Every answer is checked.
//!
//! A benchmark is an async function that returns rows. To add one, write it in a module and name it below.

mod actions;
mod agents;
mod containers;
mod measure;
mod memory;
mod peer;
mod replicas;
mod row;
mod starts;
mod swerex;

use clap::{Parser, builder::PossibleValuesParser};
use futures::future::LocalBoxFuture;
use lifeboat_tests::{Context, Result, binary, docker::docker};

use crate::row::Row;

type Benchmark = fn() -> LocalBoxFuture<'static, Result<Vec<Row>>>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("shell", || Box::pin(actions::shell())),
    ("exec", || Box::pin(actions::exec())),
    ("python", || Box::pin(actions::python())),
    ("postgres", || Box::pin(replicas::postgres())),
    ("create", || Box::pin(containers::create())),
    ("pool", || Box::pin(starts::pool())),
    ("fork", || Box::pin(starts::fork())),
    ("restart", || Box::pin(containers::restart())),
    ("migrate", || Box::pin(containers::migrate())),
    ("swerex-echo", || Box::pin(swerex::echo())),
    ("swerex-files", || Box::pin(swerex::files())),
    ("swerex-output", || Box::pin(swerex::output())),
    ("idle", || Box::pin(memory::idle())),
    ("flood", || Box::pin(memory::flood())),
    ("agent-steps", || Box::pin(agents::steps())),
    ("agent-crowd", || Box::pin(agents::crowd())),
    ("agent-idle", || Box::pin(agents::idle())),
];

#[derive(Parser)]
struct Options {
    /// Run only this benchmark. It can be given more than once.
    #[arg(long, value_parser = PossibleValuesParser::new(BENCHMARKS.iter().map(|(name, _)| *name)))]
    only: Vec<String>,
}

async fn run(options: Options) -> Result<()> {
    let format = "{{.NCPU}} cores, Docker {{.ServerVersion}} with {{.Driver}} and cgroup v{{.CgroupVersion}}";
    println!("`{}` on {}\n\n{}", binary().display(), docker(&["info", "--format", format]).await?, row::HEADER);
    for (name, benchmark) in BENCHMARKS {
        if options.only.is_empty() || options.only.iter().any(|only| only == name) {
            benchmark()
                .await
                .with_context(|| format!("in the benchmark `{name}`"))?
                .iter()
                .for_each(|row| println!("{row}"));
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    tokio::select! {
        done = run(Options::parse()) => done,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
}
