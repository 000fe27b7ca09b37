//! Watches the coding CLIs that were started with `watch: true`, one task each.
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
use lifeboat_runtime::Manager;
use lifeboat_store::{Store, Write};
use serde::{Deserialize, Serialize};

use crate::{conversation::Conversations, in_flight::InFlight, shutdown::Shutdown, target::Target};

const ESCAPE: &str = "\x1b";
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

pub struct Watches {
    pub store: Arc<Store>,
    pub manager: Arc<Manager>,
    pub conversations: Arc<Conversations>,
    pub in_flight: Arc<InFlight>,
    pub shutdown: Shutdown,
    pub policy: Policy,
}

impl Watches {
    /// Starts to watch `action`, if it asks for that. Call it before its intent is stored.
    pub async fn begin(self: &Arc<Self>, target: &Target, id: ActionId, action: &Action) -> Result<()> {
        let Action::Run(run @ lifeboat_protocol::action::Run { watch: true, .. }) = action else { return Ok(()) };
        let shell = run.shell.as_deref().unwrap_or(DEFAULT_SHELL).to_owned();
        let watched =
            Watched { action: id, runtime: target.runtime.id(), scope: target.scope(), shell, watch: Watch::default() };
        target.commit(&self.store, watched.put(target)?).await?;
        tokio::spawn(self.clone().keep_watch(watched));
        Ok(())
    }

    /// Takes over an earlier server's watches. Call it once its runtimes and actions are adopted.
    pub async fn adopt(self: &Arc<Self>) -> Result<()> {
        for watched in self.store.documents(DOCUMENT, "").await? {
            tokio::spawn(self.clone().keep_watch(watched));
        }
        Ok(())
    }

    async fn keep_watch(self: Arc<Self>, mut watched: Watched) {
        loop {
            match self.shutdown.draining.run_until_cancelled(watched.follow(&self)).await {
                None => return,
                Some(Err(error)) if error.code == Code::StoreFailed => tracing::warn!(%error, "a watch will try again"),
                // Otherwise its runtime or its conversation is gone.
                Some(Ok(()) | Err(_)) => break,
            }
        }
        // If this fails, the next server finds the command ended.
        let _ =
            self.store.commit(vec![Write::DeleteDocument { kind: DOCUMENT, key: watched.action.to_string() }]).await;
    }
}

impl Watched {
    async fn follow(&mut self, watches: &Watches) -> Result<()> {
        let conversation = match self.scope {
            Some(id) => Some(watches.conversations.get(id).await?),
            None => None,
        };
        let target = Target { runtime: watches.manager.get(self.runtime)?, conversation };
        let mut previous = None;
        let mut observed = None;
        let mut restless = 0;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            // Asked first: once the `run` has its outcome, a guest that does not know the command has seen it end.
            let may_yet_start = watches.in_flight.is_under_way(self.action);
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
                if let Some(Step::Exhausted(_)) = self.observe(watches, &target, &screen, now).await? {
                    return Ok(());
                }
                observed = Some(screen);
            }
        }
    }

    async fn observe(
        &mut self,
        Watches { store, policy, .. }: &Watches,
        target: &Target,
        screen: &Screen,
        now: Timestamp,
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
                _ => target.commit(store, next.put(target)?).await?,
            }
            *self = next;
        }
        if let Some(step) = &step {
            tracing::info!(runtime = %self.runtime, shell = self.shell, ?step, "a watched program's provider failed");
        }
        if let Some(Step::Inject(_) | Step::CloseMenu) = step {
            let text = if step == Some(Step::CloseMenu) { ESCAPE } else { policy.retry_text() };
            let typing = Typing { program: screen.program, text: text.to_owned() };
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
            Step::Cancel | Step::CloseMenu => None,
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
