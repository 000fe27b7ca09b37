use std::{fs, path::Path, time::Duration};

use futures::StreamExt;
use lifeboat_protocol::{
    Action, Code,
    message::{FromGuest, Plan, Start, ToGuest},
    observation::Cause,
    state::{Network, RuntimeSpec},
};
use lifeboat_runtime::engine::{
    ContainerState, Engine, Owner,
    local::{HOST_IMAGE, Local},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{Sandbox, new_id, options, tidily};

/// Its root is too long for a socket's path.
fn engine() -> (Local, tempfile::TempDir) {
    let root = tempfile::tempdir().unwrap();
    (Local::new(options(), root.path().join("long ".repeat(30))).unwrap(), root)
}

fn pid_in(file: impl AsRef<Path>) -> Pid {
    Pid::from_raw(fs::read_to_string(file).unwrap().trim().parse().unwrap()).unwrap()
}

fn lives(pid: Pid) -> bool {
    fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).is_ok_and(|arguments| !arguments.is_empty())
}

async fn run(sandbox: &Sandbox<'_>, script: &str) {
    let (mut link, _) = sandbox.greet().await;
    let action = Action::from_json(json!({"kind": "exec", "argv": ["sh", "-c", script]})).unwrap();
    let start = Start { id: new_id(), attempt: 1, term: 0, scope: None, action, plan: Plan::default() };
    link.send(ToGuest::Start(Box::new(start))).await;
    while !matches!(link.receive().await, FromGuest::Finished(_)) {}
}

async fn reaches(sandbox: &Sandbox<'_>, state: ContainerState) {
    while sandbox.engine.inspect(&sandbox.container).await.unwrap() != state {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn a_guest_stops_dies_and_restarts_as_a_container_does() {
    let (engine, _root) = engine();
    tidily(&engine, async {
        let sandbox = Sandbox::new(&engine, HOST_IMAGE, RuntimeSpec::default()).await;
        let workspace = Path::new(&sandbox.layout.working_dir);
        run(&sandbox, "env > env; sleep 600 >/dev/null 2>&1 & echo $! > orphan").await;
        assert!(!fs::read_to_string(workspace.join("env")).unwrap().contains("CARGO_"));

        let guest = pid_in(&sandbox.container);
        let orphan = pid_in(workspace.join("orphan"));
        let mut alarms = engine.alarms();
        kill_process(guest, Signal::STOP).unwrap();
        assert_eq!(alarms.next().await, Some(sandbox.id));
        assert_eq!(engine.inspect(&sandbox.container).await.unwrap(), ContainerState::Paused);
        engine.unpause(&sandbox.container).await.unwrap();
        let (_, before) = sandbox.greet().await;

        kill_process(guest, Signal::KILL).unwrap();
        reaches(&sandbox, ContainerState::Stopped(Cause::Killed)).await;
        sandbox.start().await;
        assert!(!lives(orphan));
        assert_ne!(sandbox.greet().await.1.life, before.life);
    })
    .await;
}

#[tokio::test]
async fn another_programs_pid_and_a_callers_folder_are_left_alone() {
    let (engine, root) = engine();
    tidily(&engine, async {
        let theirs = root.path().join("theirs");
        let spec = RuntimeSpec { working_dir: theirs.to_str().map(Into::into), ..Default::default() };
        let sandbox = Sandbox::new(&engine, HOST_IMAGE, spec).await;
        engine.kill(&sandbox.container).await.unwrap();
        let mut bystander = tokio::process::Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
        fs::write(&sandbox.container, bystander.id().unwrap().to_string()).unwrap();
        assert_eq!(engine.inspect(&sandbox.container).await.unwrap(), ContainerState::Stopped(Cause::Killed));

        engine.remove(Owner::Runtime(sandbox.id)).await.unwrap();
        assert_eq!(engine.inspect(&sandbox.container).await.unwrap(), ContainerState::Gone);
        assert!(theirs.is_dir() && bystander.try_wait().unwrap().is_none());
    })
    .await;
}

#[tokio::test]
async fn limits_are_refused_by_name() {
    let (engine, _root) = engine();
    let spec = RuntimeSpec { memory_mb: Some(64), network: Network::None, ..Default::default() };
    let error = engine.prepare(new_id(), HOST_IMAGE, &spec).await.unwrap_err();
    assert_eq!(error.code, Code::Unsupported);
    assert!(error.detail.starts_with("memory_mb, network: "), "{error}");
}
