//! The guest's command line.

use std::{ffi::OsString, path::PathBuf};

pub const USAGE: &str = "\
usage: guest serve --state DIR [--socket PATH] [--fallback] [--exclusive]
       guest bridge SOCKET
       guest describe REPORT
       guest fill STATE_DIR USER [PATH_IN_IMAGE FOLDER]...";

pub enum Command {
    Serve(Options),
    Bridge { socket: PathBuf },
    Describe { report: PathBuf },
    Fill { state_dir: PathBuf, user: String, kept: Vec<(PathBuf, PathBuf)> },
}

impl Command {
    pub fn parse(mut arguments: impl Iterator<Item = OsString>) -> Option<Self> {
        Some(match arguments.next()?.to_str()? {
            "serve" => Self::Serve(Options::parse(arguments)?),
            "bridge" => Self::Bridge { socket: arguments.next()?.into() },
            "describe" => Self::Describe { report: arguments.next()?.into() },
            "fill" => Self::Fill {
                state_dir: arguments.next()?.into(),
                user: arguments.next()?.into_string().ok()?,
                kept: std::iter::from_fn(|| Some((arguments.next()?.into(), arguments.next()?.into()))).collect(),
            },
            _ => return None,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Primary,
    /// A second guest beside a hung one, on the same journal.
    Fallback,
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
        let (mut state_dir, mut socket, mut role, mut exclusive) = (None, None, Role::Primary, false);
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
