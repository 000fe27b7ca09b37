//! Lifeboat beside its peers and the bare engine, in one run, with durability on. Every answer is checked.
//!
//! A benchmark is an async function that returns rows. To add one, write it in a module and name it below.

mod actions;
mod agents;
mod bulk;
mod ceiling;
mod containers;
mod e2b;
mod growth;
mod history;
mod measure;
mod memory;
mod network;
mod peer;
mod pods;
mod projects;
mod replicas;
mod report;
mod row;
mod starts;

use clap::{Parser, builder::PossibleValuesParser};
use futures::future::LocalBoxFuture;
use lifeboat_tests::{Context, Result, binary, docker::docker, kubernetes};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::row::Row;

type Benchmark = fn() -> LocalBoxFuture<'static, Result<Vec<Row>>>;

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("shell", || Box::pin(actions::shell())),
    ("floors", || Box::pin(actions::floors())),
    ("swerex-echo", || Box::pin(actions::swerex_dialect())),
    ("exec", || Box::pin(actions::exec())),
    ("e2b", || Box::pin(e2b::command())),
    ("python", || Box::pin(actions::python())),
    ("postgres", || Box::pin(replicas::postgres())),
    ("agent-steps", || Box::pin(agents::steps())),
    ("agent-crowd", || Box::pin(agents::crowd())),
    ("files", || Box::pin(bulk::files())),
    ("output", || Box::pin(bulk::output())),
    ("policy", || Box::pin(network::policy())),
    ("ready", || Box::pin(starts::ready())),
    ("create", || Box::pin(containers::create())),
    ("pool", || Box::pin(starts::pool())),
    ("fork", || Box::pin(starts::fork())),
    ("project", || Box::pin(projects::ready())),
    ("restart", || Box::pin(containers::restart())),
    ("migrate", || Box::pin(containers::migrate())),
    ("history-echo", || Box::pin(history::echoes())),
    ("history-save", || Box::pin(history::save_and_rewind())),
    ("history-task", || Box::pin(history::task())),
    ("history-fork", || Box::pin(history::fork())),
    ("history-memory", || Box::pin(history::memory())),
    ("idle", || Box::pin(memory::idle())),
    ("agent-idle", || Box::pin(agents::idle())),
    ("fleet", || Box::pin(memory::fleet())),
    ("flood", || Box::pin(memory::flood())),
    ("long-log", || Box::pin(growth::events())),
    ("ten-times", || Box::pin(growth::other_inputs())),
];

/// The first takes the whole machine for minutes, and the second needs `tests/cluster/with-cluster`.
const ONLY_BY_NAME: &[(&str, Benchmark)] =
    &[("ceiling", || Box::pin(ceiling::ceiling())), ("pod", || Box::pin(pods::deleted_pod()))];

#[derive(Parser)]
struct Options {
    /// Run only this benchmark. It can be given more than once.
    #[arg(long, value_parser = PossibleValuesParser::new(BENCHMARKS.iter().chain(ONLY_BY_NAME).map(|(name, _)| *name)))]
    only: Vec<String>,
    /// Put the table and its plot into `docs/`.
    #[arg(long, conflicts_with = "only")]
    write: bool,
}

async fn run(options: Options) -> Result<()> {
    // A thousand subscribers need more descriptors than most shells allow.
    setrlimit(
        Resource::Nofile,
        Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) },
    )?;
    let format = "{{.NCPU}} cores, and Docker {{.ServerVersion}} with {{.Driver}} and cgroup v{{.CgroupVersion}}";
    let machine =
        if kubernetes::selected() { "Kubernetes".into() } else { docker(&["info", "--format", format]).await? };
    let mut rows = Vec::new();
    println!("`{}` on {machine}\n\n{}", binary().display(), row::HEADER);
    for (name, benchmark) in BENCHMARKS.iter().chain(ONLY_BY_NAME.iter().filter(|_| !options.only.is_empty())) {
        if options.only.is_empty() || options.only.iter().any(|only| only == name) {
            let measured = benchmark().await.with_context(|| format!("in the benchmark `{name}`"))?;
            rows.extend(measured.into_iter().inspect(|row| println!("{row}")));
        }
    }
    if options.write { report::write(&machine, rows) } else { Ok(()) }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    tokio::select! {
        done = run(Options::parse()) => done,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
}
