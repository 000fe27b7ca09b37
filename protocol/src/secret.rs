//! What the server and the guest agree on about hiding a secret.

use std::collections::BTreeSet;

pub const HIDDEN: &str = "<secret-hidden>";
/// A shorter value is no credential, and hiding every `1` or `true` would spoil all text.
pub const MASKED_FROM_CHARACTERS: usize = 8;
/// From this length, letters alone are a passphrase or a token rather than a word.
const WORD_LETTERS: usize = 16;
/// A line of a secret, such as a private key, is hidden on its own from this length. Shorter ones are boilerplate.
const SECRET_LINE_BYTES: usize = 32;

/// False for a value that is too short to be a credential. It is exported all the same.
pub fn is_masked(value: &str) -> bool {
    value.trim().chars().count() >= MASKED_FROM_CHARACTERS
}

/// A conversation's secret that is a word, such as `postgres`, is not hidden in other conversations' output: there it
/// is far more likely to be the word.
pub fn is_plain_word(value: &str) -> bool {
    let value = value.trim();
    value.len() < WORD_LETTERS && value.bytes().all(|byte| byte.is_ascii_alphabetic())
}

/// The texts that would give `value` away, and none if it is not masked. A shell drops the blanks around it and
/// quotes it, a terminal changes its line ends, and JSON escapes it.
pub fn revealing_forms(value: &str) -> Vec<String> {
    if !is_masked(value) {
        return Vec::new();
    }
    let value = value.trim();
    let unix = value.replace("\r\n", "\n");
    let json = serde_json::Value::from(value).to_string();
    let mut forms = BTreeSet::from(quoted_forms(value));
    forms.extend([unix.replace('\n', "\r\n"), unix, json[1..json.len() - 1].to_owned(), with_backslashes(value)]);
    forms.extend(value.lines().map(str::trim).filter(|line| line.len() >= SECRET_LINE_BYTES).map(str::to_owned));
    forms.into_iter().collect()
}

/// A value as it appears between each kind of quotes that bash, dash and ash print, and bare. A shell's saved state
/// refers to these by position, so their order never changes.
pub fn quoted_forms(value: &str) -> [String; 7] {
    let double = value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$").replace('`', r"\`");
    let ansi_c = |ascii_only: bool| {
        let escape = |letter: char| match letter {
            '\n' | '\r' | '\t' | '\\' | '\'' => letter.escape_default().to_string(),
            _ if letter.is_control() || (ascii_only && !letter.is_ascii()) => {
                letter.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect()
            }
            _ => letter.to_string(),
        };
        value.chars().map(escape).collect()
    };
    let single = |apostrophe| value.replace('\'', apostrophe);
    let trimmed = value.trim().to_owned();
    [double, ansi_c(false), ansi_c(true), single(r"'\''"), single(r#"'"'"'"#), value.to_owned(), trimmed]
}

/// As bash's `printf %q` writes it.
fn with_backslashes(value: &str) -> String {
    let mut escaped = String::new();
    for letter in value.chars() {
        let is_special = match letter {
            '#' => escaped.is_empty(),
            '~' => escaped.is_empty() || escaped.ends_with([':', '=']),
            _ => " !\"$&'()*,;<>?[\\]^`{|}".contains(letter),
        };
        escaped.extend(is_special.then_some('\\'));
        escaped.push(letter);
    }
    escaped
}
