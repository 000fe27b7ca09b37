//! The one way to cut a long text: keep its head and its tail, since a build prints its plan first and its failure last.

/// Room for the marker, with any count and its line ends.
const MARKER_BYTES: usize = 48;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Shortened {
    pub text: String,
    pub truncated: bool,
}

/// The whole of a text that fits; otherwise its two ends, around a marker that counts what is left out.
pub fn head_and_tail(text: impl AsRef<str> + Into<String>, max_bytes: usize) -> Shortened {
    let bytes = text.as_ref().as_bytes();
    if bytes.len() > max_bytes {
        return Shortened { text: join(bytes, bytes, bytes.len() as u64, max_bytes), truncated: true };
    }
    Shortened { text: text.into(), truncated: false }
}

/// At most the first `bytes` of `text`, in whole characters.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// At most the last `bytes` of `text`, in whole characters.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// As [`head_and_tail`], for a text of `total` bytes of which only the two ends are at hand.
pub fn join(head: &[u8], tail: &[u8], total: u64, max_bytes: usize) -> String {
    let side = side_bytes(max_bytes);
    let head = &head[..head_end(head, side.min(head.len()))];
    let tail = &tail[tail_start(tail, tail.len().saturating_sub(side))..];
    let left_out = total - (head.len() + tail.len()) as u64;
    format!("{}{}{}", String::from_utf8_lossy(head), marker(head, left_out), String::from_utf8_lossy(tail))
}

/// The most that is kept of each end. The marker counts towards `max_bytes`, unless it would fill them.
pub fn side_bytes(max_bytes: usize) -> usize {
    let room = if max_bytes >= 2 * MARKER_BYTES { max_bytes - MARKER_BYTES } else { max_bytes };
    room / 2
}

/// Where a head of at most `end` bytes ends: at a line end if that costs at most half of it, else between characters.
pub fn head_end(text: &[u8], end: usize) -> usize {
    let line_end = memchr::memrchr(b'\n', &text[end / 2..end]).map(|at| end / 2 + at + 1);
    line_end.or_else(|| (0..=end).rfind(|&at| starts_character(text, at))).unwrap_or(0)
}

/// Where a tail starts, at `start` or later, by the same rule.
pub fn tail_start(text: &[u8], start: usize) -> usize {
    let searched = start.saturating_sub(1)..start + (text.len() - start) / 2;
    let line_start = memchr::memchr(b'\n', &text[searched.clone()]).map(|at| searched.start + at + 1);
    line_start.or_else(|| (start..).find(|&at| starts_character(text, at))).unwrap_or(start)
}

/// What follows `head` in place of the middle, on a line of its own.
pub fn marker(head: &[u8], left_out: u64) -> String {
    let gap = if head.is_empty() || head.ends_with(b"\n") { "" } else { "\n" };
    format!("{gap}[... {left_out} bytes truncated ...]\n")
}

/// True at the end of `text` too.
pub fn starts_character(text: &[u8], at: usize) -> bool {
    text.get(at).is_none_or(|byte| byte & 0xc0 != 0x80)
}

/// What [`InvalidBytes::Keep`](crate::action::InvalidBytes::Keep) adds to a byte.
const KEPT_BYTES_BASE: u32 = 0xEF00;

/// The character that stands for a byte which is not ASCII.
pub fn stand_in(byte: u8) -> char {
    char::from_u32(KEPT_BYTES_BASE + u32::from(byte)).unwrap_or(char::REPLACEMENT_CHARACTER)
}

/// The byte that the character stands for, if it is a [`stand_in`].
pub fn kept_byte(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(KEPT_BYTES_BASE)?).ok().filter(|byte| !byte.is_ascii())
}

/// The bytes from which a text with stand-ins was made.
pub fn original_bytes(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match kept_byte(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes
}
