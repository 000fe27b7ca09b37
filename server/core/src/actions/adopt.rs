//! Taking over from an earlier server: its runtimes, and the actions that it accepted and did not finish.

use std::{collections::HashMap, sync::Arc};

use lifeboat_protocol::{Action, ActionId, Result, RuntimeId};
use lifeboat_runtime::{Ended, JournalMark, PendingOutcome, Submission};

use super::{Actions, Intent, interrupted, runs_in_server, unless_it_panics};
use crate::conversation::Conversations;

impl Actions {
    pub(crate) async fn adopt(self: &Arc<Self>, conversations: &Conversations) -> Result<()> {
        let mut taken_over = Vec::new();
        let mut unfinished = HashMap::<RuntimeId, Vec<(Submission, JournalMark)>>::new();
        // An error says why an action could not be given to a supervisor.
        let mut outcomes = HashMap::<ActionId, Result<PendingOutcome>>::new();
        for id in self.store.unfinished_actions().await? {
            let Some((intent, stored_bytes)) = self.intents.get(id).await? else { continue };
            let conversation = match intent.scope {
                Some(id) => Some(conversations.get(id).await?),
                None => None,
            };
            let Intent { runtime, scope, fingerprint, unseen, .. } = intent;
            taken_over.push((self.in_flight.take_over(id, runtime, scope, fingerprint), conversation, unseen));
            let mark = JournalMark { epoch: intent.epoch.clone(), claims: intent.claims };
            match intent.into_submission(stored_bytes, &self.intents) {
                Ok(submission) => unfinished.entry(runtime).or_default().push((submission, mark)),
                Err(error) => {
                    let doubt =
                        format!("the action may have run, and cannot be read because it holds a secret: {error}");
                    outcomes.insert(id, Err(error.code.because(doubt)));
                }
            }
        }
        for record in self.secrets.stored_records().await? {
            let id = record.id;
            let mut actions = unfinished.remove(&id).unwrap_or_default();
            let calls: Vec<_> = actions.extract_if(.., |(submission, _)| runs_in_server(&submission.action)).collect();
            outcomes.extend(self.manager.adopt(record, actions).into_iter().map(|pending| (pending.id(), Ok(pending))));
            let runtime = self.manager.get(id)?;
            for (call, _) in calls {
                let pending = match call.action {
                    Action::Browser(_) => self.browsers.take_over(&runtime, call),
                    _ => self.mcp.take_over(&runtime, call),
                };
                outcomes.insert(pending.id(), Ok(pending));
            }
        }
        for (reporter, conversation, unseen) in taken_over {
            let actions = self.clone();
            let id = reporter.id;
            let pending = outcomes.remove(&id);
            let ending = async move {
                match pending {
                    Some(Ok(pending)) => pending.wait().await,
                    Some(Err(error)) => Ended::With(Box::new(interrupted(id, error)), None),
                    None => Ended::RuntimeDeleted,
                }
            };
            self.shutdown.work.spawn(async move {
                let work = actions.see_through(&reporter, conversation, ending, Vec::new(), unseen);
                let outcome = unless_it_panics(work).await;
                actions.in_flight.end(reporter, outcome);
            });
        }
        Ok(())
    }
}
