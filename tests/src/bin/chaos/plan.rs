//! Which faults a seed gives, and in what order.

use std::time::Duration;

use lifeboat_tests::kubernetes;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::Options;

/// About twice a restart, so that faults meet both working containers and recoveries.
const LONGEST_PAUSE_MS: u64 = 1200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Container(ContainerFault),
    Server(ServerFault),
    /// The server cannot reach the engine for a while.
    CutEngine,
    /// An action prints more than its runtime could hold twice.
    Flood,
    /// The server goes back to a backup that is some actions and a runtime old.
    RestoreBackup,
    /// A runtime loses its container and its volumes.
    Wipe,
    /// The node of a runtime's pod is cut off until the runtime has gone on elsewhere.
    CutNode,
    /// A runtime of its own outgrows its history, and is rewound.
    Rewind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ContainerFault {
    Kill,
    Remove,
    Pause,
    /// A pod leaves the API at once, and may still run.
    RemoveByForce,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServerFault {
    KillServer,
    FreezeServer,
    StopServer,
    KillStandby,
    RestartDatabase,
    CrashDatabase,
}

/// With replicas, every other fault is the next of these.
const REPLICA_FAULTS: [ServerFault; 6] = [
    ServerFault::KillServer,
    ServerFault::CrashDatabase,
    ServerFault::FreezeServer,
    ServerFault::StopServer,
    ServerFault::RestartDatabase,
    ServerFault::KillStandby,
];

/// The faults that are shuffled and used up together, so that even a short run has each kind.
fn round(options: &Options) -> Vec<Fault> {
    let on_docker = !kubernetes::selected();
    let shares = [
        (Fault::Container(ContainerFault::Kill), 6),
        (Fault::Container(ContainerFault::Remove), 5),
        (Fault::Container(if on_docker { ContainerFault::Pause } else { ContainerFault::RemoveByForce }), 3),
        (Fault::Server(ServerFault::KillServer), 2),
        (Fault::CutEngine, if on_docker { 2 } else { 0 }),
        (Fault::Flood, 1),
        (Fault::Wipe, usize::from(on_docker)),
        (Fault::CutNode, usize::from(!on_docker)),
        (Fault::Rewind, 1),
        (Fault::RestoreBackup, usize::from(!options.replicas)),
    ];
    shares.into_iter().flat_map(|(fault, share)| vec![fault; share]).collect()
}

/// For each runtime, its faults with the pause before each.
pub fn make(seed: u64, options: &Options) -> Vec<Vec<(Duration, Fault)>> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut plans = vec![Vec::new(); options.runtimes.into()];
    let mut left = Vec::new();
    for turn in 0..options.faults {
        if left.is_empty() {
            left = round(options);
            left.shuffle(&mut random);
        }
        let fault = if options.replicas && turn % 2 == 0 {
            Fault::Server(REPLICA_FAULTS[turn / 2 % REPLICA_FAULTS.len()])
        } else {
            left.swap_remove(0)
        };
        let pause = Duration::from_millis(random.random_range(0..LONGEST_PAUSE_MS));
        plans[turn % usize::from(options.runtimes)].push((pause, fault));
    }
    plans
}
