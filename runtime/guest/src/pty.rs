//! A pseudo-terminal for a user's shell.

use std::{
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::fchown,
    },
    process::Command,
};

use lifeboat_protocol::message::WindowSize;
use rustix::{
    fs::{Mode, OFlags},
    process::ioctl_tiocsctty,
    pty::{self, OpenptFlags},
    stdio,
    termios::{self, InputModes, OptionalActions, Winsize},
};

use crate::sys;

pub struct Pty {
    /// Never blocks.
    pub master: OwnedFd,
    pub slave: OwnedFd,
    pub path: String,
}

impl Pty {
    pub fn open(uid: u32) -> io::Result<Self> {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let path = pty::ptsname(&master, Vec::new())?.to_string_lossy().into_owned();
        let slave = rustix::fs::open(&path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
        _ = fchown(&slave, Some(uid), None);
        Ok(Self { master, slave, path })
    }

    /// A terminal for a person, which `command` gets as its streams and as its controlling one.
    pub fn for_command(command: &mut Command, uid: u32, size: WindowSize) -> io::Result<Self> {
        let pty = Self::open(uid)?;
        resize(&pty.master, size)?;
        // So that Backspace erases whole characters.
        let mut modes = termios::tcgetattr(&pty.slave)?;
        modes.input_modes |= InputModes::IUTF8;
        termios::tcsetattr(&pty.slave, OptionalActions::Now, &modes)?;
        command.stdin(pty.slave.try_clone()?).stdout(pty.slave.try_clone()?).stderr(pty.slave.try_clone()?);
        sys::before_exec(command, || Ok(ioctl_tiocsctty(stdio::stdin())?));
        Ok(pty)
    }
}

pub fn resize(master: impl AsFd, WindowSize { cols, rows }: WindowSize) -> io::Result<()> {
    Ok(termios::tcsetwinsize(master, Winsize { ws_row: rows, ws_col: cols, ws_xpixel: 0, ws_ypixel: 0 })?)
}
