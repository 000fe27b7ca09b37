//! The changes between two steps, as a patch that `git apply` takes.

use std::{fmt::Write, io::Read, time::Duration};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use flate2::{Compression, read::ZlibEncoder};
use lifeboat_protocol::{Code, Result};
use similar::TextDiff;

use crate::{
    History, Originals, PinnedStep,
    blob::compute,
    diff::Pair,
    source::{Scope, ScopedChanges, git_mode},
    tree::Node,
};

/// A larger file is only named.
const FILE_BYTES: u64 = 4 << 20;
const PATCH_BYTES: usize = 32 << 20;
/// After this, a file's diff is still right, but no longer the shortest.
const DIFF_TIME: Duration = Duration::from_secs(1);

impl History {
    /// The files are named relative to the scope's folder.
    pub async fn patch(
        &self,
        steps: &[PinnedStep; 2],
        scope: Scope<'_>,
        originals: [&mut dyn Originals; 2],
    ) -> Result<String> {
        let mut changes = ScopedChanges::between(self, steps, scope).await?;
        let mut patch = String::new();
        while let Some((name, Pair { path, old, new })) = changes.next(originals[1]).await? {
            let mut sides = [None, None];
            for (side, node) in [old, new].into_iter().enumerate() {
                if let Some(node) = node {
                    let bytes = self.bytes_of(&path, &node, originals[side], FILE_BYTES).await?;
                    sides[side] = Some(Side { bytes, node });
                }
            }
            let bytes = sides.iter().flatten().filter_map(|side| side.bytes.as_ref()).map(Vec::len).sum();
            patch += &compute(bytes, move || describe(&name, sides)).await?;
            if patch.len() > PATCH_BYTES {
                return Err(Code::TooLarge.because(format!("the patch is over {PATCH_BYTES} bytes; name a `path`")));
            }
        }
        Ok(patch)
    }
}

struct Side {
    node: Node,
    bytes: Option<Vec<u8>>,
}

/// In quotes and with octal escapes, as git writes it, unless it is plain.
fn quoted(prefix: &str, name: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    let escape =
        |byte: &u8| if is_plain(byte) || *byte == b' ' { char::from(*byte).into() } else { format!("\\{byte:03o}") };
    let escaped: String = name.iter().map(escape).collect();
    if name.iter().all(is_plain) { format!("{prefix}{escaped}") } else { format!("\"{prefix}{escaped}\"") }
}

fn describe(name: &[u8], sides: [Option<Side>; 2]) -> String {
    let [old, new] = match sides {
        [Some(old), Some(new)] if old.node.entry.metadata.kind() != new.node.entry.metadata.kind() => {
            return describe(name, [Some(old), None]) + &describe(name, [None, Some(new)]);
        }
        sides => sides,
    };
    let mut body = String::new();
    match [&old, &new].map(|side| git_mode(&side.as_ref()?.node)) {
        [None, Some(mode)] => _ = writeln!(body, "new file mode {mode}"),
        [Some(mode), None] => _ = writeln!(body, "deleted file mode {mode}"),
        [Some(old), Some(new)] if old != new => _ = writeln!(body, "old mode {old}\nnew mode {new}"),
        _ => {}
    }
    let old_name = if old.is_some() { quoted("a/", name) } else { "/dev/null".into() };
    let new_name = if new.is_some() { quoted("b/", name) } else { "/dev/null".into() };
    let is_same = old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.node.has_contents_of(&new.node));
    let exists = [old.is_some(), new.is_some()];
    match [old, new].map(|side| side.map_or(Some(Vec::new()), |side| side.bytes)) {
        _ if is_same => {}
        [Some(old), Some(new)] => match [lines(&old), lines(&new)] {
            [Some(old), Some(new)] if old == new => {}
            [Some(old), Some(new)] => _ = write!(body, "--- {old_name}\n+++ {new_name}\n{}", hunks(&old, &new)),
            _ => body += &binary_patch(exists[0].then_some(&old), exists[1].then_some(&new)),
        },
        _ => _ = writeln!(body, "Binary files {old_name} and {new_name} differ"),
    }
    if body.is_empty() { body } else { format!("diff --git {} {}\n{body}", quoted("a/", name), quoted("b/", name)) }
}

/// `None` unless it is text. Only a line feed ends a line, as it does for git.
fn lines(bytes: &[u8]) -> Option<Vec<&str>> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))?;
    Some(text.split_inclusive('\n').collect())
}

/// The library's own form takes a carriage return for the end of a file's last line, and git does not.
fn hunks(old: &[&str], new: &[&str]) -> String {
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(old, new);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        _ = writeln!(text, "{}", hunk.header());
        for change in hunk.iter_changes() {
            let end = if change.value().ends_with('\n') { "" } else { "\n\\ No newline at end of file\n" };
            _ = write!(text, "{}{}{end}", change.tag(), change.value());
        }
    }
    text
}

/// The ids of both versions, then the new one: deflated, and in lines of base 85 that start with their length.
fn binary_patch(old: Option<&[u8]>, new: Option<&[u8]>) -> String {
    const LENGTHS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let id = |bytes: Option<&[u8]>| {
        let blob = bytes.map(|bytes| [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat());
        blob.map_or_else(|| "0".repeat(40), |blob| hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &blob)))
    };
    let bytes = new.unwrap_or_default();
    let mut deflated = Vec::new();
    ZlibEncoder::new(bytes, Compression::fast()).read_to_end(&mut deflated).expect("memory can be read");
    let mut patch = format!("index {}..{}\nGIT binary patch\nliteral {}\n", id(old), id(new), bytes.len());
    for line in deflated.chunks(LENGTHS.len()) {
        _ = writeln!(patch, "{}{}", char::from(LENGTHS[line.len() - 1]), base85(line));
    }
    patch + "\n"
}

/// Five digits for every four bytes, of which the last are filled up with zeros.
fn base85(bytes: &[u8]) -> String {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";
    let digits = |four: &[u8]| {
        let number = u32::from_be_bytes(std::array::from_fn(|at| four.get(at).copied().unwrap_or(0)));
        [4, 3, 2, 1, 0].map(|power| char::from(DIGITS[(number / 85_u32.pow(power) % 85) as usize]))
    };
    bytes.chunks(4).flat_map(digits).collect()
}
