//! Who has yet to be told of which recovery. Each scope gets each notice once, and again only if the server dies first.
//!
//! Notices are numbered from 1, and only the numbers decide, so no clock can hide one.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use lifeboat_protocol::{
    ActionId, Scope,
    observation::{Cause, Recovery},
};
use serde::{Deserialize, Serialize};

/// This many of the latest are all kept. An older one is dropped once a later one says the same.
const KEPT: usize = 16;

/// When a scope came to be. It is not told of earlier recoveries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Joined {
    /// When the runtime had this many notices.
    AfterNotice(u64),
    /// For a conversation that 0.1.0 made, which has no such count.
    At(Timestamp),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Notices {
    count: u64,
    latest: VecDeque<(Timestamp, Recovery)>,
    /// Those before `latest` that are kept, each with its number.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    older: Vec<(u64, Timestamp, Recovery)>,
    /// How many notices each scope has in its stored outcomes; the runtime's own is under the empty name.
    told: BTreeMap<String, u64>,
    /// The same for outcomes that are not stored yet. A later server must tell those again.
    #[serde(skip)]
    telling: BTreeMap<ActionId, Telling>,
}

/// One outcome has the notices after `from`, up to `to`.
#[derive(Debug, Clone)]
struct Telling {
    scope: Scope,
    from: u64,
    to: u64,
    /// It then waits only for the outcome that has the earlier notices.
    is_stored: bool,
}

impl Notices {
    pub fn add(&mut self, now: Timestamp, recovery: Recovery) {
        self.count += 1;
        self.latest.push_back((now, recovery));
        if self.latest.len() > KEPT
            && let Some((at, oldest)) = self.latest.pop_front()
        {
            self.older.push((self.count - KEPT as u64, at, oldest));
        }
        self.older.retain(|(_, _, old)| !self.latest.iter().any(|(_, new)| say_the_same(old, new)));
    }

    pub fn last(&self) -> Option<&Recovery> {
        self.latest.back().map(|(_, notice)| notice)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The notices for an action that was accepted when `count` was `accepted_at`: those that it lived through, and
    /// those that its scope has not had. Call `confirm` once its outcome is stored.
    pub fn tell(&mut self, action: ActionId, scope: Scope, joined: Joined, accepted_at: u64) -> Vec<Recovery> {
        let from = self.had(scope).min(accepted_at);
        let notices: Vec<_> = self.after(from, joined).cloned().collect();
        if !notices.is_empty() {
            self.telling.insert(action, Telling { scope, from, to: self.count, is_stored: false });
        }
        notices
    }

    /// True if that may change what is to be stored.
    pub fn confirm(&mut self, action: ActionId) -> bool {
        let Some(Telling { scope, is_stored, .. }) = self.telling.get_mut(&action) else { return false };
        *is_stored = true;
        let scope = *scope;
        let told = self.told.entry(name(scope)).or_default();
        loop {
            let follows_on = |_: &ActionId, it: &mut Telling| it.scope == scope && it.is_stored && it.from <= *told;
            let Some(to) = self.telling.extract_if(.., follows_on).map(|(_, it)| it.to).max() else { return true };
            *told = to.max(*told);
        }
    }

    /// The notices that an action lived through, without counting its scope as told.
    pub fn during(&self, accepted_at: u64) -> Vec<Recovery> {
        self.after(accepted_at, Joined::AfterNotice(0)).cloned().collect()
    }

    /// Whether the scope has yet to hear of a recovery with this cause.
    pub fn owes(&self, scope: Scope, joined: Joined, cause: Cause) -> bool {
        self.after(self.had(scope), joined).any(|notice| notice.cause == cause)
    }

    pub fn forget(&mut self, scope: Scope) {
        self.told.remove(&name(scope));
        self.telling.retain(|_, telling| telling.scope != scope);
    }

    fn had(&self, scope: Scope) -> u64 {
        let unstored = self.telling.values().filter(|telling| telling.scope == scope).map(|telling| telling.to);
        unstored.chain(self.told.get(&name(scope)).copied()).max().unwrap_or(0)
    }

    fn after(&self, count: u64, joined: Joined) -> impl Iterator<Item = &Recovery> {
        let first = (self.count + 1).saturating_sub(self.latest.len() as u64);
        let older = self.older.iter().map(|(number, at, notice)| (*number, *at, notice));
        let latest = (first..).zip(&self.latest).map(|(number, (at, notice))| (number, *at, notice));
        older.chain(latest).filter_map(move |(number, at, notice)| {
            let concerns_scope = match joined {
                Joined::AfterNotice(before) => number > before,
                Joined::At(time) => at >= time,
            };
            (number > count && concerns_scope).then_some(notice)
        })
    }
}

fn say_the_same(one: &Recovery, other: &Recovery) -> bool {
    one.cause == other.cause && one.method == other.method && one.lost == other.lost
}

fn name(scope: Scope) -> String {
    scope.map(|id| id.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use lifeboat_protocol::observation::{Loss, Method};
    use uuid::Uuid;

    use super::*;

    const FROM_THE_START: Joined = Joined::AfterNotice(0);

    fn notice(cause: Cause, loss: Loss) -> Recovery {
        Recovery { cause, method: Method::Restart, lost: vec![loss], message: String::new(), service: None }
    }

    fn oom() -> Recovery {
        notice(Cause::Oom, Loss::Processes)
    }

    fn id<T: From<Uuid>>(number: u128) -> T {
        Uuid::from_u128(number).into()
    }

    #[test]
    fn each_scope_is_told_once_and_a_later_one_not_at_all() {
        let mut notices = Notices::default();
        notices.add(Timestamp::MAX, oom());
        for (action, scope) in [(id(1), None), (id(2), Some(id(1)))] {
            assert_eq!(notices.tell(action, scope, FROM_THE_START, 1), [oom()]);
            assert_eq!(notices.tell(id(3), scope, FROM_THE_START, 1), []);
            assert_eq!(notices.tell(id(3), scope, FROM_THE_START, 0), [oom()], "it lived through it");
        }
        assert_eq!(notices.tell(id(4), Some(id(2)), Joined::AfterNotice(1), 1), []);
    }

    #[test]
    fn a_clock_that_was_set_back_hides_no_notice() {
        let mut notices = Notices::default();
        notices.add(Timestamp::MIN, oom());
        assert_eq!(notices.tell(id(1), Some(id(1)), FROM_THE_START, 1), [oom()]);
    }

    #[test]
    fn a_loss_outlasts_any_number_of_wake_ups() {
        let removal = notice(Cause::Removed, Loss::FilesOutsideWorkspace);
        let mut notices = Notices::default();
        notices.add(Timestamp::MIN, removal.clone());
        for _ in 0..1000 {
            notices.add(Timestamp::MIN, notice(Cause::Requested, Loss::Processes));
        }
        let told = notices.tell(id(1), None, FROM_THE_START, notices.count());
        assert_eq!(told[0], removal);
        assert_eq!(told.len(), KEPT + 1);
    }

    #[test]
    fn a_later_server_tells_again_what_no_stored_outcome_has() {
        let reloaded = |notices: &Notices| serde_json::from_value::<Notices>(serde_json::json!(notices)).unwrap();
        let mut notices = Notices::default();
        notices.add(Timestamp::MIN, oom());
        notices.tell(id(1), None, FROM_THE_START, 1);
        notices.add(Timestamp::MIN, notice(Cause::Killed, Loss::Processes));
        notices.tell(id(2), None, FROM_THE_START, 2);
        notices.confirm(id(2));
        assert!(reloaded(&notices).owes(None, FROM_THE_START, Cause::Oom), "a later outcome was stored first");
        assert!(notices.confirm(id(1)));
        assert_eq!(reloaded(&notices).tell(id(3), None, FROM_THE_START, 2), []);
    }
}
