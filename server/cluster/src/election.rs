//! Watching the lease, taking it, and keeping it.

use std::time::Duration;

use anyhow::bail;
use lifeboat_protocol::Code;
use lifeboat_runtime::Fence;
use lifeboat_store::{Database, Lease, LeaseState, Replica};
use tokio::time::{Instant, sleep};

use super::front::{Destination, Front};

/// Between a standby's looks at the lease, and between tries to reach the database.
const POLL: Duration = Duration::from_millis(100);
/// Renewals in one lease. The holder also stops trusting its lease one such part early, for clocks that drift.
const PARTS: u32 = 8;

pub struct Election {
    pub database: Database,
    pub candidate: Replica,
    pub length: Duration,
    /// How long a database that is away is waited for.
    pub patience: Duration,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Follow,
    Wait,
    Take,
    OtherKeys,
}

/// `steady` is whether the database has been answering for long enough that a live holder would have renewed. Without
/// that, an expiry may be the database's own doing.
fn judge(lease: &Lease, own: &Replica, steady: bool) -> Verdict {
    match lease.state {
        LeaseState::Free => Verdict::Take,
        // This process has the lock on the holder's data directory, so the holder is dead.
        _ if lease.holder.name == own.name => Verdict::Take,
        LeaseState::Live if lease.holder.keys != own.keys => Verdict::OtherKeys,
        LeaseState::Live => Verdict::Follow,
        LeaseState::Expired if steady => Verdict::Take,
        LeaseState::Expired => Verdict::Wait,
    }
}

impl Election {
    pub fn check_keys(&self, lease: &Lease) -> anyhow::Result<()> {
        if judge(lease, &self.candidate, false) == Verdict::OtherKeys {
            bail!(
                "the replica at {} has another LIFEBOAT_API_KEY or LIFEBOAT_SECRET_KEY; give every replica the same, \
                 and stop them all to change one",
                lease.holder.url
            );
        }
        Ok(())
    }

    /// Sends the front's requests to the holder, until this replica is the holder. One that is leaving never is.
    pub async fn stand_by(&self, front: &Front) -> anyhow::Result<(u64, Fence)> {
        let mut answered = Instant::now();
        let mut steady_since = None;
        loop {
            match self.database.lease().await {
                Ok(lease) => {
                    self.check_keys(&lease)?;
                    steady_since.take_if(|_| answered.elapsed() > self.length / 2);
                    answered = Instant::now();
                    let steady = answered - *steady_since.get_or_insert(answered) >= self.length / 2;
                    let verdict = judge(&lease, &self.candidate, steady);
                    let destination = if verdict == Verdict::Follow {
                        Destination::There(lease.holder.url)
                    } else {
                        Destination::Nowhere
                    };
                    front.set_destination(lease.term, destination);
                    if verdict == Verdict::Take && !front.leaving.is_cancelled() {
                        match self.database.take_lease(lease.term, &self.candidate, self.length).await {
                            Ok(Some(term)) => return Ok((term, Fence::new(self.trusted_until(answered)))),
                            Ok(None) => {}
                            Err(error) => tracing::warn!(%error, "could not take the lease"),
                        }
                    }
                }
                Err(error) => {
                    if steady_since.take().is_some() {
                        tracing::warn!(%error, "waiting for the database");
                    }
                    if answered.elapsed() >= self.patience {
                        front.set_destination(front.term(), Destination::Down(Code::StoreFailed.because(error)));
                    }
                }
            }
            sleep(POLL).await;
        }
    }

    /// Renews the lease, until the term is found to be over.
    pub async fn hold(&self, term: u64, fence: &Fence) {
        let mut pause = self.length / PARTS;
        loop {
            sleep(pause).await;
            let asked = Instant::now();
            match self.database.renew_lease(term, self.length).await {
                Ok(true) => {
                    fence.extend(self.trusted_until(asked));
                    pause = self.length / PARTS;
                }
                Ok(false) => return,
                Err(error) if std::mem::replace(&mut pause, POLL) != POLL => {
                    tracing::warn!(%error, "could not renew the lease; trying until it works");
                }
                Err(_) => {}
            }
        }
    }

    /// The database starts counting after it is asked, so this is before the expiry whatever the delay.
    fn trusted_until(&self, asked: Instant) -> Instant {
        asked + self.length - self.length / PARTS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_replicas_lease_is_taken_only_when_free_or_steadily_expired() {
        let candidate = |replica: &str, keys: &str| Replica { name: replica.into(), url: "".into(), keys: keys.into() };
        for (holder, keys, state, steady, verdict) in [
            ("other", "same", LeaseState::Live, true, Verdict::Follow),
            ("other", "same", LeaseState::Expired, false, Verdict::Wait),
            ("other", "same", LeaseState::Expired, true, Verdict::Take),
            ("other", "older", LeaseState::Free, false, Verdict::Take),
            ("other", "older", LeaseState::Live, true, Verdict::OtherKeys),
            ("own", "older", LeaseState::Live, false, Verdict::Take),
        ] {
            let lease = Lease { term: 1, holder: candidate(holder, keys), state };
            assert_eq!(judge(&lease, &candidate("own", "same"), steady), verdict, "{lease:?}");
        }
    }
}
