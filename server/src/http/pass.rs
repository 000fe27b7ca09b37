//! Who is asking, at a route that takes a ticket in place of a key.

use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};
use lifeboat_protocol::{ConversationId, Result, RuntimeId};
use lifeboat_runtime::Runtime;
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Caller, Problem, Query, Reply};
use crate::{app::App, conversation::Conversation, tickets::Grant};

pub struct Pass {
    pub app: Arc<App>,
    proof: Proof,
}

enum Proof {
    Key(Caller),
    /// Not yet checked.
    Ticket(String),
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TicketQuery {
    /// From `POST /api/tickets`, in place of a key.
    ticket: Option<String>,
}

impl FromRequestParts<Arc<App>> for Pass {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let Query(TicketQuery { ticket }) = Query::from_request_parts(parts, app).await?;
        let proof = match ticket.filter(|ticket| !ticket.is_empty()) {
            Some(ticket) => Proof::Ticket(ticket),
            None => Proof::Key(Caller::from_request_parts(parts, app).await?),
        };
        Ok(Self { app: app.clone(), proof })
    }
}

impl Pass {
    pub fn is_ticket(&self) -> bool {
        matches!(self.proof, Proof::Ticket(_))
    }

    /// `wanted` is what a ticket must grant.
    pub fn runtime(&self, id: RuntimeId, wanted: &Grant) -> Result<Runtime> {
        match &self.proof {
            Proof::Key(caller) => caller.runtime(id),
            Proof::Ticket(ticket) => wanted.check(&self.app.keys, ticket).and_then(|()| self.app.runtimes.get(id)),
        }
    }

    pub async fn log(&self, conversation_id: ConversationId) -> Result<Arc<Conversation>> {
        match &self.proof {
            Proof::Key(caller) => caller.conversation(conversation_id).await,
            Proof::Ticket(ticket) => {
                Grant::Log { conversation_id }.check(&self.app.keys, ticket)?;
                self.app.conversations.get(conversation_id).await
            }
        }
    }
}
