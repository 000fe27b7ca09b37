//! Changes to a text file's bytes. No encoding is guessed, and every byte outside a change stays as it was.

use std::{borrow::Cow, ops::Range, path::Path};

use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use lifeboat_protocol::{Code, Error, Result, action::Edit};
use memchr::{memchr, memchr_iter, memmem, memrchr};

/// The largest file that is changed in memory, or kept for `undo`. A sandbox may have little memory to spare.
pub const TEXT_BYTES: usize = 32 * 1024 * 1024;
/// How many matches a "not unique" error locates.
const LINES_NAMED: usize = 10;
/// In ISO-2022, which has no byte outside ASCII, pairs of bytes are characters from this to the next escape.
const TO_TWO_BYTES: &[u8] = b"\x1b$";

pub fn binary_file(path: &Path) -> Error {
    Code::BinaryFile.because(format!("{} is a binary file", path.display()))
}

pub fn too_large(path: &Path) -> Error {
    Code::FileTooLarge.because(format!("{}: only files of up to {TEXT_BYTES} bytes can be edited", path.display()))
}

pub struct Text<'a> {
    path: &'a Path,
    mark: &'a [u8],
    /// `None` if the file is not UTF-8, and has no byte order mark to say what it is.
    encoding: Option<&'static Encoding>,
    /// UTF-8, or the bytes of an unknown encoding.
    body: Cow<'a, [u8]>,
}

impl<'a> Text<'a> {
    pub fn decode(path: &'a Path, bytes: &'a [u8]) -> Result<Self> {
        let marked = Encoding::for_bom(bytes);
        let (mark, rest) = bytes.split_at(marked.map_or(0, |(_, length)| length));
        let is_utf8 = || str::from_utf8(rest).is_ok() && memmem::find(rest, TO_TWO_BYTES).is_none();
        let encoding = marked.map(|(encoding, _)| encoding).or_else(|| is_utf8().then_some(UTF_8));
        let body = match encoding.filter(|encoding| *encoding != UTF_8) {
            Some(utf16) => {
                let text = utf16.decode_without_bom_handling_and_without_replacement(rest);
                Cow::Owned(text.ok_or_else(|| binary_file(path))?.into_owned().into_bytes())
            }
            None => Cow::Borrowed(rest),
        };
        if body.contains(&0) { Err(binary_file(path)) } else { Ok(Self { path, mark, encoding, body }) }
    }

    pub fn readable(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// The file's new bytes. LF and CRLF match each other, and new lines end as those around them do.
    pub fn edit(&self, edit: &Edit) -> Result<Vec<u8>> {
        if edit.old.is_empty() {
            return Err(
                Code::InvalidArgument.because("an empty old string matches everywhere; use `insert` or `write`")
            );
        }
        self.require_encodable(&edit.old).and(self.require_encodable(&edit.new))?;
        // A caller who spells out the file's own CRs is taken at their word, so line ends themselves can be changed.
        let literal = edit.old.contains('\r') && memmem::find(&self.body, edit.old.as_bytes()).is_some();
        let unix = |text: &str| if literal { text.to_owned() } else { text.replace("\r\n", "\n") };
        let old = unix(&edit.old);
        let new = if old == edit.old { edit.new.clone() } else { unix(&edit.new) };
        let dos = if literal { new.clone() } else { with_crlf(&new) };

        let (searched, dropped_crs) = if literal { (self.body.to_vec(), Vec::new()) } else { without_crs(&self.body) };
        let original = |at: usize| at + dropped_crs.partition_point(|&cr| cr < at);
        let finder = memmem::Finder::new(&old);
        let Some(first) = finder.find(&searched) else {
            let detail = format!("the old text was not found in {}; blanks must match exactly", self.path.display());
            return Err(Code::NoMatch.because(detail));
        };
        if !edit.replace_all && overlapping_matches(&finder, &searched, first).nth(1).is_some() {
            let lines: Vec<_> = self.lines_with(&edit.old).iter().map(u64::to_string).collect();
            let detail = format!(
                "the old text is not unique in {} (lines {}); add context, or set replace_all",
                self.path.display(),
                lines.join(", ")
            );
            return Err(Code::NotUnique.because(detail));
        }

        if let Some(at) = finder.find_iter(&searched).find(|&at| self.may_be_inside_character(&searched, at)) {
            let line = memchr_iter(b'\n', &searched[..at]).count() + 1;
            return Err(Code::Unencodable.because(format!(
                "{} is not UTF-8, and on line {line} the old text may start inside a character, as in Shift-JIS or \
                 GBK; start it with other text, or convert the file",
                self.path.display()
            )));
        }

        let mut line = (None, false);
        self.splice(finder.find_iter(&searched).map(|at| {
            let range = original(at)..original(at + old.len());
            // Looked up once a line, or many matches in one long line would take quadratic time.
            if line.0.is_none_or(|end| end < range.start) {
                let end = memchr(b'\n', &self.body[range.start..]).map_or(self.body.len(), |end| range.start + end);
                line = (Some(end), self.ends_with_crlf(end));
            }
            (range, if line.1 { dos.as_str() } else { new.as_str() })
        }))
    }

    /// The first few lines on which `text` starts.
    pub fn lines_with(&self, text: &str) -> Vec<u64> {
        let (searched, _) = without_crs(&self.body);
        let text = text.replace("\r\n", "\n");
        let finder = memmem::Finder::new(text.trim_end_matches('\r'));
        let starts =
            finder.find(&searched).into_iter().flat_map(|first| overlapping_matches(&finder, &searched, first));
        starts.take(LINES_NAMED).map(|at| memchr_iter(b'\n', &searched[..at]).count() as u64 + 1).collect()
    }

    /// The file's new bytes, with `text` as whole lines after line number `line`.
    pub fn insert(&self, line: u64, text: &str) -> Result<Vec<u8>> {
        self.require_encodable(text)?;
        let lines = || self.body.split_inclusive(|&byte| byte == b'\n');
        let count = lines().count();
        if line > count as u64 {
            let detail = format!("line is {line}, but {} has {count} lines", self.path.display());
            return Err(Code::InvalidArgument.because(detail));
        }
        let at: usize = lines().take(line as usize).map(<[u8]>::len).sum();
        let after_unfinished_line = self.body[..at].last().is_some_and(|&byte| byte != b'\n');
        let text = match (after_unfinished_line, text.ends_with('\n')) {
            (true, _) => format!("\n{text}"),
            (false, true) => text.to_owned(),
            (false, false) => format!("{text}\n"),
        };
        let neighbour_end = at.checked_sub(1).or_else(|| memchr(b'\n', &self.body)).unwrap_or_default();
        let text = if self.ends_with_crlf(neighbour_end) { with_crlf(&text) } else { text };
        self.splice([(at..at, text.as_str())].into_iter())
    }

    /// Whether the last line end at or before `at` is a CRLF.
    fn ends_with_crlf(&self, at: usize) -> bool {
        let before = self.body.get(..=at).unwrap_or(&self.body);
        memrchr(b'\n', before).is_some_and(|end| before[..end].ends_with(b"\r"))
    }

    /// In encodings of two bytes, the second may look like ASCII.
    fn may_be_inside_character(&self, text: &[u8], at: usize) -> bool {
        let is_shifted =
            || memrchr(TO_TWO_BYTES[0], &text[..at]).is_some_and(|it| text[it..].starts_with(TO_TWO_BYTES));
        self.encoding.is_none()
            && (matches!(text.get(at.wrapping_sub(1)..=at), Some([0x81..=0xFF, b'0'..=b'9' | 0x40..=0x7E]))
                || is_shifted())
    }

    fn require_encodable(&self, text: &str) -> Result<()> {
        let Some(character) = text.chars().find(|character| self.encoding.is_none() && !character.is_ascii()) else {
            return Ok(());
        };
        let path = self.path.display();
        Err(Code::Unencodable
            .because(format!("`{character}` is unencodable: {path} is not UTF-8, so it takes only ASCII")))
    }

    fn splice<'b>(&self, changes: impl Iterator<Item = (Range<usize>, &'b str)>) -> Result<Vec<u8>> {
        let mut bytes = self.mark.to_vec();
        let mut done = 0;
        for (range, text) in changes {
            bytes.extend_from_slice(&self.body[done..range.start]);
            bytes.extend_from_slice(text.as_bytes());
            done = range.end;
            if bytes.len() > TEXT_BYTES {
                return Err(too_large(self.path));
            }
        }
        bytes.extend_from_slice(&self.body[done..]);
        let Some(utf16) = self.encoding.filter(|encoding| *encoding != UTF_8) else { return Ok(bytes) };
        // encoding_rs reads UTF-16 but does not write it.
        let unit_bytes = if utf16 == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        let text = String::from_utf8_lossy(&bytes[self.mark.len()..]);
        Ok(self.mark.iter().copied().chain(text.encode_utf16().flat_map(unit_bytes)).collect())
    }
}

/// Matches that overlap are as ambiguous as any.
fn overlapping_matches(finder: &memmem::Finder<'_>, text: &[u8], first: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(first), move |&at| finder.find(text.get(at + 1..)?).map(|found| at + 1 + found))
}

fn with_crlf(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\n', "\r\n")
}

/// The bytes with each CRLF as LF, and the places of those LFs.
fn without_crs(bytes: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let mut unix = Vec::with_capacity(bytes.len());
    let mut places = Vec::new();
    let mut done = 0;
    for at in memmem::find_iter(bytes, b"\r\n") {
        unix.extend_from_slice(&bytes[done..at]);
        places.push(unix.len());
        done = at + 1;
    }
    unix.extend_from_slice(&bytes[done..]);
    (unix, places)
}
