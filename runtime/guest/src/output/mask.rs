//! Hides secrets' values in text. The latest former ones stay hidden: files and jobs outlive a token.

use std::{borrow::Cow, cell::RefCell, collections::BTreeSet, mem, rc::Rc};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
pub use lifeboat_protocol::secret::HIDDEN;
use lifeboat_protocol::secret::telltales;

/// As much as one change can replace.
const FORMER_VALUES: usize = 256;
const FORMER_BYTES: usize = 512 * 1024;

/// Clones share their secrets, so one that is added reaches the commands already running.
#[derive(Clone, Default)]
pub struct Masker(Rc<RefCell<Known>>);

#[derive(Default)]
struct Known {
    current: BTreeSet<String>,
    /// Newest first.
    former: Vec<String>,
    /// What is searched for.
    values: BTreeSet<String>,
    searcher: Option<AhoCorasick>,
}

impl Masker {
    /// From now on these are the secrets. The others become former ones.
    pub fn set(&self, current: impl IntoIterator<Item = impl AsRef<str>>) {
        let current: BTreeSet<String> = current.into_iter().map(|value| value.as_ref().to_owned()).collect();
        let known = &mut *self.0.borrow_mut();
        if current == known.current {
            return;
        }
        let newest_first = known.current.iter().chain(&known.former).filter(|value| !current.contains(*value));
        let mut bytes = 0;
        let fits = |value: &&String| {
            bytes += value.len();
            bytes <= FORMER_BYTES
        };
        known.former = newest_first.take(FORMER_VALUES).take_while(fits).cloned().collect();
        known.values = current.iter().chain(&known.former).flat_map(|value| telltales(value)).collect();
        known.current = current;
        // A DFA of a private key takes megabytes. Building fails only past 2^31 states, which no frame can bring.
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
        known.searcher = builder.build(&known.values).ok().or(known.searcher.take());
    }

    pub fn finds(&self, bytes: &[u8]) -> bool {
        self.0.borrow().searcher.as_ref().is_some_and(|searcher| searcher.is_match(bytes))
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
