//! What a Dockerfile that was sent to `/build` asks for.
//!
//! V0's client writes one that installs its own action server into a task's image. Lifeboat is that server, so only
//! the user's part of such a file is wanted. Any other file is built as it is.

/// Fixed lines of the client's template: where it copies its server, and around what its user may add.
const COPIES_THE_SERVER: &str = "./code/openhands /openhands/code/openhands";
const BEFORE_EXTRAS: &str = "# Install extra dependencies if specified";
const EXTRAS_USER: &str = "USER openhands";
const CLOSING_STARTS: &str = "# Set up environment for openhands user";
const CLOSING_ENDS: &str = "chown openhands:openhands /home/openhands/.bashrc";

#[derive(Debug, PartialEq)]
pub enum Recipe {
    /// A `FROM` and nothing else.
    Base(String),
    /// The client's template, with the lines that are its user's.
    Template {
        base: String,
        extras: String,
    },
    Other,
}

impl Recipe {
    pub fn of(dockerfile: &str) -> Self {
        let lines: Vec<_> = dockerfile.trim_start_matches('\u{feff}').lines().collect();
        let mut instructions = lines.iter().filter(|line| is_instruction(line));
        let Some(base) = instructions.next().and_then(|line| base_image(line)) else { return Self::Other };
        if instructions.next().is_none() {
            return Self::Base(base);
        }
        let is_template = lines.iter().any(|line| line.starts_with("COPY") && line.ends_with(COPIES_THE_SERVER));
        match lines.iter().position(|line| line.starts_with(BEFORE_EXTRAS)) {
            Some(start) if is_template => Self::Template { base, extras: extras(&lines[start..]) },
            _ => Self::Other,
        }
    }
}

fn is_instruction(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

fn base_image(line: &str) -> Option<String> {
    let [keyword, image] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    (keyword.eq_ignore_ascii_case("FROM") && !image.contains(['$', '\\'])).then(|| image.to_owned())
}

/// The template's last lines, without those that are its own.
fn extras(ending: &[&str]) -> String {
    let mut lines = ending.to_vec();
    let closing_starts = lines.iter().position(|line| *line == CLOSING_STARTS);
    let closing_ends = lines.iter().rposition(|line| line.trim() == CLOSING_ENDS);
    if let Some((start, end)) = closing_starts.zip(closing_ends).filter(|(start, end)| start < end) {
        lines.drain(start..=end);
    }
    let users = lines.into_iter().skip_while(|line| !is_instruction(line) || *line == EXTRAS_USER);
    users.collect::<Vec<_>>().join("\n").trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_from_needs_no_build_however_the_file_was_saved() {
        for text in ["FROM a:1", "\u{feff}from a:1\r\n", "# FROM c\n\n  FROM a:1\n# the end"] {
            assert_eq!(Recipe::of(text), Recipe::Base("a:1".into()), "{text:?}");
        }
        for text in ["", "FROM a\nRUN true", "FROM a\nFROM b", "ARG B=a\nFROM $B", "FROM \\\n a", "FROM --platform=p a"]
        {
            assert_eq!(Recipe::of(text), Recipe::Other, "{text:?}");
        }
    }

    #[test]
    fn the_template_leaves_what_its_user_added() {
        let template = |within: &str, after: &str| {
            let opening = format!("FROM a\nRUN its own\nCOPY {COPIES_THE_SERVER}\n{BEFORE_EXTRAS}\n");
            Recipe::of(&format!("{opening}\n{within}\n{CLOSING_STARTS}\nUSER root\nRUN \\\n  {CLOSING_ENDS}\n{after}"))
        };
        let with = |extras: &str| Recipe::Template { base: "a".into(), extras: extras.into() };
        assert_eq!(template("", ""), with(""));
        assert_eq!(template("USER openhands\nRUN one \\\n two", "RUN three"), with("RUN one \\\n two\nRUN three"));
    }
}
