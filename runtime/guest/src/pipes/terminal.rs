//! A person's shell, byte for byte. Closing the pipe hangs the terminal up, as a dropped SSH session does.

use std::{io, os::fd::OwnedFd, time::Instant};

use lifeboat_protocol::{
    Result, Scope,
    message::{PipeId, WindowSize},
};
use rustix::{
    process::{Pid, ioctl_tiocsctty},
    stdio,
    termios::{self, InputModes, OptionalActions, Winsize},
};

use super::duplex::Duplex;
use crate::{
    context::Context,
    process::spawn_failed,
    pty::Pty,
    sandbox::no_shell,
    stream::Got,
    sys,
    task::{Event, Task, Wants},
};

/// Small, since all that is on its way is still shown after a Ctrl-C.
const WINDOW_BYTES: usize = 64 * 1024;
/// More than a terminal holds, so the shell's last words arrive, yet a job that it left behind cannot go on for ever.
const LAST_WORDS_BYTES: usize = 128 * 1024;

pub struct Terminal {
    master: Duplex,
    /// Held open, so that only the shell's exit ends the pipe.
    _slave: OwnedFd,
    shell: Pid,
    exit_code: Option<i32>,
    sent_since_exit: usize,
}

impl Terminal {
    pub fn open(id: PipeId, scope: Scope, size: WindowSize, cx: &mut Context) -> Result<Self> {
        let program = cx.sandbox.shell().ok_or_else(no_shell)?;
        let mut launch = cx.sandbox.launch_without_secrets(scope, None, None)?;
        if !cx.sandbox.sets("TERM") {
            launch.add_env([("TERM", "xterm-256color")]);
        }
        launch.env.entry("LANG".into()).or_insert("C.UTF-8".into());
        launch.env.entry("SHELL".into()).or_insert(program.clone().into());
        let Pty { master, slave, .. } = Pty::open(launch.user.uid).map_err(spawn_failed)?;
        resize(&master, size).and_then(|()| erase_whole_characters(&slave)).map_err(spawn_failed)?;

        let mut command = launch.command(&program);
        let end = || slave.try_clone().map_err(spawn_failed);
        command.stdin(end()?).stdout(end()?).stderr(end()?);
        sys::before_exec(&mut command, || Ok(ioctl_tiocsctty(stdio::stdin())?));
        let (shell, master) = (launch.spawn(command)?, Duplex::new(id, master, WINDOW_BYTES));
        master.announce(cx);
        Ok(Self { master, _slave: slave, shell, exit_code: None, sent_since_exit: 0 })
    }

    fn send(&mut self, cx: &mut Context) {
        let (Some(got), Some(_)) = (self.master.send(cx), self.exit_code) else { return };
        match got {
            Got::Bytes(sent) if self.sent_since_exit < LAST_WORDS_BYTES => self.sent_since_exit += sent,
            _ => self.master.close(None, self.exit_code, cx),
        }
    }
}

fn resize(master: &OwnedFd, WindowSize { cols, rows }: WindowSize) -> io::Result<()> {
    Ok(termios::tcsetwinsize(master, Winsize { ws_row: rows, ws_col: cols, ws_xpixel: 0, ws_ypixel: 0 })?)
}

fn erase_whole_characters(slave: &OwnedFd) -> io::Result<()> {
    let mut modes = termios::tcgetattr(slave)?;
    modes.input_modes |= InputModes::IUTF8;
    Ok(termios::tcsetattr(slave, OptionalActions::Now, &modes)?)
}

impl Task for Terminal {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, cx: &Context) {
        self.master.wants(wants, cx);
        // Nothing else would say that the terminal has run dry.
        if self.exit_code.is_some() && self.master.may_send(cx) {
            wants.wake_at(Instant::now());
        }
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            _ if self.master.closed => {}
            Event::Wake(_) => {
                self.master.feed(cx);
                self.send(cx);
            }
            Event::Resize(size) => drop(resize(&self.master.fd, size)),
            Event::Exited(pid, exit) if pid == self.shell => self.exit_code = Some(exit.code),
            event => self.master.obey(event, cx),
        }
    }

    fn is_done(&self) -> bool {
        self.master.closed
    }

    fn is_busy(&self) -> bool {
        true
    }
}
