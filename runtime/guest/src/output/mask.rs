//! Hides secrets' values in text. The latest former ones stay hidden: files and jobs outlive a token.

use std::{
    borrow::Cow,
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Range,
    rc::Rc,
};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use lifeboat_protocol::{
    ConversationId, Scope,
    secret::{HIDDEN, is_masked, is_plain_word, revealing_forms},
};

/// As much as one change can replace.
const FORMER_VALUES: usize = 256;
const FORMER_BYTES: usize = 512 * 1024;

/// Clones share their secrets, so one that is added reaches the commands already running.
#[derive(Clone, Default)]
pub struct Masker {
    known: Rc<RefCell<Known>>,
    hides: Hides,
}

#[derive(Clone, Copy, Default)]
enum Hides {
    #[default]
    Everything,
    /// All but the plain words of other conversations.
    ForConversation(ConversationId),
    RuntimesOwn,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Secret {
    value: String,
    owner: Scope,
    is_plain_word: bool,
}

#[derive(Default)]
struct Known {
    current: BTreeSet<Secret>,
    /// Newest first.
    former: Vec<Secret>,
    /// By which of the secrets, current and then former, each one looks for. Most often all maskers share one.
    searchers: BTreeMap<Vec<bool>, Option<Rc<Searcher>>>,
}

struct Searcher {
    forms: BTreeSet<String>,
    automaton: AhoCorasick,
}

impl Masker {
    /// For text that a scope's actions print or read.
    pub fn for_scope(&self, scope: Scope) -> Self {
        Self { known: self.known.clone(), hides: scope.map_or(Hides::Everything, Hides::ForConversation) }
    }

    /// One that lets the conversations' secrets through.
    pub fn for_runtimes_own_secrets(&self) -> Self {
        Self { known: self.known.clone(), hides: Hides::RuntimesOwn }
    }

    /// From now on these are the secrets, each with its owner. The others become former ones. True if one is new.
    pub fn set<'a>(&self, current: impl IntoIterator<Item = (Scope, &'a str)>) -> bool {
        let secret =
            |(owner, value): (Scope, &str)| Secret { owner, is_plain_word: is_plain_word(value), value: value.into() };
        let current: BTreeSet<Secret> = current.into_iter().filter(|(_, value)| is_masked(value)).map(secret).collect();
        let known = &mut *self.known.borrow_mut();
        if current == known.current {
            return false;
        }
        let any_new = !current.is_subset(&known.current);
        let newest_first = known.current.iter().chain(&known.former).filter(|secret| !current.contains(*secret));
        let mut bytes = 0;
        let fits = |secret: &&Secret| {
            bytes += secret.value.len();
            bytes <= FORMER_BYTES
        };
        known.former = newest_first.take(FORMER_VALUES).take_while(fits).cloned().collect();
        known.current = current;
        known.searchers.clear();
        any_new
    }

    pub fn hides_anything(&self) -> bool {
        self.searcher().is_some()
    }

    /// The length of the longest text that it looks for.
    pub fn longest_form(&self) -> usize {
        self.searcher().and_then(|searcher| searcher.forms.iter().map(String::len).max()).unwrap_or(0)
    }

    pub fn finds(&self, bytes: &[u8]) -> bool {
        self.searcher().is_some_and(|searcher| searcher.automaton.is_match(bytes))
    }

    /// What `mask` would hide.
    pub fn find_all(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let Some(searcher) = self.searcher() else { return Vec::new() };
        searcher.automaton.find_iter(bytes).map(|found| found.range()).collect()
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.finds(text.as_bytes()) { self.release_all(&mut text.to_owned()).into() } else { text.into() }
    }

    /// True if anything was hidden.
    pub fn mask_in_place(&self, text: &mut String) -> bool {
        let found = self.finds(text.as_bytes());
        if found {
            *text = self.release_all(text);
        }
        found
    }

    /// Takes the text out of `held` and masks it, but leaves an end that more text could make into a secret.
    pub(super) fn release(&self, held: &mut String) -> String {
        self.release_before(held, Searcher::undecided_from)
    }

    pub(super) fn release_all(&self, held: &mut String) -> String {
        self.release_before(held, |_, text, _| text.len())
    }

    fn release_before(&self, held: &mut String, undecided_from: fn(&Searcher, &str, usize) -> usize) -> String {
        let Some(searcher) = self.searcher() else { return mem::take(held) };
        let mut masked = String::with_capacity(held.len());
        let mut done = 0;
        let mut undecided = undecided_from(&searcher, held, 0);
        for found in searcher.automaton.find_iter(held.as_str()) {
            if found.start() >= undecided {
                break;
            }
            masked.push_str(&held[done..found.start()]);
            masked.push_str(HIDDEN);
            done = found.end();
            if done > undecided {
                undecided = undecided_from(&searcher, held, done);
            }
        }
        masked.push_str(&held[done..undecided]);
        held.drain(..undecided);
        masked
    }

    /// `None` if there is nothing to hide.
    fn searcher(&self) -> Option<Rc<Searcher>> {
        let Known { current, former, searchers } = &mut *self.known.borrow_mut();
        let secrets = || current.iter().chain(former.iter());
        let is_hidden = |secret: &Secret| match (self.hides, secret.owner) {
            (Hides::Everything, _) | (_, None) => true,
            (Hides::ForConversation(reader), Some(owner)) => reader == owner || !secret.is_plain_word,
            (Hides::RuntimesOwn, Some(_)) => false,
        };
        let build = || Searcher::new(secrets().filter(|secret| is_hidden(secret))).map(Rc::new);
        searchers.entry(secrets().map(is_hidden).collect()).or_insert_with(build).clone()
    }
}

impl Searcher {
    fn new<'a>(secrets: impl Iterator<Item = &'a Secret>) -> Option<Self> {
        let forms: BTreeSet<String> = secrets.flat_map(|secret| revealing_forms(&secret.value)).collect();
        if forms.is_empty() {
            return None;
        }
        // A DFA of a private key takes megabytes. Building fails only past 2^31 states, which no frame can bring.
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
        builder.build(&forms).ok().map(|automaton| Self { forms, automaton })
    }

    /// The first place, from `start` on, where the rest of `text` is a secret cut short.
    fn undecided_from(&self, text: &str, start: usize) -> usize {
        let text = text.as_bytes();
        let cut_short = |form: &String| {
            let earliest = (text.len() + 1).saturating_sub(form.len()).max(start);
            (earliest..text.len()).find(|&at| form.as_bytes().starts_with(&text[at..]))
        };
        self.forms.iter().filter_map(cut_short).min().unwrap_or(text.len())
    }
}
