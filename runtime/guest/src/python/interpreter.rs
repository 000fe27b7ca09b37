//! One Python process, and the lines that pass between the guest and `driver.py` in it.

use std::{
    collections::BTreeMap,
    io::{self, PipeReader},
    mem,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Command,
};

use lifeboat_protocol::{Code, Result, Scope, action::Python, message::Secrets};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::{
    process::{Launch, spawn_failed},
    procfs,
    sandbox::Sandbox,
    stream::{self, Got, Outbox},
    task::{Ready, Wants},
};

const DRIVER: &str = include_str!("driver.py");
/// The driver's own limits on images and on a value's text, and some room.
const REPLY_BYTES: usize = 10 * 1024 * 1024;

#[derive(Serialize)]
struct Request<'a> {
    code: &'a str,
    cwd: Option<String>,
    /// Changes to the environment; `None` unsets.
    env: BTreeMap<&'a str, Option<&'a str>>,
}

#[derive(Deserialize)]
pub struct Reply {
    pub exit_code: i32,
    /// The last expression's value, or a traceback.
    pub ending: String,
    pub cwd: Option<String>,
    /// PNG, as base64.
    pub images: Vec<String>,
}

pub struct Interpreter {
    pub pid: Pid,
    /// The driver has started, and takes requests.
    pub ready: bool,
    /// Each is `None` once it has ended.
    channel: Option<UnixStream>,
    output: Option<PipeReader>,
    unsent: Outbox,
    received: Vec<u8>,
    exported: Secrets,
}

impl Interpreter {
    pub fn start(scope: Scope, sandbox: &Sandbox) -> Result<Self> {
        let mut launch = sandbox.launch(scope, None, None)?;
        if !launch.cwd.is_dir() {
            launch.cwd = "/".into();
        }
        for program in ["python3", "python"] {
            let (command, channel, output) = connect(&launch, program).map_err(spawn_failed)?;
            let pid = match launch.spawn(command) {
                Err(error) if error.code == Code::FileNotFound => continue,
                spawned => spawned?,
            };
            let mut unsent = Outbox::default();
            unsent.push(DRIVER.into());
            let (channel, output, exported) = (Some(channel), Some(output), sandbox.secrets(scope));
            return Ok(Self { pid, ready: false, channel, output, unsent, received: Vec::new(), exported });
        }
        Err(Code::PythonUnavailable.because("the image has no Python: neither `python3` nor `python` is on its PATH"))
    }

    pub fn send(&mut self, cell: &Python, scope: Scope, sandbox: &Sandbox) {
        let secrets = sandbox.secrets(scope);
        let changed =
            secrets.keys().chain(self.exported.keys()).filter(|name| secrets.get(*name) != self.exported.get(*name));
        let request = Request {
            code: &cell.code,
            cwd: cell.cwd.as_ref().map(|cwd| sandbox.working_dir_of(scope).join(cwd).display().to_string()),
            env: changed.map(|name| (name.as_str(), secrets.get(name).map(String::as_str))).collect(),
        };
        let mut line = serde_json::to_vec(&request).unwrap_or_default();
        line.push(b'\n');
        self.unsent.push(line);
        self.channel.iter().for_each(|channel| self.unsent.flush(channel));
        self.exported = secrets;
    }

    pub fn wants<'a>(&'a self, wants: &mut Wants<'a>) {
        self.output.iter().for_each(|output| wants.read(output));
        if let Some(channel) = &self.channel {
            wants.read(channel);
            if !self.unsent.is_empty() {
                wants.write(channel);
            }
        }
    }

    /// Passes on output, and returns a reply once it is whole. An interpreter that talks nonsense is killed.
    pub fn wake(&mut self, ready: &Ready, output: impl FnOnce(&[u8])) -> Option<Reply> {
        self.output.take_if(|pipe| ready.has(&*pipe) && stream::read(&*pipe, output) == Got::End);
        let channel = self.channel.as_ref().filter(|channel| ready.has(channel))?;
        self.unsent.flush(channel);
        if stream::read(channel, |bytes| self.received.extend_from_slice(bytes)) == Got::End {
            self.channel = None;
        }
        if !self.received.ends_with(b"\n") && self.received.len() <= REPLY_BYTES {
            return None;
        }
        let line = mem::take(&mut self.received);
        if !mem::replace(&mut self.ready, true) {
            return None;
        }
        serde_json::from_slice(&line).inspect_err(|_| self.kill()).ok()
    }

    pub fn drain(&self, output: impl FnMut(&[u8])) {
        if let Some(pipe) = &self.output {
            stream::drain(pipe, output);
        }
    }

    /// As Ctrl-C does, this reaches a child process that the cell waits for.
    pub fn interrupt(&self) {
        _ = kill_process_group(self.pid, Signal::INT);
    }

    pub fn kill(&self) {
        procfs::kill_trees(|process| process.session == self.pid.as_raw_pid());
    }
}

/// The driver comes through standard input: on the command line, `pkill -f` could match any word of it.
fn connect(launch: &Launch, program: &str) -> io::Result<(Command, UnixStream, PipeReader)> {
    let (channel, theirs) = UnixStream::pair()?;
    channel.set_nonblocking(true)?;
    let (output, writer) = stream::pipe_from_child()?;
    let boot = format!(
        "import sys; sys.hexversion < 0x3060000 and sys.exit('Python 3.6 or later is needed'); \
         exec(compile(sys.stdin.buffer.read({}), '<lifeboat>', 'exec'))",
        DRIVER.len()
    );
    let mut command = launch.command(program);
    command.args(["-c", &boot]).stdin(OwnedFd::from(theirs)).stderr(writer.try_clone()?).stdout(launch.give(writer));
    Ok((command, channel, output))
}
