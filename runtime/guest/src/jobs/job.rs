//! One job: its process, its log, and the record that outlives the guest. No secret is written to the record.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, PipeReader},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::PathBuf,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use lifeboat_protocol::{
    Code, Result, Scope,
    action::{InvalidBytes, JobStart},
    limits::MAX_OUTPUT_BYTES,
    observation::{self, JobStatus},
};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use super::log::JobLog;
use crate::{
    files::io_error,
    output::{Capture, Mode},
    poll::{Ready, Wants},
    process::{Launch, spawn_failed},
    procfs,
    sandbox::{Sandbox, no_shell},
    stream::{self, Got},
};

const RECORD: &str = "record.json";

#[derive(Serialize, Deserialize)]
pub struct Record {
    /// Jobs are listed in this order.
    pub serial: u64,
    pub name: String,
    pub scope: Scope,
    pub request: JobStart,
    pub status: JobStatus,
    pub exit_code: Option<i32>,
    #[serde(default)]
    pub is_entrypoint: bool,
}

pub struct Job {
    pub record: Record,
    pub log: JobLog,
    dir: PathBuf,
    /// Kept while anything of the job is left: its shell, or a child that holds its output.
    process: Option<Process>,
}

struct Process {
    pid: Pid,
    output: Option<PipeReader>,
    capture: Capture,
    /// Set once the job has been asked to stop.
    kill_at: Option<Instant>,
}

impl Job {
    pub fn start(dir: PathBuf, record: Record, sandbox: &mut Sandbox) -> Result<Self> {
        let request = record.request.clone();
        let mut job = Self::unstarted(dir, record, sandbox);
        // Recorded first: a job that ran must not be forgotten by the next guest.
        let started = job.save().map_err(|error| io_error(error, &job.dir)).and_then(|()| job.spawn(&request, sandbox));
        started.inspect_err(|_| job.delete())?;
        job.log.append("");
        Ok(job)
    }

    pub fn unstarted(dir: PathBuf, record: Record, sandbox: &Sandbox) -> Self {
        let mut job = Self { record, log: JobLog::open(&dir), dir, process: None };
        job.hide_secrets(sandbox);
        job
    }

    /// Runs a program with no shell, in place of whatever is left of the job. The error is the exit code that Docker
    /// gives a container whose program cannot be started.
    pub fn run_program(&mut self, argv: &[String], sandbox: &Sandbox) -> Result<(), i32> {
        self.process.take().into_iter().for_each(|left| kill_session(left.pid));
        self.record.status = JobStatus::Running;
        self.record.exit_code = None;
        _ = self.save();
        self.log.append("");
        let launch = sandbox.launch(None, None, None);
        launch.and_then(|launch| self.follow(&launch, launch.command_from(argv)?, sandbox)).map_err(|error| {
            let exit_code = if error.code == Code::FileNotFound { 127 } else { 126 };
            self.log.append(&format!("{error}\n"));
            self.exited(exit_code);
            exit_code
        })
    }

    pub fn load(dir: PathBuf) -> Option<Self> {
        let record = serde_json::from_slice(&fs::read(dir.join(RECORD)).ok()?).ok()?;
        Some(Self { record, log: JobLog::open(&dir), dir, process: None })
    }

    /// For a job that was running under an earlier guest.
    pub fn recover(&mut self, sandbox: &mut Sandbox) {
        let request = self.record.request.clone();
        match request.restart.then(|| self.spawn(&request, sandbox)) {
            Some(Ok(())) => return self.log.append("\n[the job ended with its container, and was started again]\n"),
            Some(Err(error)) => self.log.append(&format!("\n[the job could not be started again: {error}]\n")),
            None => {}
        }
        self.record.status = JobStatus::Lost;
        _ = self.save();
    }

    pub fn describe(&self) -> observation::Job {
        let Record { name, request, status, exit_code, .. } = &self.record;
        observation::Job {
            name: name.clone(),
            command: request.command.clone(),
            status: *status,
            exit_code: *exit_code,
            restart: request.restart || self.record.is_entrypoint,
            log_path: self.log.path().display().to_string(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.record.status == JobStatus::Running
    }

    pub fn has_processes(&self) -> bool {
        self.process.is_some()
    }

    pub fn is_led_by(&self, pid: Pid) -> bool {
        self.is_running() && self.process.as_ref().is_some_and(|process| process.pid == pid)
    }

    pub fn wants<'a>(&'a self, wants: &mut Wants<'a>) {
        if let Some(process) = &self.process {
            process.output.iter().for_each(|output| wants.read(output));
            wants.wake_at(process.kill_at);
        }
    }

    pub fn wake(&mut self, ready: &Ready) {
        let Some(Process { pid, output, capture, kill_at }) = &mut self.process else { return };
        let mut record = |bytes: &[u8]| record(bytes, capture, &mut self.log);
        output.take_if(|pipe| ready.has(&*pipe) && stream::read(&*pipe, &mut record) == Got::End);
        if kill_at.take_if(|time| ready.reached(*time)).is_some() {
            kill_session(*pid);
            // A process that left the session may hold the pipe for ever.
            output.take().into_iter().for_each(|pipe| stream::drain(pipe, &mut record));
        }
        self.release();
    }

    pub fn exited(&mut self, exit_code: i32) {
        if let Some(Process { output, capture, .. }) = &mut self.process {
            let mut record = |bytes: &[u8]| record(bytes, capture, &mut self.log);
            output.iter().for_each(|pipe| stream::drain(pipe, &mut record));
            output.take_if(|pipe| stream::read(&*pipe, record) == Got::End);
        }
        self.record.status = JobStatus::Exited;
        self.record.exit_code = Some(exit_code);
        _ = self.save();
        self.release();
    }

    /// SIGTERM now, and SIGKILL for whatever is left after `grace`.
    pub fn stop(&mut self, grace: Duration) {
        let Some(process) = &mut self.process else { return };
        _ = kill_process_group(process.pid, Signal::TERM);
        process.kill_at = process.kill_at.into_iter().chain([Instant::now() + grace]).min();
        // A recovery in the meantime must not bring it back.
        if std::mem::take(&mut self.record.request.restart) {
            _ = self.save();
        }
    }

    /// A value in its request may have become a secret since it started.
    pub fn hide_new_secrets(&mut self, sandbox: &Sandbox) {
        if self.hide_secrets(sandbox) {
            _ = self.save();
        }
    }

    pub fn delete(&self) {
        _ = fs::remove_dir_all(&self.dir);
    }

    /// Lets go of the process once nothing more can come from it.
    fn release(&mut self) {
        let running = self.is_running();
        let Some(mut process) = self.process.take_if(|process| !running && process.output.is_none()) else { return };
        if process.kill_at.is_some() {
            kill_session(process.pid);
        }
        process.capture.finish();
        self.log.append(&process.capture.take().text);
        self.log.close();
    }

    fn spawn(&mut self, request: &JobStart, sandbox: &mut Sandbox) -> Result<()> {
        let mut launch = sandbox.launch(self.record.scope, request.user.as_deref(), request.cwd.as_deref())?;
        // With no terminal, Python would hold a server's output back until its buffer filled.
        launch.add_defaults([("PYTHONUNBUFFERED", "1")]);
        let shell = sandbox.shell().ok_or_else(no_shell)?;
        let mut command = sandbox.activated(&mut launch, &[shell.as_os_str()], &request.env);
        command.args(["-c", "--", &request.command]);
        self.follow(&launch, command, sandbox)
    }

    /// Starts the command, with its output going to the log.
    fn follow(&mut self, launch: &Launch, mut command: Command, sandbox: &Sandbox) -> Result<()> {
        let (output, writer) = stream::pipe_from_child().map_err(spawn_failed)?;
        command.stdin(Stdio::null());
        command.stderr(writer.try_clone().map_err(spawn_failed)?).stdout(launch.give(writer));
        let masker = sandbox.masker.for_scope(self.record.scope);
        let capture = Capture::new(Mode::Terminal, InvalidBytes::Replace, Some(MAX_OUTPUT_BYTES), &masker);
        self.process = Some(Process { pid: launch.spawn(command)?, output: Some(output), capture, kill_at: None });
        Ok(())
    }

    /// A request that spells out a secret is kept masked, and so cannot be run again. True if anything was hidden.
    fn hide_secrets(&mut self, sandbox: &Sandbox) -> bool {
        let masker = sandbox.masker.for_scope(self.record.scope);
        let JobStart { command, env, restart, .. } = &mut self.record.request;
        let mut hid = false;
        for text in [command].into_iter().chain(env.values_mut()) {
            hid |= masker.mask_in_place(text);
        }
        *restart &= !hid;
        hid
    }

    fn save(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o711).create(&self.dir)?;
        let partial = self.dir.join("record.partial");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        io::Write::write_all(&mut file, &serde_json::to_vec(&self.record)?)?;
        fs::rename(partial, self.dir.join(RECORD))
    }
}

fn record(bytes: &[u8], capture: &mut Capture, log: &mut JobLog) {
    capture.push(bytes);
    log.append(&capture.take().text);
}

fn kill_session(leader: Pid) {
    procfs::kill_trees(|process| process.session == leader.as_raw_pid());
}
