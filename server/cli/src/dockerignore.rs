//! `.dockerignore`, as Docker reads it. Unlike in Git's, every pattern starts at the root, and the last that matches a
//! path or any of its folders decides. The Python client has the same rules, and both are held to one file of cases.

use std::path::Path;

use anyhow::{Context, ensure};
use regex::Regex;

#[derive(Default)]
pub struct Rules(Vec<Rule>);

struct Rule {
    pattern: String,
    matcher: Regex,
    is_exception: bool,
}

impl Rules {
    /// A file that is named after the Dockerfile takes the place of the context's.
    pub fn of(context: &Path, dockerfile: &Path) -> anyhow::Result<Self> {
        let files = [dockerfile.with_added_extension("dockerignore"), context.join(".dockerignore")];
        let Some(file) = files.into_iter().find(|file| file.exists()) else { return Ok(Self::default()) };
        let text = std::fs::read_to_string(&file).map_err(anyhow::Error::from);
        text.and_then(|text| Self::parse(&text)).with_context(|| format!("cannot read {}", file.display()))
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let rule = |line: &str| {
            ensure!(line != "!", "`!` is no pattern");
            let pattern = clean(line.strip_prefix('!').unwrap_or(line).trim());
            let matcher = Regex::new(&expression(&pattern)).ok().with_context(|| format!("`{line}` is no pattern"))?;
            Ok(Rule { pattern, matcher, is_exception: line.starts_with('!') })
        };
        let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')).map(str::trim);
        lines.filter(|line| !line.is_empty()).map(rule).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn keeps(&self, path: &Path) -> bool {
        let named = || path.ancestors().map(Path::to_string_lossy).filter(|name| !name.is_empty());
        self.0
            .iter()
            .rfind(|rule| named().any(|name| rule.matcher.is_match(&name)))
            .is_none_or(|rule| rule.is_exception)
    }

    /// Whether an exception could reach into a folder that is left out. Otherwise it need not even be readable.
    pub fn may_keep_inside(&self, folder: &Path) -> bool {
        self.0.iter().filter(|rule| rule.is_exception).any(|Rule { pattern, .. }| {
            let parts = pattern.split('/').take_while(|part| !part.contains(['*', '?', '[', '\\']));
            (pattern.contains('/') || pattern.contains("**")) && parts.zip(folder).all(|(part, name)| name == part)
        })
    }
}

fn clean(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match (part, parts.last()) {
            ("..", Some(last)) if *last != ".." => drop(parts.pop()),
            ("..", None) if pattern.starts_with('/') => {}
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

fn expression(pattern: &str) -> String {
    let is_plain = |text: &&str| !text.starts_with('/') && !text.contains(['*', '?', '[', ']', '\\']);
    if let Some(ending) = pattern.strip_prefix("**").filter(is_plain) {
        return format!("{}$", regex::escape(ending));
    }
    let mut expression = String::from("(?s)^");
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        let (length, meaning) = match first {
            '*' if rest == "**" => (2, ".*".into()),
            '*' if rest.starts_with("**") => (2 + usize::from(rest.starts_with("**/")), "(.*/)?".into()),
            '*' => (1, "[^/]*".into()),
            '?' => (1, "[^/]".into()),
            '[' => rest.find(']').map_or((1, "[".into()), |end| (end + 1, rest[..=end].to_owned())),
            '\\' if let Some(next) = rest[1..].chars().next() => {
                (1 + next.len_utf8(), regex::escape(&next.to_string()))
            }
            _ => (first.len_utf8(), regex::escape(&first.to_string())),
        };
        expression += &meaning;
        rest = &rest[length..];
    }
    expression + "$"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_entered_only_if_an_exception_can_reach_into_it() {
        let rules = Rules::parse("data\ndocs\n!.env.*\n!docs/*.md").unwrap();
        assert_eq!(["data", "docs"].map(|folder| rules.may_keep_inside(folder.as_ref())), [false, true]);
        assert!(Rules::parse("[a").is_err() && Rules::parse("!").is_err());
    }

    #[test]
    fn fuzz_dockerignore_files() {
        lifeboat_fuzz::text(&["\u{feff}# a\r\n/a/../b/**/*.c\n![a-c]?\\*\n"], |text| {
            if let Ok(rules) = Rules::parse(text) {
                rules.keeps(Path::new("b/a.c"));
                rules.may_keep_inside(Path::new("b"));
            }
        });
    }
}
