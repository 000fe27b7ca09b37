//! `$NAME` and `${NAME:-default}`, as Compose fills them in.

use std::collections::BTreeMap;

use lifeboat_protocol::Result;

use crate::{invalid, task::Task};

/// Defaults within defaults.
const NESTING: usize = 32;
/// One value, once filled in: Linux's limit for a variable.
const VALUE_BYTES: usize = 128 * 1024;

/// The client's own, and after them those of `.env` files.
#[derive(Clone)]
pub struct Variables<'a> {
    pub task: &'a Task<'a>,
    pub defaults: BTreeMap<String, String>,
}

fn name_length(text: &str) -> usize {
    if text.starts_with(|first: char| first.is_ascii_digit()) {
        return 0;
    }
    text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').unwrap_or(text.len())
}

/// Where the brace is that closes one which was opened just before `text`.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1;
    text.find(|letter| {
        open += i32::from(letter == '{') - i32::from(letter == '}');
        open == 0
    })
}

impl Variables<'_> {
    pub fn get(&self, name: &str) -> Option<String> {
        self.task.variable(name).or_else(|| self.defaults.get(name).cloned())
    }

    pub fn fill(&self, text: &str) -> Result<String> {
        self.fill_nested(text, 0)
    }

    fn fill_nested(&self, text: &str, depth: usize) -> Result<String> {
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            filled += before;
            rest = if let Some(after) = after.strip_prefix('{') {
                let end = closing_brace(after).filter(|_| depth < NESTING);
                let end = end.ok_or_else(|| invalid("a `${` is never closed; write `$$` for a dollar sign"))?;
                filled += &self.braced(&after[..end], depth)?;
                &after[end + 1..]
            } else if let length @ 1.. = name_length(after) {
                filled += &self.get(&after[..length]).unwrap_or_default();
                &after[length..]
            } else {
                filled.push('$');
                after.strip_prefix('$').unwrap_or(after)
            };
            if filled.len() > VALUE_BYTES {
                return Err(invalid(format!("its variables make it longer than {VALUE_BYTES} bytes")));
            }
        }
        Ok(filled + rest)
    }

    fn braced(&self, inside: &str, depth: usize) -> Result<String> {
        let senseless = || invalid(format!("`${{{inside}}}` is no variable; write `$$` for a dollar sign"));
        let (name, rest) = inside.split_at(name_length(inside));
        if name.is_empty() || rest == ":" {
            return Err(senseless());
        }
        let value = self.get(name).filter(|value| !(rest.starts_with(':') && value.is_empty()));
        let mut rest = rest.strip_prefix(':').unwrap_or(rest).chars();
        let operator = rest.next();
        let other = || self.fill_nested(rest.as_str(), depth + 1);
        match (operator, value) {
            (None | Some('-' | '?'), Some(value)) => Ok(value),
            (None | Some('+'), None) => Ok(String::new()),
            (Some('-'), None) | (Some('+'), Some(_)) => other(),
            (Some('?'), None) => Err(invalid(format!("the variable {name} must be set: {}", other()?))),
            (Some(_), _) => Err(senseless()),
        }
    }
}
