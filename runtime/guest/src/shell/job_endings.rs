//! Drops the lines in which bash announces the end of a background job, such as `[1]+  Done    sleep 1`.
//!
//! They cannot be turned off without job control, which is what lets a command be stopped while its jobs live on.

use std::borrow::Cow;

use memchr::memchr_iter;

const ENDINGS: [&str; 6] = ["Done", "Exit ", "Terminated", "Killed", "Hangup", "Interrupt"];
/// Bash pads the ending to this width.
const ENDING_WIDTH: usize = 24;

#[derive(Default)]
pub struct JobEndingFilter {
    /// The announcement quotes a command of several lines.
    in_announcement: bool,
}

impl JobEndingFilter {
    pub fn filter<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.in_announcement && announcement_start(bytes).is_none() {
            return bytes.into();
        }
        let mut kept = Vec::with_capacity(bytes.len());
        for line in bytes.split_inclusive(|&byte| byte == b'\n') {
            let start = if self.in_announcement { Some(0) } else { announcement_start(line) };
            kept.extend(&line[..start.unwrap_or(line.len())]);
            self.in_announcement = start.is_some_and(|start| goes_on(&line[start..]));
        }
        kept.into()
    }
}

fn announcement_start(bytes: &[u8]) -> Option<usize> {
    memchr_iter(b'[', bytes).find(|&at| {
        let digits = bytes[at + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let [b']', b'+' | b'-' | b' ', b' ', b' ', rest @ ..] = &bytes[at + 1 + digits..] else { return false };
        digits > 0
            && ENDINGS.iter().any(|ending| rest.starts_with(ending.as_bytes()))
            && rest.get(..ENDING_WIDTH).is_some_and(|padded| padded.ends_with(b"      "))
    })
}

/// Bash prints a compound command with its body indented, and a line that opens one ends in a keyword.
fn goes_on(line: &[u8]) -> bool {
    let text = line.trim_ascii_end();
    let opens = [";", " do", " then", " in", " {"].iter().any(|end| text.ends_with(end.as_bytes()));
    opens || line.starts_with(b"    ") || text == b"do" || text == b"else"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_job_endings() {
        lifeboat_fuzz::text(&["a\r\n[1]+  Done                    sleep 1\r\n[2] 77\r\nb"], |text| {
            let mut filter = JobEndingFilter::default();
            assert!(text.as_bytes().chunks(40).map(|chunk| filter.filter(chunk).len()).sum::<usize>() <= text.len());
        });
    }
}
