//! Every file of a sandbox, step by step, outside its engine.
//!
//!   step -> tree of a folder -> trees of its folders, and chunks of its files
//!
//! Trees and chunks are *blobs*. Blobs lie in *packs*, which are written once to the [`Objects`]. Steps are documents
//! in the [`Catalog`], each stored only after all of its packs. A runtime, its forks and their checkpoints share one
//! *space* of packs. A file that is still as the image had it is only named.
//!
//! A [`Timeline`] saves and restores one runtime's files, through a [`Session`] with the scanner in its guest.

mod blob;
mod catalog;
mod collect;
mod contexts;
mod diff;
mod folder;
mod history;
mod index;
mod inspect;
mod objects;
mod pack;
mod patch;
mod restore;
mod scan;
mod session;
mod source;
mod step;
mod stored_tree;
mod timeline;
mod tree;
mod view;

pub use lifeboat_scanner::wire;

pub use self::{
    blob::{PackId, SpaceId},
    catalog::{Catalog, Change, Document, Edit},
    contexts::BuildOptions,
    diff::Selection,
    folder::Folder,
    history::space::PinnedStep,
    history::{History, Settings},
    inspect::{Verdict, list_packs, remove_unknown_space},
    objects::Objects,
    restore::{Manner, Originals, Restored},
    scan::{Birth, Scanned},
    session::{Session, Stream},
    source::{Scope, StoredFile},
    step::{Mark, Step},
    timeline::{Draft, Timeline},
};

/// The area of a container's root, or of a local runtime's workspace. Users see only this one.
pub const FILES: &str = "files";
/// The area of a container's `/dev/shm`.
pub const SHARED_MEMORY: &str = "shm";
