//! Creating and deleting runtimes, for native routes and dialects alike.

use std::sync::Arc;

use lifeboat_protocol::{
    ConversationId, Result, RuntimeId,
    state::{RuntimeSpec, RuntimeStatus},
};
use lifeboat_runtime::{Blueprint, Origin, Runtime, engine::Owner};
use lifeboat_store::Write;
use parking_lot::Mutex;

use crate::{actions::Target, app::App, checkpoints, idempotency, mcp, remote::Reach};

/// Returns once the runtime can run an action. A repeat of `origin` returns the first request's runtime.
pub async fn create(
    app: &Arc<App>,
    mut spec: RuntimeSpec,
    origin: Option<Origin>,
    owner: Option<ConversationId>,
) -> Result<Runtime> {
    spec.validate()?;
    // Taken out, as the rest is stored in the clear. Only the server's key creates runtimes.
    let servers = spec.mcp_servers.take().map(|config| mcp::Servers::parse("mcp_servers", &config, Reach::Network));
    let servers = servers.transpose()?;
    let shared = app.clone();
    app.detached(async move {
        let app = shared;
        let equip = async |runtime: Runtime| {
            if let Some(servers) = &servers {
                mcp::register_first(&app, &Target::runtime(runtime.clone()), servers).await?;
            }
            Ok(runtime)
        };
        let mut _turn = None;
        if let Some(origin) = origin {
            _turn = Some(app.creations.take(origin.key).await);
            if let Some(first) = made_by(&app, origin) {
                idempotency::check_same(first.record().origin.map(|first| first.fingerprint), Some(origin))?;
                return equip(first).await;
            }
        }
        let fork_of = spec.checkpoint.map(|id| app.checkpoints.get(id)).transpose()?;
        let spec = match &fork_of {
            Some(checkpoint) => checkpoints::inherit(spec, &checkpoint.spec),
            None => spec,
        };
        equip(app.runtimes.create(Blueprint { spec, fork_of, origin, owner }).await?).await
    })
    .await
}

fn made_by(app: &App, origin: Origin) -> Option<Runtime> {
    app.runtimes.list().into_iter().find(|runtime| runtime.record().origin.is_some_and(|made| made.key == origin.key))
}

/// Removes its container, volumes and images. Its conversations keep their logs.
pub async fn delete(app: &Arc<App>, id: RuntimeId) -> Result<()> {
    let shared = app.clone();
    app.detached(async move {
        let app = shared;
        let runtime = app.runtimes.get(id)?;
        app.runtimes.retire(id).await?;
        if let Err(error) = app.store.commit(vec![Write::DeleteRuntime(id)]).await {
            // It is still in the store, so it must not pass for an orphan.
            app.runtimes.adopt(Arc::unwrap_or_clone(runtime.record()), Vec::new());
            return Err(error);
        }
        app.secrets.forget(id, None);
        app.mcp.close(id, None, |_| true);
        app.runtimes.purge(Owner::Runtime(id)).await;
        Ok(())
    })
    .await
}

/// Remembers which runtime serves requests that address none.
#[derive(Default)]
pub struct DefaultRuntime(Mutex<Option<RuntimeId>>);

/// Made at first use from the server's image, and found again after a restart.
pub async fn default(app: &Arc<App>) -> Result<Runtime> {
    let known = *app.default_runtime.0.lock();
    if let Some(runtime) = known.and_then(|id| app.runtimes.get(id).ok()) {
        return Ok(runtime);
    }
    let origin = idempotency::origin(&("default runtime", &app.config.image), &());
    let labels = [("default".to_owned(), "true".to_owned())].into();
    let runtime = create(app, RuntimeSpec { labels, ..RuntimeSpec::default() }, Some(origin), None).await?;
    *app.default_runtime.0.lock() = Some(runtime.id());
    Ok(runtime)
}

/// Those whose creation has ended, oldest first.
pub fn established(app: &App) -> impl Iterator<Item = Runtime> + use<> {
    app.runtimes.list().into_iter().filter(|runtime| runtime.record().status != RuntimeStatus::Creating)
}
