use std::{collections::BTreeMap, process::Command, sync::Once};

use futures::{StreamExt, future::join_all};
use lifeboat_docker::{DEFAULT_PROJECT_ADDRESSES, Docker};
use lifeboat_protocol::{Code, observation::Cause, state::RuntimeSpec};
use lifeboat_runtime::engine::{Build, BuildOptions, ContainerState, DEFAULT_IMAGE, Engine, Images, Owner};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::mpsc,
};

use crate::{Sandbox, new_id, options, tidily};

const BUSYBOX: &str = "lifeboat-test/busybox";
const NONROOT: &str = "lifeboat-test/nonroot";

fn build_images() {
    static BUILT: Once = Once::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/images/build");
    BUILT.call_once(|| assert!(Command::new(script).status().unwrap().success()));
}

fn engine() -> Docker {
    build_images();
    Docker::new(options(), Default::default(), DEFAULT_PROJECT_ADDRESSES).unwrap()
}

fn docker(arguments: &[&str]) -> String {
    let output = Command::new("docker").args(arguments).output().unwrap();
    assert!(output.status.success(), "docker {arguments:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

fn sh(sandbox: &Sandbox<'_>, script: &str) -> String {
    docker(&["exec", &sandbox.container, "sh", "-ec", script])
}

async fn state(sandbox: &Sandbox<'_>) -> ContainerState {
    sandbox.engine.inspect(&sandbox.container).await.unwrap()
}

#[tokio::test]
async fn a_container_is_confined_and_its_guest_outlives_a_link() {
    let engine = engine();
    tidily(&engine, async {
        let spec = RuntimeSpec {
            env: [("TOKEN".into(), "hidden-value".into())].into(),
            labels: [("lifeboat.runtime".into(), "forged".into()), ("team".into(), "a".into())].into(),
            persist: vec!["/opt".into()],
            memory_mb: Some(64),
            cpus: Some(1000.0),
            read_only: true,
            ..Default::default()
        };
        let sandbox = Sandbox::new(&engine, NONROOT, spec).await;
        assert_eq!(sandbox.layout.kept_paths, ["/app", "/data", "/opt", "/workspace"]);
        assert_eq!(sandbox.layout.new_paths, ["/workspace"]);
        let format = "{{index .Config.Labels \"lifeboat.runtime\"}} {{.Config.Labels.team}} \
            {{with .HostConfig}}{{.LogConfig.Type}} {{.MemorySwap}} {{.PidsLimit}} {{.SecurityOpt}}{{end}}";
        let settings = docker(&["inspect", "--format", format, &sandbox.container]);
        assert_eq!(settings, format!("{} a none 67108864 2048 [no-new-privileges]", sandbox.id));
        assert!(!docker(&["inspect", &sandbox.container]).contains("hidden-value"));
        let script =
            "for d in / /.lifeboat/bin /tmp /app; do touch $d/x 2>/dev/null && echo $d; done; cat /app/hello.txt";
        assert_eq!(sh(&sandbox, script), "/tmp\n/app\nfrom the image");

        let (link, first) = sandbox.greet().await;
        drop(link);
        assert_eq!(sandbox.greet().await.1.life, first.life);
        let (_, second) = sandbox.greet_on(engine.attach_fallback(&sandbox.container).await.unwrap()).await;
        assert_eq!(second.epoch, first.epoch);
    })
    .await;
}

#[tokio::test]
async fn only_the_guests_own_death_for_memory_is_an_oom() {
    const HOG: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";
    let engine = engine();
    tidily(&engine, async {
        let sandbox = Sandbox::new(&engine, BUSYBOX, RuntimeSpec { memory_mb: Some(32), ..Default::default() }).await;
        let mut alarms = engine.alarms();
        assert_eq!(sh(&sandbox, &format!("{HOG} || echo $?")), "137");
        docker(&["pause", &sandbox.container]);
        assert_eq!((alarms.next().await, state(&sandbox).await), (Some(sandbox.id), ContainerState::Paused));
        engine.kill(&sandbox.container).await.unwrap();
        assert_eq!(state(&sandbox).await, ContainerState::Stopped(Cause::Killed));
        assert_eq!(engine.attach(&sandbox.container).await.err().unwrap().code, Code::Conflict);

        sandbox.start().await;
        sandbox.greet().await;
        docker(&["exec", "-d", &sandbox.container, "sh", "-c", &format!("echo 1000 >/proc/1/oom_score_adj; {HOG}")]);
        docker(&["wait", &sandbox.container]);
        assert_eq!(state(&sandbox).await, ContainerState::Stopped(Cause::Oom));

        docker(&["rm", &sandbox.container]);
        assert_eq!(state(&sandbox).await, ContainerState::Gone);
        assert_eq!(engine.start(&sandbox.container).await.unwrap_err().code, Code::NotFound);
        engine.kill(&sandbox.container).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_committed_root_outlives_its_container_and_goes_with_its_runtime() {
    let engine = engine();
    tidily(&engine, async {
        let mut sandbox = Sandbox::new(&engine, BUSYBOX, RuntimeSpec::default()).await;
        sh(&sandbox, "echo outside >/installed; echo inside >/workspace/note");
        let image = engine.commit(sandbox.id, &sandbox.container).await.unwrap();
        assert!(!sandbox.replace(&image).await);
        sandbox.start().await;
        assert_eq!(sh(&sandbox, "cat /installed /workspace/note"), "outside\ninside");

        let label = format!("label=lifeboat.runtime={}", sandbox.id);
        docker(&["rm", "-f", &sandbox.container]);
        for volume in docker(&["volume", "ls", "-qf", &label]).lines() {
            docker(&["volume", "rm", volume]);
        }
        assert!(sandbox.replace(&image).await);
        engine.remove(Owner::Runtime(sandbox.id)).await.unwrap();
        assert_eq!(docker(&["images", "-aqf", &label]) + &docker(&["volume", "ls", "-qf", &label]), "");
    })
    .await;
}

#[tokio::test]
async fn a_hundred_callers_share_one_build() {
    let engine = engine();
    let folder = tempfile::tempdir().unwrap();
    let context = folder.path().join("context.tgz");
    let recipe = format!(
        "FROM {BUSYBOX}\nARG WORD\nRUN echo said $WORD; echo ran $(cat /proc/sys/kernel/random/uuid); test $WORD != fail\n"
    );
    std::fs::write(folder.path().join("Recipe"), recipe).unwrap();
    assert!(
        Command::new("tar").args(["czf", "context.tgz", "./Recipe"]).current_dir(&folder).status().unwrap().success()
    );
    let build = async |word: &str| {
        let args = BTreeMap::from([("WORD".into(), word.into())]);
        let options = BuildOptions { dockerfile: "Recipe".into(), args, ..BuildOptions::default() };
        let (progress, mut lines) = mpsc::channel(100);
        let image = engine.build(Build { context: &context, options: &options, is_forced: false }, progress).await;
        (image, std::iter::from_fn(|| lines.try_recv().ok()).collect::<Vec<_>>())
    };

    let word = new_id::<uuid::Uuid>().to_string();
    let (images, lines): (Vec<_>, Vec<_>) = join_all((0..100).map(|_| build(&word))).await.into_iter().unzip();
    let image = images[0].clone().unwrap();
    let again = build(&word).await;
    let info = engine.has_image(&image).await.unwrap();
    docker(&["rmi", &image]);
    assert_eq!(images, vec![Ok(image.clone()); 100]);
    assert_eq!(again, (Ok(image.clone()), Vec::new()));
    assert!(info.is_some_and(|info| info.size > 0 && info.created.is_some()));
    let mut steps: Vec<_> = lines.concat().into_iter().filter(|line| line.starts_with("ran ")).collect();
    steps.sort();
    steps.dedup();
    assert_eq!(steps.len(), 1, "{steps:?}");
    assert!(lines.concat().contains(&format!("said {word}")));

    let error = build("fail").await.0.unwrap_err();
    assert!(error.code == Code::EngineRefused && error.detail.contains("said fail"), "{error}");
}

#[tokio::test]
async fn without_a_registry_a_stand_in_works_and_a_missing_one_is_named() {
    let (engine, socket) = engine_behind_proxy();
    let (pulled, mut pulls) = mpsc::unbounded_channel();
    proxy(&socket, move |request| {
        if request.contains("fromImage=") {
            pulled.send(()).unwrap();
            return Some(500);
        }
        request.contains(DEFAULT_IMAGE).then_some(404)
    });
    tidily(&engine, async {
        let stand_in = engine.default_image(None).await.unwrap();
        assert!(stand_in.contains("host-tools"), "{stand_in}");
        let sandbox = Sandbox::new(&engine, &stand_in, RuntimeSpec::default()).await;
        assert_eq!(sh(&sandbox, "bash -c 'seq 3 | sort -r | head -1; whoami'"), "3\nroot");
        assert_eq!(sandbox.greet().await.1.fault, None);
        assert_eq!(engine.default_image(None).await.unwrap(), stand_in);
        assert_eq!(std::iter::from_fn(|| pulls.try_recv().ok()).count(), 1);
        for name in [DEFAULT_IMAGE, "lifeboat-test/absent", "Not/A/Name"] {
            let error = engine.prepare(new_id(), name, &RuntimeSpec::default()).await.unwrap_err();
            assert!(error.code == Code::ImageUnavailable && error.detail.contains(name), "{error}");
        }
    })
    .await;
}

#[tokio::test]
async fn an_engine_may_come_up_late_and_falter_after_a_start() {
    let (engine, socket) = engine_behind_proxy();
    let error = engine.prepare(new_id(), BUSYBOX, &RuntimeSpec::default()).await.unwrap_err();
    assert!(error.code == Code::EngineUnavailable && error.detail.contains("engine.sock"), "{error}");

    let mut pending = Vec::new();
    let (refused, mut refusals) = mpsc::unbounded_channel();
    proxy(&socket, move |request| {
        let status = request.contains("/containers/").then(|| pending.pop()).flatten();
        if request.contains("/start") {
            pending = vec![503, 404];
        }
        status.inspect(|status| refused.send(*status).unwrap())
    });
    tidily(&engine, async {
        Sandbox::new(&engine, BUSYBOX, RuntimeSpec::default()).await.greet().await;
        assert_eq!([refusals.try_recv(), refusals.try_recv()], [Ok(404), Ok(503)]);
    })
    .await;
}

const SOCKET: &str = "engine.sock";

/// Nothing listens until `proxy` is called.
fn engine_behind_proxy() -> (Docker, TempDir) {
    build_images();
    let folder = tempfile::tempdir().unwrap();
    (
        Docker::at(
            Some(format!("unix://{}", folder.path().join(SOCKET).display())),
            options(),
            Default::default(),
            DEFAULT_PROJECT_ADDRESSES,
        )
        .unwrap(),
        folder,
    )
}

/// Passes each request to the engine, unless `refuse` answers its first line with a status.
fn proxy(folder: &TempDir, mut refuse: impl FnMut(&str) -> Option<u16> + Send + 'static) {
    let host = std::env::var("DOCKER_HOST").unwrap_or_else(|_| "unix:///var/run/docker.sock".into());
    let listener = UnixListener::bind(folder.path().join(SOCKET)).unwrap();
    tokio::spawn(async move {
        loop {
            let mut client = BufReader::new(listener.accept().await.unwrap().0);
            let mut request = String::new();
            client.read_line(&mut request).await.unwrap();
            if let Some(status) = refuse(&request) {
                let answer = format!("HTTP/1.1 {status} No\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
                client.write_all(answer.as_bytes()).await.unwrap();
                let _ = client.read_to_end(&mut Vec::new()).await;
                continue;
            }
            let mut engine = UnixStream::connect(host.trim_start_matches("unix://")).await.unwrap();
            engine.write_all(request.as_bytes()).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut engine).await });
        }
    });
}
