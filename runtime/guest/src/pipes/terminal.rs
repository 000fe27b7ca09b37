//! A person's shell, byte for byte. Closing the pipe hangs the terminal up, as a dropped SSH session does.

use std::{os::fd::OwnedFd, time::Instant};

use lifeboat_protocol::{
    Result, Scope,
    message::{PipeId, WindowSize},
};
use rustix::process::Pid;

use super::{duplex::Duplex, flow::Flow};
use crate::{
    context::Context,
    poll::Wants,
    process::spawn_failed,
    pty::{Pty, resize},
    sandbox::no_shell,
    stream::Got,
    task::{Event, Task},
};

/// Small, since all that is on its way is still shown after a Ctrl-C.
const WINDOW_BYTES: usize = 64 * 1024;
/// More than a terminal holds, so the shell's last output arrives, yet a job that it left behind cannot go on for ever.
const AFTER_EXIT_BYTES: usize = 128 * 1024;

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
        launch.default_to_utf8();
        launch.env.entry("SHELL".into()).or_insert(program.clone().into());
        let mut command = launch.command(&program);
        let Pty { master, slave, .. } = Pty::for_command(&mut command, launch.user.uid, size).map_err(spawn_failed)?;
        let shell = launch.spawn(command)?;
        let master = Duplex::new(Flow::new(id, WINDOW_BYTES), master);
        master.flow.announce(cx);
        Ok(Self { master, _slave: slave, shell, exit_code: None, sent_since_exit: 0 })
    }

    fn send(&mut self, cx: &mut Context) {
        let (Some(got), Some(_)) = (self.master.send(cx), self.exit_code) else { return };
        match got {
            Got::Bytes(sent) if self.sent_since_exit < AFTER_EXIT_BYTES => self.sent_since_exit += sent,
            _ => self.master.flow.close(None, self.exit_code, cx),
        }
    }
}

impl Task for Terminal {
    fn wants<'a>(&'a self, wants: &mut Wants<'a>, cx: &Context) {
        self.master.wants(wants, cx);
        // Nothing else would say that the terminal has run dry.
        if self.exit_code.is_some() && self.master.flow.may_send(cx) {
            wants.wake_at(Instant::now());
        }
    }

    fn handle(&mut self, event: Event<'_>, cx: &mut Context) {
        match event {
            _ if self.master.flow.is_closed() => {}
            Event::Wake(_) => {
                self.master.feed(cx);
                self.send(cx);
            }
            Event::Resize(size) => drop(resize(&self.master.fd, size)),
            Event::Exited(pid, exit) if pid == self.shell => self.exit_code = Some(exit.code),
            event => self.master.handle(event, cx),
        }
    }

    fn is_done(&self) -> bool {
        self.master.flow.is_closed()
    }

    fn is_busy(&self) -> bool {
        true
    }
}
