//! Keys for the requests of a client that sends none, takes one action at a time, and resends when an answer is lost.
//!
//! A request gets a stored receipt, which lasts until its answer is handed to a connection that is still open. While it
//! lasts, an equal request is the same request, in this server or the next. Even that answer may be lost on its way, so
//! a runtime's latest one is remembered until its next request, and the dialect judges whether that is a resend.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{Result, RuntimeId};
use lifeboat_runtime::RequestKey;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;

use crate::{Core, documents::Kind, idempotency};

/// Where one protocol's receipts are stored.
pub struct Receipts {
    /// By request.
    pub unanswered: Kind<Unanswered>,
    /// By runtime.
    pub answered: Kind<Answered>,
}

#[derive(Serialize, Deserialize)]
pub struct Unanswered {
    key: Uuid,
    expires: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Answered {
    request: Uuid,
    key: Uuid,
    /// When its latest copy came.
    pub arrived_at: Timestamp,
    /// When its first answer left.
    pub answered_at: Timestamp,
}

/// Dropped without [`Receipt::answered`], as when the client hangs up, it stays in the store.
pub struct Receipt {
    pub request_key: RequestKey,
    /// Set for the resend of a request that had been answered.
    pub first_answered_at: Option<Timestamp>,
    receipts: &'static Receipts,
    runtime: RuntimeId,
    /// Names the runtime and the body.
    request: Uuid,
    arrived_at: Timestamp,
}

impl Receipts {
    /// For a request whose body is never sent twice on purpose, and so is its own key.
    pub async fn request_key_of_unique(
        &self,
        core: &Core,
        runtime: RuntimeId,
        fingerprint: Uuid,
    ) -> Result<RequestKey> {
        let _turn = self.turn(core, runtime).await;
        if core.documents.get(&self.answered, &runtime.to_string()).await?.is_some() {
            core.documents.commit(vec![self.answered.delete(runtime)]).await?;
        }
        Ok(RequestKey { key: self.request(runtime, fingerprint), fingerprint })
    }

    /// `lasts` is how long the receipt holds if no answer is handed over. `is_resend` is asked only if the runtime's
    /// last request was an equal one, and was answered.
    pub async fn take(
        &'static self,
        core: &Core,
        runtime: RuntimeId,
        fingerprint: Uuid,
        lasts: Duration,
        is_resend: impl FnOnce(&Answered) -> bool,
    ) -> Result<Receipt> {
        let arrived_at = Timestamp::now();
        let request = self.request(runtime, fingerprint);
        let receipt = |key, first_answered_at| {
            let request_key = RequestKey { key, fingerprint };
            Receipt { request_key, first_answered_at, receipts: self, runtime, request, arrived_at }
        };
        let _turn = self.turn(core, runtime).await;
        let last = core.documents.get(&self.answered, &runtime.to_string()).await?;
        if let Some(last) = last.filter(|last| last.request == request && is_resend(last)) {
            return Ok(receipt(last.key, Some(last.answered_at)));
        }
        let first = core.documents.get(&self.unanswered, &request.to_string()).await?;
        let key = first.filter(|first| first.expires > arrived_at).map_or_else(Uuid::now_v7, |first| first.key);
        let unanswered =
            self.unanswered.put(request, Some(runtime.0), &Unanswered { key, expires: arrived_at + lasts })?;
        core.documents.commit(vec![unanswered, self.answered.delete(runtime)]).await?;
        Ok(receipt(key, None))
    }

    fn request(&self, runtime: RuntimeId, fingerprint: Uuid) -> Uuid {
        idempotency::digest(&(self.unanswered.name(), runtime, fingerprint))
    }

    /// A runtime's receipts change one at a time.
    async fn turn(&self, core: &Core, runtime: RuntimeId) -> OwnedMutexGuard<()> {
        core.turns.take(idempotency::digest(&(self.answered.name(), runtime))).await
    }
}

impl Receipt {
    /// It is stored after the answer has left, so that a server which dies between the two runs nothing twice. The
    /// runtime's next request waits for that.
    pub async fn answered(self, core: &Arc<Core>) {
        let turn = self.receipts.turn(core, self.runtime).await;
        let shared = core.clone();
        core.shutdown.work.spawn(async move {
            if let Err(error) = self.store_answer(&shared).await {
                tracing::error!(%error, "could not record a delivery; an equal request will get the same answer");
            }
            drop(turn);
        });
    }

    async fn store_answer(self, core: &Core) -> Result<()> {
        let Self { receipts, runtime, request, arrived_at, .. } = self;
        let key = self.request_key.key;
        let unanswered = core.documents.get(&receipts.unanswered, &request.to_string()).await?;
        // A later request with the same body has a receipt of its own by now, or the runtime is gone.
        if unanswered.is_some_and(|later| later.key != key) || core.runtimes.get(runtime).is_err() {
            return Ok(());
        }
        let answered_at = self.first_answered_at.unwrap_or_else(Timestamp::now);
        let answered =
            receipts.answered.put(runtime, Some(runtime.0), &Answered { request, key, arrived_at, answered_at })?;
        core.documents.commit(vec![receipts.unanswered.delete(request), answered]).await
    }
}
