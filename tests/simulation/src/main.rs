//! The server's real actions, conversation log, adoption, supervisor, link and file history, and the guest's real
//! journal, under simulated faults. The engine, the disks, the bucket, the store's failures and the callers are made up.
//!
//! A run is a chain of episodes. Each has a seed, from which all that happens in it follows, and so does the next seed.

mod audit;
mod callers;
mod cluster;
mod containers;
mod disk;
mod engine;
mod episode;
mod expected;
mod faults;
mod guest;
mod objects;
mod scanner;
mod steps;
mod store;
mod volumes;
mod work;
mod world;

use std::{
    collections::BTreeMap,
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
    process::ExitCode,
};

use clap::Parser;

use crate::{episode::Episode, faults::Fault};

/// Lines before a violation that are shown without `--trace`.
const SHOWN_LINES: usize = 150;

#[derive(Parser)]
#[command(name = "tests/simulate", about = "Runs Lifeboat's core under simulated faults, and checks its promise")]
struct Options {
    /// The first episode's seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Go on until this many faults have hit work under way
    #[arg(long, default_value_t = 10_000)]
    faults: u64,
    /// Play only the episodes that have all of these faults
    #[arg(long, value_delimiter = ',', value_name = "FAULTS")]
    with: Vec<Fault>,
    /// Print all that happens
    #[arg(long)]
    trace: bool,
    /// Do not stop at the first violation
    #[arg(long)]
    keep_going: bool,
    /// Instead, serve a made-up Kubernetes with no faults, for a real server to be measured on
    #[arg(long, exclusive = true)]
    cluster: bool,
}

#[derive(Default)]
struct Totals {
    episodes: u64,
    actions: u64,
    /// Only those that hit work under way.
    faults: BTreeMap<Fault, u64>,
    violations: u64,
    digest: DefaultHasher,
}

impl Totals {
    fn add(&mut self, episode: &Episode) {
        self.episodes += 1;
        self.actions += episode.actions;
        self.violations += u64::from(episode.violation.is_some());
        episode.hits.iter().for_each(|fault| *self.faults.entry(*fault).or_default() += 1);
        episode.trace.hash(&mut self.digest);
    }

    fn fault_count(&self) -> u64 {
        self.faults.values().sum()
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { episodes, actions, violations, .. } = self;
        let faults = self.fault_count();
        let digest = self.digest.finish();
        write!(
            formatter,
            "episodes={episodes} actions={actions} faults={faults} violations={violations} digest={digest:016x}"
        )
    }
}

fn run(options: &Options) -> Totals {
    let mut totals = Totals::default();
    let mut seed = options.seed;
    while (options.keep_going || totals.violations == 0) && totals.fault_count() < options.faults {
        if !options.with.is_empty() {
            seed = episode::first_with(seed, &options.with);
        }
        let episode = episode::play(seed);
        totals.add(&episode);
        if options.trace || (episode.violation.is_some() && !options.keep_going) {
            let hidden = if options.trace { 0 } else { episode.trace.len().saturating_sub(SHOWN_LINES) };
            episode.trace[hidden..].iter().for_each(|line| println!("{line}"));
        }
        if let Some(violation) = &episode.violation {
            println!("\nViolation: {violation}\nTo see it again: tests/simulate --seed {seed} --faults 1 --trace\n");
        }
        seed = episode.next_seed;
    }
    totals
}

fn main() -> ExitCode {
    let options = Options::parse();
    if options.cluster {
        cluster::serve().expect("the cluster serves until it is killed");
    }
    let totals = run(&options);
    for (fault, count) in &totals.faults {
        println!("{count:>9}  {fault:?}");
    }
    println!("{totals}");
    if totals.violations == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn totals(seed: u64, faults: u64) -> Totals {
        run(&Options { seed, faults, with: Vec::new(), trace: false, keep_going: false, cluster: false })
    }

    #[test]
    fn a_short_run_meets_every_fault_and_breaks_no_invariant() {
        let totals = totals(1, 5000);
        assert_eq!(totals.violations, 0);
        assert_eq!(Vec::from_iter(totals.faults.into_keys()), Fault::ALL);
    }

    #[test]
    fn a_seed_repeats_its_run_exactly_and_another_does_not() {
        let first = totals(2, 500).to_string();
        assert_eq!(totals(2, 500).to_string(), first);
        assert_ne!(totals(3, 500).to_string(), first);
    }

    #[test]
    fn the_seeds_that_once_failed_pass() {
        for line in include_str!("../seeds.txt").lines().filter(|line| !line.starts_with('#')) {
            let (seed, fault) = line.split_once(' ').unwrap();
            assert_eq!(totals(seed.parse().unwrap(), 1).violations, 0, "{fault}");
        }
    }
}
