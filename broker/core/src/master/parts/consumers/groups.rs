//! Which consumer owns each message group of one queue, and the ready messages that wait for an owner without room.
//!
//! A waiting message is only a position here, so any number may wait while the rest of the queue overtakes them. It
//! may leave the queue meanwhile, so positions are checked when they are used.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::entry::{Entry, Position};
use crate::master::key::ConsumerKey;
use crate::master::parts::queues::View;

/// Beyond this many, groups with nothing left in the queue lose their owners.
const GROUPS_KEPT: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub key: ConsumerKey,
    pub is_bridge: bool,
}

struct Group {
    owner: Owner,
    /// The last entry that the owner was given.
    last: Position,
    waiting: BTreeSet<Position>,
}

#[derive(Default)]
pub struct Groups {
    /// By the hash of the group's name.
    all: FxHashMap<u32, Group>,
    /// How many each consumer owns. None is 0.
    owned: FxHashMap<ConsumerKey, usize>,
    /// The first waiting position of each group that has any, by owner. No set is empty.
    firsts: BTreeMap<ConsumerKey, BTreeSet<(Position, u32)>>,
    /// Twice the number of groups that the last sweep kept.
    sweep_at: usize,
}

impl Groups {
    pub fn owner(&self, entry: &Entry) -> Option<Owner> {
        self.all.get(&entry.group()?).map(|group| group.owner)
    }

    pub fn owned_by(&self, consumer: ConsumerKey) -> usize {
        self.owned.get(&consumer).copied().unwrap_or(0)
    }

    pub fn has_waiting(&self) -> bool {
        !self.firsts.is_empty()
    }

    /// Changes what waits in a group, and keeps `firsts` true.
    fn change_waiting<T>(
        &mut self,
        hash: u32,
        change: impl FnOnce(&mut BTreeSet<Position>) -> T,
    ) -> Option<T> {
        let group = self.all.get_mut(&hash)?;
        let before = group.waiting.first().copied();
        let result = change(&mut group.waiting);
        let after = group.waiting.first().copied();
        if before != after {
            let firsts = self.firsts.entry(group.owner.key).or_default();
            before.map(|before| firsts.remove(&(before, hash)));
            firsts.extend(after.map(|after| (after, hash)));
            if firsts.is_empty() {
                self.firsts.remove(&group.owner.key);
            }
        }
        Some(result)
    }

    /// The entry waits for its group's owner.
    pub fn set_aside(&mut self, entry: &Entry, view: View) {
        let Some(hash) = entry.group() else { return };
        self.change_waiting(hash, |waiting| {
            drop_departed(waiting, view);
            waiting.insert(entry.position);
        });
    }

    /// The first of the entries that wait for an owner which has room now.
    pub fn first_waiting(&mut self, view: View, has_room: impl Fn(ConsumerKey) -> bool) -> Option<Entry> {
        loop {
            let served = self.firsts.iter().filter(|(owner, _)| has_room(**owner));
            let &(position, hash) = served.filter_map(|(_, firsts)| firsts.first()).min()?;
            match view.ready(position) {
                Some(entry) => return Some(entry),
                None => self.change_waiting(hash, |waiting| drop_departed(waiting, view)),
            };
        }
    }

    /// Notes who gets the entry. Returns whether that makes it the group's owner, and the waiting entries that are
    /// anybody's again.
    pub fn assign(&mut self, entry: &Entry, owner: Owner, view: View) -> (bool, BTreeSet<Position>) {
        let Some(hash) = entry.group() else { return Default::default() };
        self.change_waiting(hash, |waiting| waiting.remove(&entry.position));
        let is_new = self.owner(entry) != Some(owner);
        let freed = if is_new || entry.closes_group() { self.dissolve(hash) } else { BTreeSet::new() };
        if !entry.closes_group() {
            if is_new {
                self.sweep(view);
                *self.owned.entry(owner.key).or_default() += 1;
            }
            let new = Group { owner, last: entry.position, waiting: BTreeSet::new() };
            self.all.entry(hash).or_insert(new).last = entry.position;
        }
        (is_new, freed)
    }

    fn sweep(&mut self, view: View) {
        if self.all.len() >= self.sweep_at.max(GROUPS_KEPT) {
            self.dissolve_where(|group| group.waiting.is_empty() && view.get(group.last).is_none());
            self.sweep_at = 2 * self.all.len();
        }
    }

    /// Returns what waited in the group.
    fn dissolve(&mut self, hash: u32) -> BTreeSet<Position> {
        let freed = self.change_waiting(hash, std::mem::take).unwrap_or_default();
        if let Some(Group { owner, .. }) = self.all.remove(&hash) {
            match self.owned.get_mut(&owner.key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.owned.remove(&owner.key)),
            }
        }
        freed
    }

    fn dissolve_where(&mut self, unwanted: impl Fn(&Group) -> bool) -> Vec<Position> {
        let hashes =
            Vec::from_iter(self.all.iter().filter(|(_, group)| unwanted(group)).map(|(&hash, _)| hash));
        hashes.into_iter().flat_map(|hash| self.dissolve(hash)).collect()
    }

    /// The consumer has left. Returns what waited for it.
    pub fn disown(&mut self, consumer: ConsumerKey) -> Vec<Position> {
        if self.owned_by(consumer) == 0 {
            return Vec::new();
        }
        self.dissolve_where(|group| group.owner.key == consumer)
    }

    /// Returns all that waits. The groups keep their owners.
    pub fn stop_waiting(&mut self) -> Vec<Position> {
        let hashes = Vec::from_iter(self.firsts.values().flatten().map(|&(_, hash)| hash));
        hashes.into_iter().filter_map(|hash| self.change_waiting(hash, std::mem::take)).flatten().collect()
    }
}

/// Drops the first positions for as long as their entries are not ready.
fn drop_departed(waiting: &mut BTreeSet<Position>, view: View) {
    while waiting.first().is_some_and(|&first| view.ready(first).is_none()) {
        waiting.pop_first();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Destination;
    use crate::command::{ConnectionId, ConsumerId};
    use crate::master::epoch::Epoch;
    use crate::master::parts::queues::{Kind, Queues};
    use crate::message::Head;

    #[test]
    fn what_waits_goes_to_its_owner_in_order_and_is_freed_when_the_owner_leaves() {
        let (mut epoch, mut queues, mut groups) = (Epoch::for_test(), Queues::default(), Groups::default());
        let id = queues.create(&mut epoch.unit(), Destination::queue("q"), Kind::Plain, false);
        let [a0, b0, a1, b1, a2] = ["a", "b", "a", "b", "a"].map(|group| {
            queues.add_for_test(&mut epoch, id, &Head { group: Some(group.into()), ..Head::default() })
        });
        let key = ConsumerKey(ConnectionId(1), ConsumerId(0));
        // Somebody else has taken it meanwhile.
        queues.hold(id, &a1);
        let view = queues.view(&epoch, id).unwrap();
        for first in [&a0, &b0] {
            assert!(groups.assign(first, Owner { key, is_bridge: false }, view).0);
        }
        for later in [&a1, &b1, &a2] {
            groups.set_aside(later, view);
        }
        assert_eq!((groups.owned_by(key), groups.first_waiting(view, |_| false)), (2, None));
        assert_eq!(groups.first_waiting(view, |_| true), Some(b1));

        let freed = BTreeSet::from_iter(groups.disown(key));
        assert_eq!(freed, [b1.position, a2.position].into());
        assert_eq!((groups.owned_by(key), groups.owner(&a2), groups.has_waiting()), (0, None, false));
    }
}
