//! Lets a typed line be of any length. A terminal that gathers whole lines drops what follows the 4,095th byte of one.

/// Ctrl-D. After some text it hands that text to the reader, and is not itself read.
const HAND_OVER: u8 = 4;
const PIECE_BYTES: usize = 4000;

#[derive(Default)]
pub struct TypedLine {
    /// How many bytes the terminal has gathered since the last end of a line.
    gathered: usize,
}

impl TypedLine {
    /// What to send to the terminal, so that its reader gets `text`.
    pub fn keys(&mut self, text: &str, gathers_lines: bool) -> Vec<u8> {
        if !gathers_lines {
            self.gathered = 0;
            return text.into();
        }
        let mut keys = Vec::with_capacity(text.len());
        for byte in text.bytes() {
            let ends_line = matches!(byte, b'\n' | b'\r' | HAND_OVER);
            if self.gathered >= PIECE_BYTES && !ends_line {
                keys.push(HAND_OVER);
                self.gathered = 0;
            }
            keys.push(byte);
            // After an erasing key or Ctrl-C the count would be too high, and Ctrl-D on an empty line ends the input.
            self.gathered = match byte {
                b'\x03' | b'\x15' | b'\x17' => 0,
                b'\x7f' => self.gathered.saturating_sub(4),
                _ if ends_line => 0,
                _ => self.gathered + 1,
            };
        }
        keys
    }
}
