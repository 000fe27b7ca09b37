//! What may be removed from the engine, and on what proof.
//!
//! That the store does not know a thing proves nothing: the store may be a backup, or have lost its latest commits.
//! So only two things are ever removed unasked:
//!
//! - what the store recorded as deleted;
//! - what the store recorded as unused (a spare, or half made), and the engine still marks as unused. The engine's mark
//!   goes before any caller gets the thing, so an old store cannot speak for one that has been used since.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use lifeboat_protocol::Result;

use crate::{Removal, RemovalReason, engine::Owner, world::World};

/// How long a record outlasts what it is about. An engine may still be making something for a server that has died.
const RECORD_LIFETIME: Duration = Duration::from_secs(3600);

/// What this server knows of an owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Knowledge {
    /// It has a record in the store.
    Stored,
    /// It is being made, or waits in the pool.
    Unfinished,
    Unknown,
}

/// What the engine has of an owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Presence {
    Absent,
    MarkedUnused,
    Present,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Decision {
    Wait,
    Remove,
    /// The engine's mark outlasted the handover, because a server or the engine failed just then.
    MarkUsed,
    ForgetRecord,
}

fn decide(reason: RemovalReason, is_old: bool, knowledge: Knowledge, presence: Presence) -> Decision {
    use RemovalReason::{Deleted, Unused};
    match (knowledge, reason, presence) {
        (Knowledge::Unfinished, _, _) => Decision::Wait,
        (Knowledge::Stored, Unused, Presence::MarkedUnused) => Decision::MarkUsed,
        (Knowledge::Stored, Unused, Presence::Absent | Presence::Present) => Decision::ForgetRecord,
        (Knowledge::Unknown, _, Presence::MarkedUnused) | (Knowledge::Unknown, Deleted, Presence::Present) => {
            Decision::Remove
        }
        (Knowledge::Stored, Deleted, _)
        | (Knowledge::Unknown, Unused, Presence::Present)
        | (Knowledge::Unknown, _, Presence::Absent) => {
            if is_old {
                Decision::ForgetRecord
            } else {
                Decision::Wait
            }
        }
    }
}

impl World {
    /// Call it before anything is made for `owner`, so that a later server can clear up after a crash.
    pub(crate) async fn mark_unused(&self, owner: Owner) -> Result<()> {
        self.ledger.note_removal(Removal { owner, reason: RemovalReason::Unused, at: Timestamp::now() }).await?;
        self.engine.mark_unused(owner).await
    }

    /// Call it once `owner` is stored, and before a caller gets it. A sweep makes up for a failure.
    pub(crate) async fn mark_used(&self, owner: Owner) {
        if let Err(error) = self.engine.mark_used(owner).await {
            tracing::warn!(%error, "{owner} is still marked as unused in the engine");
        }
    }

    pub(crate) async fn record_deletion(&self, owner: Owner) -> Result<()> {
        self.ledger.note_removal(Removal { owner, reason: RemovalReason::Deleted, at: Timestamp::now() }).await
    }

    /// For what the store has recorded as deleted. A sweep makes up for a failure.
    pub(crate) async fn purge(&self, owner: Owner) {
        if let Err(error) = self.engine.remove(owner).await {
            tracing::warn!(%error, "what is left of {owner} will be removed later");
        }
    }

    /// Removes what no caller has ever had.
    pub(crate) async fn discard_unused(&self, owner: Owner) {
        if let Err(error) = self.record_deletion(owner).await {
            tracing::warn!(%error, "could not record the removal of {owner}");
            self.unrecorded_removals.lock().push(owner);
        }
        self.purge(owner).await;
    }

    /// Carries out the recorded removals that have not happened yet.
    pub(crate) async fn sweep(&self, knowledge: impl Fn(Owner) -> Knowledge) -> Result<()> {
        let unrecorded = std::mem::take(&mut *self.unrecorded_removals.lock());
        for owner in unrecorded {
            self.discard_unused(owner).await;
        }
        let removals = self.ledger.removals().await?;
        if removals.is_empty() {
            return Ok(());
        }
        // Asked before the engine is, so that a mark that is missing from its answer is not merely late.
        let known_before: Vec<_> = removals.iter().map(|removal| knowledge(removal.owner)).collect();
        let present = BTreeSet::from_iter(self.engine.owners().await?);
        let unused = BTreeSet::from_iter(self.engine.unused().await?);
        let mut finished = Vec::new();
        for (removal, known) in removals.into_iter().zip(known_before) {
            let Removal { owner, reason, at } = removal;
            if knowledge(owner) != known {
                continue;
            }
            let presence = match (unused.contains(&owner), present.contains(&owner)) {
                (true, _) => Presence::MarkedUnused,
                (false, true) => Presence::Present,
                (false, false) => Presence::Absent,
            };
            match decide(reason, at < Timestamp::now() - RECORD_LIFETIME, known, presence) {
                Decision::Wait => {}
                Decision::Remove => {
                    tracing::info!(?reason, "removing what is left of {owner}");
                    match reason {
                        RemovalReason::Unused => self.discard_unused(owner).await,
                        RemovalReason::Deleted => self.purge(owner).await,
                    }
                }
                Decision::MarkUsed => self.mark_used(owner).await,
                Decision::ForgetRecord => finished.push(removal),
            }
        }
        if finished.is_empty() { Ok(()) } else { self.ledger.forget_removals(&finished).await }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_deleted_or_provably_unused_is_removed() {
        let mut removed = Vec::new();
        for reason in [RemovalReason::Unused, RemovalReason::Deleted] {
            for knowledge in [Knowledge::Stored, Knowledge::Unfinished, Knowledge::Unknown] {
                for presence in [Presence::Absent, Presence::MarkedUnused, Presence::Present] {
                    let decisions = [false, true].map(|is_old| decide(reason, is_old, knowledge, presence));
                    if decisions.contains(&Decision::Remove) {
                        removed.push((reason, knowledge, presence));
                    }
                }
            }
        }
        let expected = [
            (RemovalReason::Unused, Knowledge::Unknown, Presence::MarkedUnused),
            (RemovalReason::Deleted, Knowledge::Unknown, Presence::MarkedUnused),
            (RemovalReason::Deleted, Knowledge::Unknown, Presence::Present),
        ];
        assert_eq!(removed, expected);
    }
}
