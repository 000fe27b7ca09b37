//! The patches that OpenAI's models are trained to write. A hunk has no line numbers, and is found by its context.

use std::ops::Range;

#[derive(Debug, PartialEq)]
pub struct FilePatch<'a> {
    pub path: &'a str,
    pub change: Change<'a>,
}

#[derive(Debug, PartialEq)]
pub enum Change<'a> {
    Add(String),
    Delete,
    Update { move_to: Option<&'a str>, hunks: Vec<Hunk<'a>> },
}

/// With its sign: a blank, `-` or `+`.
type Line<'a> = (char, &'a str);

#[derive(Debug, Default, PartialEq)]
pub struct Hunk<'a> {
    /// Lines that come somewhere before it, such as a function's first.
    anchors: Vec<&'a str>,
    lines: Vec<Line<'a>>,
    at_end: bool,
    /// Where a unified diff's header says that it starts, from 0.
    line: Option<usize>,
}

/// An error is written for the model.
pub fn parse(patch: &str) -> Result<Vec<FilePatch<'_>>, String> {
    let lines: Vec<_> = patch.lines().collect();
    let start = lines.iter().position(|line| line.trim() == "*** Begin Patch");
    let end = lines.iter().rposition(|line| line.trim() == "*** End Patch");
    let body = start.zip(end).and_then(|(start, end)| lines.get(start + 1..end));
    let body = body.ok_or("a patch must begin with the line `*** Begin Patch` and end with `*** End Patch`")?;
    let mut files: Vec<FilePatch> = Vec::new();
    for &line in body {
        let header = |name: &str| line.strip_prefix("*** ")?.strip_prefix(name)?.strip_prefix(':').map(str::trim);
        let begun = [
            ("Add File", Change::Add(String::new())),
            ("Delete File", Change::Delete),
            ("Update File", Change::Update { move_to: None, hunks: Vec::new() }),
        ];
        if let Some(file) = begun.into_iter().find_map(|(name, change)| Some(FilePatch { path: header(name)?, change }))
        {
            files.push(file);
            continue;
        }
        match files.last_mut().map(|file| &mut file.change) {
            Some(Change::Update { move_to, .. }) if header("Move to").is_some() => *move_to = header("Move to"),
            Some(Change::Update { hunks, .. }) => add_line(hunks, line)?,
            Some(Change::Add(text)) if line.starts_with('+') => *text += &format!("{}\n", &line[1..]),
            _ if line.trim().is_empty() || line == "*** End of File" => {}
            Some(Change::Add(_)) => return Err(format!("each line of a new file must start with `+`: {line}")),
            _ => {
                return Err(format!("expected `*** Add File:`, `*** Update File:` or `*** Delete File:`, not: {line}"));
            }
        }
    }
    if files.is_empty() { Err("the patch changes no file".into()) } else { Ok(files) }
}

fn add_line<'a>(hunks: &mut Vec<Hunk<'a>>, line: &'a str) -> Result<(), String> {
    let anchor = line.strip_prefix("@@").map(str::trim);
    if hunks.last().is_none_or(|hunk| anchor.is_some() && !hunk.lines.is_empty()) {
        hunks.push(Hunk::default());
    }
    let Some(hunk) = hunks.last_mut() else { return Ok(()) };
    match (anchor, line.chars().next().unwrap_or(' ')) {
        (Some(""), _) => {}
        (Some(anchor), _) => match first_line_of_unified(anchor) {
            Some(number) => hunk.line = number.checked_sub(1),
            None => hunk.anchors.push(anchor),
        },
        _ if line == "*** End of File" => hunk.at_end = true,
        (_, sign @ (' ' | '-' | '+')) => hunk.lines.push((sign, line.get(1..).unwrap_or_default())),
        _ => return Err(format!("each line of a hunk must start with a blank, `-` or `+`: {line}")),
    }
    Ok(())
}

/// The 3 of `-3,2 +3,4 @@`.
fn first_line_of_unified(header: &str) -> Option<usize> {
    header.strip_prefix('-')?.split_once(" +")?.0.split(',').next()?.parse().ok()
}

/// The first place from `from` where these lines are: exactly, or else but for blanks at their ends.
fn find(file: &[&str], wanted: &[&str], from: usize, at_end: bool) -> Option<usize> {
    let last = file.len().checked_sub(wanted.len()).filter(|last| *last >= from)?;
    let forms: [fn(&str) -> &str; 3] = [|line| line.trim_end_matches(['\r', '\n']), str::trim_end, str::trim];
    let fits =
        |start: usize, form: fn(&str) -> &str| wanted.iter().zip(&file[start..]).all(|(a, b)| form(a) == form(b));
    forms.into_iter().find_map(|form| (if at_end { last } else { from }..=last).find(|start| fits(*start, form)))
}

impl<'a> Hunk<'a> {
    /// Where it starts, and those of its lines that count. `before` is the part of the file that the last hunk took.
    fn locate(&self, file: &[&str], before: Range<usize>) -> Result<(usize, &[Line<'a>]), String> {
        let old_of =
            |lines: &[Line<'a>]| Vec::from_iter(lines.iter().filter(|(sign, _)| *sign != '+').map(|(_, line)| *line));
        // Empty lines at its end may be context, or only a gap before what follows in the patch.
        let gap = self.lines.iter().rev().take_while(|line| **line == (' ', "")).count();
        let trimmed = &self.lines[..self.lines.len() - gap];
        let old = old_of(trimmed);
        let mut from = before.end;
        for anchor in &self.anchors {
            if let Some(found) = find(file, &[anchor], from, false) {
                from = found;
                continue;
            }
            // Two hunks in one function both name it.
            let above = find(&file[..from], &[anchor], 0, false).ok_or_else(|| format!("it has no line `{anchor}`"))?;
            if old.is_empty() || find(&file[..before.start], &old, above, false).is_some() {
                return Err(format!("`{anchor}` is above the hunk before; give the hunks in the file's order"));
            }
        }
        if old.is_empty() {
            return match (self.anchors.is_empty(), self.line) {
                _ if self.at_end => Ok((file.len(), trimmed)),
                (false, _) => Ok(((from + 1).min(file.len()), trimmed)),
                (true, None) if gap == 0 => Ok((file.len(), trimmed)),
                (true, _) if file.is_empty() => Ok((0, trimmed)),
                (true, _) => Err("a hunk that only adds needs a line of context, or `*** End of File`".into()),
            };
        }
        let place_of = |lines| {
            let old = old_of(lines);
            let numbered = self.line.filter(|line| *line >= from && find(file, &old, *line, false) == Some(*line));
            Some((numbered.or_else(|| find(file, &old, from, self.at_end))?, lines))
        };
        place_of(&self.lines).or_else(|| place_of(trimmed)).ok_or_else(|| {
            format!("it does not have these lines, after those of the hunks before:\n{}", old.join("\n"))
        })
    }
}

/// Lines that stay are kept as they are, and new ones end as the file's first does.
pub fn apply(text: &str, hunks: &[Hunk]) -> Result<String, String> {
    let line_end = if text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r')) { "\r\n" } else { "\n" };
    let is_open = !text.is_empty() && !text.ends_with('\n');
    let closed = format!("{text}{}", if is_open { line_end } else { "" });
    let file: Vec<_> = closed.split_inclusive('\n').collect();
    let mut patched = String::new();
    let mut taken = 0..0;
    for hunk in hunks.iter().filter(|hunk| !hunk.lines.is_empty()) {
        let (start, lines) = hunk.locate(&file, taken.clone())?;
        patched.extend(file[taken.end..start].iter().copied());
        taken = start..start;
        // The context after its last change may be the next hunk's too.
        let changing = lines.iter().rposition(|(sign, _)| *sign != ' ').map_or(lines.len(), |last| last + 1);
        for (sign, line) in &lines[..changing] {
            match sign {
                '+' => patched += &format!("{line}{line_end}"),
                ' ' => patched += file[taken.end],
                _ => {}
            }
            taken.end += usize::from(*sign != '+');
        }
    }
    patched.extend(file[taken.end..].iter().copied());
    Ok(patched.strip_suffix(line_end).filter(|_| is_open).map(str::to_owned).unwrap_or(patched))
}

/// A short part of `old` that occurs once in it and holds all that differs, and what stands in its place in `new`.
pub fn difference<'a>(old: &'a str, new: &'a str) -> (&'a str, &'a str) {
    fn same_bytes<'a>(one: impl Iterator<Item = &'a str>, other: impl Iterator<Item = &'a str>) -> usize {
        one.zip(other).take_while(|(one, other)| one == other).map(|(line, _)| line.len()).sum()
    }
    let head = same_bytes(old.split_inclusive('\n'), new.split_inclusive('\n'));
    let tail = same_bytes(old[head..].split_inclusive('\n').rev(), new[head..].split_inclusive('\n').rev());
    let mut margin = 0;
    loop {
        let before = old.floor_char_boundary(head.saturating_sub(margin));
        let after = old.ceil_char_boundary(old.len() - tail.saturating_sub(margin));
        let line_start = old[..before].rfind('\n').map_or(0, |end| end + 1);
        let Range { start, end } = line_start..if margin == 0 {
            after
        } else {
            old[after..].find('\n').map_or(old.len(), |it| after + it + 1)
        };
        let part = &old[start..end];
        if part.len() == old.len() || !part.is_empty() && old.find(part) == old.rfind(part) {
            return (part, &new[start..new.len() - (old.len() - end)]);
        }
        margin = (margin * 2).max(16);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn patched(text: &str, hunks: &str) -> Result<String, String> {
        let patch = format!("*** Begin Patch\n*** Update File: a\n{hunks}\n*** End Patch");
        match &parse(&patch)?[0].change {
            Change::Update { hunks, .. } => apply(text, hunks),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_hunk_is_found_by_its_anchors_and_its_context() {
        let twice = "def a():\n    x\ndef b():\n    x\n";
        for (text, hunks, expected) in [
            (twice, "@@ def b():\n-    x\n+    y", "def a():\n    x\ndef b():\n    y\n"),
            (twice, "@@\n-    x\n+    y\n*** End of File", "def a():\n    x\ndef b():\n    y\n"),
            (twice, "@@ def a():\n+    w\n@@ def b():\n def b():\n-x\n", "def a():\n    w\n    x\ndef b():\n"),
            ("a \r\nb\r\nc", "@@ -1,2 +1,2 @@\n a\n-b\n+B\n c\n+d", "a \r\nB\r\nc\r\nd"),
            ("", "+a", "a\n"),
            ("- a\n  x\n- b\n  x\n", "@@ - b\n-  x\n+  y", "- a\n  x\n- b\n  y\n"),
            ("x\ny\n\nx\n\nz\n", "-x\n+w\n ", "x\ny\n\nw\n\nz\n"),
            ("x\ny\nx\ny\n", "@@ -3,2 +3,2 @@\n x\n-y\n+Y", "x\ny\nx\nY\n"),
            ("a\nb\nc\n", "-a\n b\n@@\n b\n-c", "b\n"),
            ("f\n x\n x\n", "@@ f\n- x\n+ y\n@@ f\n- x\n+ z", "f\n y\n z\n"),
        ] {
            assert_eq!(patched(text, hunks).as_deref(), Ok(expected), "{hunks}");
        }
        assert!(patched(twice, "-    z").unwrap_err().ends_with("\n    z"));
        assert!(patched(twice, "@@ def c():\n-    x").unwrap_err().contains("def c():"));
        let backwards = patched("a\n r\nb\n q\n r\n", "@@ b\n- q\n@@ a\n- r");
        assert!(backwards.unwrap_err().contains("the file's order"));
        assert!(patched("a\n\nb\n", "+c\n ").unwrap_err().contains("context"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn replacing_the_difference_gives_the_new_text(old in "[aé\n]{1,60}", cut in 0..60usize, added in "[aé\n]{0,4}") {
            let at = old.floor_char_boundary(cut);
            let new = format!("{}{added}{}", &old[..at], &old[old.ceil_char_boundary(at + cut % 3)..]);
            let (from, to) = difference(&old, &new);
            prop_assert_eq!(old.matches(from).count(), 1);
            prop_assert_eq!(old.replace(from, to), new);
        }

        #[test]
        fn no_patch_panics(text in "[ab \r\n]{0,12}", hunks in "((@@|@@ a|[ +é-][ab]?|\\*\\*\\* End of File|)\n){0,6}") {
            if let Ok(new) = patched(&text, &hunks) {
                prop_assert!(hunks.contains(['+', '-']) || new == text);
            }
        }
    }

    #[test]
    fn fuzz_patches() {
        let example = "a\r\n b\nc\0*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@ -1,2 +1,2 @@\n a\n- b\n+é\n*** End of File\n\
    *** Add File: c\n+d\n*** Delete File: e\n*** End Patch";
        lifeboat_fuzz::text(&[example], |text| {
            let (file, patch) = text.split_once('\0').unwrap_or(("", text));
            for part in parse(patch).unwrap_or_default() {
                if let Change::Update { hunks, .. } = part.change {
                    drop(apply(file, &hunks));
                }
            }
        });
    }
}
