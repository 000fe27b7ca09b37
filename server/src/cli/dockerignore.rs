//! `.dockerignore`. Unlike in Git's, every pattern starts at the root, and the last that matches a path or any of its
//! folders decides.

use std::path::Path;

use anyhow::Context;
use globset::{GlobBuilder, GlobMatcher};

#[derive(Default)]
pub struct Rules(Vec<Rule>);

struct Rule {
    pattern: GlobMatcher,
    is_exception: bool,
}

impl Rules {
    pub fn of(context: &Path) -> anyhow::Result<Self> {
        let file = context.join(".dockerignore");
        let text = if file.exists() { std::fs::read_to_string(file) } else { Ok(String::new()) };
        Self::parse(&text.context("cannot read .dockerignore")?)
    }

    fn parse(text: &str) -> anyhow::Result<Self> {
        let rule = |line: &str| {
            let parts = line.strip_prefix('!').unwrap_or(line).trim().split('/');
            let pattern = parts.filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/");
            let glob = GlobBuilder::new(&pattern).literal_separator(true).build().context(".dockerignore")?;
            Ok(Rule { pattern: glob.compile_matcher(), is_exception: line.starts_with('!') })
        };
        let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#')).map(str::trim);
        lines.filter(|line| !line.is_empty()).map(rule).collect::<anyhow::Result<_>>().map(Self)
    }

    pub fn keeps(&self, path: &Path) -> bool {
        let named = || path.ancestors().filter(|folder| !folder.as_os_str().is_empty());
        self.0.iter().rfind(|rule| named().any(|name| rule.pattern.is_match(name))).is_none_or(|rule| rule.is_exception)
    }

    /// Whether an exception could reach into a folder that is left out. Otherwise it need not even be readable.
    pub fn may_keep_inside(&self, folder: &Path) -> bool {
        self.0.iter().filter(|rule| rule.is_exception).any(|rule| {
            let pattern = rule.pattern.glob().glob();
            let parts = pattern.split('/').take_while(|part| !part.contains(['*', '?', '[']));
            (pattern.contains('/') || pattern.contains("**")) && parts.zip(folder).all(|(part, name)| name == part)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_matching_line_decides() {
        let rules = Rules::parse("\u{feff}*\r\n# a note\r\n\r\n!**/*.json\r\n ./secrets/ \r\n").unwrap();
        let kept = ["a.json", "src/a.json", "src/a.rs", "secrets/key.json"].map(|path| rules.keeps(path.as_ref()));
        assert_eq!(kept, [true, true, false, false]);
        let rules = Rules::parse("data\ndocs\n!.env.*\n!docs/*.md").unwrap();
        assert_eq!(["data", "docs"].map(|folder| rules.may_keep_inside(folder.as_ref())), [false, true]);
    }
}
