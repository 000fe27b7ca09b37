//! Answers the server's requests, in order, until its stream ends.

use std::{
    collections::HashSet,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    time::{Duration, Instant},
};

use rustix::io::Errno;

use crate::{
    folders::Folders,
    hosts,
    read::Reader,
    stat,
    wire::{self, Activity, FRAME_BYTES, Facts, Reply, Request},
    write::Writer,
};

/// A reply waits this long at most for others to share a write with.
const BUFFERING: Duration = Duration::from_millis(200);

/// What the guest knows of the sandbox's processes.
#[derive(Default)]
pub struct Surroundings {
    pub activity: Activity,
    /// The inodes of the files that they have mapped shared and writable.
    pub mapped: HashSet<u64>,
}

pub fn serve(input: impl Read, output: impl Write, surroundings: Surroundings) -> io::Result<()> {
    let mut input = BufReader::with_capacity(64 * 1024, input);
    let mut output = BufWriter::with_capacity(64 * 1024, output);
    let Some(Request::Open(coverage)) = receive(&mut input)? else { return Ok(()) };
    let hosts_file = coverage.hosts_file.as_deref();
    let mut folders = Folders::new(&coverage)?;
    let mut writer = Writer::default();
    let mut request = Request::Open(coverage.clone());
    let mut flushed = Instant::now();
    loop {
        let mut send = |reply: Reply| {
            output.write_all(&wire::encode(&reply).map_err(io::Error::other)?)?;
            if flushed.elapsed() >= BUFFERING {
                flushed = Instant::now();
                output.flush()?;
            }
            Ok(())
        };
        let mut reader = Reader { folders: &mut folders, mapped: &surroundings.mapped };
        let answered = match request {
            Request::Open(_) => send(Reply::Facts(Facts {
                now: stat::now(),
                mounts: folders.mounts(),
                host_lines: hosts_file.map(hosts::added).unwrap_or_default(),
                activity: surroundings.activity.clone(),
            })),
            Request::Probe(area) => send(if reader.changes_show_above(&area) { Reply::Yes } else { Reply::No }),
            Request::Check(expected) => {
                let differing = (0..).zip(expected).filter(|(_, (path, digest))| reader.differs(path, *digest));
                send(Reply::Differing(differing.map(|(index, _)| index).collect()))
            }
            Request::List(path) => reader.list(&path, &mut send),
            Request::Read { path, known } => reader.read(&path, &known, &mut send),
            Request::Edit(edit) => {
                writer.apply(&mut folders, hosts_file, edit);
                Ok(())
            }
            Request::Finish => send(writer.finish(&mut folders)),
        };
        if let Err(error) = answered {
            let is_gone = matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP));
            send(if is_gone { Reply::Gone } else { Reply::Failed(error.to_string()) })?;
        }
        // The server may be waiting for these replies before it sends the rest of a request.
        if !holds_a_frame(input.buffer()) {
            output.flush()?;
        }
        let Some(next) = receive(&mut input)? else { return Ok(()) };
        request = next;
    }
}

fn holds_a_frame(bytes: &[u8]) -> bool {
    bytes.split_first_chunk().is_some_and(|(length, rest)| rest.len() >= u32::from_le_bytes(*length) as usize)
}

fn receive(input: &mut impl BufRead) -> io::Result<Option<Request>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let mut frame = vec![0; FRAME_BYTES.min(u32::from_le_bytes(length) as usize)];
    input.read_exact(&mut frame)?;
    postcard::from_bytes(&frame).map_err(io::Error::other).map(Some)
}
