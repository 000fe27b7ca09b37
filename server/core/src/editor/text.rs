//! What the editor shows a model, and how it reads the model's arguments.

use lifeboat_protocol::{
    Action, Code, Error, Remark, Result,
    action::Edit,
    observation::{Entry, EntryKind},
};

/// Of a file or a folder at a time, as models expect.
const VIEW_CHARS: usize = 16_000;
/// A long read loses its middle, so its first half must hold a whole view, at four bytes a character and some to spare.
pub const READ_BYTES: usize = VIEW_CHARS * 10;
const CONTEXT_LINES: usize = 4;

pub fn invalid(detail: impl std::fmt::Display) -> Error {
    Code::InvalidArgument.because(detail)
}

pub fn image_type(path: &str) -> Option<&'static str> {
    match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "png" => Some("image/png"),
        "jpg" | "jpeg" => Some("image/jpeg"),
        "gif" => Some("image/gif"),
        "webp" => Some("image/webp"),
        _ => None,
    }
}

pub fn line_range(range: Option<&[i64]>) -> Result<(Option<u64>, Option<u64>)> {
    match range {
        None | Some([]) => Ok((None, None)),
        Some(&[first @ (1..), -1]) => Ok((Some(first.unsigned_abs()), None)),
        Some(&[first @ (1..), last]) if last >= first => Ok((Some(first.unsigned_abs()), Some(last.unsigned_abs()))),
        Some(other) => Err(invalid(format!(
            "`view_range` is {other:?}; it must be a first line, from 1, and a last line that is not before it, or -1"
        ))),
    }
}

/// Models often put blanks or line ends around the text that they quote. The same ones leave the replacement.
pub fn without_stray_blanks(action: &Action) -> Option<Action> {
    let Action::Edit(edit) = action else { return None };
    let old = edit.old.trim();
    let (before, after) = edit.old.split_once(old).filter(|_| !old.is_empty() && old != edit.old)?;
    let new = edit.new.strip_prefix(before).unwrap_or(&edit.new);
    let new = new.strip_suffix(after).unwrap_or(new);
    Some(Action::Edit(Edit { old: old.to_owned(), new: new.to_owned(), ..edit.clone() }))
}

/// The `edit` action's messages name its own fields, which the editor does not have.
pub fn in_editor_terms(error: Error, path: &str, remarks: &[Remark]) -> Error {
    let lines = remarks.iter().find_map(|remark| match remark {
        Remark::NotUnique { lines } => Some(Vec::from_iter(lines.iter().map(u64::to_string)).join(", ")),
        _ => None,
    });
    let fault = match (error.code, lines) {
        (Code::NoMatch, _) => format!("was not found in {path}; blanks must match exactly"),
        (Code::NotUnique, Some(lines)) => format!("is not unique in {path} (lines {lines}); add context"),
        (Code::NotUnique, None) => format!("is not unique in {path}; add context"),
        _ => return error,
    };
    error.code.because(format!("nothing was replaced: `old_str` {fault}"))
}

/// The start of `text` that fits a view, ending with a whole line if it has one.
fn head(text: &str) -> &str {
    let Some((limit, _)) = text.char_indices().nth(VIEW_CHARS) else { return text };
    &text[..text[..limit].rfind('\n').map_or(limit, |end| end + 1)]
}

pub fn clipped(text: &str) -> String {
    match head(text) {
        head if head.len() < text.len() => format!("{}\n[The rest is clipped.]\n", head.trim_end_matches('\n')),
        whole => whole.to_owned(),
    }
}

fn numbered<'a>(lines: impl Iterator<Item = &'a str>, first: u64) -> String {
    lines.zip(first..).map(|(line, number)| format!("{number:>6}\t{line}\n")).collect()
}

pub fn file_view(path: &str, text: &str, first: u64, total_lines: Option<u64>) -> String {
    let shown = head(text);
    let total = total_lines.unwrap_or_default();
    let mut view = format!("{path} ({total} lines), numbered as by `cat -n`:\n{}", numbered(shown.lines(), first));
    if shown.len() < text.len() {
        let last = first + shown.lines().count() as u64 - 1;
        view += &format!("[The view is clipped at line {last}. Use `view_range` or `grep -n` for the rest.]\n");
    }
    view
}

pub fn folder_view(path: &str, entries: &[Entry], truncated: bool) -> String {
    let root = path.trim_end_matches('/');
    let slash = |entry: &Entry| if entry.kind == EntryKind::Directory { "/" } else { "" };
    let lines: String = entries.iter().map(|entry| format!("{root}/{}{}\n", entry.path, slash(entry))).collect();
    let shown = head(&lines);
    let rest =
        if truncated || shown.len() < lines.len() { "[The list is clipped. View a subdirectory.]\n" } else { "" };
    format!("{path}, two levels deep, without hidden entries:\n{root}/\n{shown}{rest}")
}

/// The lines of `new` that differ from `old`, and a few on either side.
pub fn snippet(old: &str, new: &str) -> String {
    let old: Vec<_> = old.lines().collect();
    let new: Vec<_> = new.lines().collect();
    let same_start = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let ends = old[same_start..].iter().rev().zip(new[same_start..].iter().rev());
    let same_end = ends.take_while(|(old, new)| old == new).count();
    let first = same_start.saturating_sub(CONTEXT_LINES);
    let end = new.len() - same_end.saturating_sub(CONTEXT_LINES);
    let lines = numbered(new[first..end].iter().copied(), first as u64 + 1);
    format!("The lines around the change are now:\n{}", clipped(&lines))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(count: usize) -> String {
        (1..=count).map(|number| format!("line {number}\r\n")).collect()
    }

    #[test]
    fn a_snippet_has_the_change_and_four_lines_on_either_side() {
        let snippet = snippet(&lines(30), &lines(30).replace("line 15\r\n", "a\r\nb\r\n"));
        let shown: Vec<_> = snippet.lines().skip(1).collect();
        assert_eq!((shown[0], shown[4], shown[9]), ("    11\tline 11", "    15\ta", "    20\tline 19"));
        assert_eq!(shown.len(), 10);
    }

    #[test]
    fn a_snippet_survives_a_file_that_was_emptied_or_grew_by_a_repeat() {
        assert_eq!(snippet("a\n", "").lines().count(), 1);
        assert!(snippet("a\n", "a\na\n").ends_with("     1\ta\n     2\ta\n"));
    }

    #[test]
    fn a_long_view_ends_on_a_whole_line_and_says_which() {
        let view =
            file_view("/f", &"é".repeat(99).chars().chain(['\n']).cycle().take(20_000).collect::<String>(), 11, None);
        assert!(view.contains("   170\té") && !view.contains("   171\t") && view.contains("clipped at line 170"));
    }

    #[test]
    fn a_senseless_range_is_refused() {
        assert_eq!(line_range(Some(&[3, -1])), Ok((Some(3), None)));
        for range in [&[0, 2][..], &[5, 4], &[1], &[1, 2, 3], &[2, -2]] {
            assert_eq!(line_range(Some(range)).unwrap_err().code, Code::InvalidArgument);
        }
    }

    #[test]
    fn stray_blanks_leave_both_strings_and_meant_ones_stay() {
        let edit = |old: &str, new: &str| Action::Edit(Edit { old: old.into(), new: new.into(), ..Edit::default() });
        assert_eq!(without_stray_blanks(&edit("\n a \n", "\n b \n")), Some(edit("a", "b")));
        assert_eq!(without_stray_blanks(&edit(" a", "b  ")), Some(edit("a", "b  ")));
        assert_eq!(without_stray_blanks(&edit("a", "b")), None);
        assert_eq!(without_stray_blanks(&edit("  ", "b")), None);
    }
}
