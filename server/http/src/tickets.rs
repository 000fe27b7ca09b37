//! Tickets, for where a browser can send no header. Each opens one thing for a short time.
//!
//! A ticket is its expiry and a signature of what it grants. Nothing is stored, so it works at every replica and after
//! a restart. It does not say what it grants: the route that is shown it does.

use std::time::Duration;

use jiff::Timestamp;
use lifeboat_protocol::{Code, Result};
use serde::Serialize;
use subtle::ConstantTimeEq;

use crate::keys::Keys;

const PREFIX: &str = "lbt_";
const SIGNATURE_BYTES: usize = 16;

/// The ticket, and when it expires.
pub fn issue(grant: &impl Serialize, keys: &Keys, lifetime: Duration) -> (String, Timestamp) {
    let expiry = (Timestamp::now() + lifetime).as_millisecond();
    (signed(grant, keys, expiry), Timestamp::from_millisecond(expiry).unwrap_or_default())
}

pub fn check(grant: &impl Serialize, keys: &Keys, ticket: &str) -> Result<()> {
    let expiry = ticket.strip_prefix(PREFIX).and_then(|rest| rest.split_once('_')?.0.parse().ok());
    match expiry.filter(|&expiry| signed(grant, keys, expiry).as_bytes().ct_eq(ticket.as_bytes()).into()) {
        Some(expiry) if Timestamp::now().as_millisecond() < expiry => Ok(()),
        Some(_) => Err(Code::BadTicket.because("the ticket has expired")),
        None => Err(Code::BadTicket.because("the ticket was not issued for this")),
    }
}

fn signed(grant: &impl Serialize, keys: &Keys, expiry: i64) -> String {
    let signature = keys.sign(serde_json::json!(["ticket", expiry, grant]).to_string().as_bytes());
    format!("{PREFIX}{expiry}_{}", hex::encode(&signature[..SIGNATURE_BYTES]))
}
