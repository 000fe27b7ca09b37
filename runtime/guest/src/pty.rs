//! A pseudo-terminal for a user's shell.

use std::{
    io,
    os::{fd::OwnedFd, unix::fs::fchown},
};

use rustix::{
    fs::{Mode, OFlags},
    pty::{self, OpenptFlags},
};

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
}
