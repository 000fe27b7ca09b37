//! The one connection that writes, and what it does about room. Every call may block.
//!
//! The store is full while its reserve does not fit on the disk. It then takes only commits that delete something, and
//! gives those the reserve's room. What a deletion frees goes back to the disk, a step at a time.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use lifeboat_protocol::{ActionId, Error, Result};
use rusqlite::{Connection, ErrorCode};

use super::{files::database_file, schema, space::Disk, statements::write_all};
use crate::{backend::Commit, error::failed, write::Write};

pub const BUSY_WAIT: Duration = Duration::from_secs(2);
/// Pages, after which SQLite starts its log afresh. That is slow, and so must meet fewer than one action in a hundred.
const LOG_PAGES: u64 = 2000;
/// Each page comes with a header.
const LOG_BYTES: u64 = LOG_PAGES * 4200;
/// The log is reused, and not cut back, up to this size.
const LOG_KEPT_BYTES: u64 = 2 * LOG_BYTES;
/// More than there are kinds of statement.
const PREPARED: usize = 32;
/// Fewer free pages than this are left for later commits to use.
const SPARE_PAGES: i64 = 64;
/// Given back in one step, for which a commit may have to wait. On a full disk a step must fit in the reserve.
const STEP_PAGES: i64 = 2048;
const SMALL_STEP_PAGES: i64 = 128;
/// Deleted in one transaction, when a whole log does not fit in the reserve.
const STEP_ROWS: i64 = 64;
/// A disk with less than this free is as good as full, and one that has gained this much has been given room.
const MARGIN_BYTES: u64 = 1 << 20;
/// Room may have been made just as a commit was refused, and a server that is not ready is sent no other to try.
const REFUSAL_COUNTS: Duration = Duration::from_secs(30);
/// SQLite's number for `auto_vacuum = INCREMENTAL`.
const INCREMENTAL: i64 = 2;

pub struct Database {
    connection: Connection,
    disk: Disk,
    has_reserve: bool,
    /// When a commit last did not fit, and the disk's free bytes then, unless something has been deleted since.
    refusal: Option<(Instant, u64)>,
}

impl Database {
    /// Also gives the store's instance and salt.
    pub fn open(directory: &Path) -> Result<(Self, (String, String))> {
        let disk = Disk::under(directory).map_err(failed)?;
        // Opening takes a little room too.
        if disk.free_bytes() < MARGIN_BYTES {
            disk.release_reserve();
        }
        let connection = connect(directory).map_err(failed)?;
        schema::prepare(&connection)?;
        let identity = schema::identity(&connection).map_err(failed)?;
        let mut database = Self { connection, disk, has_reserve: false, refusal: None };
        if let Err(error) = database.make_shrinkable() {
            tracing::warn!(%error, "could not rewrite the store so that it shrinks; that is tried again after deletions");
        }
        database.take_room_back();
        Ok((database, identity))
    }

    pub fn is_full(&self) -> bool {
        !self.has_reserve
    }

    pub fn lacks_action(&self, action: ActionId) -> bool {
        let statement = self.connection.prepare_cached("SELECT 1 FROM actions WHERE id = ?");
        statement.and_then(|mut statement| statement.exists([action.0.as_bytes()])) == Ok(false)
    }

    pub fn commit(&mut self, commits: &[Commit]) -> Result<()> {
        let deletes = commits.iter().all(|commit| Write::frees_room(commit));
        if self.has_reserve {
            let is_bulky = !deletes && !commits.iter().flat_map(|commit| commit.iter()).all(Write::is_light);
            match if is_bulky { self.write_bulk(commits) } else { write_all(&self.connection, commits) } {
                Err(error) if lacks_room(&error) => {}
                Ok(()) if deletes => {
                    self.refusal = None;
                    return Ok(());
                }
                written => return written.map_err(failed),
            }
            self.free_room();
        }
        let written = if deletes { self.delete_in_little_room(commits) } else { self.write_if_room(commits) };
        match written {
            Err(error) if lacks_room(&error) => {
                self.refusal = Some((Instant::now(), self.disk.free_bytes()));
                Err(self.no_room(error))
            }
            written => written.map_err(failed),
        }
    }

    /// Leaves moving it out of the log to `shrink`, so that its caller need not wait for that, unless the log is long.
    fn write_bulk(&self, commits: &[Commit]) -> rusqlite::Result<()> {
        let move_log_after =
            |pages: u64| self.connection.execute_batch(&format!("PRAGMA wal_autocheckpoint = {pages}"));
        if self.disk.log_bytes() <= LOG_KEPT_BYTES {
            move_log_after(0)?;
        }
        let written = write_all(&self.connection, commits);
        // The commit stands whatever becomes of this, and the next bulky one sets it again.
        let _ = move_log_after(LOG_PAGES);
        written
    }

    fn write_if_room(&mut self, commits: &[Commit]) -> rusqlite::Result<()> {
        self.has_reserve = self.disk.take_reserve();
        if !self.has_reserve {
            let full = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_FULL);
            return Err(rusqlite::Error::SqliteFailure(full, Some("the disk is full".into())));
        }
        let written = write_all(&self.connection, commits);
        if written.is_err() {
            // What was written of it still takes room in the log.
            self.free_room();
            self.has_reserve = self.disk.take_reserve();
        }
        written
    }

    fn delete_in_little_room(&mut self, commits: &[Commit]) -> rusqlite::Result<()> {
        self.free_room();
        let mut written = write_all(&self.connection, commits);
        if written.as_ref().is_err_and(lacks_room) {
            self.free_room();
            let mut writes = commits.iter().flat_map(|commit| commit.iter());
            let thinned = writes.try_for_each(|write| self.delete_rows_of(write));
            written = thinned.and_then(|()| write_all(&self.connection, commits));
        }
        if written.is_ok() {
            self.refusal = None;
        }
        while self.give_pages_back(SMALL_STEP_PAGES) == Ok(true) {
            // This fails until enough pages are gone for the log to fit into the database.
            let _ = self.empty_log();
        }
        let _ = self.make_shrinkable();
        self.free_room();
        self.take_room_back();
        written
    }

    /// Deletes the bulk of what `write` deletes in many small transactions. A log is cut from its end, so it has no
    /// gaps even if the server dies meanwhile.
    fn delete_rows_of(&self, write: &Write) -> rusqlite::Result<()> {
        let events = "DELETE FROM events WHERE rowid IN \
                      (SELECT rowid FROM events WHERE conversation_id = ? ORDER BY seq DESC LIMIT ?)";
        let actions = "DELETE FROM actions WHERE position IN \
                       (SELECT position FROM actions WHERE owner = ? AND intent IS NULL LIMIT ?)";
        let owner = match write {
            Write::DeleteConversation(id) => id.0,
            Write::DeleteRuntime(id) => id.0,
            _ => return Ok(()),
        };
        for sql in [actions, events] {
            while self.connection.prepare_cached(sql)?.execute((owner.as_bytes(), STEP_ROWS))? > 0 {
                let _ = self.empty_log();
            }
        }
        Ok(())
    }

    fn free_room(&mut self) {
        self.disk.release_reserve();
        self.has_reserve = false;
        let _ = self.empty_log();
    }

    fn take_room_back(&mut self) {
        self.has_reserve = self.disk.take_reserve();
        // A short log costs only speed.
        let _ = self.disk.lengthen_log(LOG_BYTES);
    }

    /// Moves the log into the database, and gives its room back to the disk.
    fn empty_log(&self) -> rusqlite::Result<()> {
        let is_busy: bool = self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if is_busy {
            let busy = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_BUSY);
            return Err(rusqlite::Error::SqliteFailure(busy, Some("another program is reading the store".into())));
        }
        Ok(())
    }

    fn pragma(&self, name: &str) -> rusqlite::Result<i64> {
        self.connection.pragma_query_value(None, name, |row| row.get(0))
    }

    /// A database that was made without `auto_vacuum` gets it only by being rewritten.
    fn make_shrinkable(&self) -> rusqlite::Result<()> {
        if self.pragma("auto_vacuum")? == INCREMENTAL {
            return Ok(());
        }
        let rewritten = self.connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM");
        rewritten.and(self.empty_log())
    }

    /// False if there were none to give.
    fn give_pages_back(&self, pages: i64) -> rusqlite::Result<bool> {
        if self.pragma("auto_vacuum")? != INCREMENTAL || self.pragma("freelist_count")? == 0 {
            return Ok(false);
        }
        // It frees one page for each row that is asked for.
        let mut vacuum = self.connection.prepare(&format!("PRAGMA incremental_vacuum({pages})"))?;
        vacuum.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<()>>().map(|()| true)
    }

    /// One step of giving freed room back to the disk. True once nothing is left.
    pub fn shrink(&mut self) -> rusqlite::Result<bool> {
        let free_pages = self.pragma("freelist_count")?;
        if free_pages < SPARE_PAGES && self.disk.log_bytes() <= LOG_KEPT_BYTES {
            return Ok(true);
        }
        if free_pages * 2 > self.pragma("page_count")? {
            self.make_shrinkable()?;
        }
        if self.give_pages_back(STEP_PAGES)? && self.pragma("freelist_count")? > 0 {
            return Ok(false);
        }
        // The file is cut only when the whole log has been moved into it.
        if self.disk.log_bytes() > LOG_KEPT_BYTES || self.disk.log_bytes() == 0 {
            self.empty_log()?;
            self.take_room_back();
            return Ok(true);
        }
        let all_moved = |row: &rusqlite::Row<'_>| Ok(row.get::<_, i64>(1)? == row.get::<_, i64>(2)?);
        if !self.connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], all_moved)? {
            self.connection.query_row("PRAGMA wal_checkpoint(FULL)", [], |_| Ok(()))?;
        }
        Ok(true)
    }

    pub fn check_room(&mut self) -> Result<()> {
        self.has_reserve = self.has_reserve || self.disk.take_reserve();
        let free_bytes = self.disk.free_bytes();
        self.refusal.take_if(|(at, then)| free_bytes >= *then + MARGIN_BYTES || at.elapsed() >= REFUSAL_COUNTS);
        match self.has_reserve && free_bytes >= MARGIN_BYTES && self.refusal.is_none() {
            true => Ok(()),
            false => Err(self.no_room("the disk is full")),
        }
    }

    fn no_room(&self, cause: impl std::fmt::Display) -> Error {
        let directory = self.disk.directory.display();
        failed(format!(
            "the store in {directory} has no room ({cause}); delete conversations or runtimes, or free some"
        ))
    }

    pub fn erase_freed(&mut self) -> Result<()> {
        let rewritten = self.connection.execute_batch("VACUUM").and(self.empty_log());
        self.take_room_back();
        rewritten.map_err(failed)
    }

    pub fn close(mut self) -> Result<()> {
        let mut emptied = self.empty_log();
        if emptied.as_ref().is_err_and(lacks_room) {
            self.free_room();
            emptied = self.empty_log();
            self.disk.take_reserve();
        }
        emptied.map_err(failed)
    }
}

fn connect(directory: &Path) -> rusqlite::Result<Connection> {
    // SQLite would take a relative name that starts with `file:` for a URI.
    let connection = Connection::open(Path::new(".").join(database_file(directory)))?;
    connection.busy_timeout(BUSY_WAIT)?;
    connection.set_prepared_statement_cache_capacity(PREPARED);
    if connection.pragma_query_value(None, "page_count", |row| row.get::<_, i64>(0))? == 0 {
        connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
    }
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
         PRAGMA wal_autocheckpoint = {LOG_PAGES}; PRAGMA journal_size_limit = {LOG_KEPT_BYTES}"
    ))?;
    Ok(connection)
}

/// SQLite reports a full quota, and a log's index that cannot grow, as errors of I/O.
fn lacks_room(error: &rusqlite::Error) -> bool {
    let is_io = |code| [rusqlite::ffi::SQLITE_IOERR_WRITE, rusqlite::ffi::SQLITE_IOERR_SHMSIZE].contains(&code);
    error.sqlite_error().is_some_and(|error| error.code == ErrorCode::DiskFull || is_io(error.extended_code))
}
