//! What befell a project's other runtimes, told with each action of one of them.
//!
//! An outcome may be wrong because a side service died a moment ago, before anybody has noticed. So no outcome is given
//! until each of the others has answered, or has been recovered.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use lifeboat_protocol::{
    Code, Result, RuntimeId, Scope,
    observation::{Cause, Loss, Method, Recovery},
    state::RuntimeStatus,
};
use lifeboat_runtime::Runtime;

use super::{Projects, service_of};
use crate::{documents::Kind, health};

/// For a scope of a runtime: how many notices of each other runtime it has had.
const HEARD: Kind<Counts> = Kind::named("heard notices");

type Counts = BTreeMap<RuntimeId, u64>;

#[derive(Default)]
pub(crate) struct News {
    pub notices: Vec<Recovery>,
    /// `None` if it is as it was.
    heard: Option<Counts>,
}

fn key(listener: RuntimeId, scope: Scope) -> String {
    format!("{listener}/{}", scope.map(|id| id.to_string()).unwrap_or_default())
}

impl Projects {
    /// For an action of `listener` that has just ended. It fails only if the server is stopping.
    pub(crate) async fn news(&self, listener: RuntimeId, scope: Scope, has_changed_files: bool) -> Result<News> {
        let record = self.manager.get(listener).ok().map(|runtime| runtime.record());
        let Some(own) = record.as_ref().and_then(|record| record.membership.as_ref()).filter(|it| !it.is_alone) else {
            return Ok(News::default());
        };
        let mut others = self.runtimes(own.project);
        others.retain(|other| other.id() != listener && other.record().status != RuntimeStatus::Creating);
        // It may have written to a shared volume, or had a service write, as a database does.
        let is_reached = |other: &&Runtime| {
            other.record().entrypoint().is_some()
                || own.shared.iter().any(|shared| shared.keeper == other.id() && !shared.read_only)
        };
        for other in others.iter().filter(|_| has_changed_files).filter(is_reached) {
            if other.record().status != RuntimeStatus::Stopped {
                other.note_foreign_change(format!("an action in `{}`", own.service.as_deref().unwrap_or_default()));
            }
        }
        let failures = try_join_all(others.iter().map(failure_of)).await?;
        let mut news = News { notices: failures.into_iter().flatten().collect(), heard: None };
        if others.iter().all(|other| other.record().notices_after(0).1 == 0) {
            return Ok(news);
        }
        // If the store cannot say, all is told again.
        let before = self.documents.get(&HEARD, &key(listener, scope)).await.ok().flatten().unwrap_or_default();
        let mut after = Counts::new();
        for other in &others {
            let (notices, count) = other.record().notices_after(before.get(&other.id()).copied().unwrap_or(0));
            after.insert(other.id(), count);
            news.notices.extend(retell(other, notices, self.manager.engine().keeps_addresses()).await);
        }
        news.heard = (after != before).then_some(after);
        Ok(news)
    }

    /// Call it once the outcome that has the news is stored. If this fails, the news is told again.
    pub(crate) async fn mark_heard(&self, listener: RuntimeId, scope: Scope, news: News) {
        if let Some(counts) = news.heard.filter(|_| self.manager.get(listener).is_ok()) {
            let _ = self.documents.put(&HEARD, &key(listener, scope), Some(listener.0), &counts).await;
        }
    }
}

fn about(runtime: &Runtime, notice: Recovery) -> Recovery {
    let (service, subject) = match service_of(runtime) {
        Some(name) => (name.clone(), format!("the service `{name}`")),
        None => ("(volumes)".into(), "the volumes that the services share".into()),
    };
    Recovery { message: format!("About {subject}: {}", notice.message), service: Some(service), ..notice }
}

/// A notice, if the runtime cannot be brought back. One that was stopped on purpose stays so.
async fn failure_of(runtime: &Runtime) -> Result<Option<Recovery>> {
    if runtime.record().status == RuntimeStatus::Stopped {
        return Ok(None);
    }
    match runtime.confirm_alive().await {
        Err(error) if error.code == Code::ShuttingDown => Err(error),
        Err(error) if error.code != Code::NotFound => {
            let message = format!("It is down, and could not be recovered: {error}.");
            let lost = vec![Loss::Processes];
            let notice = Recovery { cause: Cause::Unresponsive, method: Method::Restart, lost, message, service: None };
            Ok(Some(about(runtime, notice)))
        }
        _ => Ok(None),
    }
}

/// It waits until a service that was restarted is healthy, so that whoever is told can simply try again.
async fn retell(runtime: &Runtime, mut notices: Vec<Recovery>, keeps_address: bool) -> Vec<Recovery> {
    let is_keeper = runtime.record().keeps_shared_volumes();
    notices.retain(|notice| !notice.lost.is_empty() || (!is_keeper && notice.cause != Cause::Requested));
    let is_on_network = runtime.record().membership.as_ref().is_some_and(|it| !it.networks.is_empty());
    if let Some(last) = notices.last_mut().filter(|_| is_on_network && !keeps_address) {
        last.message += " Its name now leads to a new address, so restart any program that looked it up only once.";
    }
    if let Some(last) = notices.last_mut().filter(|_| runtime.record().entrypoint().is_some())
        && let Err(error) = health::await_healthy(runtime, async || Ok(())).await
    {
        last.message += &format!(" Since then, {error}.");
    }
    notices.into_iter().map(|notice| about(runtime, notice)).collect()
}
