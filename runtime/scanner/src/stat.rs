//! What the kernel tells of one file.

use std::{
    os::fd::{AsFd, BorrowedFd},
    thread,
    time::Duration,
};

use rustix::{
    fs::{AtFlags, StatxFlags, StatxTimestamp, fgetxattr, flistxattr, makedev, statx},
    io::{Errno, Result},
    time::{ClockId, clock_gettime},
};

use crate::wire::{Attributes, Entry, Metadata, Stamp};

const SECOND: i64 = 1_000_000_000;
/// The longest that the kernel's coarse clock stands still.
const TICK: i64 = SECOND / 100;
/// Linux's limit, for a file's list of attributes and for one value.
const ATTRIBUTE_BYTES: usize = 64 * 1024;
/// These belong to the host or to the storage driver.
const FOREIGN_ATTRIBUTES: [&str; 5] =
    ["security.selinux", "trusted.", "user.overlay.", "user.fuseoverlayfs.", "user.containers."];

/// The clock that stamps come from.
pub fn now() -> i64 {
    let time = clock_gettime(ClockId::RealtimeCoarse);
    time.tv_sec * SECOND + time.tv_nsec
}

fn nanoseconds(time: StatxTimestamp) -> i128 {
    i128::from(time.tv_sec) * i128::from(SECOND) + i128::from(time.tv_nsec)
}

/// Whether a change at `now` could leave this stamp as it is.
pub fn is_recent(stamp: Stamp, now: i64) -> bool {
    let age = now.saturating_sub(stamp.changed);
    let counts_whole_seconds = stamp.changed % SECOND == 0;
    if counts_whole_seconds { (0..2 * SECOND).contains(&age) } else { (-TICK..=0).contains(&age) }
}

/// Waits until the clock is past that time, but for two ticks at most.
pub fn wait_until_after(time: i64) {
    let pause = Duration::from_millis(1);
    (0..2 * TICK / 1_000_000).take_while(|_| now() <= time).for_each(|_| thread::sleep(pause));
}

/// With no name and no target. An empty `name` means `folder` itself, which may then be any open file.
pub fn entry(folder: impl AsFd, name: &[u8], may_be_folder: bool) -> Result<Entry> {
    let mut flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::EMPTY_PATH;
    // Under FUSE, the kernel's cache knows nothing of a folder's being copied up.
    flags.set(AtFlags::STATX_FORCE_SYNC, may_be_folder);
    let found = statx(folder, name, flags, StatxFlags::BASIC_STATS)?;
    let mut metadata = Metadata {
        mode: found.stx_mode.into(),
        uid: found.stx_uid,
        gid: found.stx_gid,
        size: makedev(found.stx_rdev_major, found.stx_rdev_minor),
        modified: nanoseconds(found.stx_mtime),
        links: found.stx_nlink,
    };
    match metadata.kind() {
        Metadata::FILE => metadata.size = found.stx_size,
        Metadata::FOLDER => metadata.links = 1,
        _ => {}
    }
    let stamp = Stamp { changed: nanoseconds(found.stx_ctime) as i64, inode: found.stx_ino };
    Ok(Entry { metadata, stamp, disk_bytes: found.stx_blocks.saturating_mul(512), ..Entry::default() })
}

/// A folder's time of birth and its inode, which neither a change nor a remount alters.
pub fn mark(folder: BorrowedFd<'_>) -> Option<u64> {
    let found = statx(folder, "", AtFlags::EMPTY_PATH, StatxFlags::BTIME | StatxFlags::INO).ok()?;
    let has_birth = StatxFlags::from_bits_retain(found.stx_mask).contains(StatxFlags::BTIME);
    has_birth.then(|| nanoseconds(found.stx_btime) as u64 ^ found.stx_ino.rotate_left(32))
}

/// In the order of their names. A file system that has none gives none.
pub fn attributes(file: BorrowedFd<'_>) -> Attributes {
    // No name fits in one byte, and most files have none.
    if flistxattr(file, &mut [0_u8; 1]) != Err(Errno::RANGE) {
        return Attributes::new();
    }
    let mut names = vec![0_u8; ATTRIBUTE_BYTES];
    let mut value = vec![0_u8; ATTRIBUTE_BYTES];
    let length = flistxattr(file, &mut names[..]).unwrap_or(0);
    let is_own = |name: &&[u8]| !FOREIGN_ATTRIBUTES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
    let read = |name: &[u8]| {
        let length = fgetxattr(file, name, &mut value[..]).ok()?;
        Some((name.to_vec().into(), value[..length].to_vec().into()))
    };
    let mut found: Attributes = names[..length].split(|&byte| byte == 0).filter(is_own).filter_map(read).collect();
    found.sort();
    found
}
