//! Who is asking, at a route that takes a ticket in place of a key.

use lifeboat_protocol::api::Grant;
use std::sync::Arc;

use axum::{extract::FromRequestParts, http::request::Parts};
use lifeboat_core::conversation::Conversation;
use lifeboat_protocol::{ConversationId, Result, RuntimeId};
use lifeboat_runtime::Runtime;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::{
    app::App,
    caller::Caller,
    extract::Query,
    problem::{Problem, Reply},
    tickets,
};

pub struct KeyOrTicket {
    pub app: Arc<App>,
    credential: Credential,
}

enum Credential {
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

impl FromRequestParts<Arc<App>> for KeyOrTicket {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Reply<Self> {
        let Query(TicketQuery { ticket }) = Query::from_request_parts(parts, app).await?;
        let credential = match ticket.filter(|ticket| !ticket.is_empty()) {
            Some(ticket) => Credential::Ticket(ticket),
            None => Credential::Key(Caller::from_request_parts(parts, app).await?),
        };
        Ok(Self { app: app.clone(), credential })
    }
}

impl KeyOrTicket {
    pub fn is_ticket(&self) -> bool {
        matches!(self.credential, Credential::Ticket(_))
    }

    /// `wanted` is what a ticket must grant.
    pub fn runtime(&self, id: RuntimeId, wanted: &Grant) -> Result<Runtime> {
        match &self.credential {
            Credential::Key(caller) => caller.runtime(id),
            Credential::Ticket(ticket) => {
                tickets::check(wanted, &self.app.keys, ticket).and_then(|()| self.app.core.runtimes.get(id))
            }
        }
    }

    pub async fn log(&self, conversation_id: ConversationId) -> Result<Arc<Conversation>> {
        match &self.credential {
            Credential::Key(caller) => caller.conversation(conversation_id).await,
            Credential::Ticket(ticket) => {
                tickets::check(&Grant::Log { conversation_id }, &self.app.keys, ticket)?;
                self.app.core.conversations.get(conversation_id).await
            }
        }
    }
}
