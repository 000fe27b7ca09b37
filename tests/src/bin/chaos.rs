//! Random faults under streams of actions that each append one line, and then an audit:
//!
//! no completed line is lost, none is doubled, each action has one outcome, and nothing is left in the engine.
//!
//! It uses Docker, or under `tests/cluster/with-cluster` Kubernetes. The seed fixes the faults and the pauses between
//! them. Where they land is up to the machine.

use std::{
    cell::Cell,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{bail, ensure};
use clap::Parser;
use futures::future::try_join_all;
use lifeboat_tests::{
    Api, Context, Replicas, Replied, Result, Sandbox, TestServer, Value,
    docker::{self, docker},
    eventually, eventually_some, json,
    kubernetes::{self, kubectl},
    list, text,
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::{sync::Mutex, time::sleep};

/// About twice a restart, so that faults meet both working containers and recoveries.
const LONGEST_PAUSE_MS: u64 = 1200;
const PROGRESS_EVERY: usize = 50;
/// With replicas, every other fault is the next of these.
const REPLICA_FAULTS: [Fault; 6] = [
    Fault::KillServer,
    Fault::CrashDatabase,
    Fault::FreezeServer,
    Fault::StopServer,
    Fault::RestartDatabase,
    Fault::KillStandby,
];
/// A caller turns to the other replica after this long, as a load balancer would.
const FAILOVER: Duration = Duration::from_secs(10);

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

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Remove,
    Pause,
    /// A pod leaves the API at once, and may still run.
    RemoveByForce,
    KillServer,
    FreezeServer,
    StopServer,
    KillStandby,
    RestartDatabase,
    CrashDatabase,
}

enum Servers {
    One(Box<TestServer>),
    Two(Box<Replicas>),
}

impl Servers {
    fn all(&self) -> Vec<&TestServer> {
        match self {
            Self::One(server) => vec![server],
            Self::Two(replicas) => vec![&replicas.holder, &replicas.standby],
        }
    }

    async fn suffer(&mut self, fault: Fault) -> Result<()> {
        let replicas = match self {
            Self::One(server) => return server.restart().await,
            Self::Two(replicas) => replicas,
        };
        replicas.settle().await?;
        match fault {
            Fault::FreezeServer => replicas.freeze_holder().await?,
            Fault::StopServer => ensure!(replicas.holder.terminate().await?.success(), "the holder did not end well"),
            Fault::KillStandby => return replicas.standby.restart().await,
            Fault::RestartDatabase => return replicas.postgres.stop().await.and(replicas.postgres.resume().await),
            Fault::CrashDatabase => return replicas.postgres.crash().await.and(replicas.postgres.resume().await),
            _ => replicas.holder.kill().await?,
        }
        replicas.takeover().await?;
        if fault == Fault::FreezeServer { replicas.thaw().await } else { replicas.standby.restart().await }
    }
}

/// For each runtime, its faults with the pause before each.
fn plan(seed: u64, options: &Options) -> Vec<Vec<(Duration, Fault)>> {
    let (mut random, mut plans) = (StdRng::seed_from_u64(seed), vec![Vec::new(); options.runtimes.into()]);
    for turn in 0..options.faults {
        let fault = match random.random_range(0..10) {
            _ if options.replicas && turn % 2 == 0 => REPLICA_FAULTS[turn / 2 % REPLICA_FAULTS.len()],
            0..4 => Fault::Kill,
            4..7 => Fault::Remove,
            7..9 if kubernetes::selected() => Fault::RemoveByForce,
            7..9 => Fault::Pause,
            _ => Fault::KillServer,
        };
        let pause = Duration::from_millis(random.random_range(0..LONGEST_PAUSE_MS));
        plans[turn % usize::from(options.runtimes)].push((pause, fault));
    }
    plans
}

/// A fault counts only once it has met a running container.
async fn inflict(fault: Fault, sandbox: &Sandbox, server: &Mutex<Servers>) -> Result<()> {
    if !matches!(fault, Fault::Kill | Fault::Remove | Fault::Pause | Fault::RemoveByForce) {
        return server.lock().await.suffer(fault).await;
    }
    let label = format!("lifeboat.runtime={}", sandbox.runtime_id);
    eventually(&format!("runtime {} has a container for {fault:?}", sandbox.runtime_id), async || {
        if kubernetes::selected() { strike_pod(fault, &label).await } else { strike_container(fault, &label).await }
    })
    .await
}

async fn strike_container(fault: Fault, label: &str) -> Result<bool> {
    let command: &[&str] = match fault {
        Fault::Kill => &["kill"],
        Fault::Pause => &["pause"],
        _ => &["rm", "--force"],
    };
    let container =
        docker(&["ps", "--quiet", "--filter", &format!("label={label}"), "--filter", "status=running"]).await?;
    Ok(!container.is_empty() && docker(&[command, &[&container]].concat()).await.map(|_| true)?)
}

async fn strike_pod(fault: Fault, label: &str) -> Result<bool> {
    let pods = kubernetes::get(&["pods", "--selector", label, "--field-selector=status.phase=Running"]).await?;
    let Some(pod) = list(&pods, "items").iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_null()) else {
        return Ok(false);
    };
    let how = match fault {
        Fault::Kill => return kubernetes::signal_container(pod, "KILL").await.map(|()| true),
        Fault::RemoveByForce => "--force",
        _ => "--wait=false",
    };
    kubectl(&["delete", "pod", text(&pod["metadata"], "name"), how]).await.map(|_| true)
}

/// The sleeps keep each action under way for a while, both before and after its effect.
fn append(line: usize) -> Value {
    let script = format!("sleep 0.02; echo {line} >> lines; sleep 0.02");
    match line % 2 {
        0 => json!({"kind": "run", "command": script}),
        _ => json!({"kind": "exec", "argv": ["sh", "-c", script]}),
    }
}

/// What the caller was told, which is null when recovery gave up. It resends, as a careful client does.
async fn send(sandbox: &Sandbox, apis: &[Api], line: usize) -> Result<Value> {
    let mut turns = apis.iter().cycle().skip(line / 2);
    let call = async || {
        let sandbox = Sandbox { api: turns.next().context("no server")?.clone(), ..sandbox.clone() };
        let request = sandbox.action(&append(line)).header("idempotency-key", line);
        let reply = if apis.len() == 1 { request } else { request.timeout(FAILOVER) }.reply().await?;
        Ok(Some(reply).filter(|reply| !matches!(text(&reply.json(), "code"), "shutting_down" | "replica_lost")))
    };
    let reply = eventually_some(&format!("line {line} of {} is answered", sandbox.path), call).await?;
    if reply.json()["code"] == "runtime_disconnected" { Ok(Value::Null) } else { reply.expect(200) }
}

async fn audit(sandbox: &Sandbox, answers: &[Value], tally: &mut BTreeMap<String, usize>) -> Result<()> {
    let mut written = vec![0; answers.len()];
    let file = eventually_some("the lines can be read", async || {
        Ok(Some(sandbox.download("lines").await?).filter(|reply| reply.status == 200))
    });
    for line in file.await?.text().lines() {
        let number: usize = line.parse().with_context(|| format!("a torn line: {line:?}"))?;
        *written.get_mut(number).with_context(|| format!("line {number} was never asked for"))? += 1;
    }
    let log = sandbox.log().await?;
    ensure!(log.iter().zip(1..).all(|(event, seq)| event["seq"] == seq), "the log has a gap");
    let of_kind = |kind| log.iter().filter(|event| event["kind"] == kind).collect::<Vec<_>>();
    let (actions, outcomes) = (of_kind("action"), of_kind("observation"));
    let counts = [answers.len(), actions.len(), outcomes.len()];
    ensure!(counts == [answers.len(); 3], "sent, logged and ended actions differ: {counts:?}");

    for (line, (answer, times)) in answers.iter().zip(written).enumerate() {
        let outcome = &outcomes[line]["observation"];
        ensure!(outcome["action_id"] == actions[line]["action_id"], "line {line} has another action's outcome");
        ensure!(answer.is_null() || answer == outcome, "line {line}: the caller got {answer}, the log has {outcome}");
        match (text(outcome, "status"), times) {
            ("completed", 1) if outcome["exit_code"] == 0 && !answer.is_null() => {}
            ("interrupted", 0 | 1) => {}
            _ => bail!("line {line} was written {times} times, and its outcome is {outcome}"),
        }
        *tally.entry(format!("actions {}", text(outcome, "status"))).or_default() += 1;
    }
    for recovery in of_kind("recovery") {
        *tally.entry(format!("recoveries by {}", text(recovery, "method"))).or_default() += 1;
    }
    *tally.entry("recoveries exhausted".into()).or_default() += of_kind("error").len();
    Ok(())
}

async fn chaos(seed: u64, options: &Options, server: &Mutex<Servers>) -> Result<BTreeMap<String, usize>> {
    let apis: Vec<_> = server.lock().await.all().iter().map(|server| server.api.clone()).collect();
    let (api, plans) = (&apis[0], plan(seed, options));
    let sandboxes = try_join_all(plans.iter().map(|_| api.conversation(json!({})))).await?;
    let inflicted = Cell::new(0_usize);
    let faults = try_join_all(sandboxes.iter().zip(&plans).map(async |(sandbox, plan)| {
        for &(pause, fault) in plan {
            sleep(pause).await;
            inflict(fault, sandbox, server).await?;
            inflicted.set(inflicted.get() + 1);
            if inflicted.get().is_multiple_of(PROGRESS_EVERY) {
                eprintln!("{} faults", inflicted.get());
            }
        }
        anyhow::Ok(())
    }));
    let streams = try_join_all(sandboxes.iter().map(async |sandbox| {
        let mut answers = Vec::new();
        loop {
            let calm = inflicted.get() == options.faults;
            let answer = send(sandbox, &apis, answers.len()).await?;
            let works_again = calm && answer["status"] == "completed";
            answers.push(answer);
            if works_again {
                return Ok(answers);
            }
        }
    }));
    let (_, answers) = tokio::try_join!(faults, streams)?;

    let mut tally = BTreeMap::new();
    for (_, fault) in plans.concat() {
        *tally.entry(format!("faults: {fault:?}")).or_default() += 1;
    }
    for (sandbox, answers) in sandboxes.iter().zip(answers) {
        audit(sandbox, &answers, &mut tally).await.with_context(|| format!("in runtime {}", sandbox.runtime_id))?;
        api.delete(&sandbox.path).await?.ok()?;
    }
    let label = format!("lifeboat.instance={}", server.lock().await.all()[0].instance);
    eventually("nothing is left in the engine", async || {
        let left = if kubernetes::selected() {
            json!(kubernetes::labelled(&label).await?)
        } else {
            json!(docker::labelled(&label)?)
        };
        ensure!(left == json!([]), "leaked: {left}");
        Ok(true)
    })
    .await?;
    Ok(tally)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (options, started) = (Options::parse(), Instant::now());
    let seed = options.seed.unwrap_or_else(rand::random);
    println!("Seed {seed}: {} faults on {} runtimes", options.faults, options.runtimes);
    let settings = TestServer::builder().engine(if kubernetes::selected() { "kubernetes" } else { "docker" });
    let server = Mutex::new(match options.replicas {
        true => Servers::Two(Replicas::start(settings.env("LIFEBOAT_LEASE_SECONDS", 3)).await?.into()),
        false => Servers::One(settings.start().await?.into()),
    });
    let outcome = tokio::select! {
        outcome = chaos(seed, &options, &server) => outcome,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    };
    let server = server.into_inner();
    for (what, count) in
        outcome.inspect_err(|_| server.all().iter().for_each(|server| eprintln!("{}", server.output())))?
    {
        println!("{count:>8}  {what}");
    }
    let seconds = started.elapsed().as_secs();
    println!(
        "Passed in {seconds} s: no completed line lost, none doubled, one outcome for each action, nothing leaked."
    );
    Ok(())
}
