//! One Python process, and the lines that pass between the guest and `driver.py` in it.

use std::{
    collections::BTreeMap,
    io::{self, PipeReader},
    mem,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::Path,
    process::Command,
};

use lifeboat_protocol::{
    Result, Scope,
    action::Python,
    message::Secrets,
    observation::{Cell, Image, Stream},
};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::{
    poll::{Ready, Wants},
    process::{Launch, spawn_failed},
    procfs,
    sandbox::Sandbox,
    stream::{self, Got, Outbox},
};

/// The driver, and then the parts that it loads when a cell needs them, in the order of its `PARTS`.
const SOURCES: [&str; 7] = [
    include_str!("driver.py"),
    include_str!("commands.py"),
    include_str!("magics.py"),
    include_str!("with_ipython.py"),
    include_str!("workers.py"),
    include_str!("notebook.py"),
    include_str!("definitions.py"),
];
/// The driver's own limits on images and on a value's text, and some room.
const REPLY_BYTES: usize = 10 * 1024 * 1024;

#[derive(Serialize)]
struct Request<'a> {
    code: &'a str,
    cwd: Option<String>,
    /// Changes to the environment; `None` unsets.
    env: BTreeMap<&'a str, Option<&'a str>>,
    /// For this cell alone.
    cell_env: &'a BTreeMap<String, String>,
    notebook: bool,
    /// What an earlier interpreter last replied.
    definitions: Option<String>,
}

#[derive(Deserialize)]
pub struct Reply {
    pub exit_code: i32,
    /// The last expression's value, or a traceback.
    pub ending: String,
    pub cwd: Option<String>,
    pub images: Vec<Image>,
    pub cell: Option<Box<Cell>>,
    /// For the next interpreter, if they have changed. Only `definitions.py` reads them.
    pub definitions: Option<String>,
}

pub struct Interpreter {
    pub pid: Pid,
    /// The driver has started, and takes requests.
    pub ready: bool,
    /// `None` once it has ended.
    channel: Option<UnixStream>,
    /// Those that have not ended. The driver sends stderr to stdout, in order, except for a notebook's cell.
    outputs: Vec<(Stream, PipeReader)>,
    unsent: Outbox,
    received: Vec<u8>,
    exported: Secrets,
    /// Until the first notebook's cell takes them.
    pub earlier_definitions: Option<String>,
}

impl Interpreter {
    pub fn start(scope: Scope, folder: &Path, undo_dir: &Path, sandbox: &mut Sandbox) -> Result<Self> {
        let mut launch = sandbox.launch(scope, None, None)?;
        launch.cwd = folder.to_owned();
        let mut command = sandbox.activated(&mut launch, &["python3".as_ref(), "python".as_ref()], &BTreeMap::new());
        let sources = SOURCES.join("\0");
        let (channel, outputs) = connect(&mut command, sources.len(), &launch).map_err(spawn_failed)?;
        // The driver's arguments are the command that carries out a file action.
        command.arg(std::env::current_exe().unwrap_or_default()).arg("file").arg(undo_dir);
        let mut unsent = Outbox::default();
        unsent.push(sources.into());
        Ok(Self {
            pid: launch.spawn(command)?,
            ready: false,
            channel: Some(channel),
            outputs,
            unsent,
            received: Vec::new(),
            exported: sandbox.secrets(scope),
            earlier_definitions: None,
        })
    }

    pub fn send(&mut self, cell: &Python, scope: Scope, sandbox: &Sandbox) {
        let secrets = sandbox.secrets(scope);
        let changed =
            secrets.keys().chain(self.exported.keys()).filter(|name| secrets.get(*name) != self.exported.get(*name));
        let folders = sandbox.user(None).ok().map(|user| sandbox.folders(scope, &user));
        let request = Request {
            code: &cell.code,
            cwd: cell.cwd.as_ref().zip(folders).map(|(cwd, folders)| folders.resolve(cwd).display().to_string()),
            env: changed.map(|name| (name.as_str(), secrets.get(name).map(String::as_str))).collect(),
            cell_env: &cell.env,
            notebook: cell.notebook,
            definitions: self.earlier_definitions.take_if(|_| cell.notebook),
        };
        let mut line = serde_json::to_vec(&request).unwrap_or_default();
        line.push(b'\n');
        self.unsent.push(line);
        self.channel.iter().for_each(|channel| self.unsent.flush(channel));
        self.exported = secrets;
    }

    pub fn wants<'a>(&'a self, wants: &mut Wants<'a>) {
        self.outputs.iter().for_each(|(_, pipe)| wants.read(pipe));
        if let Some(channel) = &self.channel {
            wants.read(channel);
            if !self.unsent.is_empty() {
                wants.write(channel);
            }
        }
    }

    /// Passes on output, and returns a reply once it is whole. An interpreter that talks nonsense is killed.
    pub fn wake(&mut self, ready: &Ready, mut output: impl FnMut(Stream, &[u8])) -> Option<Reply> {
        self.outputs
            .retain(|(of, pipe)| !ready.has(pipe) || stream::read(pipe, |bytes| output(*of, bytes)) != Got::End);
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

    pub fn drain(&self, mut output: impl FnMut(Stream, &[u8])) {
        self.outputs.iter().for_each(|(of, pipe)| stream::drain(pipe, |bytes| output(*of, bytes)));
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
fn connect(
    command: &mut Command,
    source_bytes: usize,
    launch: &Launch,
) -> io::Result<(UnixStream, Vec<(Stream, PipeReader)>)> {
    let (channel, theirs) = UnixStream::pair()?;
    channel.set_nonblocking(true)?;
    let (stdout, to_stdout) = stream::pipe_from_child()?;
    let (stderr, to_stderr) = stream::pipe_from_child()?;
    let boot = format!(
        "import sys; sys.hexversion < 0x3060000 and sys.exit('Python 3.6 or later is needed'); \
         SOURCES = sys.stdin.buffer.read({source_bytes}).split(bytes(1)); exec(compile(SOURCES[0], '<lifeboat>', 'exec'))"
    );
    command
        .args(["-c", &boot])
        .stdin(OwnedFd::from(theirs))
        .stderr(launch.give(to_stderr))
        .stdout(launch.give(to_stdout));
    // What is wrong with its start comes before its first cell's output.
    Ok((channel, vec![(Stream::Stderr, stderr), (Stream::Stdout, stdout)]))
}
