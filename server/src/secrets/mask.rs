//! Hides secrets in what does not pass through a guest: requests that are stored, and MCP servers' answers.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use lifeboat_protocol::{
    Action, Code, Result,
    secret::{HIDDEN, telltales},
};
use serde_json::Value;

/// Fields of an action whose values are our own words, and must stay readable whatever a secret looks like.
const KEYWORD_FIELDS: [&str; 4] = ["kind", "on_timeout", "replay", "invalid_bytes"];

#[derive(Clone, Default)]
pub struct Masker(Option<Arc<AhoCorasick>>);

impl Masker {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a String>) -> Self {
        let telltales: Vec<String> = values.into_iter().flat_map(|value| telltales(value)).collect();
        let mut builder = AhoCorasick::builder();
        // A DFA of a private key takes megabytes. Building fails only past 2^31 states.
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
        Self(if telltales.is_empty() { None } else { builder.build(telltales).ok().map(Arc::new) })
    }

    pub fn finds(&self, text: &str) -> bool {
        self.0.as_ref().is_some_and(|searcher| searcher.is_match(text))
    }

    /// True if anything was hidden.
    pub fn mask(&self, text: &mut String) -> bool {
        let Some(searcher) = self.0.as_ref().filter(|searcher| searcher.is_match(text.as_str())) else { return false };
        let mut masked = String::with_capacity(text.len());
        searcher.replace_all_with(text, &mut masked, |_, _, masked| {
            masked.push_str(HIDDEN);
            true
        });
        *text = masked;
        true
    }

    pub fn mask_json(&self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => self.mask(text),
            Value::Array(items) => self.mask_each(items),
            Value::Object(fields) => {
                let mut hid = false;
                for (mut name, mut value) in std::mem::take(fields) {
                    hid |= self.mask(&mut name) | self.mask_json(&mut value);
                    fields.insert(name, value);
                }
                hid
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => false,
        }
    }

    /// The action as it may be shown, if it spells out a secret.
    pub fn masked_action(&self, action: &Action) -> Result<Option<Action>> {
        if self.0.is_none() {
            return Ok(None);
        }
        let mask = || {
            let mut value = serde_json::to_value(action)?;
            let fields = value.as_object_mut().into_iter().flatten();
            let texts = fields.filter(|(name, _)| !KEYWORD_FIELDS.contains(&name.as_str())).map(|(_, value)| value);
            self.mask_each(texts).then(|| serde_json::from_value(value)).transpose()
        };
        mask().map_err(|error| Code::Internal.because(error))
    }

    fn mask_each<'a>(&self, values: impl IntoIterator<Item = &'a mut Value>) -> bool {
        values.into_iter().map(|value| self.mask_json(value)).filter(|hid| *hid).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_action_stays_an_action_whatever_its_secrets_look_like() {
        let action =
            |argument| Action::from_json(json!({"kind": "exec", "argv": [argument], "replay": "never"})).unwrap();
        let masker = Masker::new(&["exec".into(), "never".into(), "a\"b\n".into()]);
        assert_eq!(masker.masked_action(&action("x a\"b")).unwrap(), Some(action("x <secret-hidden>")));
        assert_eq!(masker.masked_action(&action("x")).unwrap(), None);
    }
}
