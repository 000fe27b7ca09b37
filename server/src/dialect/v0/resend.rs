//! Telling a resent request from a deliberate repeat, although the client sends no key.
//!
//! An agent's action carries its event's number and time, so its body is its key. Any other gets a stored receipt,
//! which lasts until an answer is handed to a connection that is still open. While it lasts, an equal request is the
//! same request, in this server or the next.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::Result;
use lifeboat_runtime::Origin;
use lifeboat_store::Write;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{app::App, dialect::steps::Steps, idempotency};

const KIND: &str = "openhands-v0 receipt";
/// Past an action's own timeout. The client's retries end well within it, so a later equal request is a new one.
const RESEND_WINDOW: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct Stored {
    key: Uuid,
    expires: Timestamp,
}

/// Dropped without [`Receipt::delivered`], as when the client hangs up, it stays in the store.
pub struct Receipt {
    /// Names the runtime and the body.
    request: Uuid,
    /// `None` for an agent's action, which needs no receipt.
    key: Option<Uuid>,
}

impl Receipt {
    /// Gives `steps` its origin.
    pub async fn take(steps: &mut Steps, fingerprint: Uuid, has_id: bool, patience: Duration) -> Result<Self> {
        let (app, runtime) = (&steps.app, steps.runtime.id());
        let request = idempotency::digest(&(KIND, runtime, fingerprint));
        let mut key = None;
        if !has_id {
            let (_turn, now) = (app.creations.take(request).await, Timestamp::now());
            let first = app.store.document::<Stored>(KIND, &request.to_string()).await?;
            let first = first.filter(|first| first.expires > now).map(|first| first.key);
            let stored = Stored { key: first.unwrap_or_else(Uuid::now_v7), expires: now + patience + RESEND_WINDOW };
            app.store.commit(vec![Write::document(KIND, request, Some(runtime.0), &stored)?]).await?;
            key = Some(stored.key);
        }
        steps.origin = Some(Origin { key: key.unwrap_or(request), fingerprint });
        Ok(Self { request, key })
    }

    /// The receipt goes after the answer, so that a server which dies between the two runs nothing twice. An equal
    /// request waits for that.
    pub async fn delivered(self, app: &Arc<App>) {
        let Some(key) = self.key else { return };
        let (turn, shared, name) = (app.creations.take(self.request).await, app.clone(), self.request.to_string());
        app.work.spawn(async move {
            let stored = shared.store.document::<Stored>(KIND, &name).await;
            if !stored.is_ok_and(|stored| stored.is_none_or(|stored| stored.key != key))
                && let Err(error) = shared.store.commit(vec![Write::DeleteDocument { kind: KIND, key: name }]).await
            {
                tracing::error!(%error, "could not record a delivery; an equal request will get the same answer");
            }
            drop(turn);
        });
    }
}
