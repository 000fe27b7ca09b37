//! Frames on the byte stream between the server and a guest.
//!
//! A link can break in the middle of a frame, and the next one carries on with the same stream. So frames have no
//! length, only marks that occur nowhere else, and a reader finds its place at the next `START`:
//!
//! ```text
//! START 'm' <JSON> END        START 'd' <pipe id, 4 bytes> <bytes> END
//! ```
//!
//! The marks are bytes that UTF-8 never uses, so only binary data needs escaping.

use serde::{Serialize, de::DeserializeOwned};

use crate::{limits::FRAME_BYTES, message::PipeId};

const START: u8 = 0xF9;
const END: u8 = 0xFA;
const ESCAPE: u8 = 0xFB;
const ESCAPE_MASK: u8 = 0x20;
const MESSAGE: u8 = b'm';
const DATA: u8 = b'd';
/// Kept of a frame that is too long: room for the fields that say what it was about.
const HEAD_BYTES: usize = 512;

#[derive(Debug, PartialEq)]
pub enum Frame<M> {
    Message(M),
    Data(PipeId, Vec<u8>),
}

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// `head` is the start of its JSON, for [`parse_head`].
    #[error("a frame is longer than {limit} bytes")]
    TooLong { limit: usize, head: Vec<u8> },
    #[error("a frame is of no known type")]
    UnknownType,
    #[error("a frame holds no known message: {error}")]
    Message { error: serde_json::Error, json: Vec<u8> },
}

pub fn encode_message(message: &impl Serialize, out: &mut Vec<u8>) {
    out.extend([START, MESSAGE]);
    serde_json::to_writer(&mut *out, message).expect("messages are plain data, and a Vec takes every write");
    out.push(END);
}

pub fn encode_data(pipe: PipeId, data: &[u8], out: &mut Vec<u8>) {
    out.extend([START, DATA]);
    for mut rest in [&pipe.to_le_bytes(), data] {
        while let Some(at) = next_mark(rest) {
            out.extend_from_slice(&rest[..at]);
            out.extend([ESCAPE, rest[at] ^ ESCAPE_MASK]);
            rest = &rest[at + 1..];
        }
        out.extend_from_slice(rest);
    }
    out.push(END);
}

fn next_mark(bytes: &[u8]) -> Option<usize> {
    memchr::memchr3(START, END, ESCAPE, bytes)
}

/// Reads the head of a message whose fields are an object, up to the field `first_left_out`.
pub fn parse_head<M: DeserializeOwned>(head: &[u8], first_left_out: &str) -> Option<M> {
    let end = memchr::memmem::find(head, format!(",\"{first_left_out}\":").as_bytes())?;
    serde_json::from_slice(&[&head[..end], b"}}"].concat()).ok()
}

pub struct Decoder {
    limit: usize,
    /// `None` between frames, where any byte is noise.
    body: Option<Vec<u8>>,
    escaped: bool,
}

impl Default for Decoder {
    fn default() -> Self {
        Self::with_limit(FRAME_BYTES)
    }
}

impl Decoder {
    pub fn with_limit(limit: usize) -> Self {
        Self { limit, body: None, escaped: false }
    }

    pub fn is_inside_frame(&self) -> bool {
        self.body.is_some()
    }

    /// Consumes `input` up to the end of the next frame. `None` means that more is needed. An error costs one frame.
    pub fn next<M: DeserializeOwned>(&mut self, input: &mut &[u8]) -> Option<Result<Frame<M>, FrameError>> {
        loop {
            let (plain, rest) = input.split_at(next_mark(input).unwrap_or(input.len()));
            *input = rest;
            if let (Some(body), Some((first, others))) = (&mut self.body, plain.split_first()) {
                if body.len() + plain.len() > self.limit {
                    let head = body.iter().chain(plain).skip(1).take(HEAD_BYTES).copied().collect();
                    self.body = None;
                    return Some(Err(FrameError::TooLong { limit: self.limit, head }));
                }
                body.push(if std::mem::take(&mut self.escaped) { first ^ ESCAPE_MASK } else { *first });
                body.extend_from_slice(others);
            }
            let mark = *input.split_off_first()?;
            self.escaped = mark == ESCAPE;
            if mark == START {
                self.body = Some(Vec::new());
            } else if let Some(body) = self.body.take_if(|_| mark == END) {
                return Some(parse(body));
            }
        }
    }
}

fn parse<M: DeserializeOwned>(mut body: Vec<u8>) -> Result<Frame<M>, FrameError> {
    match body[..] {
        [MESSAGE, ..] => serde_json::from_slice(&body[1..])
            .map(Frame::Message)
            .map_err(|error| FrameError::Message { error, json: body.split_off(1) }),
        [DATA, a, b, c, d, ..] => {
            body.drain(..5);
            Ok(Frame::Data(PipeId::from_le_bytes([a, b, c, d]), body))
        }
        _ => Err(FrameError::UnknownType),
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::message::FromGuest;

    /// What a broken or hostile guest might write: marks, parts of real messages, and any byte.
    fn garble() -> impl Strategy<Value = Vec<u8>> {
        let parts: [&[u8]; 9] = [
            b"\xF9m",
            b"\xF9d",
            &[END],
            &[ESCAPE],
            br#""installed""#,
            br#"{"pipe_credit":{"pipe":1,"bytes":"#,
            b"18446744073709551615",
            b"}}",
            b"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[",
        ];
        let part = prop_oneof![4 => prop::sample::select(parts.to_vec()).prop_map(<[u8]>::to_vec), 1 => vec(any::<u8>(), 0..6)];
        vec(part, 0..40).prop_map(|parts| parts.concat())
    }

    #[test]
    fn a_frame_that_is_too_long_is_let_go_and_costs_no_other() {
        let mut decoder = Decoder::with_limit(100);
        let mut wire = Vec::new();
        encode_message(&serde_json::json!({"said": {"id": 7, "text": "x".repeat(1000)}}), &mut wire);
        encode_message(&"next", &mut wire);
        let mut input = &wire[..];
        let Some(Err(FrameError::TooLong { head, .. })) = decoder.next::<String>(&mut input) else { panic!() };
        assert_eq!(parse_head(&head, "text"), Some(serde_json::json!({"said": {"id": 7}})));
        assert!(!decoder.is_inside_frame());
        assert_eq!(decoder.next(&mut input).unwrap().unwrap(), Frame::Message("next".to_owned()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn frames_survive_any_noise_before_them_and_any_split(
            noise in vec(0xF0..=0xFFu8, 0..64), pipe: u32, data in vec(0xF0..=0xFFu8, 0..256), text: String, step in 1..40usize,
        ) {
            let mut wire = noise;
            encode_data(pipe, &data, &mut wire);
            encode_message(&text, &mut wire);
            let mut decoder = Decoder::default();
            let mut frames = Vec::new();
            for mut chunk in wire.chunks(step) {
                frames.extend(std::iter::from_fn(|| decoder.next::<String>(&mut chunk)).flatten());
            }
            prop_assert_eq!(frames, [Frame::Data(pipe, data), Frame::Message(text)]);
        }

        #[test]
        fn a_frame_that_was_cut_short_is_dropped(cut in 0..12usize) {
            let mut wire = Vec::new();
            encode_data(7, b"half of it", &mut wire);
            wire.truncate(cut);
            encode_message(&"next", &mut wire);
            let frame = Decoder::default().next::<String>(&mut &wire[..]).unwrap().unwrap();
            prop_assert_eq!(frame, Frame::Message("next".to_owned()));
        }

        #[test]
        fn any_stream_reads_the_same_however_it_is_split(wire in garble(), step in 1..20usize) {
            let read = |step| {
                let mut decoder = Decoder::default();
                let mut frames = Vec::new();
                for mut chunk in wire.chunks(step) {
                    frames.extend(std::iter::from_fn(|| decoder.next::<FromGuest>(&mut chunk)).map(Result::ok));
                    assert!(chunk.is_empty());
                }
                (frames, decoder.body)
            };
            prop_assert_eq!(read(step), read(usize::MAX));
        }
    }

    #[test]
    fn fuzz_frames() {
        let examples: [&[u8]; 2] = [
            b"\xf9m{\"epoch\":\"a\"}\xfa\xf9d\0\0\0\x01a\xfb\xd9\xfa",
            b"\xf9m{\"finished\":{\"status\":\"completed\",\"output\":\"a\"}}\xfa",
        ];
        lifeboat_fuzz::bytes(&examples, |wire| {
            let read = |size| {
                let mut decoder = Decoder::with_limit(48);
                let mut frames = Vec::new();
                for mut piece in wire.chunks(size) {
                    frames.extend(
                        std::iter::from_fn(|| decoder.next::<crate::message::FromGuest>(&mut piece)).map(Result::ok),
                    );
                }
                format!("{frames:?}")
            };
            assert_eq!(read(3), read(usize::MAX));
            parse_head::<serde_json::Value>(wire, "output");
        });
    }
}
