//! Taking over from an earlier server: its runtimes, and the actions that it accepted and did not finish.

use std::{collections::HashMap, sync::Arc};

use lifeboat_protocol::{ActionId, Result, RuntimeId};
use lifeboat_runtime::{Record, Submission, Ticket};

use super::{Intent, see_through};
use crate::app::App;

pub async fn adopt_runtimes(app: &Arc<App>) -> Result<()> {
    let (mut flights, mut unfinished) = (Vec::new(), HashMap::<RuntimeId, Vec<(Submission, String)>>::new());
    for intent in app.store.unfinished_intents::<Intent>().await? {
        let conversation = match intent.scope {
            Some(id) => Some(app.conversations.get(id).await?),
            None => None,
        };
        flights
            .push((app.flights.take_over(intent.id, intent.runtime, intent.scope, intent.fingerprint), conversation));
        let (runtime, epoch) = (intent.runtime, intent.epoch.clone());
        unfinished.entry(runtime).or_default().push((intent.into_submission(), epoch));
    }
    let mut tickets = HashMap::<ActionId, Ticket>::new();
    for record in app.store.runtimes::<Record>().await? {
        let actions = unfinished.remove(&record.id).unwrap_or_default();
        tickets.extend(app.runtimes.adopt(record, actions).into_iter().map(|ticket| (ticket.id(), ticket)));
    }
    for (pilot, conversation) in flights {
        let (shared, ticket) = (app.clone(), tickets.remove(&pilot.id));
        app.work.spawn(async move { see_through(&shared, pilot, conversation, ticket).await });
    }
    Ok(())
}
