//! Reads text in bounded memory, whatever the file's size.

use std::{io::Read as _, path::Path};

use lifeboat_protocol::{
    Code, Observation, Result,
    action::{InvalidBytes, Read},
};

use super::{
    access::{At, open_regular},
    text::binary_file,
};
use crate::output::{Capture, LongText, Masker, Mode, Spool};

const CHUNK_BYTES: usize = 64 * 1024;

/// Hands over a text file in pieces, for as long as `more` is wanted. A NUL in the first piece marks it as binary.
pub fn stream_text(path: &Path, mut more: impl FnMut(&str) -> bool) -> Result<()> {
    let mut file = open_regular(path).at(path)?;
    // This decoder honours a byte order mark.
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let mut bytes = Vec::with_capacity(CHUNK_BYTES);
    let mut text = String::new();
    let mut first = true;
    loop {
        let last = file.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut bytes).at(path)? < CHUNK_BYTES;
        text.reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        _ = decoder.decode_to_string(&bytes, &mut text, last);
        if std::mem::take(&mut first) && text.contains('\0') {
            return Err(binary_file(path));
        }
        if !more(&text) || last {
            return Ok(());
        }
        bytes.clear();
        text.clear();
    }
}

pub fn read(
    path: &Path,
    read: &Read,
    masker: &Masker,
    spool: Option<Spool>,
) -> Result<(Observation, Option<LongText>)> {
    let first = read.start_line.unwrap_or(1);
    let last = read.end_line.unwrap_or(u64::MAX);
    if first == 0 || last < first {
        return Err(Code::InvalidArgument.because("lines are counted from 1, and end_line cannot be before start_line"));
    }
    let mut capture = Capture::new(Mode::Verbatim, InvalidBytes::Replace, read.max_output_bytes, masker);
    if let Some(spool) = spool {
        capture = capture.with_spool(spool);
    }
    let mut lines = 0;
    let mut at_line_start = true;
    stream_text(path, |text| {
        let mut wanted = String::new();
        for piece in text.split_inclusive('\n') {
            lines += u64::from(at_line_start);
            at_line_start = piece.ends_with('\n');
            if (first..=last).contains(&lines) {
                wanted.push_str(piece);
            }
        }
        capture.push(wanted.as_bytes());
        true
    })?;
    if first > lines.max(1) {
        let detail = format!("start_line is {first}, but {} has {lines} lines", path.display());
        return Err(Code::InvalidArgument.because(detail));
    }
    capture.finish();
    let taken = capture.take();
    let observation =
        Observation { output: taken.text, truncated: taken.truncated, total_lines: Some(lines), ..Default::default() };
    Ok((observation, taken.long))
}
