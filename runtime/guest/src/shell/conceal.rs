//! Keeps secrets out of a shell's saved state: each one, in any of the ways that a shell quotes it, is a mark that is
//! filled in again at a restore.

use std::collections::BTreeSet;

use lifeboat_protocol::{
    message::Secrets,
    secret::{is_masked, quoted_forms},
};
use memchr::memmem;

/// Names and values. A name may have had several.
pub type KnownSecrets = BTreeSet<(String, String)>;

/// Replaces each secret with `NUL <spelling> <name> NUL`. No script holds a NUL of its own.
pub fn conceal(script: Vec<u8>, secrets: &KnownSecrets) -> Vec<u8> {
    let mut marks: Vec<(String, String)> = Vec::new();
    for (name, value) in secrets.iter().filter(|(_, value)| is_masked(value)) {
        let spelled = quoted_forms(value).into_iter().enumerate().filter(|(_, text)| !text.is_empty());
        marks.extend(spelled.map(|(spelling, text)| (text, format!("\0{spelling}{name}\0"))));
    }
    marks.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
    marks.iter().fold(script, |script, (text, mark)| {
        if memmem::find(&script, text.as_bytes()).is_none() {
            return script;
        }
        rewrite(&script, |plain| replace(plain, text.as_bytes(), mark.as_bytes()), |old| [b"\0", old, b"\0"].concat())
    })
}

/// Fills the marks in with today's values.
pub fn reveal(script: &[u8], secrets: &Secrets) -> Vec<u8> {
    let fill = |mark: &[u8]| {
        let (spelling, name) = mark.split_first()?;
        let mut spelled = quoted_forms(secrets.get(str::from_utf8(name).ok()?)?).into_iter();
        spelled.nth(spelling.checked_sub(b'0')?.into()).map(String::into_bytes)
    };
    rewrite(script, <[u8]>::to_vec, |mark| fill(mark).unwrap_or_default())
}

fn rewrite(script: &[u8], plain: impl Fn(&[u8]) -> Vec<u8>, mark: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
    let parts = script.split(|&byte| byte == 0).enumerate();
    parts.flat_map(|(index, part)| if index % 2 == 0 { plain(part) } else { mark(part) }).collect()
}

fn replace(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut result = Vec::new();
    let mut done = 0;
    for at in memmem::find_iter(text, old) {
        result.extend([&text[done..at], new].concat());
        done = at + old.len();
    }
    result.extend(&text[done..]);
    result
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    const VALUE: &str = "[Zé \t\n'\"$`\\\\=]{0,8}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_concealed_state_holds_no_secret_and_comes_back_whole(
            value in VALUE, parts in vec((VALUE, 0..7_usize), 0..4),
        ) {
            let value = format!("qwxy{value}yxwq");
            let script: String = parts.iter().map(|(text, spelling)| text.clone() + &quoted_forms(&value)[*spelling]).collect();
            let secret = ("KEY".to_owned(), value);
            let concealed = conceal(script.clone().into_bytes(), &[secret.clone()].into());
            prop_assert!(!concealed.contains(&b'q'));
            prop_assert_eq!(reveal(&concealed, &[secret].into()), script.into_bytes());
        }
    }
}
