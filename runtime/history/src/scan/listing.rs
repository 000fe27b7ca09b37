//! Asks the scanner about folders.

use std::collections::HashSet;

use lifeboat_protocol::Result;
use lifeboat_scanner::wire::{Attributes, Entry, FRAME_BYTES, Reply, Request, TreePath};

use super::Outcome;
use crate::{Session, session::unexpected, view::Watched};

/// Folders in one request, so that the scanner is never silent for long.
const CHECKED_AT_ONCE: usize = 2048;
/// A folder's entries are in memory together. This fits two million with short names.
const LISTING_BYTES: usize = 320 << 20;

pub struct Listing {
    pub attributes: Attributes,
    pub entries: Vec<Entry>,
}

/// The watched folders that are not known to be as they were.
pub async fn differing(session: &Session, watched: &Watched) -> Result<HashSet<TreePath>> {
    let mut differing = HashSet::new();
    let mut folders = watched.iter().peekable();
    while folders.peek().is_some() {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < CHECKED_AT_ONCE
            && bytes < FRAME_BYTES / 2
            && let Some((path, digest)) = folders.next()
        {
            bytes += path.len();
            match digest {
                Some(digest) => batch.push((path, *digest)),
                None => drop(differing.insert(path.clone())),
            }
        }
        let request = Request::Check(batch.iter().map(|&(path, digest)| (path.clone(), digest)).collect());
        let Reply::Differing(indices) = session.ask_once(request).await? else { return Err(unexpected()) };
        for index in indices {
            differing.insert(batch.get(index as usize).ok_or_else(unexpected)?.0.clone());
        }
    }
    Ok(differing)
}

pub async fn list(session: &Session, path: &TreePath) -> Result<Outcome<Listing>> {
    let mut listing = Listing { attributes: Attributes::new(), entries: Vec::new() };
    let mut bytes = 0;
    let mut answer = session.ask(Request::List(path.clone())).await?;
    let outcome = loop {
        match answer.next().await? {
            Reply::Folder(attributes) => listing.attributes = attributes,
            Reply::Entries(entries) if entries.iter().all(|entry| is_name(&entry.name)) => {
                bytes += entries.iter().map(|it| size_of::<Entry>() + it.name.len() + it.target.len()).sum::<usize>();
                if bytes <= LISTING_BYTES {
                    listing.entries.extend(entries);
                }
            }
            Reply::End { .. } if bytes > LISTING_BYTES => break Outcome::Unreadable("it holds too many names".into()),
            Reply::End { .. } => {
                listing.entries.sort_by(|one, other| one.name.cmp(&other.name));
                // A name that is replaced while its folder is read can come twice.
                listing.entries.dedup_by(|one, other| one.name == other.name);
                break Outcome::Found(listing);
            }
            Reply::Gone => break Outcome::Gone,
            Reply::Failed(why) => break Outcome::Unreadable(format!("{why:.200}")),
            _ => return Err(unexpected()),
        }
    };
    answer.finish();
    Ok(outcome)
}

fn is_name(name: &[u8]) -> bool {
    !matches!(name, b"" | b"." | b"..") && !name.contains(&b'/') && !name.contains(&0)
}
