//! What the file history costs, and how quickly it saves, rewinds and forks.

use std::time::Duration;

use anyhow::ensure;
use lifeboat_tests::{
    Result, Sandbox, TestServer,
    docker::{DEBIAN, Sweeper, docker},
    json,
    process::{megabytes, megabytes_in},
    text,
};
use tokio::time::sleep;

use crate::{
    containers::{ROUNDS, create_and_run, docker_run},
    measure::{PRIVATE, echo, median, medians, timed},
    row::{Figure, Row, Target},
};

const ECHOES: usize = 500;
/// Each server has its turn this often, so that a change in the machine's load meets all alike.
const ECHO_TURNS: usize = 5;
const MANY_FILES: &str = "for d in $(seq 200); do mkdir $d; for f in $(seq 100); do echo $d $f > $d/$f; done; done";
const THINKING: Duration = Duration::from_secs(2);
const TASK_STEPS: usize = 50;

async fn with_and_without() -> Result<(TestServer, TestServer)> {
    Ok((
        TestServer::docker().start().await?,
        TestServer::docker().env("LIFEBOAT_HISTORY_ENABLED", false).start().await?,
    ))
}

/// Asks often, as the wait is on the clock.
async fn saved(sandbox: &Sandbox) -> Result<()> {
    while sandbox.runtime().await?["unsaved_actions"] != 0 {
        sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

pub async fn echoes() -> Result<Vec<Row>> {
    let (on, off) = with_and_without().await?;
    let without = off.conversation(json!({})).await?;
    let empty = on.conversation(json!({})).await?;
    let full = on.conversation(json!({})).await?;
    full.step(MANY_FILES).await?;
    let [without, empty, full] = medians(ECHO_TURNS, async || {
        let mut times = [median(ECHOES, async || echo(&without).await).await?; 3];
        for (time, sandbox) in times[1..].iter_mut().zip([&empty, &full]) {
            *time = median(ECHOES, async || echo(sandbox).await).await?;
            saved(sandbox).await?;
        }
        Ok(times)
    })
    .await?;
    Ok(vec![
        Row::new("`echo` with the history on, p50", Target::Within(1.1), empty).beside("history off", without),
        Row::new("The same with 20,000 files", Target::Within(1.25), full).beside("no files", empty),
    ])
}

pub async fn save_and_rewind() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let before = sandbox.step(&format!("{MANY_FILES}; echo 42 > answer")).await?;
    let [save, find] = medians(ROUNDS, async || {
        sandbox.sh("echo more >> 100/50").await?;
        let save = timed(saved(&sandbox)).await?;
        // As a search for changes must, it looks at each file's times.
        let find = timed(sandbox.sh("find . -cnewer answer > /dev/null")).await?;
        saved(&sandbox).await.map(|()| [save, find])
    })
    .await?;
    sandbox.rewind(json!({"action_id": before})).await?.ok()?;

    let small = server.conversation(json!({})).await?;
    let before = small.step("echo 42 > answer").await?;
    let [rewind, engine] = medians(ROUNDS, async || {
        small.step("echo 41 > answer").await?;
        let rewind = timed(async { small.rewind(json!({"action_id": before})).await?.ok() }).await?;
        ensure!(small.sh("cat answer").await? == "42", "the edit was not taken back");
        Ok([rewind, docker_run().await?])
    })
    .await?;
    Ok(vec![
        Row::new("From the answer to saved, one file changed of 20,000", Target::Within(2.0), save)
            .beside("`find -cnewer`", find),
        Row::new("Rewinding one edit", Target::Within(0.25), rewind).beside("`docker run`", engine).headline(),
    ])
}

/// Installs of a thousand files each, builds, edits and reads, with nothing from the network.
fn task_step(number: usize) -> String {
    match number % 10 {
        0 => format!("cp -r /usr/lib/python3/dist-packages /opt/site{number}; cp -r /usr/lib/python3.* lib{number}"),
        1 | 6 => format!("python3 -m compileall -fq lib{}/{{json,email,asyncio}}", number / 10 * 10),
        2 | 4 | 8 => format!("echo '# {number}' >> lib0/json/tool.py"),
        _ => "grep -rl import lib0/email | wc -l".to_owned(),
    }
}

pub async fn task() -> Result<Vec<Row>> {
    let (on, off) = with_and_without().await?;
    let work = async |server: &TestServer| {
        let sandbox = server.conversation(json!({})).await?;
        timed(async {
            for number in 0..TASK_STEPS {
                sleep(THINKING).await;
                sandbox.sh(&task_step(number)).await?;
            }
            Ok(())
        })
        .await
    };
    let without = work(&off).await?;
    let name = format!("A task of {TASK_STEPS} steps with installs and builds, and a model that takes 2 s");
    Ok(vec![Row::new(name, Target::Within(1.02), work(&on).await?).beside("history off", without)])
}

pub async fn fork() -> Result<Vec<Row>> {
    let sweeper = Sweeper::unique();
    let server = TestServer::docker().start().await?;
    let fill = "mkdir /app; for n in $(seq 2000); do head -c 100000 /dev/urandom > /app/$n; done";
    let holder = docker(&["run", "--detach", "--label", &sweeper.label, DEBIAN, "bash", "-c", fill]).await?;
    docker(&["wait", &holder]).await?;
    let image = docker(&["commit", "--change", "WORKDIR /app", &holder]).await?;
    let parent = server.runtime(json!({"image": image, "keep_working_dir": false})).await?;
    let from = json!({"from": {"runtime_id": parent.id, "action_id": parent.step("echo 42 > answer").await?}});
    let [ours, engine] =
        medians(ROUNDS, async || Ok([create_and_run(&server, from.clone(), "cat answer").await?, docker_run().await?]))
            .await?;
    let fork = server.runtime(from).await?;
    let size = docker(&["inspect", "--size", "--format", "{{.SizeRw}}", &fork.container().await?]).await?;
    ensure!(
        !text(&fork.run("cat /proc/mounts").await?, "output").contains(" /app "),
        "the working directory is a mount"
    );
    Ok(vec![
        Row::new("Fork with a 200 MB working directory, not kept", Target::Within(1.3), ours)
            .beside("`docker run`", engine),
        Row::new("What that fork copies", Target::Under(1.0), Figure::megabytes(size.parse::<f64>()? / 1e6)),
    ])
}

pub async fn memory() -> Result<Vec<Row>> {
    let server = TestServer::docker().start().await?;
    let sandbox = server.conversation(json!({})).await?;
    let container = sandbox.container().await?;
    let write = json!({"kind": "exec", "argv": ["sh", "-c", "head -c 2000000000 /dev/urandom > big"], "timeout": 600});
    let mut peaks = [0.0_f64; 2];
    let watch = async {
        loop {
            let mut guest = 0.0;
            for line in docker(&["top", &container, "-o", "pid,args"])
                .await?
                .lines()
                .filter(|line| line.contains("/.lifeboat/"))
            {
                let status = std::fs::read_to_string(format!(
                    "/proc/{}/status",
                    line.split_whitespace().next().unwrap_or_default()
                ));
                guest += status.map_or(0.0, |status| megabytes_in(&status, PRIVATE).unwrap_or(0.0));
            }
            peaks = [peaks[0].max(guest), peaks[1].max(megabytes(server.pid(), PRIVATE)?)];
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        failed = watch => return failed,
        saved = async { sandbox.act(write).await.and(sandbox.saved().await) } => saved?,
    }
    ensure!(sandbox.runtime().await?["history_bytes"].as_f64() >= Some(2e9), "the file was not saved");
    Ok(vec![
        Row::new("Saving 2 GB: the guest's peak private memory", Target::Under(20.0), Figure::megabytes(peaks[0])),
        Row::new("The server's", Target::Under(150.0), Figure::megabytes(peaks[1])),
    ])
}
