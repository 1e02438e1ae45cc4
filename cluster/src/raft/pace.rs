//! Tells which members the leader's confirms do not wait for.
//!
//! A member is *spare* when a quorum had the newest entry of its last request before it did. It is sent its entries a
//! few milliseconds' worth at a time, which saves it and the leader most of their calls and syncs. Only the moment of
//! sending depends on this, never what counts as committed.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

/// Between two requests to a spare member, and so what a confirm loses when that member is needed after all.
pub(super) const SPARE_PAUSE: Duration = Duration::from_millis(4);

/// By voter, this node included, the first index that it is not known to have on disk.
#[derive(Default)]
pub(crate) struct Pace(Mutex<BTreeMap<u64, u64>>);

impl Pace {
    pub fn set_voters(&self, ids: impl Iterator<Item = u64>) {
        let mut voters = self.0.lock();
        *voters = ids.map(|id| (id, voters.get(&id).copied().unwrap_or(0))).collect();
    }

    /// Notes that the member has the entries before `next`, and says whether it is spare.
    pub fn note(&self, id: u64, next: u64) -> bool {
        let mut voters = self.0.lock();
        let ahead = voters.iter().filter(|&(&other, &reached)| other != id && reached >= next).count();
        voters.entry(id).and_modify(|reached| *reached = next);
        ahead * 2 > voters.len()
    }

    /// The member's stream has ended, and the log may be cut before the next begins.
    pub fn forget(&self, id: u64) {
        self.note(id, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn voters(count: u64) -> Pace {
        let pace = Pace::default();
        pace.set_voters(1..=count);
        pace
    }

    /// Which of the members are spare if they reach `next` in this order.
    fn spare(pace: &Pace, next: u64, order: &[u64]) -> Vec<u64> {
        order.iter().copied().filter(|&id| pace.note(id, next)).collect()
    }

    #[test]
    fn only_those_who_come_after_a_quorum_are_spare() {
        assert_eq!(spare(&voters(3), 1, &[1, 2, 3]), [3]);
        assert_eq!(spare(&voters(4), 1, &[1, 2, 3, 4]), [4]);
        assert_eq!(spare(&voters(5), 1, &[1, 5, 4, 3, 2]), [3, 2]);
    }

    #[test]
    fn both_standbys_are_needed_while_the_leader_s_disk_is_behind() {
        assert_eq!(spare(&voters(3), 1, &[2, 3]), [0; 0]);
    }

    #[test]
    fn a_quick_member_that_was_paused_takes_over_from_a_slow_one() {
        let pace = voters(3);
        assert_eq!(spare(&pace, 1, &[1, 2, 3]), [3]);
        assert_eq!(spare(&pace, 2, &[1, 2]), [0; 0]);
        assert_eq!(spare(&pace, 3, &[1, 3, 2]), [2]);
    }

    #[test]
    fn neither_a_learner_nor_a_member_whose_stream_has_ended_makes_another_spare() {
        let pace = voters(3);
        assert_eq!(spare(&pace, 1, &[1, 9, 2]), [0; 0]);
        pace.forget(2);
        assert_eq!(spare(&pace, 1, &[3]), [0; 0]);
    }
}
