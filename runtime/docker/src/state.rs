//! What has become of a container, from its status and the engine's recent events.

use std::{sync::Arc, time::Duration};

use bollard::{
    models::{ContainerInspectResponse, ContainerStateStatusEnum as Status, EventMessage},
    query_parameters::EventsOptions,
};
use futures::{
    StreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use lifeboat_protocol::{Code, Result, RuntimeId, observation::Cause};
use lifeboat_runtime::engine::ContainerState;
use tokio::time::{Instant, sleep};

use crate::{
    Daemon,
    client::{Answer, filters},
    names,
};

/// How long after a start a 404 or a 503 is not believed.
const FRESH_FOR: Duration = Duration::from_secs(5);
const FRESH_POLL: Duration = Duration::from_millis(50);
/// For the engine to hear of an end that the server has seen for itself.
const ENDING_WAIT: Duration = Duration::from_secs(10);
const ENDING_POLL: Duration = Duration::from_millis(10);
/// An `oom` event at most this long before a death is its cause. An earlier one ended only a child.
const OOM_BEFORE: Duration = Duration::from_secs(2);
/// The engine may hear of the `oom` just after the death.
const OOM_AFTER: Duration = Duration::from_millis(100);
/// An engine whose clock is behind ours would keep a query of past events open.
const HISTORY_WAIT: Duration = Duration::from_secs(2);
/// How many events the daemon remembers. It remembers none from before its own start.
const EVENTS_KEPT: usize = 256;
/// The guest's, after SIGTERM.
const STOPPED_EXIT_CODE: i64 = 0;
const KILLED_EXIT_CODE: i64 = 128 + 9;
/// What a daemon that starts records of a container that ended unseen.
const UNSEEN_EXIT_CODE: i64 = 255;

impl Daemon {
    /// `None` if it is gone.
    pub(crate) async fn inspect(&self, container: &str) -> Result<Option<ContainerInspectResponse>> {
        let api = self.client.api().await?;
        let inspect = || async { api.quick.inspect_container(container, None).await.to("inspect the container") };
        let deadline = Instant::now() + ENDING_WAIT;
        loop {
            let found = match self.retry_if_fresh(container, inspect).await {
                Err(error) if error.code == Code::NotFound => return Ok(None),
                other => other?,
            };
            let pid = found.state.as_ref().filter(|state| state.running == Some(true)).and_then(|state| state.pid);
            if !pid.is_some_and(|pid| self.has_seen_end_of(pid)) || Instant::now() >= deadline {
                return Ok(Some(found));
            }
            sleep(ENDING_POLL).await;
        }
    }

    pub(crate) async fn state(&self, container: &str) -> Result<ContainerState> {
        let Some(found) = self.inspect(container).await? else { return Ok(ContainerState::Gone) };
        let state = found.state.unwrap_or_default();
        Ok(match state.status.unwrap_or(Status::EMPTY) {
            Status::RUNNING | Status::RESTARTING | Status::STOPPING => ContainerState::Running,
            Status::PAUSED => ContainerState::Paused,
            Status::REMOVING | Status::DEAD => ContainerState::Gone,
            Status::CREATED | Status::EMPTY => ContainerState::Stopped(Cause::Killed),
            Status::EXITED => ContainerState::Stopped(self.cause_of_death(container, &state).await?),
        })
    }

    async fn cause_of_death(&self, container: &str, state: &bollard::models::ContainerState) -> Result<Cause> {
        Ok(match state.exit_code {
            Some(UNSEEN_EXIT_CODE) => Cause::EngineRestart,
            Some(STOPPED_EXIT_CODE) if self.stopped_with_daemon(container).await? => Cause::EngineRestart,
            _ if self.died_of_oom(container, state).await => Cause::Oom,
            _ => Cause::Killed,
        })
    }

    /// A daemon that shuts down stops its containers just as `docker stop` does. It gives itself away by not listening
    /// any more. One that was killed does so as it comes back. Either has then forgotten the container's run, although
    /// it has room to remember it.
    async fn stopped_with_daemon(&self, container: &str) -> Result<bool> {
        self.client.check_listening().await?;
        let options =
            EventsOptions { since: Some("1".into()), until: Some(unix_time(Timestamp::now())), filters: None };
        let events: Vec<_> = self.events(options).await.take_until(sleep(HISTORY_WAIT)).collect().await;
        let is_about_it =
            |event: &EventMessage| event.actor.as_ref().is_some_and(|actor| actor.id.as_deref() == Some(container));
        let is_of_its_run = |event: &EventMessage| matches!(event.action.as_deref(), Some("start" | "attach"));
        Ok(events.len() < EVENTS_KEPT && !events.iter().any(|event| is_about_it(event) && is_of_its_run(event)))
    }

    /// `OOMKilled` alone will not do: once a child was killed for memory, it is true whatever ends the container.
    async fn died_of_oom(&self, container: &str, state: &bollard::models::ContainerState) -> bool {
        let time = |text: &Option<String>| text.as_ref()?.parse::<Timestamp>().ok();
        let (Some(KILLED_EXIT_CODE), Some(started), Some(finished)) =
            (state.exit_code, time(&state.started_at), time(&state.finished_at))
        else {
            return false;
        };
        let since = finished.checked_sub(OOM_BEFORE).unwrap_or(started).max(started);
        let until = finished.checked_add(OOM_AFTER).unwrap_or(finished).max(Timestamp::now());
        let mut events = self.history(container, since, until).await;
        let mut oom = false;
        let mut remembered = false;
        while let Some(event) = events.next().await {
            match event.action.as_deref() {
                Some("kill") if attribute(&event, "signal") == Some("9") => return false,
                Some("oom") => oom = true,
                Some("die") => remembered = true,
                _ => {}
            }
        }
        // The engine keeps only its last few hundred events, and none across its own restart.
        oom || (!remembered && state.oom_killed == Some(true))
    }

    /// Empty if the engine does not say.
    async fn history(&self, container: &str, since: Timestamp, until: Timestamp) -> BoxStream<'static, EventMessage> {
        let options = EventsOptions {
            since: Some(unix_time(since)),
            until: Some(unix_time(until)),
            filters: filters([("type", "container"), ("container", container)]),
        };
        self.events(options).await.take_until(sleep(HISTORY_WAIT)).boxed()
    }

    async fn events(&self, options: EventsOptions) -> BoxStream<'static, EventMessage> {
        match self.client.api().await {
            Ok(api) => api.quick.events(Some(options)).scan((), |(), event| ready(event.ok())).boxed(),
            Err(_) => stream::empty().boxed(),
        }
    }

    pub(crate) fn alarms(self: Arc<Self>) -> BoxStream<'static, RuntimeId> {
        let options = EventsOptions {
            // From the call, not from the first poll.
            since: Some(unix_time(Timestamp::now())),
            until: None,
            filters: filters([
                ("type", "container"),
                ("label", &self.names.instance_filter()),
                ("event", "die"),
                ("event", "pause"),
                ("event", "destroy"),
            ]),
        };
        let runtime = |event: EventMessage| {
            let runtime = attribute(&event, names::RUNTIME)?.parse().ok()?;
            // Helpers carry the runtime's label too.
            (attribute(&event, "name")? == names::container(runtime)).then_some(runtime)
        };
        let events = stream::once(async move { self.events(options).await }).flatten();
        events.filter_map(move |event| ready(runtime(event))).boxed()
    }

    pub(crate) fn mark_fresh(&self, container: &str) {
        let mut fresh = self.fresh.lock();
        fresh.retain(|_, since| since.elapsed() < FRESH_FOR);
        fresh.insert(container.into(), Instant::now());
    }

    pub(crate) fn is_fresh(&self, container: &str) -> bool {
        self.fresh.lock().get(container).is_some_and(|since| since.elapsed() < FRESH_FOR)
    }

    /// Some engines, and the proxies before them, deny a container for a moment after it was made or started.
    pub(crate) async fn retry_if_fresh<T, F: Future<Output = Result<T>>>(
        &self,
        container: &str,
        request: impl Fn() -> F,
    ) -> Result<T> {
        loop {
            let error = match request().await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let is_fresh = self.is_fresh(container);
            let may_pass = is_fresh
                && match error.code {
                    Code::EngineUnavailable => true,
                    Code::NotFound => !self.was_destroyed(container).await,
                    _ => false,
                };
            if !may_pass {
                return Err(error);
            }
            sleep(FRESH_POLL).await;
        }
    }

    /// Spares a container that really was removed the wait.
    async fn was_destroyed(&self, container: &str) -> bool {
        let now = Timestamp::now();
        let events = self.history(container, now - FRESH_FOR, now).await;
        events.any(|event| ready(event.action.as_deref() == Some("destroy"))).await
    }
}

fn attribute<'a>(event: &'a EventMessage, name: &str) -> Option<&'a str> {
    Some(event.actor.as_ref()?.attributes.as_ref()?.get(name)?)
}

fn unix_time(time: Timestamp) -> String {
    format!("{}.{:09}", time.as_second(), time.subsec_nanosecond())
}
