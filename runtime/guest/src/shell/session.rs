//! One shell process, which leads a session: its terminal, and the channels that the guest drives it through.

use std::{
    fs::File,
    io::{self, PipeReader, PipeWriter},
    os::{fd::OwnedFd, unix::fs::FileExt},
    path::Path,
};

use lifeboat_protocol::{Result, message::Secrets};
use rustix::{
    fs::MemfdFlags,
    io::{fcntl_dupfd_cloexec, ioctl_fionread},
    process::{Pid, Signal, getpid, kill_process_group},
    stdio,
    termios::{self, InputModes, LocalModes, OptionalActions, OutputModes, QueueSelector, Termios, Winsize},
};

use super::{
    script::{ABANDON_SIGNAL, Flavor, Report},
    state::STATE_BYTES,
};
use crate::{
    poll::{Ready, Wants},
    process::{self, Launch, spawn_failed},
    procfs::{self, Process, Table},
    pty::Pty,
    stream::{self, Got, Outbox},
    sys,
};

/// Wide enough that tools seldom wrap or cut their lines.
pub const WINDOW: Winsize = Winsize { ws_row: 50, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };

pub struct Terminal {
    pub master: OwnedFd,
    /// Held open, so that the master never reads as hung up.
    slave: OwnedFd,
    pub path: String,
    modes: Termios,
}

impl Terminal {
    fn open(uid: u32) -> io::Result<Self> {
        let Pty { master, slave, path } = Pty::open(uid)?;
        termios::tcsetwinsize(&master, WINDOW)?;
        let mut modes = termios::tcgetattr(&slave)?;
        // Typed text is not echoed, Ctrl-C discards no output, Ctrl-S stops none, and no CR is added to it.
        modes.local_modes = (modes.local_modes - LocalModes::ECHO) | LocalModes::NOFLSH;
        modes.input_modes = (modes.input_modes - InputModes::IXON) | InputModes::IUTF8;
        modes.output_modes -= OutputModes::OPOST;
        let terminal = Self { master, slave, path, modes };
        terminal.reset();
        Ok(terminal)
    }

    pub fn gathers_lines(&self) -> bool {
        termios::tcgetattr(&self.master).is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON))
    }

    /// Undoes what a command did to the terminal, and drops the input that it did not read.
    pub fn reset(&self) {
        _ = termios::tcsetattr(&self.master, OptionalActions::Now, &self.modes);
        _ = termios::tcflush(&self.slave, QueueSelector::IFlush);
    }
}

pub struct Session {
    pub pid: Pid,
    pub flavor: Flavor,
    pub terminal: Terminal,
    /// The secrets that the shell has been given.
    pub secrets: Secrets,
    /// `$!`.
    pub last_job: Option<i32>,
    /// `$PATH`.
    pub path: String,
    script: File,
    control: PipeWriter,
    unsent: Outbox,
    /// `None` once the shell has closed it, as `exec` does.
    reports: Option<PipeReader>,
    received: Vec<u8>,
    /// The number of the report that is awaited. Any other is a repeat.
    number: u64,
}

impl Session {
    /// Starts a shell that sources `setup`, and then reports.
    pub fn start(program: &Path, launch: &Launch, setup: &[u8]) -> Result<Self> {
        let flavor = Flavor::of(program);
        let terminal = Terminal::open(launch.user.uid).map_err(spawn_failed)?;
        let script = File::from(rustix::fs::memfd_create("command", MemfdFlags::CLOEXEC).map_err(spawn_failed)?);
        let (stdin, control) = stream::pipe_to_child().map_err(spawn_failed)?;
        let (reports, reporter) = stream::pipe_from_child().map_err(spawn_failed)?;

        let mut command = launch.command(program);
        let output = || terminal.slave.try_clone().map_err(spawn_failed);
        command.args(flavor.arguments()).stdin(stdin).stdout(output()?).stderr(output()?);
        let targets = flavor.descriptors();
        let script_copy = script.try_clone().map_err(spawn_failed)?;
        sys::before_exec(&mut command, move || {
            rustix::process::ioctl_tiocsctty(stdio::stdout())?;
            // Either source may be where the other is to go.
            let above = targets.report + 1;
            let script = fcntl_dupfd_cloexec(&script_copy, above)?;
            let reporter = fcntl_dupfd_cloexec(&reporter, above)?;
            sys::inherit_as(sys::raw(&script), targets.script).and(sys::inherit_as(sys::raw(&reporter), targets.report))
        });
        let mut session = Self {
            pid: launch.spawn(command)?,
            flavor,
            terminal,
            secrets: Secrets::new(),
            last_job: None,
            path: String::new(),
            script,
            control,
            unsent: Outbox::default(),
            reports: Some(reports),
            received: Vec::new(),
            number: 0,
        };
        session.load(setup).map_err(spawn_failed)?;
        session.ask(Flavor::start);
        Ok(session)
    }

    /// Sets the script that the next line sources.
    pub fn load(&self, script: &[u8]) -> io::Result<()> {
        self.script.write_all_at(script, 0)?;
        self.script.set_len(script.len() as u64)
    }

    /// What `Flavor::save` wrote, and the most of it that is kept.
    pub fn dump(&self) -> Option<Vec<u8>> {
        let length = self.script.metadata().ok()?.len();
        let mut dump = vec![0; (length <= STATE_BYTES).then_some(length as usize)?];
        self.script.read_exact_at(&mut dump, 0).ok().map(|()| dump)
    }

    /// Queues a line that ends in a report. Unless it is flushed, it leaves after this turn's answers.
    pub fn ask(&mut self, line: impl FnOnce(Flavor, u64) -> String) {
        self.number += 1;
        self.say(line(self.flavor, self.number));
    }

    pub fn say(&mut self, lines: String) {
        self.unsent.push(lines.into_bytes());
    }

    pub fn flush(&mut self) {
        self.unsent.flush(&self.control);
    }

    /// An interrupt or an error makes a shell drop the rest of its line, report and all. So the awaited report is
    /// asked for again, on a line that the shell will find whenever it comes back. False while it has others to read.
    pub fn ask_again(&mut self) -> bool {
        let all_read = self.unsent.is_empty() && ioctl_fionread(&self.control) == Ok(0);
        if all_read {
            self.say(self.flavor.report(self.number) + "\n");
            self.flush();
        }
        all_read
    }

    pub fn wants<'a>(&'a self, wants: &mut Wants<'a>) {
        wants.read(&self.terminal.master);
        self.reports.iter().for_each(|reports| wants.read(reports));
        if !self.unsent.is_empty() {
            wants.write(&self.control);
        }
    }

    /// The awaited report, if it has come.
    pub fn receive(&mut self, ready: &Ready) -> Option<Report> {
        self.flush();
        self.reports
            .take_if(|pipe| ready.has(&pipe) && stream::read(pipe, |new| self.received.extend(new)) == Got::End);
        let Some(end) = memchr::memrchr(0, &self.received) else {
            self.received.truncate(stream::READ_BYTES);
            return None;
        };
        let records: Vec<u8> = self.received.drain(..=end).collect();
        let mut reports = records.split(|&byte| byte == 0).filter_map(Report::parse);
        let report = reports.find(|report| report.number == self.number)?;
        self.number += 1;
        self.last_job = report.last_job;
        self.path.clone_from(&report.path);
        Some(report)
    }

    pub fn foreground(&self) -> Pid {
        termios::tcgetpgrp(&self.terminal.master).unwrap_or(self.pid)
    }

    /// The shell, and the processes of the command that began at `began`: not those of older background jobs.
    pub fn processes(&self, began: u64) -> Vec<Process> {
        let table = Table::read();
        let foreground = self.foreground();
        let is_job = |process: &Process| process.parent == self.pid.as_raw_pid();
        let in_foreground = |process: &Process| foreground != self.pid && process.group == foreground.as_raw_pid();
        let mut found =
            table.trees(|process| in_foreground(process) || (is_job(process) && self.is_new(process, began)));
        found.extend(table.get(self.pid));
        found
    }

    /// A clock tick is longer than a command, so the last job's pid breaks a tie.
    fn is_new(&self, process: &Process, began: u64) -> bool {
        (process.started, process.pid.as_raw_pid()) > (began, self.last_job.unwrap_or(0))
    }

    /// Ctrl-C, after which the shell runs no more of the command. Returns the group that got it.
    pub fn interrupt(&self) -> Pid {
        let foreground = self.foreground();
        // What `exec` put in the shell's place has no trap for it.
        if self.reports.is_some() {
            sys::signal_by_number(self.pid, ABANDON_SIGNAL);
        }
        _ = kill_process_group(foreground, Signal::INT);
        foreground
    }

    /// Kills a foreground group and what descends from it, but never the shell or a job.
    pub fn kill_group(&self, group: Pid, began: u64) {
        procfs::kill_trees(|process| {
            process.group == group.as_raw_pid()
                && process.session == self.pid.as_raw_pid()
                && process.pid != self.pid
                && (group != self.pid || self.is_new(process, began))
        });
    }

    /// Kills the shell alone. Its jobs live on.
    pub fn kill_shell(&self) {
        process::kill_child(self.pid);
    }
}

/// Kills what is left of the sessions that these shells led. Of them, only `live` has not ended.
pub fn kill_sessions(former: &[Pid], live: Option<Pid>) {
    // An ended shell's number is free again once its session is empty, so a session with a leader is another's.
    let table = Table::read();
    let sessions: Vec<Pid> = former.iter().copied().filter(|&pid| table.get(pid).is_none()).chain(live).collect();
    let guest = getpid().as_raw_pid();
    let in_session = |process: &Process| sessions.iter().any(|pid| pid.as_raw_pid() == process.session);
    procfs::kill_trees(|process| process.parent == guest && in_session(process));
}
