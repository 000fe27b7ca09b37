//! Tickets, for where a browser can send no header. Each opens one thing for a short time.
//!
//! A ticket is its expiry and a signature of what it grants. Nothing is stored, so it works at every replica and after
//! a restart. It does not say what it grants: the route that is shown it does.

use std::time::Duration;

use jiff::Timestamp;
use lifeboat_protocol::{Code, ConversationId, Result, RuntimeId};
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;
use utoipa::ToSchema;

use crate::keys::Keys;

const PREFIX: &str = "lbt_";
const SIGNATURE_BYTES: usize = 16;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "scope", rename_all = "snake_case", deny_unknown_fields)]
pub enum Grant {
    /// Following a conversation's log over a WebSocket.
    Log { conversation_id: ConversationId },
    /// Opening terminals.
    Terminal { runtime_id: RuntimeId },
    /// A `GET` of `files` or `archive` with this `path`, as the runtime's user.
    File { runtime_id: RuntimeId, path: String },
    /// Any request to this port of the sandbox.
    Preview {
        runtime_id: RuntimeId,
        #[schema(minimum = 1, maximum = 65535)]
        port: u16,
    },
}

impl Grant {
    /// The ticket, and when it expires.
    pub fn issue(&self, keys: &Keys, lifetime: Duration) -> (String, Timestamp) {
        let expiry = (Timestamp::now() + lifetime).as_millisecond();
        (self.ticket(keys, expiry), Timestamp::from_millisecond(expiry).unwrap_or_default())
    }

    pub fn check(&self, keys: &Keys, ticket: &str) -> Result<()> {
        let expiry = ticket.strip_prefix(PREFIX).and_then(|rest| rest.split_once('_')?.0.parse().ok());
        match expiry.filter(|&expiry| self.ticket(keys, expiry).as_bytes().ct_eq(ticket.as_bytes()).into()) {
            Some(expiry) if Timestamp::now().as_millisecond() < expiry => Ok(()),
            Some(_) => Err(Code::BadTicket.because("the ticket has expired")),
            None => Err(Code::BadTicket.because("the ticket was not issued for this")),
        }
    }

    fn ticket(&self, keys: &Keys, expiry: i64) -> String {
        let signature = keys.sign(serde_json::json!(["ticket", expiry, self]).to_string().as_bytes());
        format!("{PREFIX}{expiry}_{}", hex::encode(&signature[..SIGNATURE_BYTES]))
    }
}
