//! Gives a program what the image's start-up files export, as a shell has it: conda, nvm, a virtual environment.
//!
//! The guest starts itself as `activate`. That has a shell read the files, takes the shell's variables, and becomes the
//! program. So the files cannot print into the program's output, read its input, move it or end it.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, ErrorKind, Read, Seek, Write},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::{Command, ExitCode, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::{
    process::Launch,
    shell::{Flavor, READ_START_UP_FILES, SETUP_TIME},
};

/// Before the name of a variable that the caller set, and that therefore beats the files.
const CHOSEN: &str = "LIFEBOAT_CHOSEN_";
/// They describe the shell that read the files, and not the program.
const SHELLS_OWN: [&str; 5] = ["_", "OLDPWD", "PS1", "PWD", "SHLVL"];
const LOOK_EVERY: Duration = Duration::from_millis(1);

/// A command for the first of `programs` that exists. The caller adds its arguments.
pub fn command(
    launch: &Launch,
    shell: Option<&Path>,
    programs: &[&OsStr],
    chosen: &BTreeMap<String, String>,
) -> Command {
    let mut command = launch.command(env::current_exe().unwrap_or_default());
    command.arg("activate").arg(shell.unwrap_or(Path::new(""))).args(programs).arg("--");
    command.envs(chosen.iter().map(|(name, value)| (format!("{CHOSEN}{name}"), value)));
    command
}

/// Returns only if no program could be started, with the exit code that a shell gives for that.
pub fn activate(shell: &Path, programs: &[OsString], arguments: &[OsString]) -> ExitCode {
    let chosen_name =
        |name: &OsStr| Some(OsStr::from_bytes(name.as_bytes().strip_prefix(CHOSEN.as_bytes())?).to_owned());
    let chosen: BTreeMap<_, _> =
        env::vars_os().filter_map(|(name, value)| Some((chosen_name(&name)?, value))).collect();
    let mut variables: BTreeMap<_, _> = env::vars_os().filter(|(name, _)| chosen_name(name).is_none()).collect();
    if !shell.as_os_str().is_empty() {
        match exported_by(shell, &variables) {
            Ok(exported) => {
                let is_shells_own = |name: &OsString| SHELLS_OWN.iter().any(|own| name == own);
                variables.retain(|name, _| is_shells_own(name));
                variables.extend(exported.into_iter().filter(|(name, _)| !is_shells_own(name)));
            }
            Err(error) => eprintln!("[This runs without what the shell's start-up files export: {error}]"),
        }
    }
    variables.extend(chosen);
    let mut error = io::Error::from(ErrorKind::NotFound);
    for program in programs {
        if error.kind() == ErrorKind::NotFound {
            error = Command::new(program).args(arguments).env_clear().envs(&variables).exec();
        }
    }
    let names = programs.join(OsStr::new("` or `"));
    eprintln!("could not start `{}`: {error}", names.display());
    ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// The shell is interactive, since most start-up files return at once in any other.
fn exported_by(shell: &Path, variables: &BTreeMap<OsString, OsString>) -> io::Result<Vec<(OsString, OsString)>> {
    let mut printed = File::from(memfd_create("variables", MemfdFlags::CLOEXEC)?);
    let script = format!("{{ {READ_START_UP_FILES} }} >/dev/null\nexec \"$0\" variables");
    let mut command = Command::new(shell);
    command.args(Flavor::of(shell).arguments()).args(["-c", &script]).arg(env::current_exe()?);
    command.env_clear().envs(variables).stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(Stdio::null());
    let mut child = command.spawn()?;
    let began = Instant::now();
    while child.try_wait()?.is_none() {
        if began.elapsed() > SETUP_TIME {
            child.kill().and_then(|()| child.wait())?;
            return Err(io::Error::other(format!("they did not end within {} s", SETUP_TIME.as_secs())));
        }
        thread::sleep(LOOK_EVERY);
    }
    let mut bytes = Vec::new();
    printed.rewind().and_then(|()| printed.read_to_end(&mut bytes))?;
    let mut records = bytes.split(|&byte| byte == 0).map(|record| OsStr::from_bytes(record).to_owned());
    records.next().filter(|_| bytes.ends_with(&[0])).ok_or_else(|| io::Error::other("they ended the shell"))?;
    Ok(std::iter::from_fn(|| records.next().zip(records.next())).collect())
}

/// Names and values in turn, each ended by a NUL. One more NUL parts them from whatever the shell printed before.
pub fn print_variables() -> io::Result<()> {
    let mut bytes = vec![0];
    for (name, value) in env::vars_os() {
        bytes.extend([name.as_bytes(), &[0], value.as_bytes(), &[0]].concat());
    }
    let mut stdout = io::stdout();
    stdout.write_all(&bytes).and_then(|()| stdout.flush())
}
