//! Taking over from an earlier server: its runtimes, and the actions that it accepted and did not finish.

use std::{collections::HashMap, sync::Arc};

use lifeboat_protocol::{ActionId, Result, RuntimeId};
use lifeboat_runtime::{Record, Submission, Ticket};

use super::{Intent, runtime_deleted, see_through};
use crate::{app::App, mcp};

pub async fn adopt_runtimes(app: &Arc<App>) -> Result<()> {
    let (mut flights, mut unfinished) = (Vec::new(), HashMap::<RuntimeId, Vec<(Submission, String)>>::new());
    let mut tickets = HashMap::<ActionId, Result<Ticket>>::new();
    for intent in app.store.unfinished_intents::<Intent>().await? {
        let conversation = match intent.scope {
            Some(id) => Some(app.conversations.get(id).await?),
            None => None,
        };
        flights
            .push((app.flights.take_over(intent.id, intent.runtime, intent.scope, intent.fingerprint), conversation));
        let (id, runtime, epoch) = (intent.id, intent.runtime, intent.epoch.clone());
        match intent.into_submission(&app.vault) {
            Ok(submission) => unfinished.entry(runtime).or_default().push((submission, epoch)),
            Err(error) => {
                let doubt = format!("the action may have run, and cannot be read because it holds a secret: {error}");
                tickets.insert(id, Err(error.code.because(doubt)));
            }
        }
    }
    for record in app.store.runtimes::<Record>().await? {
        let (id, mut actions) = (record.id, unfinished.remove(&record.id).unwrap_or_default());
        let calls: Vec<_> = actions.extract_if(.., |(submission, _)| mcp::serves(&submission.action)).collect();
        tickets.extend(app.runtimes.adopt(record, actions).into_iter().map(|ticket| (ticket.id(), Ok(ticket))));
        let runtime = app.runtimes.get(id)?;
        tickets.extend(calls.into_iter().map(|(call, _)| (call.id, Ok(mcp::take_over(app, &runtime, call)))));
    }
    for (pilot, conversation) in flights {
        let (shared, ticket) = (app.clone(), tickets.remove(&pilot.id).unwrap_or_else(|| Err(runtime_deleted())));
        app.work.spawn(async move {
            let observation = see_through(&shared, &pilot, conversation, ticket, Vec::new()).await;
            pilot.land(&shared, Ok(observation));
        });
    }
    Ok(())
}
