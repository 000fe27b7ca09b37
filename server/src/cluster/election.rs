//! Watching the lease, taking it, and keeping it.

use std::time::Duration;

use anyhow::bail;
use lifeboat_protocol::Code;
use lifeboat_runtime::Fence;
use lifeboat_store::{Claim, Database, Lease, Standing};
use tokio::time::{Instant, sleep};

use super::front::{Front, Route};

/// Between a standby's looks at the lease, and between tries to reach the database.
const LOOK: Duration = Duration::from_millis(100);
/// Renewals in one lease. The holder also stops trusting its lease one such part early, for clocks that drift.
const PARTS: u32 = 8;

pub struct Election {
    pub database: Database,
    pub claim: Claim,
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
fn judge(lease: &Lease, own: &Claim, steady: bool) -> Verdict {
    match lease.standing {
        Standing::Free => Verdict::Take,
        // This process has the lock on the holder's data directory, so the holder is dead.
        _ if lease.holder.replica == own.replica => Verdict::Take,
        Standing::Live if lease.holder.keys != own.keys => Verdict::OtherKeys,
        Standing::Live => Verdict::Follow,
        Standing::Expired if steady => Verdict::Take,
        Standing::Expired => Verdict::Wait,
    }
}

impl Election {
    pub fn check_keys(&self, lease: &Lease) -> anyhow::Result<()> {
        if judge(lease, &self.claim, false) == Verdict::OtherKeys {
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
        let (mut answered, mut steady_since) = (Instant::now(), None);
        loop {
            match self.database.lease().await {
                Ok(lease) => {
                    self.check_keys(&lease)?;
                    steady_since.take_if(|_| answered.elapsed() > self.length / 2);
                    answered = Instant::now();
                    let steady = answered - *steady_since.get_or_insert(answered) >= self.length / 2;
                    let verdict = judge(&lease, &self.claim, steady);
                    let route =
                        if verdict == Verdict::Follow { Route::There(lease.holder.url) } else { Route::Nowhere };
                    front.direct(lease.term, route);
                    if verdict == Verdict::Take && !front.leaving.is_cancelled() {
                        match self.database.take_lease(lease.term, &self.claim, self.length).await {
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
                        front.direct(front.term(), Route::Down(Code::StoreFailed.because(error)));
                    }
                }
            }
            sleep(LOOK).await;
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
                Err(error) if std::mem::replace(&mut pause, LOOK) != LOOK => {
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
        let claim = |replica: &str, keys: &str| Claim { replica: replica.into(), url: "".into(), keys: keys.into() };
        for (holder, keys, standing, steady, verdict) in [
            ("other", "same", Standing::Live, true, Verdict::Follow),
            ("other", "same", Standing::Expired, false, Verdict::Wait),
            ("other", "same", Standing::Expired, true, Verdict::Take),
            ("other", "older", Standing::Free, false, Verdict::Take),
            ("other", "older", Standing::Live, true, Verdict::OtherKeys),
            ("own", "older", Standing::Live, false, Verdict::Take),
        ] {
            let lease = Lease { term: 1, holder: claim(holder, keys), standing };
            assert_eq!(judge(&lease, &claim("own", "same"), steady), verdict, "{lease:?}");
        }
    }
}
