//! Bytes to text, keeping a character whole when a chunk ends inside it.

use std::{borrow::Cow, fmt::Write, mem};

use lifeboat_protocol::{
    action::InvalidBytes,
    text::{kept_byte, stand_in},
};

pub struct Decoder {
    invalid_bytes: InvalidBytes,
    /// The start of a character: three bytes at most.
    partial: Vec<u8>,
}

impl Decoder {
    pub fn new(invalid_bytes: InvalidBytes) -> Self {
        Self { invalid_bytes, partial: Vec::new() }
    }

    pub fn decode<'a>(&mut self, bytes: &'a [u8]) -> Cow<'a, str> {
        if self.partial.is_empty()
            && !self.may_hold_stand_ins(bytes)
            && let Ok(text) = str::from_utf8(bytes)
        {
            return text.into();
        }
        let bytes = [&mem::take(&mut self.partial), bytes].concat();
        let mut text = String::with_capacity(bytes.len());
        let mut chunks = bytes.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            self.push_valid(chunk.valid(), &mut text);
            if chunks.peek().is_none() && str::from_utf8(chunk.invalid()).is_err_and(|e| e.error_len().is_none()) {
                self.partial = chunk.invalid().to_vec();
            } else {
                self.substitute(chunk.invalid(), &mut text);
            }
        }
        text.into()
    }

    pub fn finish(&mut self) -> String {
        let partial = mem::take(&mut self.partial);
        let mut text = String::new();
        self.substitute(&partial, &mut text);
        text
    }

    /// Each starts with this byte.
    fn may_hold_stand_ins(&self, bytes: &[u8]) -> bool {
        self.invalid_bytes == InvalidBytes::Keep && memchr::memchr(0xEE, bytes).is_some()
    }

    fn push_valid(&self, valid: &str, text: &mut String) {
        if !self.may_hold_stand_ins(valid.as_bytes()) {
            return text.push_str(valid);
        }
        for character in valid.chars() {
            match kept_byte(character) {
                Some(_) => self.substitute(character.encode_utf8(&mut [0; 4]).as_bytes(), text),
                None => text.push(character),
            }
        }
    }

    fn substitute(&self, invalid: &[u8], text: &mut String) {
        match self.invalid_bytes {
            InvalidBytes::Replace if invalid.is_empty() => {}
            InvalidBytes::Replace => text.push(char::REPLACEMENT_CHARACTER),
            InvalidBytes::Escape => _ = write!(text, "{}", invalid.escape_ascii()),
            InvalidBytes::Keep => text.extend(invalid.iter().copied().map(stand_in)),
        }
    }
}
