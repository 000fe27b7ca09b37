//! Puts a file's secrets back into text that was read from it, so that no change writes a mask in their place.
//!
//! A mask stands for the secret that the file has after the same words. Where that does not settle it, the change is
//! refused: a wrong secret would be worse than none.

use std::{borrow::Cow, ops::Range};

use lifeboat_protocol::{Code, Error, Result, action::Edit, secret::HIDDEN};

use crate::output::Masker;

/// How far around two masks the text is compared, when their lines start alike.
const CONTEXT_BYTES: usize = 1024;

/// A text as `read` shows it, with LF for each line end.
struct Shown<'a> {
    text: String,
    /// Where each mask starts, and what the original has there. That may be those very characters.
    masks: Vec<(usize, &'a str)>,
}

/// The text of a `write` or an `insert`, for a file that now holds `file`.
pub fn text<'a>(text: &'a str, file: &str, masker: &Masker) -> Result<Cow<'a, str>> {
    if is_literal(text, file, masker) {
        return Ok(text.into());
    }
    Shown::of(file, masker).fill(text).map(Cow::Owned).ok_or_else(unclear)
}

pub fn edit<'a>(edit: &'a Edit, file: &str, masker: &Masker) -> Result<Cow<'a, Edit>> {
    if is_literal(&edit.old, file, masker) && is_literal(&edit.new, file, masker) {
        return Ok(Cow::Borrowed(edit));
    }
    let shown = Shown::of(file, masker);
    let wanted = edit.old.replace("\r\n", "\n");
    let mut matches = shown.text.match_indices(&wanted).map(|(at, _)| shown.values_in(at..at + wanted.len()));
    // The edit itself reports that nothing matches.
    let Some(values) = matches.next() else { return Ok(Cow::Borrowed(edit)) };
    if matches.any(|others| others != values) {
        return Err(unclear());
    }
    let old = put_in(&edit.old, &values);
    let new = if values.len() == 1 && edit.new.matches(HIDDEN).count() == 1 {
        put_in(&edit.new, &values)
    } else {
        Shown::of(&old, masker).fill(&edit.new).or_else(|| shown.fill(&edit.new)).ok_or_else(unclear)?
    };
    Ok(Cow::Owned(Edit { old, new, ..edit.clone() }))
}

/// Nothing was masked in it: it has no mask, there are no secrets, or the file itself speaks of the mask.
fn is_literal(text: &str, file: &str, masker: &Masker) -> bool {
    !text.contains(HIDDEN) || !masker.hides_anything() || (file.contains(HIDDEN) && !masker.finds(file.as_bytes()))
}

fn unclear() -> Error {
    Code::MaskedText.because(format!(
        "nothing was changed: `{HIDDEN}` stands for a secret, and the file does not show which one is meant here. Keep \
         the words before it as they are, or write the secret from its variable in a command. A command can also write \
         those very characters"
    ))
}

/// Replaces each mask with the next of `values`.
fn put_in(text: &str, values: &[&str]) -> String {
    text.split(HIDDEN)
        .zip(values.iter().chain(std::iter::repeat(&"")))
        .flat_map(|(words, value)| [words, value])
        .collect()
}

impl<'a> Shown<'a> {
    fn of(original: &'a str, masker: &Masker) -> Self {
        let mut shown = Self { text: String::new(), masks: Vec::new() };
        let mut done = 0;
        for secret in masker.find_all(original.as_bytes()) {
            shown.push_plain(&original[done..secret.start]);
            done = secret.end;
            shown.masks.push((shown.text.len(), &original[secret]));
            shown.text.push_str(HIDDEN);
        }
        shown.push_plain(&original[done..]);
        shown
    }

    fn push_plain(&mut self, text: &str) {
        let text = text.replace("\r\n", "\n");
        self.masks.extend(text.match_indices(HIDDEN).map(|(at, _)| (self.text.len() + at, HIDDEN)));
        self.text.push_str(&text);
    }

    fn values_in(&self, part: Range<usize>) -> Vec<&'a str> {
        let inside = |(at, _): &&(usize, &str)| part.start <= *at && at + HIDDEN.len() <= part.end;
        self.masks.iter().filter(inside).map(|(_, value)| *value).collect()
    }

    /// `changed`, with what each of its masks stands for. `None` if that is not clear of every one.
    fn fill(&self, changed: &str) -> Option<String> {
        let unix = changed.replace("\r\n", "\n");
        let values: Option<Vec<_>> = unix.match_indices(HIDDEN).map(|(at, _)| self.value_for(&unix, at)).collect();
        Some(put_in(changed, &values?))
    }

    /// Of the masks whose lines start as this one's does, the one whose surroundings fit best on both sides.
    fn value_for(&self, changed: &str, at: usize) -> Option<&'a str> {
        let words = line_start(changed, at);
        let fits: Vec<(usize, usize, &str)> = (self.masks.iter())
            .filter(|(own, _)| line_start(&self.text, *own) == words)
            .map(|&(own, value)| {
                let before = common_length(self.text[..own].bytes().rev(), changed[..at].bytes().rev());
                (before, common_length(self.text[own..].bytes(), changed[at..].bytes()), value)
            })
            .collect();
        let (.., first) = *fits.first()?;
        if fits.iter().all(|(.., value)| *value == first) {
            return Some(first);
        }
        let most_before = fits.iter().map(|(before, ..)| *before).max()?;
        let most_after = fits.iter().map(|(_, after, _)| *after).max()?;
        let mut best = fits.iter().filter(|fit| (fit.0, fit.1) == (most_before, most_after)).map(|fit| fit.2);
        let value = best.next()?;
        best.all(|other| other == value).then_some(value)
    }
}

/// The words before `at` on its line, whatever their indentation.
fn line_start(text: &str, at: usize) -> &str {
    text[..at].rsplit('\n').next().unwrap_or_default().trim_start()
}

fn common_length(one: impl Iterator<Item = u8>, other: impl Iterator<Item = u8>) -> usize {
    one.zip(other).take(CONTEXT_BYTES).take_while(|(one, other)| one == other).count()
}
