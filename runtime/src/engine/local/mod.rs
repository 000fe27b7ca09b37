//! Sandboxes as plain processes of this machine, with no isolation. A guest outlives the server, as a container does.
//!
//! A container's id is the path of a file that holds its guest's pid, and is empty before the first start. Only
//! folders under the root are ever deleted: a working directory that a caller names is theirs.

mod folder;
mod process;

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Write},
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use lifeboat_protocol::{
    CheckpointId, Code, Result, RuntimeId,
    state::{Network, RuntimeSpec},
};
use rustix::process::Signal;
use tokio::{
    net::UnixStream,
    process::{Child, Command},
    time::{Instant, sleep},
};

use self::folder::{Folder, SOCKET, at};
use super::{
    Connection, ContainerPlan, ContainerState, Created, Engine, Guest, ImageSettings, Layout, Options, Owner, Places,
    blocking, short_hash,
};

/// What runtimes show as their image, since they run on this machine's own programs.
pub const HOST_IMAGE: &str = "host";
/// All that a guest inherits, besides `LC_*`. The rest of the server's environment may hold keys.
const INHERITED: &str = "HOME HTTP_PROXY HTTPS_PROXY LANG LOGNAME NO_PROXY PATH SSL_CERT_DIR SSL_CERT_FILE TMPDIR TZ USER \
    http_proxy https_proxy no_proxy";
const UNUSED_RUNTIMES: &str = "unused/runtimes";
const UNUSED_CHECKPOINTS: &str = "unused/checkpoints";
/// A guest listens within milliseconds, unless the machine is overloaded.
const START_WAIT: Duration = Duration::from_secs(30);
const START_POLL: Duration = Duration::from_millis(1);
/// A death also breaks the link, at once. This is for a guest that was stopped, or that nobody is attached to.
const ALARM_POLL: Duration = Duration::from_millis(500);

pub struct Local {
    home: PathBuf,
    guest: Guest,
}

impl Local {
    /// Each instance has a folder of its own under `root`, made at first use.
    pub fn new(options: Options, root: PathBuf) -> Result<Self> {
        let home = std::path::absolute(&root).map_err(at(&root))?.join(short_hash(&options.instance));
        if home.to_str().is_none() {
            return Err(Code::InvalidRequest.because(format!("{}: the path is not UTF-8", root.display())));
        }
        Ok(Self { home, guest: options.guest })
    }

    fn runtimes(&self) -> PathBuf {
        self.home.join("runtimes")
    }

    fn checkpoints(&self) -> PathBuf {
        self.home.join("checkpoints")
    }

    /// An empty folder, which exists while the owner is marked as unused.
    fn unused_mark(&self, owner: Owner) -> PathBuf {
        match owner {
            Owner::Runtime(_) | Owner::Project(_) => self.home.join(UNUSED_RUNTIMES).join(owner.id().to_string()),
            Owner::Checkpoint(id) => self.home.join(UNUSED_CHECKPOINTS).join(id.to_string()),
        }
    }

    fn make_workspace(&self, runtime: RuntimeId, spec: &RuntimeSpec) -> Result<Layout> {
        refuse_limits(spec)?;
        let folder = self.folder(runtime);
        folder.make()?;
        let working_dir = spec.working_dir.as_ref().map_or_else(|| folder.workspace(), PathBuf::from);
        let is_new = !working_dir.exists();
        fs::create_dir_all(&working_dir).map_err(at(&working_dir))?;
        let working_dir = working_dir.to_string_lossy().into_owned();
        Ok(Layout {
            image: HOST_IMAGE.into(),
            user: spec.user.clone(),
            kept_paths: vec![working_dir.clone()],
            new_paths: is_new.then(|| working_dir.clone()).into_iter().collect(),
            working_dir,
            ..Layout::of_program(&ImageSettings { entrypoint: Some(Vec::new()), ..ImageSettings::default() }, spec)
        })
    }

    fn folder(&self, runtime: RuntimeId) -> Folder {
        Folder { runtime, path: self.runtimes().join(runtime.to_string()) }
    }

    /// `None` if the id is not of this instance, or the container is gone.
    fn folder_of(&self, container: &str) -> Option<Folder> {
        let runtime = Path::new(container).strip_prefix(self.runtimes()).ok()?.iter().next()?.to_str()?.parse().ok()?;
        Path::new(container).exists().then(|| self.folder(runtime))
    }

    fn existing(&self, container: &str) -> Result<Folder> {
        self.folder_of(container).ok_or_else(|| Code::NotFound.because(format!("there is no sandbox {container}")))
    }

    fn install_guest(&self) -> io::Result<PathBuf> {
        let folder = self.home.join("bin").join(self.guest.hash());
        let program = folder.join("guest");
        if !program.exists() {
            fs::create_dir_all(&folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&folder)?;
            file.write_all(&self.guest.bytes)?;
            file.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
            file.into_temp_path().persist(&program)?;
        }
        Ok(program)
    }

    async fn spawn_guest(&self, folder: &Folder, finish: impl FnOnce(&mut Command) -> &mut Command) -> Result<Child> {
        let program = self.install_guest().map_err(at(&self.home))?;
        let log = File::options().create(true).append(true).open(folder.log()).map_err(at(&folder.path))?;
        let inherited = std::env::vars_os().filter(|(name, _)| {
            name.to_str().is_some_and(|name| name.starts_with("LC_") || INHERITED.split(' ').any(|known| known == name))
        });
        let mut command = Command::new(&program);
        command.args(["serve", "--state"]).arg(folder.state()).current_dir(folder.control()).stderr(log);
        command.env_clear().envs(inherited).env(process::MARK, folder.runtime.to_string());
        // Out of the way of a Ctrl-C that is meant for the server.
        finish(command.process_group(0));
        let deadline = Instant::now() + START_WAIT;
        loop {
            match command.spawn() {
                // Another thread forked while the program was being written, and its child has yet to close it.
                Err(fault) if fault.kind() == io::ErrorKind::ExecutableFileBusy && Instant::now() < deadline => {}
                other => return other.map_err(at(&program)),
            }
            sleep(START_POLL).await;
        }
    }
}

#[async_trait]
impl Engine for Local {
    fn name(&self) -> &'static str {
        "local"
    }

    /// A working directory that a caller names is theirs, and is never saved or rewound.
    fn places(&self, runtime: RuntimeId, layout: &Layout) -> Option<Places> {
        let folder = self.folder(runtime);
        let [files, state] = [folder.workspace(), folder.state()].map(|path| path.to_string_lossy().into_owned());
        (files == layout.working_dir).then_some(Places { files, state, is_container: false })
    }

    async fn version(&self) -> Result<String> {
        Ok("local processes, with no isolation".into())
    }

    async fn identity(&self) -> Result<String> {
        Ok(self.home.to_string_lossy().into_owned())
    }

    /// A copy of the data directory has the folder too, but the runtime's paths and processes are the original's.
    async fn holds(&self, runtime: RuntimeId, container: &str) -> Result<bool> {
        let recorded = Path::new(container).ancestors().nth(2).and_then(|folder| folder.canonicalize().ok());
        Ok(recorded.is_some() && recorded == self.folder(runtime).path.canonicalize().ok())
    }

    async fn default_image(&self, _configured: Option<&str>) -> Result<String> {
        Ok(HOST_IMAGE.into())
    }

    async fn prepare(&self, runtime: RuntimeId, image: &str, spec: &RuntimeSpec) -> Result<Layout> {
        check_image(image)?;
        self.make_workspace(runtime, spec)
    }

    async fn pin_image(&self, name: &str, _: Option<&str>) -> Result<String> {
        check_image(name).map(|()| name.to_owned())
    }

    async fn has_kept_paths(&self, _: RuntimeId, layout: &Layout) -> Result<bool> {
        Ok(Path::new(&layout.working_dir).exists())
    }

    async fn bare_image(&self, _: RuntimeId, _: Option<&str>) -> Result<Option<String>> {
        Ok(None)
    }

    async fn current(&self, runtime: RuntimeId) -> Result<Option<String>> {
        Ok(self.folder(runtime).pid_file().map(|file| file.to_string_lossy().into_owned()))
    }

    /// The earlier container goes at once, as it has no files of its own.
    async fn create(&self, plan: ContainerPlan<'_>) -> Result<Created> {
        refuse_limits(plan.spec)?;
        let folder = self.folder(plan.runtime);
        let working_dir = PathBuf::from(&plan.layout.working_dir);
        let _alone = folder.lock().await?;
        blocking(move || {
            if let Some(leftover) = folder.pid_file() {
                folder.end_processes()?;
                fs::remove_file(&leftover).map_err(at(&leftover))?;
            }
            let workspace_lost = !working_dir.exists();
            fs::create_dir_all(&working_dir).map_err(at(&working_dir))?;
            folder.make()?;
            let pid_file = folder.control().join(format!("{:016x}.pid", rand::random::<u64>()));
            fs::write(&pid_file, "").map_err(at(&pid_file))?;
            Ok(Created { container: pid_file.to_string_lossy().into_owned(), workspace_lost })
        })
        .await
    }

    async fn start(&self, container: &str) -> Result<()> {
        let folder = self.existing(container)?;
        let _alone = folder.lock().await?;
        if process::guest(container.as_ref(), folder.runtime).is_some() {
            return Ok(());
        }
        // What the last guest left running ends now, and so does a guest whose pid was never written down.
        let earlier = folder.clone();
        blocking(move || earlier.end_processes()).await?;
        for stale in [folder.control().join(SOCKET), folder.log()] {
            let _ = fs::remove_file(stale);
        }
        // A relative path, because a socket's may have only 108 bytes.
        let mut guest = self
            .spawn_guest(&folder, |command| {
                command.args(["--socket", SOCKET]).stdin(Stdio::null()).stdout(Stdio::null())
            })
            .await?;
        fs::write(container, guest.id().unwrap_or_default().to_string()).map_err(at(container.as_ref()))?;
        let deadline = Instant::now() + START_WAIT;
        while connect(&folder).await.is_err() {
            if !matches!(guest.try_wait(), Ok(None)) || Instant::now() > deadline {
                let _ = guest.kill().await;
                let said = fs::read_to_string(folder.log()).unwrap_or_default();
                return Err(Code::EngineRefused.because(format!("the guest did not start: {}", said.trim())));
            }
            sleep(START_POLL).await;
        }
        tokio::spawn(async move { guest.wait().await });
        Ok(())
    }

    async fn attach(&self, container: &str) -> Result<Connection> {
        let stream = connect(&self.existing(container)?).await;
        let (reader, writer) =
            stream.map_err(|fault| Code::Conflict.because(format!("cannot reach the guest: {fault}")))?.into_split();
        Ok(Connection { reader: Box::pin(reader), writer: Box::pin(writer) })
    }

    async fn attach_fallback(&self, container: &str) -> Result<Connection> {
        let folder = self.existing(container)?;
        let mut guest = self
            .spawn_guest(&folder, |command| command.arg("--fallback").stdin(Stdio::piped()).stdout(Stdio::piped()))
            .await?;
        let pipes = guest.stdout.take().zip(guest.stdin.take());
        tokio::spawn(async move { guest.wait().await });
        let (reader, writer) = pipes.ok_or_else(|| Code::Internal.because("the second guest has no pipes"))?;
        Ok(Connection { reader: Box::pin(reader), writer: Box::pin(writer) })
    }

    async fn inspect(&self, container: &str) -> Result<ContainerState> {
        Ok(self
            .folder_of(container)
            .map_or(ContainerState::Gone, |folder| process::state(container.as_ref(), folder.runtime)))
    }

    async fn unpause(&self, container: &str) -> Result<()> {
        if let Some(guest) = process::guest(container.as_ref(), self.existing(container)?.runtime) {
            process::signal(guest, Signal::CONT);
        }
        Ok(())
    }

    async fn kill(&self, container: &str) -> Result<()> {
        let Some(folder) = self.folder_of(container) else { return Ok(()) };
        let _alone = folder.lock().await?;
        blocking(move || folder.end_processes()).await
    }

    async fn remove_container(&self, container: &str) -> Result<()> {
        let Some(folder) = self.folder_of(container) else { return Ok(()) };
        let _alone = folder.lock().await?;
        fs::remove_file(container).map_err(at(container.as_ref()))?;
        blocking(move || folder.end_processes()).await
    }

    async fn fork(&self, runtime: RuntimeId, id: CheckpointId, saved: &Layout, spec: &RuntimeSpec) -> Result<Layout> {
        if spec.working_dir.is_some() {
            return Err(own_workspace_only());
        }
        let layout = self.make_workspace(runtime, spec)?;
        let from = self.checkpoints().join(id.to_string());
        let to = self.folder(runtime).workspace();
        blocking(move || folder::copy(&from, &to)).await?;
        Ok(Layout { user: spec.user.clone().or_else(|| saved.user.clone()), new_paths: Vec::new(), ..layout })
    }

    async fn remove(&self, owner: Owner) -> Result<()> {
        let path = match owner {
            Owner::Project(_) => return Ok(()),
            Owner::Checkpoint(id) => self.checkpoints().join(id.to_string()),
            Owner::Runtime(id) => {
                let folder = self.folder(id);
                let end = move || {
                    if !process::runs_elsewhere(id, &folder.state())? {
                        folder.end_processes()?;
                    }
                    Ok(folder.path)
                };
                blocking(end).await?
            }
        };
        blocking(move || folder::delete(&path)).await?;
        self.mark_used(owner).await
    }

    async fn owners(&self) -> Result<Vec<Owner>> {
        let mut owners = BTreeSet::from_iter(owners_in(&self.runtimes(), &self.checkpoints()));
        owners.extend(self.unused().await?);
        Ok(owners.into_iter().collect())
    }

    async fn mark_unused(&self, owner: Owner) -> Result<()> {
        let mark = self.unused_mark(owner);
        fs::create_dir_all(&mark).map_err(at(&mark))
    }

    async fn mark_used(&self, owner: Owner) -> Result<()> {
        folder::delete(&self.unused_mark(owner))
    }

    async fn unused(&self) -> Result<Vec<Owner>> {
        Ok(owners_in(&self.home.join(UNUSED_RUNTIMES), &self.home.join(UNUSED_CHECKPOINTS)))
    }

    fn alarms(&self) -> BoxStream<'static, RuntimeId> {
        let runtimes = self.runtimes();
        let changes = stream::unfold(running(&runtimes), move |before| {
            let runtimes = runtimes.clone();
            async move {
                sleep(ALARM_POLL).await;
                let now = blocking(move || Ok(running(&runtimes))).await.ok()?;
                Some((stream::iter(&before - &now), now))
            }
        });
        changes.flatten().boxed()
    }

    /// A guest that is running keeps its program open.
    async fn shutdown(&self) {
        if let Err(error) = folder::delete(&self.home.join("bin")) {
            tracing::debug!("the guest's program stays: {error}");
        }
    }
}

fn owners_in(runtimes: &Path, checkpoints: &Path) -> Vec<Owner> {
    let runtimes = folder::ids(runtimes).into_iter().map(Owner::Runtime);
    runtimes.chain(folder::ids(checkpoints).into_iter().map(Owner::Checkpoint)).collect()
}

fn running(runtimes: &Path) -> BTreeSet<RuntimeId> {
    let is_running = |&runtime: &RuntimeId| {
        let pid_file = Folder { runtime, path: runtimes.join(runtime.to_string()) }.pid_file();
        pid_file.is_some_and(|file| process::state(&file, runtime) == ContainerState::Running)
    };
    folder::ids(runtimes).into_iter().filter(is_running).collect()
}

/// Through a descriptor of the folder, whose own path may be too long for a socket.
async fn connect(folder: &Folder) -> io::Result<UnixStream> {
    let control = File::open(folder.control())?;
    UnixStream::connect(format!("/proc/self/fd/{}/{SOCKET}", control.as_raw_fd())).await
}

fn check_image(image: &str) -> Result<()> {
    if image == HOST_IMAGE {
        return Ok(());
    }
    Err(Code::Unsupported.because(format!(
        "image: the local engine runs commands on this machine, not in {image}; use `--engine docker`, or \
         `--image {image}` if this machine stands for it"
    )))
}

fn refuse_limits(spec: &RuntimeSpec) -> Result<()> {
    let limits = [
        ("memory_mb", spec.memory_mb.is_some()),
        ("cpus", spec.cpus.is_some()),
        ("pids", spec.pids.is_some()),
        ("network", spec.network != Network::Bridge),
        ("read_only", spec.read_only),
        ("runtime_class", spec.runtime_class.is_some()),
    ];
    let asked: Vec<_> = limits.into_iter().filter_map(|(name, asked)| asked.then_some(name)).collect();
    if asked.is_empty() {
        return Ok(());
    }
    Err(Code::Unsupported
        .because(format!("{}: the local engine isolates nothing; use `--engine docker`", asked.join(", "))))
}

fn own_workspace_only() -> lifeboat_protocol::Error {
    Code::Unsupported
        .because("working_dir: the local engine checkpoints and forks only a workspace that it made itself")
}
