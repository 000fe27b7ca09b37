//! The three-way merge of one file. `None` stands for one that does not exist.

use anyhow::bail;

use super::git::{git, output};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Program,
    Link,
}

#[derive(Clone, PartialEq)]
pub struct Version {
    pub bytes: Vec<u8>,
    pub kind: Kind,
}

pub struct Merged {
    pub version: Option<Version>,
    /// It has both sides of some lines, between markers.
    pub has_conflicts: bool,
}

/// The side that has changed, if only one has.
fn changed_one<'a, T: PartialEq>(base: &T, ours: &'a T, theirs: &'a T) -> Option<&'a T> {
    if ours == base { Some(theirs) } else { (theirs == base || theirs == ours).then_some(ours) }
}

/// An error says why the two cannot be in one file.
pub async fn merge(base: &Option<Version>, ours: &Option<Version>, theirs: &Option<Version>) -> anyhow::Result<Merged> {
    if let Some(version) = changed_one(base, ours, theirs) {
        return Ok(Merged { version: version.clone(), has_conflicts: false });
    }
    let (ours, theirs) = match (ours, theirs) {
        (Some(ours), Some(theirs)) if ours.kind != Kind::Link && theirs.kind != Kind::Link => (ours, theirs),
        (None, _) => bail!("it was removed here, and changed there"),
        (_, None) => bail!("it was changed here, and removed there"),
        _ => bail!("it was changed on both sides, and is a link"),
    };
    let base = base.clone().unwrap_or(Version { bytes: Vec::new(), kind: Kind::Plain });
    let kind = *changed_one(&base.kind, &ours.kind, &theirs.kind).unwrap_or(&ours.kind);
    if let Some(bytes) = changed_one(&base.bytes, &ours.bytes, &theirs.bytes) {
        return Ok(Merged { version: Some(Version { bytes: bytes.clone(), kind }), has_conflicts: false });
    }
    let scratch = tempfile::tempdir()?;
    let sides = [("yours", ours), ("before", &base), ("sandbox", theirs)];
    sides.iter().try_for_each(|(name, side)| std::fs::write(scratch.path().join(name), &side.bytes))?;
    let merged = output(git(scratch.path()).args(["merge-file", "--stdout"]).args(sides.map(|(name, _)| name))).await?;
    // It is the number of conflicts.
    match merged.status.code() {
        Some(count @ 0..=127) => {
            Ok(Merged { version: Some(Version { bytes: merged.stdout, kind }), has_conflicts: count > 0 })
        }
        _ => bail!("it was changed on both sides, and is not text"),
    }
}
