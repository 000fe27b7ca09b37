//! The guest's command line.

use std::{ffi::OsString, path::PathBuf};

pub const USAGE: &str = "usage: guest serve --state DIR [--socket PATH] [--fallback]";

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
}

impl Options {
    pub fn parse(mut arguments: impl Iterator<Item = OsString>) -> Option<Self> {
        arguments.next().filter(|command| command == "serve")?;
        let (mut state_dir, mut socket, mut role) = (None, None, Role::Primary);
        while let Some(flag) = arguments.next() {
            match flag.to_str()? {
                "--state" => state_dir = Some(std::path::absolute(arguments.next()?).ok()?),
                "--socket" => socket = Some(arguments.next()?.into()),
                "--fallback" => role = Role::Fallback,
                _ => return None,
            }
        }
        Some(Self { state_dir: state_dir?, socket, role })
    }
}
