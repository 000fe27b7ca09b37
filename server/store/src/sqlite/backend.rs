//! SQLite as a store's backend: on which thread each thing is done.
//!
//! Handing a commit to another thread and back takes longer than a fast disk takes to sync it. So while commits come one
//! at a time and are quick, each is made on the thread that asks. After any that is not, they go to a thread that may
//! block.

use std::{
    fs::File,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;
use lifeboat_protocol::{ActionId, Result};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::{
    database::Database,
    files::{database_file, lock_directory},
    readers::Readers,
};
use crate::{
    backend::{Backend, Commit, Failure},
    error::failed,
    sql::{Cell, Value},
    store::Store,
    write::Write,
};

/// Other tasks may be kept waiting this long.
const QUICK: Duration = Duration::from_millis(2);
/// Lone, quick commits in a row, after which the next is expected to be one too.
const QUICK_RUN: u8 = 4;

struct Sqlite {
    readers: Arc<Readers>,
    /// `None` once it is closed.
    database: Arc<Mutex<Option<Database>>>,
    quick_commits: AtomicU8,
    /// A commit may have left free pages, or a long log.
    may_shrink: AtomicBool,
    _lock: File,
}

impl Store {
    /// Opens the SQLite store in an existing directory, making or migrating it as need be.
    pub async fn open(directory: &Path) -> Result<Self> {
        let lock = lock_directory(directory)?;
        let path = database_file(directory);
        let directory = directory.to_owned();
        let opened = spawn_blocking(move || Database::open(&directory)).await.map_err(failed)?;
        let cannot_open = |error| failed(format!("cannot open {}: {error}", path.display()));
        let (database, (instance, salt)) = opened.map_err(cannot_open)?;
        let backend = Sqlite {
            readers: Readers::new(path),
            database: Arc::new(Mutex::new(Some(database))),
            quick_commits: 0.into(),
            may_shrink: true.into(),
            _lock: lock,
        };
        Ok(Self::over(Arc::new(backend), instance, salt))
    }
}

impl Sqlite {
    /// Runs `work` on this thread, if that will not hold it for long.
    fn in_place<T>(&self, work: impl FnOnce(&mut Database) -> T) -> Option<T> {
        // A lone thread must stay free, or no other commit could arrive to share a sync.
        if self.quick_commits.load(Relaxed) < QUICK_RUN || tokio::runtime::Handle::current().metrics().num_workers() < 2
        {
            return None;
        }
        self.database.try_lock()?.as_mut().filter(|database| !database.is_full()).map(work)
    }

    async fn on_a_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.database.clone();
        let run = move || work(database.lock().as_mut().ok_or_else(|| failed("the store is closed"))?);
        spawn_blocking(run).await.map_err(failed)?
    }
}

/// True if it was quick.
fn timed_commit(database: &mut Database, commits: &[Commit]) -> Result<bool> {
    let began = Instant::now();
    database.commit(commits).map(|()| began.elapsed() < QUICK)
}

#[async_trait]
impl Backend for Sqlite {
    async fn transact(&self, commits: &[Commit]) -> Result<(), Failure> {
        let is_light = commits.iter().all(|commit| commit.iter().all(Write::is_light));
        let is_lone = commits.len() == 1;
        let made = (is_light && is_lone).then(|| self.in_place(|database| timed_commit(database, commits)));
        let was_quick = match made.flatten() {
            Some(result) => result,
            None => {
                let commits = commits.to_vec();
                self.on_a_thread(move |database| timed_commit(database, &commits)).await
            }
        };
        let run = if is_lone && was_quick == Ok(true) { self.quick_commits.load(Relaxed).saturating_add(1) } else { 0 };
        self.quick_commits.store(run, Relaxed);
        self.may_shrink.fetch_or(!is_light, Relaxed);
        was_quick.map(drop).map_err(Failure::Refused)
    }

    async fn rows(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Cell>>> {
        self.readers.rows(sql, values).await
    }

    async fn upkeep(&self) -> bool {
        if !self.may_shrink.load(Relaxed) {
            return true;
        }
        let step = self.on_a_thread(|database| database.shrink().map_err(failed)).await;
        let is_done = step.inspect_err(|error| tracing::debug!(%error, "could not shrink the store")).unwrap_or(true);
        self.may_shrink.store(!is_done, Relaxed);
        is_done
    }

    fn rules_out(&self, action: ActionId) -> bool {
        self.in_place(|database| database.lacks_action(action)) == Some(true)
    }

    async fn check_room(&self) -> Result<()> {
        self.on_a_thread(Database::check_room).await
    }

    async fn erase_freed(&self) -> Result<()> {
        self.on_a_thread(Database::erase_freed).await
    }

    async fn close(&self) -> Result<()> {
        // First, as only the last connection to close takes the log away, and one that only reads cannot.
        self.readers.close().await;
        let database = self.database.clone();
        spawn_blocking(move || database.lock().take().map_or(Ok(()), Database::close)).await.map_err(failed)?
    }
}
