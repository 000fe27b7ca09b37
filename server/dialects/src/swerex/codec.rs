//! A file's bytes as Python's `read_text(encoding, errors)` gives them, a chunk at a time.

use std::fmt::Write;

use encoding_rs::{Decoder, DecoderResult, Encoding};

pub struct Codec {
    name: String,
    charset: Charset,
    errors: Errors,
    /// The end of the input so far, since a bad sequence can begin in one chunk and show in the next.
    recent: Vec<u8>,
    offset: usize,
    after_carriage_return: bool,
}

/// The web's labels `ascii` and `latin1` mean windows-1252; Python's do not.
enum Charset {
    Ascii,
    Latin1,
    Web(Decoder),
}

#[derive(Clone, Copy)]
enum Errors {
    Strict,
    Ignore,
    Replace,
    BackslashReplace,
}

/// No decoder looks further back.
const RECENT_BYTES: usize = 8;

impl Codec {
    pub fn named(encoding: Option<&str>, errors: Option<&str>) -> Result<Self, String> {
        let name = encoding.unwrap_or("utf-8").trim().to_ascii_lowercase().replace(['_', ' '], "-");
        let charset = match name.replace('-', "").as_str() {
            "ascii" | "usascii" => Charset::Ascii,
            "latin1" | "latin" | "l1" | "iso88591" => Charset::Latin1,
            "utf8sig" => Charset::Web(encoding_rs::UTF_8.new_decoder_with_bom_removal()),
            "utf16" => Charset::Web(encoding_rs::UTF_16LE.new_decoder()),
            joined => {
                let labels =
                    [name.clone(), joined.into(), joined.replacen("utf", "utf-", 1), name.replace("cp932", "sjis")];
                let encoding = labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
                let encoding = encoding.ok_or_else(|| format!("unknown encoding: {name}"))?;
                Charset::Web(encoding.new_decoder_without_bom_handling())
            }
        };
        let errors = match errors.unwrap_or("strict") {
            "strict" => Errors::Strict,
            "ignore" => Errors::Ignore,
            "replace" => Errors::Replace,
            "backslashreplace" => Errors::BackslashReplace,
            other => return Err(format!("errors is '{other}', not strict, ignore, replace or backslashreplace")),
        };
        Ok(Self { name, charset, errors, recent: Vec::new(), offset: 0, after_carriage_return: false })
    }

    pub fn decode(&mut self, mut bytes: &[u8], last: bool) -> Result<String, String> {
        let mut text = String::new();
        loop {
            let (result, read) = self.charset.decode(bytes, &mut text, last);
            let (done, rest) = bytes.split_at(read);
            self.recent.extend_from_slice(&done[read.saturating_sub(RECENT_BYTES)..]);
            self.recent.drain(..self.recent.len().saturating_sub(RECENT_BYTES));
            self.offset += read;
            bytes = rest;
            match result {
                DecoderResult::InputEmpty => return Ok(self.with_line_feeds(text)),
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(length, since) => self.mend(length.into(), since.into(), &mut text)?,
            }
        }
    }

    fn mend(&self, length: usize, since: usize, text: &mut String) -> Result<(), String> {
        let bad = self.recent.iter().skip(self.recent.len().saturating_sub(length + since)).take(length);
        let mut escaped = String::new();
        bad.for_each(|byte| _ = write!(escaped, "\\x{byte:02x}"));
        match self.errors {
            Errors::Strict => {
                let position = self.offset.saturating_sub(length + since);
                return Err(format!("'{}' codec can't decode {escaped} in position {position}", self.name));
            }
            Errors::Ignore => {}
            Errors::Replace => text.push(char::REPLACEMENT_CHARACTER),
            Errors::BackslashReplace => text.push_str(&escaped),
        }
        Ok(())
    }

    fn with_line_feeds(&mut self, mut text: String) -> String {
        if text.is_empty() {
            return text;
        }
        if std::mem::replace(&mut self.after_carriage_return, text.ends_with('\r')) && text.starts_with('\n') {
            text.remove(0);
        }
        if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
    }
}

impl Charset {
    /// Stops after the first bad sequence, and says how much it has read.
    fn decode(&mut self, bytes: &[u8], text: &mut String, last: bool) -> (DecoderResult, usize) {
        let good = match self {
            Self::Web(decoder) => {
                text.reserve(bytes.len() + RECENT_BYTES);
                return decoder.decode_to_string_without_replacement(bytes, text, last);
            }
            Self::Ascii => Encoding::ascii_valid_up_to(bytes),
            Self::Latin1 => bytes.len(),
        };
        text.push_str(&encoding_rs::mem::decode_latin1(&bytes[..good]));
        if good < bytes.len() { (DecoderResult::Malformed(1, 0), good + 1) } else { (DecoderResult::InputEmpty, good) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_file_reads_as_in_python_wherever_its_chunks_end() {
        let cases: [(&[u8], _, _, _); 9] = [
            (b"a\r\nb\rc\r\r\n\n", "utf-8", "strict", Ok("a\nb\nc\n\n\n")),
            (b"\xef\xbb\xbf\xe2\x9c\x93", "UTF8", "strict", Ok("\u{feff}✓")),
            (b"\xef\xbb\xbfa", "utf_8_sig", "strict", Ok("a")),
            (b"\xfe\xff\0a", "utf-16", "strict", Ok("a")),
            (b"a\0", "utf-16-le", "strict", Ok("a")),
            (b"\x80\xe9", "latin-1", "strict", Ok("\u{80}é")),
            (b"a\xe2\x9cb\xff\xe2", "utf-8", "backslashreplace", Ok(r"a\xe2\x9cb\xff\xe2")),
            (b"a\xc3\xa9b", "ascii", "replace", Ok("a\u{fffd}\u{fffd}b")),
            (b"ab\xe9c", "utf-8", "strict", Err(r"'utf-8' codec can't decode \xe9 in position 2")),
        ];
        for (bytes, encoding, errors, expected) in cases {
            for size in 1..=bytes.len() {
                let mut codec = Codec::named(Some(encoding), Some(errors)).unwrap();
                let chunks = bytes.chunks(size).chain([&[][..]]);
                let text: Result<String, _> = chunks.map(|chunk| codec.decode(chunk, chunk.is_empty())).collect();
                assert_eq!(text.as_deref().map_err(String::as_str), expected, "{bytes:?} by {size}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_file_reads_the_same_in_any_chunks(
            bytes in vec(prop_oneof![any::<u8>(), select(b"\0\r\n0a\x81\xbb\xbf\xd8\xdc\xef\xfe\xff".to_vec())], 0..24),
            encoding in select(vec!["utf-8", "utf-8-sig", "utf-16", "ascii", "latin-1", "cp1252", "gb18030", "cp932"]),
            errors in select(vec!["strict", "ignore", "replace", "backslashreplace"]),
            size in 1..6_usize,
        ) {
            let read = |size| -> Result<String, String> {
                let mut codec = Codec::named(Some(encoding), Some(errors)).unwrap();
                bytes.chunks(size).chain([&[][..]]).map(|chunk| codec.decode(chunk, chunk.is_empty())).collect()
            };
            prop_assert_eq!(read(size), read(usize::MAX));
        }
    }

    #[test]
    fn fuzz_encodings() {
        lifeboat_fuzz::bytes(&[b"\xef\xbb\xbfa\r\n\xe2\x9c\x93\xff\xd8"], |bytes| {
            for encoding in ["utf-8-sig", "utf-16", "gb18030"] {
                let read = |size| -> Result<String, String> {
                    let mut codec = Codec::named(Some(encoding), Some("backslashreplace")).unwrap();
                    bytes.chunks(size).chain([&[][..]]).map(|chunk| codec.decode(chunk, chunk.is_empty())).collect()
                };
                assert_eq!(read(3), read(usize::MAX));
            }
        });
    }
}
