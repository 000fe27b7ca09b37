//! Hides secrets in what does not pass through a guest: requests that are stored, and MCP servers' answers.
//!
//! Only free text is masked. Ids, paths, keywords and the names of fields are left for the programs that read them.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use lifeboat_protocol::{
    Action, Result,
    action::{Edit, Exec, Glob, Grep, Input, Insert, JobStart, Mcp, Poll, ProcessStart, Python, Run, Write},
    browser::BrowserStep,
    secret::{HIDDEN, revealing_forms},
};
use serde_json::Value;

use crate::vault::{Sealed, Vault};

/// The default one hides nothing.
#[derive(Clone, Default)]
pub struct Masker(Vec<Arc<AhoCorasick>>);

impl Masker {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let forms: Vec<String> = values.into_iter().flat_map(revealing_forms).collect();
        if forms.is_empty() {
            return Self::default();
        }
        let mut builder = AhoCorasick::builder();
        // A DFA of a private key takes megabytes. Building fails only past 2^31 states.
        builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
        Self(builder.build(forms).into_iter().map(Arc::new).collect())
    }

    /// Hides what either of them does.
    pub fn and(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn finds(&self, text: &str) -> bool {
        self.0.iter().any(|searcher| searcher.is_match(text))
    }

    pub fn mask(&self, text: &mut String) {
        let mut found: Vec<_> = self.0.iter().flat_map(|searcher| searcher.find_iter(text.as_str())).collect();
        if found.is_empty() {
            return;
        }
        found.sort_by_key(aho_corasick::Match::start);
        let mut masked = String::with_capacity(text.len());
        let mut end = 0;
        for secret in found {
            // One that overlaps the last shares its mask.
            if let Some(between) = text.get(end..secret.start()) {
                masked.push_str(between);
                masked.push_str(HIDDEN);
            }
            end = end.max(secret.end());
        }
        *text = masked + &text[end..];
    }

    /// Its texts, and not the names of its fields.
    pub fn mask_json(&self, value: &mut Value) {
        json_texts(value).into_iter().for_each(|text| self.mask(text));
    }

    /// Makes an action fit to be stored and shown. If that changes it, the action as it was given comes back sealed.
    pub fn conceal(&self, action: &mut Action, vault: &Vault) -> Result<Option<Sealed<Action>>> {
        if variables(action).is_empty() && !free_texts(action).iter().any(|text| self.finds(text)) {
            return Ok(None);
        }
        let sealed = vault.seal_json(&*action)?;
        free_texts(action).into_iter().for_each(|text| self.mask(text));
        variables(action).into_iter().for_each(|value| HIDDEN.clone_into(value));
        Ok(Some(sealed))
    }
}

fn json_texts(value: &mut Value) -> Vec<&mut String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(json_texts).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(json_texts).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => Vec::new(),
    }
}

/// The values of its `env`, its cookies or its input, any of which may be a credential.
fn variables(action: &mut Action) -> Vec<&mut String> {
    match action {
        Action::Exec(Exec { env, .. })
        | Action::JobStart(JobStart { env, .. })
        | Action::ProcessStart(ProcessStart { env, .. })
        | Action::Python(Python { env, .. }) => env.values_mut().collect(),
        // No secret could be found in it, and it may be a password.
        Action::ProcessInput(input) => input.base64.iter_mut().collect(),
        Action::Browser(browser) => browser.steps.iter_mut().flat_map(stored_values).collect(),
        _ => Vec::new(),
    }
}

fn stored_values(step: &mut BrowserStep) -> Vec<&mut String> {
    let BrowserStep::SetStorage { storage } = step else { return Vec::new() };
    let items = storage.origins.iter_mut().flat_map(|it| it.local_storage.iter_mut().chain(&mut it.session_storage));
    storage.cookies.iter_mut().map(|cookie| &mut cookie.value).chain(items.map(|item| &mut item.value)).collect()
}

fn typed_text(step: &mut BrowserStep) -> Option<&mut String> {
    match step {
        BrowserStep::Navigate { url: text, .. } | BrowserStep::Type { text, .. } => Some(text),
        _ => None,
    }
}

fn free_texts(action: &mut Action) -> Vec<&mut String> {
    match action {
        Action::Run(Run { command: text, expect, .. }) | Action::Input(Input { text, expect, .. }) => {
            std::iter::once(text).chain(expect).collect()
        }
        Action::Poll(Poll { expect, .. }) | Action::Interrupt(Poll { expect, .. }) => expect.iter_mut().collect(),
        Action::Exec(Exec { argv, stdin, .. }) => argv.iter_mut().chain(stdin).collect(),
        Action::ProcessStart(ProcessStart { argv, .. }) => argv.iter_mut().collect(),
        Action::Edit(Edit { old, new, .. }) => vec![old, new],
        Action::Mcp(Mcp { arguments, .. }) => arguments.values_mut().flat_map(json_texts).collect(),
        Action::Browser(browser) => browser.steps.iter_mut().filter_map(typed_text).collect(),
        Action::Write(Write { content: text, .. })
        | Action::Insert(Insert { text, .. })
        | Action::Glob(Glob { pattern: text, .. })
        | Action::Grep(Grep { pattern: text, .. })
        | Action::Python(Python { code: text, .. })
        | Action::JobStart(JobStart { command: text, .. }) => vec![text],
        Action::CloseShell(_)
        | Action::CloseInterpreter(_)
        | Action::ProcessList(_)
        | Action::ProcessInput(_)
        | Action::ProcessSignal(_)
        | Action::ProcessWait(_)
        | Action::Read(_)
        | Action::Undo(_)
        | Action::Stat(_)
        | Action::Mkdir(_)
        | Action::Move(_)
        | Action::Remove(_)
        | Action::List(_)
        | Action::McpTools(_)
        | Action::JobList(_)
        | Action::JobOutput(_)
        | Action::JobWait(_)
        | Action::JobStop(_) => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_actions_free_text_and_its_variables_are_hidden() {
        let vault = Vault::new("key", "salt", String::new());
        let masker = Masker::new(["job_start", "workspace"]);
        let job = |command: &str, value: &str| {
            let fields =
                json!({"kind": "job_start", "command": command, "cwd": "/workspace", "env": {"workspace": value}});
            Action::from_json(fields).unwrap()
        };
        let mut action = job("ls /workspace", "1");
        let sealed = masker.conceal(&mut action, &vault).unwrap().unwrap();
        assert_eq!(action, job("ls /<secret-hidden>", HIDDEN));
        assert_eq!(vault.open_json(&sealed).unwrap(), job("ls /workspace", "1"));

        let mut read = Action::from_json(json!({"kind": "read", "path": "/workspace/a"})).unwrap();
        assert!(masker.conceal(&mut read, &vault).unwrap().is_none());
    }

    #[test]
    fn no_part_is_left_of_secrets_that_overlap() {
        let masker = Masker::new(["token-123"]).and(Masker::new(["token-123456", "456-and-more"]));
        let mut text = "a token-123456 token-123token-123 é".to_owned();
        masker.mask(&mut text);
        assert_eq!(text.replace(HIDDEN, "*"), "a * ** é");
    }
}
