//! What the server and the guest agree on about hiding a secret.

pub const HIDDEN: &str = "<secret-hidden>";
/// A line of a secret, such as a private key, is hidden on its own from this length. Shorter ones are boilerplate.
const SECRET_LINE_BYTES: usize = 32;

/// The texts that would give `value` away. A shell drops the blanks around it, and a terminal changes its line ends.
pub fn telltales(value: &str) -> Vec<String> {
    let value = value.trim();
    if value.is_empty() {
        return Vec::new();
    }
    let unix = value.replace("\r\n", "\n");
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= SECRET_LINE_BYTES);
    lines.map(str::to_owned).chain([value.to_owned(), unix.replace('\n', "\r\n"), unix]).collect()
}
