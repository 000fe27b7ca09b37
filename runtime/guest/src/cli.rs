//! The guest's command line.

use std::{ffi::OsString, path::PathBuf};

use crate::journal::Role;

pub const USAGE: &str = "\
usage: guest serve --state DIR [--socket PATH] [--fallback] [--exclusive]
       guest activate SHELL PROGRAM... -- [ARGUMENT]...
       guest variables
       guest bridge SOCKET
       guest describe REPORT
       guest file UNDO_DIR <ACTION
       guest scan STATE_DIR
       guest fill STATE_DIR USER [PATH_IN_IMAGE FOLDER]...
       guest seed PATH_IN_IMAGE FOLDER COMMAND...
       guest keep FOLDER REPORT COMMAND...
       guest hosts [LINE]...
       guest open
       guest isolated COMMAND...";

pub enum Command {
    Serve(Options),
    Activate { shell: PathBuf, programs: Vec<OsString>, arguments: Vec<OsString> },
    Variables,
    Bridge { socket: PathBuf },
    Describe { report: PathBuf },
    File { undo_dir: PathBuf },
    Scan { state_dir: PathBuf },
    Fill { state_dir: PathBuf, user: String, kept: Vec<(PathBuf, PathBuf)> },
    Seed { in_image: PathBuf, folder: PathBuf, then: Vec<OsString> },
    Keep { folder: PathBuf, report: PathBuf, first: Vec<OsString> },
    Hosts { services: Vec<String> },
    Open,
    Isolated { then: Vec<OsString> },
}

impl Command {
    pub fn parse(mut arguments: impl Iterator<Item = OsString>) -> Option<Self> {
        Some(match arguments.next()?.to_str()? {
            "serve" => Self::Serve(Options::parse(arguments)?),
            "activate" => Self::Activate {
                shell: arguments.next()?.into(),
                programs: arguments.by_ref().take_while(|argument| argument != "--").collect(),
                arguments: arguments.collect(),
            },
            "variables" => Self::Variables,
            "bridge" => Self::Bridge { socket: arguments.next()?.into() },
            "describe" => Self::Describe { report: arguments.next()?.into() },
            "file" => Self::File { undo_dir: arguments.next()?.into() },
            "scan" => Self::Scan { state_dir: arguments.next()?.into() },
            "fill" => Self::Fill {
                state_dir: arguments.next()?.into(),
                user: arguments.next()?.into_string().ok()?,
                kept: std::iter::from_fn(|| Some((arguments.next()?.into(), arguments.next()?.into()))).collect(),
            },
            "seed" => Self::Seed {
                in_image: arguments.next()?.into(),
                folder: arguments.next()?.into(),
                then: arguments.collect(),
            },
            "keep" => Self::Keep {
                folder: arguments.next()?.into(),
                report: arguments.next()?.into(),
                first: arguments.collect(),
            },
            "hosts" => Self::Hosts { services: arguments.map(|line| line.into_string().ok()).collect::<Option<_>>()? },
            "open" => Self::Open,
            "isolated" => Self::Isolated { then: arguments.collect() },
            _ => return None,
        })
    }
}

pub struct Options {
    pub state_dir: PathBuf,
    /// Without one, the link is stdin and stdout.
    pub socket: Option<PathBuf>,
    pub role: Role,
    /// Locks the state against other guests, and closes the socket's folder to other users.
    pub exclusive: bool,
}

impl Options {
    fn parse(mut arguments: impl Iterator<Item = OsString>) -> Option<Self> {
        let mut state_dir = None;
        let mut socket = None;
        let mut role = Role::Primary;
        let mut exclusive = false;
        while let Some(flag) = arguments.next() {
            match flag.to_str()? {
                "--state" => state_dir = Some(std::path::absolute(arguments.next()?).ok()?),
                "--socket" => socket = Some(arguments.next()?.into()),
                "--fallback" => role = Role::Fallback,
                "--exclusive" => exclusive = true,
                _ => return None,
            }
        }
        Some(Self { state_dir: state_dir?, socket, role, exclusive })
    }
}
