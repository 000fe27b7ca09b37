//! Reading and replacing a range of a file's lines, for programs. No secret is masked, since they write back what they
//! have read.

use lifeboat_protocol::{Action, Code, Result, action::Write};

use crate::{
    files,
    steps::{Steps, succeeded},
};

/// The file is held in memory, and so is its JSON.
pub const FILE_BYTES: usize = 32 << 20;

/// Counted from 0, and without `end`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct LineRange {
    pub start: usize,
    /// The file's end if absent.
    pub end: Option<usize>,
}

impl LineRange {
    /// The text before these lines, in them, and after them.
    fn split(self, text: &str) -> [&str; 3] {
        let offset = |line: usize| text.split_inclusive('\n').take(line).map(str::len).sum::<usize>();
        let start = offset(self.start);
        let end = self.end.map_or(text.len(), offset).max(start);
        [&text[..start], &text[start..end], &text[end..]]
    }

    /// `old` with `lines` and a line end in place of these lines. They end as the first line of `old` does.
    fn replace(self, old: &str, lines: &str) -> String {
        let [before, _, after] = self.split(old);
        let joint = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
        let mut new = format!("{joint}{lines}\n");
        if old.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r')) {
            new = new.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        format!("{before}{new}{after}")
    }
}

pub async fn read(steps: &Steps, path: &str, range: LineRange) -> Result<String> {
    let text = load(steps, path).await?;
    let [_, lines, _] = range.split(&text);
    Ok(lines.to_owned())
}

/// Puts the `content` of `write`, and a line end, in place of the range. A file that is missing counts as empty.
pub async fn replace(steps: &Steps, range: LineRange, write: Write) -> Result<()> {
    let old = if range == LineRange::default() { Ok(String::new()) } else { load(steps, &write.path).await };
    let old = old.or_else(|error| if error.code == Code::FileNotFound { Ok(String::new()) } else { Err(error) })?;
    let content = range.replace(&old, &write.content);
    // It is not made again if it is cut off: a repeat of the request would replace the range in the changed file.
    succeeded(&*steps.unseen("write", Action::Write(Write { content, ..write })).await?)
}

async fn load(steps: &Steps, path: &str) -> Result<String> {
    let bytes = files::read(&steps.target(), path, FILE_BYTES).await?;
    if bytes.contains(&0) {
        return Err(Code::BinaryFile.because(path));
    }
    String::from_utf8(bytes).map_err(|fault| Code::Unencodable.because(format!("{path} is not UTF-8: {fault}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_lines_end_as_the_files_own_do() {
        let second = LineRange { start: 1, end: Some(2) };
        assert_eq!(second.replace("a\nb\nc", "x\ny"), "a\nx\ny\nc");
        assert_eq!(second.replace("a\r\nb\r\nc", "x\ny"), "a\r\nx\r\ny\r\nc");
        assert_eq!(LineRange { start: 9, end: None }.replace("a\r\nb", "x"), "a\r\nb\r\nx\r\n");
    }
}
