//! The real server, as a child process with a directory, a port and a key of its own, or deployed in the cluster.

use std::{
    collections::BTreeMap,
    fs::File,
    ops::Deref,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{
    Api, binary,
    deployment::Deployment,
    docker::{self, Sweeper},
    eventually_some, kubernetes, output, text,
};

const LISTENING: &str = "Lifeboat is listening on ";
/// Variables of the user's that would change what the server does.
const SETTINGS: [&str; 5] = ["LIFEBOAT_", "OPENHANDS_", "OH_", "SESSION_API_KEY", "SANDBOX_"];
const NO_PROCESS: &str = "a deployed server has no process here; start one with `TestServer::builder`";
const SHOWN_LOG_LINES: usize = 60;

/// The binary, to be run in `directory`, with none of the user's own settings.
pub fn lifeboat(directory: &Path) -> Command {
    without_settings(&binary(), directory)
}

fn without_settings(program: &Path, directory: &Path) -> Command {
    let mut command = Command::new(program);
    let names = std::env::vars_os().map(|(name, _)| name);
    for name in names.filter(|name| SETTINGS.iter().any(|start| name.to_string_lossy().starts_with(start))) {
        command.env_remove(name);
    }
    command.current_dir(directory).env("NO_COLOR", "1").stdin(Stdio::null());
    command
}

/// How to start a server. By default it uses Docker with the Debian test image, or without Docker the local engine.
#[derive(Debug, Clone)]
pub struct Builder {
    program: PathBuf,
    env: BTreeMap<String, String>,
    flags: Vec<String>,
    wrapper: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
}

impl Builder {
    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    /// Takes back a default: `LIFEBOAT_API_KEY`, `LIFEBOAT_IMAGE`, `LIFEBOAT_ENGINE`, `LIFEBOAT_PORT` or
    /// `LIFEBOAT_DATA_DIR`.
    pub fn unset(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    /// Another program than the one under test, such as an earlier release.
    pub fn program(self, program: PathBuf) -> Self {
        Self { program, ..self }
    }

    pub fn engine(self, name: &str) -> Self {
        self.env("LIFEBOAT_ENGINE", name)
    }

    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// Starts the server through a program that becomes it, such as `nsenter`.
    pub fn through(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(|&word| word.to_owned()).collect();
        self
    }

    /// A file, such as `.env`, in the directory where the server starts.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), content.into()));
        self
    }

    /// The TOML file.
    pub fn config(self, toml: impl Into<Vec<u8>>) -> Self {
        self.file("settings.toml", toml).flags(&["--config", "settings.toml"])
    }

    /// Returns once the server listens.
    pub async fn start(self) -> Result<TestServer> {
        let mut server = self.spawn()?;
        server.until_listening().await?;
        Ok(server)
    }

    /// What a server that must refuse to start prints.
    pub async fn refusal(self) -> Result<String> {
        let mut server = self.spawn()?;
        ensure!(server.until_listening().await.is_err(), "the server started");
        let status = server.exit().await?;
        ensure!(matches!(status.code(), Some(1 | 2)), "the server ended with {status}");
        Ok(server.output())
    }

    fn spawn(self) -> Result<TestServer> {
        if self.uses_docker() {
            docker::ensure_images()?;
        } else if kubernetes::selected() {
            kubernetes::ensure_own_cluster()?;
        }
        let directory = tempfile::Builder::new().prefix("lifeboat-").tempdir()?;
        for (name, content) in &self.files {
            std::fs::write(directory.path().join(name), content)?;
        }
        let api = Api::new("", self.env.get("LIFEBOAT_API_KEY").cloned().unwrap_or_default())?;
        let host = Host::Process(self.launch(directory.path())?);
        Ok(TestServer {
            api,
            instance: String::new(),
            settings: self,
            host,
            starts: 0,
            sweepers: Vec::new(),
            directory,
        })
    }

    fn launch(&self, directory: &Path) -> Result<Child> {
        let log = File::options().create(true).append(true).open(directory.join("server.log"))?;
        let mut command = without_settings(self.wrapper.first().map_or(self.program.as_path(), Path::new), directory);
        if let [_, arguments @ ..] = &self.wrapper[..] {
            command.args(arguments).arg(&self.program);
        }
        command.arg("serve").args(&self.flags).envs(&self.env).stdout(log.try_clone()?).stderr(log);
        command.spawn().with_context(|| format!("cannot run {}; `tests/run` builds it", self.program.display()))
    }

    fn uses_docker(&self) -> bool {
        self.env.get("LIFEBOAT_ENGINE").is_none_or(|engine| engine == "docker") && docker::available()
    }
}

/// Dereferences to an [`Api`] with the server's key. Dropping it removes all that the server made, and prints the end
/// of its log, which the test runner shows if the test failed.
pub struct TestServer {
    pub api: Api,
    /// The value of the label `lifeboat.instance`.
    pub instance: String,
    settings: Builder,
    host: Host,
    starts: usize,
    sweepers: Vec<Sweeper>,
    directory: TempDir,
}

enum Host {
    Process(Child),
    Cluster(Deployment),
}

impl TestServer {
    pub fn builder() -> Builder {
        Builder { program: binary(), env: BTreeMap::new(), flags: Vec::new(), wrapper: Vec::new(), files: Vec::new() }
            .env("LIFEBOAT_API_KEY", uuid::Uuid::new_v4().simple())
            .env("LIFEBOAT_PORT", 0)
            .env("LIFEBOAT_DATA_DIR", "data")
            .env("LIFEBOAT_IMAGE", docker::DEBIAN)
            .env("LIFEBOAT_KUBERNETES_IMAGE_PULL_POLICY", "Never")
            .engine(match docker::available() {
                true => "docker",
                false if kubernetes::selected() => "kubernetes",
                false => "local",
            })
    }

    /// Never falls back to the local engine: for whatever must not run outside a container.
    pub fn docker() -> Builder {
        Self::builder().engine("docker")
    }

    /// With the default settings. In the cluster it is the server from the manifests, so a test that needs the
    /// server's process, port or files starts it with `builder`.
    pub async fn start() -> Result<Self> {
        if !kubernetes::selected() {
            return Self::builder().start().await;
        }
        let deployment = Deployment::take().await?;
        let api = deployment.api.clone();
        let instance = text(&api.get("/health").await?.ok()?, "instance").to_owned();
        let host = Host::Cluster(deployment);
        let directory = tempfile::tempdir()?;
        Ok(Self { api, instance, settings: Self::builder(), host, starts: 0, sweepers: Vec::new(), directory })
    }

    /// The same on Docker or in the cluster, but never on the local engine.
    pub async fn with_containers() -> Result<Self> {
        if kubernetes::selected() { Self::start().await } else { Self::docker().start().await }
    }

    /// Where the server was started.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory().join("data")
    }

    pub fn pid(&self) -> u32 {
        let Host::Process(child) = &self.host else { unreachable!("{NO_PROCESS}") };
        child.id()
    }

    fn child(&mut self) -> Result<&mut Child> {
        let Host::Process(child) = &mut self.host else { bail!(NO_PROCESS) };
        Ok(child)
    }

    pub fn port(&self) -> &str {
        self.api.url.rsplit(':').next().unwrap_or_default()
    }

    /// All that the server has printed, over all its starts.
    pub fn output(&self) -> String {
        if let Host::Cluster(deployment) = &self.host {
            return deployment.output();
        }
        String::from_utf8_lossy(&std::fs::read(self.directory().join("server.log")).unwrap_or_default()).into_owned()
    }

    /// `kill -9`.
    pub async fn kill(&mut self) -> Result<()> {
        match &mut self.host {
            Host::Process(child) => child.kill()?,
            Host::Cluster(deployment) => return deployment.kill().await,
        }
        self.exit().await.map(drop)
    }

    /// Sends SIGTERM, and waits for the end.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        ensure!(self.child()?.try_wait()?.is_none(), "the server had already ended");
        kill_process(Pid::from_child(self.child()?), Signal::TERM)?;
        self.exit().await
    }

    /// Kills the server if it runs, and starts it again on the same port and store.
    pub async fn restart(&mut self) -> Result<()> {
        let Host::Cluster(deployment) = &mut self.host else { return self.restart_with(|settings| settings).await };
        deployment.kill().await?;
        deployment.start_again().await
    }

    pub async fn restart_with(&mut self, change: impl FnOnce(Builder) -> Builder) -> Result<()> {
        self.child()?.kill()?;
        self.exit().await?;
        self.settings = change(self.settings.clone().env("LIFEBOAT_PORT", self.port()));
        // Another test's connection may have been given the port for a moment.
        let address = self.api.url.trim_start_matches("http://");
        eventually_some("the port is free", async || Ok(Some(std::net::TcpListener::bind(address).map(drop)?))).await?;
        self.host = Host::Process(self.settings.launch(self.directory.path())?);
        self.until_listening().await
    }

    /// Takes from Docker all that it has of this server's, while the server is away.
    pub async fn wipe_engine(&mut self) -> Result<()> {
        self.kill().await?;
        drop(Sweeper::of_instance(&self.instance));
        let left = docker::labelled(&format!("lifeboat.instance={}", self.instance))?;
        ensure!(left.is_empty(), "these could not be removed: {left:?}");
        self.restart().await
    }

    /// A command such as `doctor`, with the server's own settings.
    pub fn command(&self, arguments: &[&str]) -> tokio::process::Command {
        let mut command = lifeboat(self.directory());
        command.args(arguments).envs(&self.settings.env);
        command.into()
    }

    /// The file that `store backup` wrote.
    pub async fn back_up(&self) -> Result<PathBuf> {
        let name = format!("{}.db", uuid::Uuid::new_v4());
        output(&mut self.command(&["store", "backup", &name])).await?;
        Ok(self.directory().join(name))
    }

    /// Kills the server, and starts it again on a backup, which is used up.
    pub async fn restore(&mut self, backup: &Path) -> Result<()> {
        self.kill().await?;
        for log in ["lifeboat.db-wal", "lifeboat.db-shm"].map(|name| self.data_dir().join(name)) {
            if log.exists() {
                std::fs::remove_file(log)?;
            }
        }
        std::fs::rename(backup, self.data_dir().join("lifeboat.db"))?;
        self.restart().await
    }

    async fn exit(&mut self) -> Result<ExitStatus> {
        eventually_some("the server ends", async || Ok(self.child()?.try_wait()?)).await
    }

    async fn until_listening(&mut self) -> Result<()> {
        let url = eventually_some("the server listens", async || {
            let ended = self.child()?.try_wait()?.is_some();
            let output = self.output();
            let lines = output.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            let url = lines.filter_map(|line| line.strip_prefix(LISTENING)).nth(self.starts).map(str::to_owned);
            Ok((ended || url.is_some()).then_some(url))
        });
        let Some(url) = url.await? else { bail!("the server ended at its start:\n{}", self.output()) };
        self.api.url = url.replace("0.0.0.0", "127.0.0.1");
        self.starts += 1;
        if self.instance.is_empty() {
            self.instance = text(&self.api.get("/health").await?.json(), "instance").to_owned();
            ensure!(!self.instance.is_empty(), "/health does not name the instance");
            if self.settings.uses_docker() {
                self.sweepers = Sweeper::of_instance(&self.instance).into();
            }
        }
        Ok(())
    }
}

impl Deref for TestServer {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        if let Host::Process(child) = &mut self.host {
            let _ = child.kill().and_then(|()| child.wait());
            end_processes_in(self.directory());
            if kubernetes::selected() {
                kubernetes::sweep(&self.instance);
            }
        }
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        // Outside a test the runner hides nothing, so the log would only be noise.
        if std::thread::current().name() != Some("main") || std::thread::panicking() {
            eprintln!("--- the server's log ---\n{}", lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..].join("\n"));
        }
    }
}

/// The local engine's guests outlive their server. They work in its directory, and on SIGTERM end what they started.
fn end_processes_in(directory: &Path) {
    let Ok(directory) = directory.canonicalize() else { return };
    for signal in [Signal::CONT].into_iter().chain([Signal::TERM; 25]).chain([Signal::KILL]) {
        let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let ours =
            processes.filter(|entry| entry.path().join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(&directory)));
        let pids = ours.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        if pids.filter(|&pid| kill_process(pid, signal).is_ok()).count() == 0 {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
