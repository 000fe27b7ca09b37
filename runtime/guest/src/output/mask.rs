//! Hides secrets' values in text. A value stays hidden once it was known.

use std::{borrow::Cow, cell::RefCell, collections::BTreeSet, mem, rc::Rc};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

pub const HIDDEN: &str = "<secret-hidden>";
/// A line of a secret, such as a private key, is hidden on its own from this length. Shorter ones are boilerplate.
const SECRET_LINE_BYTES: usize = 32;

/// Clones share their secrets, so one that is added reaches the commands already running.
#[derive(Clone, Default)]
pub struct Masker(Rc<RefCell<Known>>);

#[derive(Default)]
struct Known {
    values: BTreeSet<String>,
    searcher: Option<AhoCorasick>,
}

impl Masker {
    pub fn add(&self, values: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut known = self.0.borrow_mut();
        let before = known.values.len();
        for value in values {
            // A shell drops the blanks around a value, and a terminal changes its line ends.
            let value = value.as_ref().trim();
            let unix = value.replace("\r\n", "\n");
            if !value.is_empty() {
                let lines = value.lines().map(str::trim).filter(|line| line.len() >= SECRET_LINE_BYTES);
                known.values.extend(lines.map(str::to_owned));
                known.values.extend([value.to_owned(), unix.replace('\n', "\r\n"), unix]);
            }
        }
        if known.values.len() > before {
            // A DFA of a private key takes megabytes. Building fails only past 2^31 states, which no frame can bring.
            let mut builder = AhoCorasick::builder();
            builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
            known.searcher = builder.build(&known.values).ok().or(known.searcher.take());
        }
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.0.borrow().searcher {
            Some(searcher) if searcher.is_match(text) => self.release_all(&mut text.to_owned()).into(),
            _ => text.into(),
        }
    }

    /// Takes the text out of `held` and masks it, but leaves an end that more text could make into a secret.
    pub(super) fn release(&self, held: &mut String) -> String {
        self.release_before(held, Known::undecided_from)
    }

    pub(super) fn release_all(&self, held: &mut String) -> String {
        self.release_before(held, |_, text, _| text.len())
    }

    fn release_before(&self, held: &mut String, undecided_from: fn(&Known, &str, usize) -> usize) -> String {
        let known = self.0.borrow();
        let Some(searcher) = &known.searcher else { return mem::take(held) };
        let mut masked = String::with_capacity(held.len());
        let (mut done, mut undecided) = (0, undecided_from(&known, held, 0));
        for found in searcher.find_iter(held.as_str()) {
            if found.start() >= undecided {
                break;
            }
            masked.push_str(&held[done..found.start()]);
            masked.push_str(HIDDEN);
            done = found.end();
            if done > undecided {
                undecided = undecided_from(&known, held, done);
            }
        }
        masked.push_str(&held[done..undecided]);
        held.drain(..undecided);
        masked
    }
}

impl Known {
    /// The first place, from `start` on, where the rest of `text` is a secret cut short.
    fn undecided_from(&self, text: &str, start: usize) -> usize {
        let text = text.as_bytes();
        let cut_short = |value: &String| {
            let earliest = (text.len() + 1).saturating_sub(value.len()).max(start);
            (earliest..text.len()).find(|&at| value.as_bytes().starts_with(&text[at..]))
        };
        self.values.iter().filter_map(cut_short).min().unwrap_or(text.len())
    }
}
