//! The real store and its real SQL, on a database in memory that can fail, stall, commit without answering, or go back
//! in time.

use std::sync::Arc;

use async_trait::async_trait;
use lifeboat_history::SpaceId;
use lifeboat_protocol::{Code, Error, Result, RuntimeId};
use lifeboat_store::{Backend, Cell, Commit, Failure, Outcome, Store, Value, Write, sqlite};
use rusqlite::Connection;

use crate::world::{Millis, Shared, World};

pub struct Database {
    connection: Connection,
    /// All that it holds, in order.
    commits: Vec<Commit>,
    pub fails_until: Millis,
    pub busy_until: Millis,
    pub loses_next_answer: bool,
    /// The server's life in which an answer was lost. As on PostgreSQL, that server can commit nothing more.
    doubted_life: Option<u64>,
}

impl Database {
    pub fn new() -> Self {
        Self {
            connection: holding(&[]),
            commits: Vec::new(),
            fails_until: 0,
            busy_until: 0,
            loses_next_answer: false,
            doubted_life: None,
        }
    }

    pub fn lose_commits(&mut self, count: usize) {
        self.commits.truncate(self.commits.len().saturating_sub(count));
        self.connection = holding(&self.commits);
    }

    pub fn is_writable_by(&self, life: u64) -> bool {
        self.doubted_life != Some(life)
    }

    pub fn has_runtime(&self, runtime: RuntimeId) -> bool {
        self.has_rows("runtimes WHERE id = ?", &[Value::from(&runtime.0)])
    }

    pub fn has_unfinished_intents(&self) -> bool {
        self.has_rows("actions WHERE intent IS NOT NULL", &[])
    }

    /// Those with rows that belong to a runtime or a conversation.
    pub fn tables_in_use(&self) -> Vec<String> {
        let tables = [
            "runtimes",
            "conversations",
            "events",
            "actions",
            "documents WHERE owner IS NOT NULL",
            "documents WHERE kind LIKE 'history %' AND kind NOT IN ('history key', 'history shared')",
        ];
        tables.into_iter().filter(|table| self.has_rows(table, &[])).map(String::from).collect()
    }

    /// Whether it is the space of an image's index, which is kept for the image's next runtime.
    pub fn is_shared_space(&self, space: SpaceId) -> bool {
        self.has_rows(&format!("documents WHERE kind = 'history shared' AND key = '{space}'"), &[])
    }

    fn has_rows(&self, from: &str, values: &[Value<'_>]) -> bool {
        let rows = sqlite::query(&self.connection, &format!("SELECT 1 FROM {from} LIMIT 1"), values);
        !rows.expect("the query fits the schema").is_empty()
    }
}

fn holding(commits: &[Commit]) -> Connection {
    let connection = Connection::open_in_memory().expect("memory can be opened");
    connection.set_prepared_statement_cache_capacity(64);
    sqlite::prepare(&connection).expect("an empty database can be migrated");
    sqlite::write_all(&connection, commits).expect("what was committed once can be committed again");
    connection
}

pub fn open(shared: &Shared) -> Store {
    Store::over(Arc::new(FakeBackend(shared.clone())), "instance".into(), "salt".into())
}

struct FakeBackend(Shared);

fn failed(why: &str) -> Error {
    Code::StoreFailed.because(why)
}

/// The step that a stored record is to be rewound to. Parsing every record whole would slow the run.
fn rewinding_in(record: &[u8]) -> Option<u64> {
    str::from_utf8(record).ok()?.split_once("\"rewinding\":")?.1.split_once(',')?.0.parse().ok()
}

impl World {
    fn store_delay(&mut self) -> Millis {
        self.database.busy_until.saturating_sub(self.now) + self.chance.between(0..=3)
    }

    fn commit(&mut self, commits: Vec<Commit>) -> Result<()> {
        let writes = commits.iter().flat_map(|commit| commit.iter());
        let what = Vec::from_iter(writes.filter_map(|write| self.describe(write))).join(", ");
        if self.now < self.database.fails_until || !self.database.is_writable_by(self.server.life) {
            self.log(format_args!("store: refuses {what}"));
            return Err(failed("the database is away"));
        }
        if let Err(error) = sqlite::write_all(&self.database.connection, &commits) {
            self.violate(format_args!("the server tried to commit {what}, against the schema: {error}"));
        }
        for write in commits.iter().flat_map(|commit| commit.iter()) {
            if let Write::PutRuntime { id, record } = write {
                let rewinding = rewinding_in(record);
                let sandbox = self.engine.sandbox(*id);
                sandbox.expected.note_record(rewinding, self.now);
                if rewinding.is_some() || !sandbox.has_run_action {
                    self.invite_fault();
                }
            }
        }
        self.database.commits.extend(commits);
        self.log(format_args!("store: {what}"));
        if !std::mem::take(&mut self.database.loses_next_answer) {
            return Ok(());
        }
        let life = self.server.life;
        self.database.doubted_life = Some(life);
        self.log("store: that answer is lost");
        // It finds out that its memory is wrong, and starts again.
        let delay = self.chance.duration(200, 3000);
        self.after(delay, move |world| {
            if world.server.life == life {
                world.kill_server();
            }
        });
        Err(failed("the answer was lost"))
    }

    fn describe(&mut self, write: &Write) -> Option<String> {
        Some(match write {
            Write::PutRuntime { id, .. } => format!("the record of {}", self.engine.sandbox(*id).name),
            Write::DeleteRuntime(id) => format!("the deletion of {}", self.engine.sandbox(*id).name),
            Write::PutConversation { .. } => "a conversation".into(),
            Write::DeleteConversation(_) => "the deletion of a conversation".into(),
            Write::Append { seq, .. } => format!("event {seq}"),
            Write::Intent { id, .. } => format!("the intent of {}", self.work.name_of(*id)),
            Write::Outcome(id, Outcome::Payload(_) | Outcome::Event(_)) => {
                format!("the outcome of {}", self.work.name_of(*id))
            }
            Write::PutDocument { kind, .. } => format!("a `{kind}`"),
            Write::DeleteDocument { kind, .. } => format!("the end of a `{kind}`"),
            _ => return None,
        })
    }
}

#[async_trait]
impl Backend for FakeBackend {
    async fn transact(&self, commits: &[Commit]) -> Result<(), Failure> {
        let commits = commits.to_vec();
        self.0.ask(World::store_delay, |world| world.commit(commits)).await.map_err(Failure::Unavailable)
    }

    async fn rows(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Cell>>> {
        // A commit may come between the reading and the answer.
        let rows = {
            let mut world = self.0.lock();
            if world.now < world.database.fails_until && world.chance.percent(50) {
                Err(failed("the database is away"))
            } else {
                sqlite::query(&world.database.connection, sql, values).map_err(|error| failed(&error.to_string()))
            }
        };
        self.0.ask(World::store_delay, |_| rows).await
    }
}
