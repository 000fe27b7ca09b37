//! The long part of an action, which arrives before it and waits on disk.

use std::{
    fs::File,
    io::{self, Seek, Write},
};

use lifeboat_protocol::{Code, Result, message::PipeId};

use crate::{files::io_error, spools::Spools};

pub struct Payload {
    pub pipe: PipeId,
    file: io::Result<File>,
}

impl Payload {
    pub fn begin(pipe: PipeId, spools: &Spools) -> Self {
        Self { pipe, file: spools.nameless_file() }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if let Ok(Err(error)) = self.file.as_mut().map(|file| file.write_all(bytes)) {
            self.file = Err(error);
        }
    }

    /// The file, to be read from its start. Fails unless all `bytes` of it are there.
    pub fn whole(payload: Option<Self>, bytes: u64) -> Result<File> {
        let incomplete = || Code::IoError.because("a part of the action was lost on its way, so it was not run");
        let unwritten = |error| io_error(error, "the action's data");
        let mut file = payload.ok_or_else(incomplete)?.file.map_err(unwritten)?;
        if file.stream_position().map_err(unwritten)? != bytes {
            return Err(incomplete());
        }
        file.rewind().map_err(unwritten)?;
        Ok(file)
    }
}
