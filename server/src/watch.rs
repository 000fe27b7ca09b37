//! Minds the coding CLIs that were started with `watch: true`, one task each.
//!
//! The guest renders the screen and types; [`Watch`] decides. Its state and the event for a step are committed together
//! before anything is typed, so a later server carries on, and no retry is typed twice. A watch ends with its command.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::{
    Action, ActionId, Code, Result, RuntimeId, Scope,
    action::DEFAULT_SHELL,
    event::{EventBody, ProviderRetry},
    message::{Screen, Typing},
};
use lifeboat_provider::{Policy, Step, Wait, Watch};
use lifeboat_store::Write;
use serde::{Deserialize, Serialize};

use crate::{actions::Target, app::App};

const DOCUMENT: &str = "watch";
/// A look is one round trip to the guest.
const LOOK_EVERY: Duration = Duration::from_millis(400);
/// A screen is read once two looks agree, as one may catch it half drawn; or after this many, as a clock on it never rests.
const RESTLESS_LOOKS: u32 = 4;

/// It is stored, so fields are only ever added, with defaults.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Watched {
    /// The `run` that started the program.
    action: ActionId,
    runtime: RuntimeId,
    scope: Scope,
    shell: String,
    watch: Watch,
}

/// Starts to watch `action`, if it asks for that. Call it before its intent is stored.
pub async fn begin(app: &Arc<App>, target: &Target, id: ActionId, action: &Action) -> Result<()> {
    let Action::Run(run @ lifeboat_protocol::action::Run { watch: true, .. }) = action else { return Ok(()) };
    let shell = run.shell.as_deref().unwrap_or(DEFAULT_SHELL).to_owned();
    let watched =
        Watched { action: id, runtime: target.runtime.id(), scope: target.scope(), shell, watch: Watch::default() };
    target.commit(app, watched.put(target)?).await?;
    tokio::spawn(mind(app.clone(), watched));
    Ok(())
}

/// Takes over an earlier server's watches. Call it once its runtimes and actions are adopted.
pub async fn adopt(app: &Arc<App>) -> Result<()> {
    for watched in app.store.documents(DOCUMENT, "").await? {
        tokio::spawn(mind(app.clone(), watched));
    }
    Ok(())
}

async fn mind(app: Arc<App>, mut watched: Watched) {
    let Ok(policy) = app.config.provider_recovery.resolve() else { return };
    loop {
        match app.draining.run_until_cancelled(watched.follow(&app, &policy)).await {
            None => return,
            Some(Err(error)) if error.code == Code::StoreFailed => tracing::warn!(%error, "a watch will try again"),
            // Otherwise its runtime or its conversation is gone.
            Some(Ok(()) | Err(_)) => break,
        }
    }
    // If this fails, the next server finds the command ended.
    let _ = app.store.commit(vec![Write::DeleteDocument { kind: DOCUMENT, key: watched.action.to_string() }]).await;
}

impl Watched {
    async fn follow(&mut self, app: &App, policy: &Policy) -> Result<()> {
        let conversation = match self.scope {
            Some(id) => Some(app.conversations.get(id).await?),
            None => None,
        };
        let target = Target { runtime: app.runtimes.get(self.runtime)?, conversation };
        let (mut previous, mut observed, mut restless) = (None, None, 0);
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            // Asked first: once the `run` has its outcome, a guest that does not know the command has seen it end.
            let may_yet_start = app.flights.is_under_way(self.action);
            let screen = match target.runtime.look(self.action, None).await {
                Ok(Some(screen)) => screen,
                Ok(None) if !may_yet_start => return Ok(()),
                Err(error) if error.code == Code::NotFound => return Err(error),
                Ok(None) | Err(_) => continue,
            };
            restless = if previous.replace(screen.clone()).as_ref() == Some(&screen) { 0 } else { restless + 1 };
            let now = Timestamp::now();
            let is_news = restless % RESTLESS_LOOKS == 0 && observed.as_ref() != Some(&screen);
            if is_news || self.watch.wake_at().is_some_and(|due| due <= now) {
                if let Some(Step::Exhausted(_)) = self.observe(app, &target, &screen, now, policy).await? {
                    return Ok(());
                }
                observed = Some(screen);
            }
        }
    }

    async fn observe(
        &mut self,
        app: &App,
        target: &Target,
        screen: &Screen,
        now: Timestamp,
        policy: &Policy,
    ) -> Result<Option<Step>> {
        let mut next = self.clone();
        let step = next.watch.observe(&screen.text, now, policy);
        if next != *self {
            let event = step.clone().and_then(|step| self.event(step, policy));
            match (&target.conversation, event) {
                (Some(conversation), Some(event)) => {
                    let mut change = conversation.begin().await?;
                    change.log(event)?;
                    change.also(next.put(target)?);
                    change.commit().await?;
                }
                _ => target.commit(app, next.put(target)?).await?,
            }
            *self = next;
        }
        if let Some(step) = &step {
            tracing::info!(runtime = %self.runtime, shell = self.shell, ?step, "a watched program's provider failed");
        }
        if let Some(Step::Inject(_)) = step {
            let typing = Typing { program: screen.program, text: policy.retry_text().to_owned() };
            // If it is lost on the way, the screen stays as it is, and that counts as another failure.
            let _ = target.runtime.look(self.action, Some(typing)).await;
        }
        Ok(step)
    }

    fn event(&self, step: Step, policy: &Policy) -> Option<EventBody> {
        let shell = Some(self.shell.clone());
        let retry = |Wait { class, reason, retry_at, attempt, max_attempts }| ProviderRetry {
            class,
            reason,
            retry_at: Some(retry_at),
            attempt,
            max_attempts,
            shell: shell.clone(),
        };
        match step {
            Step::Schedule(wait) => Some(EventBody::RuntimeRecoveryScheduled(retry(wait))),
            Step::Inject(wait) => Some(EventBody::RuntimeRecoveryInjected(retry(wait))),
            Step::Cancel => None,
            Step::Exhausted(failure) => Some(EventBody::RuntimeRecoveryExhausted(ProviderRetry {
                class: failure.class,
                reason: failure.reason,
                retry_at: None,
                attempt: policy.max_attempts(),
                max_attempts: policy.max_attempts(),
                shell,
            })),
        }
    }

    fn put(&self, target: &Target) -> Result<Write> {
        Write::document(DOCUMENT, self.action, Some(target.owner()), self)
    }
}
