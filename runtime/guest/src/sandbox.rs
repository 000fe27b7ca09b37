//! Where and as whom actions run, and whether they still can.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs,
    os::unix::fs::{MetadataExt, chown, lchown},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    Code, Error, Result, Scope,
    message::{Hello, Secrets},
    secret::is_plain_word,
};
use rustix::{
    fs::{Access, access},
    process::{WaitOptions, waitpid},
    thread::CapabilitySet,
};

use crate::{activation, files::Folders, git, output::Masker, process::Launch, saved, users::User};

/// Docker's, for an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A shell with nothing to do takes a millisecond. One that takes longer than this is on a busy host, not broken.
const SHELL_TRIAL: Duration = Duration::from_millis(250);
/// In a scope's saved state.
const WORKING_DIR_FILE: &str = ".working-dir";

pub struct Sandbox {
    state_dir: PathBuf,
    pub working_dir: PathBuf,
    /// Of the scopes that have one of their own. Each action brings its scope's. They are saved for pipes, which do not.
    scope_dirs: BTreeMap<Scope, PathBuf>,
    pub masker: Masker,
    /// How many changes have brought a new secret.
    pub secrets_added: u64,
    /// As in `Hello`.
    pub as_docker: bool,
    dropped_capabilities: CapabilitySet,
    user: Result<User>,
    env: BTreeMap<String, String>,
    secrets: BTreeMap<Scope, Secrets>,
    shell: Option<PathBuf>,
    /// Holds `yes` or `no` from the first start on this journal: an image that never had a shell is healthy without.
    had_shell_file: PathBuf,
    had_shell: Option<bool>,
}

impl Sandbox {
    pub fn new(state_dir: &Path) -> Self {
        let had_shell_file = state_dir.join("had-shell");
        let saved_dir = |(scope, dir): (Scope, PathBuf)| {
            let saved = fs::read_to_string(dir.join(WORKING_DIR_FILE)).ok().filter(|saved| !saved.is_empty())?;
            Some((scope, saved.into()))
        };
        Self {
            state_dir: state_dir.to_owned(),
            working_dir: "/".into(),
            scope_dirs: saved::scopes(state_dir).filter_map(saved_dir).collect(),
            masker: Masker::default(),
            secrets_added: 0,
            as_docker: false,
            dropped_capabilities: CapabilitySet::empty(),
            user: Ok(User::own()),
            env: BTreeMap::new(),
            secrets: BTreeMap::new(),
            shell: None,
            had_shell: fs::read(&had_shell_file).ok().map(|answer| answer != b"no"),
            had_shell_file,
        }
    }

    pub fn configure(&mut self, hello: Hello) {
        self.user = hello.user.as_deref().filter(|spec| !spec.is_empty()).map_or_else(|| Ok(User::own()), User::find);
        self.working_dir = hello.working_dir.into();
        self.as_docker = hello.as_docker;
        self.dropped_capabilities =
            hello.dropped_capabilities.iter().filter_map(|name| CapabilitySet::from_name(name)).collect();
        if self.env.get("PATH") != hello.env.get("PATH") {
            self.doubt_shell();
        }
        self.env = hello.env;
        self.secrets = hello.secrets.into_iter().filter(|(_, secrets)| !secrets.is_empty()).collect();
        self.mask_secrets();
        // A path that no longer belongs to root was given away before.
        let untouched = |path: &&Path| fs::metadata(path).is_ok_and(|folder| folder.uid() == 0);
        let made = (!self.working_dir.exists() && fs::create_dir_all(&self.working_dir).is_ok())
            .then_some(self.working_dir.as_path());
        if let Ok(user) = &self.user {
            for path in hello.new_paths.iter().map(Path::new).chain(made.filter(|_| !hello.as_docker)).filter(untouched)
            {
                _ = chown(path, Some(user.uid), Some(user.gid));
            }
        }
    }

    /// Sets a scope's working directory. What is missing of it is made, and given to the user.
    pub fn set_working_dir(&mut self, scope: Scope, dir: Option<&str>) {
        let Some(dir) = dir.map(|dir| self.working_dir.join(dir)) else { return drop(self.scope_dirs.remove(&scope)) };
        let missing: Vec<&Path> = dir.ancestors().take_while(|folder| !folder.exists()).collect();
        for folder in missing.into_iter().rev() {
            if let (Ok(()), Ok(user)) = (fs::create_dir(folder), &self.user) {
                _ = lchown(folder, Some(user.uid), Some(user.gid));
            }
        }
        if self.scope_dirs.get(&scope) != Some(&dir) {
            let file = saved::scope_dir(&self.state_dir, scope).join(WORKING_DIR_FILE);
            _ = saved::write(&file, dir.as_os_str().as_encoded_bytes());
            self.scope_dirs.insert(scope, dir);
        }
    }

    /// Where a shell or an interpreter goes if it has nowhere else: the working directory, unless that is gone.
    pub fn default_folder(&self, scope: Scope) -> &Path {
        Some(self.working_dir_of(scope)).filter(|dir| dir.is_dir()).unwrap_or(Path::new("/"))
    }

    pub fn working_dir_of(&self, scope: Scope) -> &Path {
        self.scope_dirs.get(&scope).unwrap_or(&self.working_dir)
    }

    pub fn set_secrets(&mut self, scope: Scope, secrets: Secrets) {
        if secrets.is_empty() {
            self.secrets.remove(&scope);
        } else {
            self.secrets.insert(scope, secrets);
        }
        self.mask_secrets();
    }

    fn mask_secrets(&mut self) {
        let values =
            self.secrets.iter().flat_map(|(scope, secrets)| secrets.values().map(|value| (*scope, value.as_str())));
        self.secrets_added += u64::from(self.masker.set(values));
    }

    /// Every secret that a scope's shell may come by: its own by name, and the others' as `<scope>=<name>`.
    pub fn reachable_secrets(&self, scope: Scope) -> Secrets {
        let mut reachable = self.secrets(scope);
        for (owner, secrets) in &self.secrets {
            for (name, value) in secrets.iter().filter(|(_, value)| !is_plain_word(value)) {
                if reachable.get(name) != Some(value) {
                    reachable.insert(format!("{}={name}", saved::scope_name(*owner)), value.clone());
                }
            }
        }
        reachable
    }

    /// The runtime's secrets and the scope's own, with what makes `git` use them.
    pub fn secrets(&self, scope: Scope) -> Secrets {
        let mut secrets: Secrets =
            [None, scope].iter().filter_map(|scope| self.secrets.get(scope)).flat_map(Secrets::clone).collect();
        secrets.extend(git::credentials(&secrets, |name| self.env.get(name).cloned().or_else(|| env::var(name).ok())));
        secrets
    }

    /// Whether the runtime's own `env` has this variable.
    pub fn sets(&self, name: &str) -> bool {
        self.env.contains_key(name)
    }

    /// The user that an action names, else the runtime's.
    pub fn user(&self, spec: Option<&str>) -> Result<User> {
        spec.map_or_else(|| self.user.clone(), User::find)
    }

    pub fn user_for_files(&self, spec: Option<&str>) -> Result<User> {
        spec.map_or_else(|| self.user.clone(), User::find_for_files)
    }

    pub fn launch(&self, scope: Scope, user: Option<&str>, cwd: Option<&str>) -> Result<Launch> {
        let mut launch = self.launch_without_secrets(scope, user, cwd)?;
        launch.add_env(self.secrets(scope));
        Ok(launch)
    }

    pub fn launch_without_secrets(&self, scope: Scope, user: Option<&str>, cwd: Option<&str>) -> Result<Launch> {
        let user = self.user(user)?;
        let folders = self.folders(scope, &user);
        let mut launch = Launch {
            user: user.clone(),
            cwd: folders.resolve(cwd.unwrap_or_default()).components().collect(),
            env: env::vars_os().collect(),
            dropped_capabilities: self.dropped_capabilities,
        };
        launch.add_defaults([("PATH", DEFAULT_PATH)]);
        launch.add_env([("HOME", folders.home)]);
        if !self.as_docker {
            launch.add_env(user.name.iter().flat_map(|name| [("USER", name), ("LOGNAME", name)]));
            launch.default_to_utf8();
        }
        launch.add_env(&self.env);
        Ok(launch)
    }

    /// For a program that should find what a shell finds. See [`activation::command`].
    pub fn activated(
        &mut self,
        launch: &mut Launch,
        programs: &[&OsStr],
        chosen: &BTreeMap<String, String>,
    ) -> Command {
        launch.default_to_utf8();
        activation::command(launch, self.shell().as_deref(), programs, chosen)
    }

    pub fn folders(&self, scope: Scope, user: &User) -> Folders {
        // The engine sets HOME for the guest's own user. Any other value is the image's choice, and stands.
        let of_image = env::var("HOME").ok().filter(|home| user.uid == 0 || !matches!(home.as_str(), "/root" | "/"));
        let home = self.env.get("HOME").or(of_image.as_ref()).unwrap_or(&user.home);
        Folders { working: self.working_dir_of(scope).to_owned(), home: home.into() }
    }

    /// Bash, else `sh`. While the one that last started is still there, this costs one system call.
    pub fn shell(&mut self) -> Option<PathBuf> {
        if !self.shell.as_deref().is_some_and(is_executable) {
            self.shell = self.find_shell();
        }
        self.shell.clone()
    }

    /// The shell did not start, so it has to prove itself again.
    pub fn doubt_shell(&mut self) {
        self.shell = None;
    }

    /// Why no action can be trusted to run here.
    pub fn fault(&mut self) -> Option<Error> {
        if let Err(error) = &self.user {
            return Some(error.clone());
        }
        let has_shell = self.shell().is_some();
        let had_shell = *self.had_shell.get_or_insert_with(|| {
            _ = fs::write(&self.had_shell_file, if has_shell { "yes" } else { "no" });
            has_shell
        });
        (had_shell && !has_shell).then(no_shell)
    }

    fn find_shell(&self) -> Option<PathBuf> {
        let launch = self.launch(None, None, Some("/")).ok()?;
        let path = launch.env.get(&OsString::from("PATH")).cloned().unwrap_or_default();
        let folders: Vec<PathBuf> = env::split_paths(&path).chain(env::split_paths(DEFAULT_PATH)).collect();
        let candidates = ["bash", "sh"].into_iter().flat_map(|name| folders.iter().map(move |dir| dir.join(name)));
        candidates.filter(|shell| shell.is_absolute() && is_executable(shell)).find(|shell| starts(&launch, shell))
    }
}

pub fn no_shell() -> Error {
    Code::SpawnFailed.because("no shell can be started: neither `bash` nor `sh` is there and works")
}

pub fn is_executable(path: &Path) -> bool {
    access(path, Access::EXEC_OK).is_ok()
}

/// Catches a shell whose libraries are gone. A want of processes or memory is not the shell's fault.
fn starts(launch: &Launch, shell: &Path) -> bool {
    let mut command = launch.command(shell);
    command.args(["-c", "exit 7"]).env_remove("BASH_ENV");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let pid = match launch.spawn(command) {
        Ok(pid) => pid,
        Err(error) => return error.code == Code::SpawnFailed,
    };
    let began = Instant::now();
    while began.elapsed() < SHELL_TRIAL {
        if let Ok(Some((_, status))) = waitpid(Some(pid), WaitOptions::NOHANG) {
            return status.exit_status() == Some(7) || status.terminating_signal() == Some(libc::SIGKILL);
        }
        thread::sleep(Duration::from_micros(100));
    }
    true
}
