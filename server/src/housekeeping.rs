//! What nobody asks for: expired runtimes, orphans in the engine, old conversations, and memory that is no longer used.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{Code, Result};
use lifeboat_store::{ConversationQuery, Write};
use tokio::time::{MissedTickBehavior, interval};

use crate::{app::App, conversation, runtimes};

const EXPIRY_CHECK: Duration = Duration::from_secs(1);
/// Conversations that one sweep deletes, so that it never holds up the store for long.
const RETENTION_BATCH: u32 = 1000;
/// A conversation is stored a moment after its own runtime. One that has not appeared after this long never will.
const OWNER_GRACE: Duration = Duration::from_secs(600);

/// Runs for ever.
pub async fn run(app: Arc<App>) {
    let expire = every(EXPIRY_CHECK, || expire_runtimes(&app));
    let sweep_interval = Duration::from_secs_f64(app.config.runtimes.sweep_seconds);
    let sweep_store = every(sweep_interval, || sweep_store(&app));
    let sweep_engine = every(sweep_interval, || app.runtimes.collect_orphans(|id| app.checkpoints.knows(id)));
    tokio::join!(expire, sweep_store, sweep_engine, app.runtimes.relay_alarms());
}

async fn every<F: Future<Output = Result<()>>>(period: Duration, chore: impl Fn() -> F) {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        match chore().await {
            Err(error) if !matches!(error.code, Code::EngineUnavailable | Code::ShuttingDown | Code::NotFound) => {
                tracing::warn!(%error, "housekeeping failed, and will be tried again");
            }
            _ => {}
        }
    }
}

async fn expire_runtimes(app: &Arc<App>) -> Result<()> {
    let now = Timestamp::now();
    for record in runtimes::established(app).map(|runtime| runtime.record()) {
        if record.spec.ttl_seconds.is_some_and(|ttl| now.duration_since(record.created_at).as_secs_f64() >= ttl) {
            tracing::info!(runtime = %record.id, "deleting a runtime at the end of its time to live");
            runtimes::delete(app, record.id).await?;
        }
    }
    Ok(())
}

async fn sweep_store(app: &Arc<App>) -> Result<()> {
    let now = Timestamp::now();
    if let Some(days) = app.config.store.retention_days {
        let before = now - Duration::from_secs_f64(days * 86_400.0);
        let old = ConversationQuery { quiet_since: Some(before), limit: Some(RETENTION_BATCH), ..Default::default() };
        for id in app.store.conversations(&old).await? {
            let old = app.conversations.get(id).await?;
            // A run can wait for its provider for longer than that.
            if !app.flights.any_in(Some(id)) && !old.control.is_active() {
                conversation::delete(app, old).await?;
            }
        }
        app.store.commit(vec![Write::ExpireActions { before }]).await?;
    }
    for record in runtimes::established(app).map(|runtime| runtime.record()) {
        if let Some(owner) = record.owner.filter(|_| record.created_at < now - OWNER_GRACE)
            && app.store.conversation(owner).await?.is_none()
        {
            runtimes::delete(app, record.id).await?;
        }
    }
    app.conversations.evict_unused().await;
    Ok(())
}
