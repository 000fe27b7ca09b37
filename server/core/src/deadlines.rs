//! When each runtime is deleted or stopped, whether or not it is in use. Its callers can move that.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{
    Code, Result, RuntimeId,
    api::DeadlineInfo,
    state::{AtDeadline, Deadline},
};
use lifeboat_runtime::Runtime;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    documents::{Documents, Kind},
    idempotency::Turns,
};

const STORED: Kind<Stored> = Kind::named("deadline");

/// It takes the place of the one in the runtime's spec.
#[derive(Serialize, Deserialize)]
struct Stored {
    runtime: RuntimeId,
    due: Option<Due>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Due {
    at: Timestamp,
    asked: Deadline,
}

pub struct Deadlines {
    documents: Documents,
    known: Mutex<HashMap<RuntimeId, Option<Due>>>,
    turns: Turns,
}

impl Due {
    fn counted_from(start: Timestamp, asked: Deadline) -> Self {
        Self { at: start + Duration::from_secs_f64(asked.seconds), asked }
    }
}

impl Deadlines {
    pub(crate) async fn load(documents: Documents) -> Result<Self> {
        let known = documents.list(&STORED, "").await?.into_iter().map(|stored| (stored.runtime, stored.due));
        Ok(Self { known: Mutex::new(known.collect()), documents, turns: Turns::default() })
    }

    pub fn of(&self, runtime: &Runtime) -> Option<DeadlineInfo> {
        self.due(runtime).map(|due| DeadlineInfo { at: due.at, then: due.asked.then })
    }

    fn due(&self, runtime: &Runtime) -> Option<Due> {
        // A server may have died just before it stored the first.
        let of_spec = || Some(Due::counted_from(runtime.last_used(), runtime.record().spec.deadline?));
        self.known.lock().get(&runtime.id()).copied().unwrap_or_else(of_spec)
    }

    /// `None` takes it away. Must not be cancelled.
    pub(crate) async fn set(&self, runtime: &Runtime, deadline: Option<Deadline>) -> Result<()> {
        deadline.map_or(Ok(()), Deadline::validate)?;
        if runtime.record().membership.is_some() {
            return Err(Code::Conflict.because("a service of a project cannot have a deadline"));
        }
        let _turn = self.turns.take(runtime.id().0).await;
        self.store(runtime, deadline).await
    }

    /// Starts the one in a new runtime's spec. A repeat of its creation changes nothing.
    pub(crate) async fn begin(&self, runtime: &Runtime) -> Result<()> {
        let is_new = !self.known.lock().contains_key(&runtime.id());
        match runtime.record().spec.deadline.filter(|_| is_new) {
            Some(deadline) => self.set(runtime, Some(deadline)).await,
            None => Ok(()),
        }
    }

    async fn store(&self, runtime: &Runtime, deadline: Option<Deadline>) -> Result<()> {
        runtime.check_exists()?;
        let id = runtime.id();
        let due = deadline.map(|asked| Due::counted_from(Timestamp::now(), asked));
        self.documents.put(&STORED, &id.to_string(), Some(id.0), &Stored { runtime: id, due }).await?;
        self.known.lock().insert(id, due);
        Ok(())
    }

    pub(crate) fn forget(&self, runtime: RuntimeId) {
        self.known.lock().remove(&runtime);
    }

    /// As it was asked for, if it has passed and nobody is at work on it.
    pub(crate) fn passed(&self, runtime: &Runtime) -> Option<Deadline> {
        let due = self.due(runtime).filter(|due| due.at <= Timestamp::now())?;
        (!self.turns.is_taken(runtime.id().0)).then_some(due.asked)
    }

    /// Does nothing if it has been moved meanwhile. Must not be cancelled.
    pub(crate) async fn enforce(&self, runtime: &Runtime, delete: impl Future<Output = Result<()>>) -> Result<()> {
        let _turn = self.turns.take(runtime.id().0).await;
        let Some(due) = self.due(runtime).filter(|due| due.at <= Timestamp::now()) else { return Ok(()) };
        tracing::info!(runtime = %runtime.id(), then = ?due.asked.then, "a runtime's deadline has come");
        match due.asked.then {
            AtDeadline::Delete => delete.await,
            AtDeadline::Stop => {
                runtime.stop().await?;
                self.store(runtime, None).await
            }
        }
    }
}
