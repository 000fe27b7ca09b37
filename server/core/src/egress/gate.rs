//! One runtime's way out: its policy, the connections that it lets through, and the refusals.

use std::{collections::VecDeque, net::SocketAddr, sync::Arc, time::Duration};

use lifeboat_protocol::{Result, RuntimeId, event::EventBody, network::Denial};
use parking_lot::Mutex;
use tokio::{
    net::{TcpStream, lookup_host},
    sync::watch,
    time::{Instant, timeout},
};

use super::{
    policy::Policy,
    rules::{Destination, is_public},
    tls::Authority,
};
use crate::{
    conversation::{ConversationQuery, Conversations},
    in_flight::InFlight,
};

/// For each address of a name.
const CONNECT: Duration = Duration::from_secs(10);
const ADDRESSES_TRIED: usize = 4;
/// This many different refusals are logged in that time.
const LOGGED: (usize, Duration) = (20, Duration::from_secs(60));
const RECENT_REFUSALS: usize = 5;
/// Among whom those that were at work are looked for.
const RECENT_CONVERSATIONS: u32 = 32;

pub struct Gate {
    pub runtime: RuntimeId,
    pub policy: watch::Sender<Arc<Policy>>,
    pub authority: Authority,
    pub conversations: Arc<Conversations>,
    pub in_flight: Arc<InFlight>,
    pub refusals: Mutex<Refusals>,
}

/// Oldest first, with no repeats.
#[derive(Default)]
pub struct Refusals {
    recent: VecDeque<(Instant, Denial)>,
    logged: VecDeque<(Instant, Denial)>,
}

pub enum Failure {
    Denied(Denial),
    /// It is allowed, and cannot be reached.
    Unreachable(String),
}

impl Gate {
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    /// Decides first and resolves after, since a lookup carries data out too. What is dialled is what was checked.
    pub async fn dial(&self, to: &Destination) -> Result<TcpStream, Failure> {
        let policy = self.policy();
        if !policy.allows(to) {
            return Err(self.deny(to, "it is not in the allowlist".into(), Some(to)).await);
        }
        let unreachable = |why: &dyn std::fmt::Display| Failure::Unreachable(format!("{to} cannot be reached: {why}"));
        let found = lookup_host((to.name(), to.port)).await.map_err(|error| unreachable(&error))?;
        let (allowed, refused): (Vec<_>, Vec<_>) = found.partition(|address| may_dial(&policy, address));
        if let Some(address) = refused.first().filter(|_| allowed.is_empty()) {
            let reason = format!("it leads to {}, which is not public, and is not in the allowlist", address.ip());
            return Err(self.deny(to, reason, Some(&Destination::of(address.ip(), to.port))).await);
        }
        let mut failure = unreachable(&"it has no address");
        for address in allowed.into_iter().take(ADDRESSES_TRIED) {
            match timeout(CONNECT, TcpStream::connect(address)).await.unwrap_or_else(|late| Err(late.into())) {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream).map_err(|error| unreachable(&error)),
                Err(error) => failure = unreachable(&error),
            }
        }
        Err(failure)
    }

    /// Resolves once the policy no longer allows a connection that it let through.
    pub fn revoked(&self, to: &Destination, stream: &TcpStream) -> impl Future<Output = ()> + use<> {
        let (mut policies, to, address) = (self.policy.subscribe(), to.clone(), stream.peer_addr().ok());
        async move {
            let _ =
                policies.wait_for(|it| !it.allows(&to) || address.is_some_and(|address| !may_dial(it, &address))).await;
        }
    }

    /// Returns once it is logged. `entry` is what would allow it.
    pub async fn deny(&self, to: &Destination, reason: String, entry: Option<&Destination>) -> Failure {
        let denial = Denial { host: to.host.to_string(), port: to.port, reason, entry: entry.map(ToString::to_string) };
        let is_news = self.refusals.lock().add(&denial);
        if is_news {
            tracing::info!(runtime = %self.runtime, host = denial.host, port = denial.port, "a connection was refused");
            if let Err(error) = self.log(&denial).await {
                tracing::warn!(%error, "could not log a refused connection");
            }
        }
        Failure::Denied(denial)
    }

    /// In the conversations that are at work, or else in the one that was last.
    async fn log(&self, denial: &Denial) -> Result<()> {
        let query = ConversationQuery { runtime: Some(self.runtime), ..ConversationQuery::default() };
        let query =
            ConversationQuery { by_activity: true, newest_first: true, limit: Some(RECENT_CONVERSATIONS), ..query };
        let recent = self.conversations.select(&query).await?;
        let at_work = Vec::from_iter(recent.iter().filter(|id| self.in_flight.any_in(Some(**id))));
        for id in if at_work.is_empty() { Vec::from_iter(recent.first()) } else { at_work } {
            let mut change = self.conversations.get(*id).await?.begin().await?;
            change.log(EventBody::EgressDenied(denial.clone()))?;
            change.commit().await?;
        }
        Ok(())
    }
}

fn may_dial(policy: &Policy, address: &SocketAddr) -> bool {
    is_public(address.ip()) || policy.allows(&Destination::of(address.ip(), address.port()))
}

impl Refusals {
    /// Whether it is to be logged.
    fn add(&mut self, denial: &Denial) -> bool {
        let now = Instant::now();
        self.recent.retain(|(_, earlier)| earlier != denial);
        self.recent.push_back((now, denial.clone()));
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_REFUSALS));
        self.logged.retain(|(time, _)| now - *time < LOGGED.1);
        let is_news = self.logged.len() < LOGGED.0 && self.logged.iter().all(|(_, earlier)| earlier != denial);
        self.logged.extend(is_news.then(|| (now, denial.clone())));
        is_news
    }

    pub fn since(&self, start: Instant) -> impl Iterator<Item = &Denial> {
        self.recent.iter().filter(move |(time, _)| *time >= start).map(|(_, denial)| denial)
    }
}
