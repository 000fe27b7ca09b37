//! Telling a resent request from a deliberate repeat, although the client sends no key.
//!
//! An agent's action carries its event's number and time, so its body is its key. For any other, the core's receipts
//! decide, but for one case: an equal request that follows an answer which may have been lost on its way. That is judged
//! here, by the habits of the client. It keeps a connection open until that has been idle for 5 s, and when one breaks
//! it waits 4 s and sends the request over another.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::request::Parts;
use jiff::Timestamp;
use lifeboat_core::{
    documents::Kind,
    receipts::{Answered, Receipts},
};
use lifeboat_http::connection::{Activity, Connection};
use lifeboat_protocol::RuntimeId;
use parking_lot::Mutex;

pub static RECEIPTS: Receipts =
    Receipts { unanswered: Kind::named("openhands-v0 receipt"), answered: Kind::named("openhands-v0 answer") };

/// Past an action's own timeout. The client's retries end well within it, so a later equal request is a new one.
pub const UNANSWERED_WINDOW: Duration = Duration::from_secs(600);
/// The client's longest wait between two tries.
const ANSWERED_WINDOW: Duration = Duration::from_secs(15);
/// Somewhat under the client's own 4 s and 5 s, which it starts to count a moment apart from us.
const SHORTEST_WAIT: Duration = Duration::from_millis(3500);
const IDLE_CLOSE: Duration = Duration::from_millis(4500);
/// A proxy that sends one of these may carry any client's request over any connection.
const PROXY_HEADERS: [&str; 5] = ["forwarded", "via", "x-forwarded-for", "x-forwarded-proto", "lifeboat-term"];

/// The connection that each runtime's latest answer went to, and when.
#[derive(Clone, Default)]
pub struct LastAnswers(Arc<Mutex<HashMap<RuntimeId, (Connection, Instant)>>>);

/// What an answer's connection has shown since.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Delivery {
    Read,
    Unread,
    Unknown,
}

impl LastAnswers {
    pub fn note(&self, runtime: RuntimeId, request: &Parts) {
        let is_direct = !PROXY_HEADERS.iter().any(|name| request.headers.contains_key(*name));
        let connection = request.extensions.get::<Connection>().filter(|_| is_direct);
        let mut answers = self.0.lock();
        answers.retain(|other, (_, sent_at)| *other != runtime && sent_at.elapsed() < ANSWERED_WINDOW);
        answers.extend(connection.map(|connection| (runtime, (connection.clone(), Instant::now()))));
    }

    /// For a request that equals the runtime's last one.
    pub fn is_resend(&self, runtime: RuntimeId, last: &Answered) -> bool {
        let age = |time| Duration::try_from(Timestamp::now().duration_since(time)).unwrap_or_default();
        let sent = self.0.lock().get(&runtime).map(|(connection, sent_at)| (connection.activity(), *sent_at));
        match sent.map_or(Delivery::Unknown, |(activity, sent_at)| delivery(activity, sent_at, Instant::now())) {
            _ if age(last.answered_at) > ANSWERED_WINDOW => false,
            Delivery::Read => false,
            Delivery::Unread => true,
            Delivery::Unknown => age(last.arrived_at) >= SHORTEST_WAIT,
        }
    }
}

fn delivery(activity: Activity, sent_at: Instant, now: Instant) -> Delivery {
    let carried_more = activity.heard_at.is_some_and(|heard_at| heard_at > sent_at);
    // The client closes an idle connection just before it opens the next. After a broken one it would still be waiting.
    let just_expired = |closed_at: Instant| closed_at >= sent_at + IDLE_CLOSE && now < closed_at + SHORTEST_WAIT;
    if carried_more {
        Delivery::Read
    } else if activity.was_reset {
        Delivery::Unread
    } else if activity.closed_at.is_some_and(just_expired) {
        Delivery::Read
    } else {
        Delivery::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connection_shows_whether_its_answer_was_read() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let closed = |seconds| Activity { heard_at: Some(at(0)), closed_at: Some(at(seconds)), was_reset: false };
        for (activity, now, expected) in [
            (Activity { heard_at: Some(at(5)), ..Activity::default() }, 5, Delivery::Read),
            (Activity { heard_at: Some(at(0)), ..Activity::default() }, 5, Delivery::Unknown),
            (Activity { was_reset: true, ..closed(1) }, 1, Delivery::Unread),
            (closed(1), 5, Delivery::Unknown),
            (closed(7), 7, Delivery::Read),
            (closed(7), 11, Delivery::Unknown),
        ] {
            assert_eq!(delivery(activity, at(1), at(now)), expected, "{activity:?} at {now}");
        }
    }
}
