//! Tells which members the leader's confirms do not wait for.
//!
//! A member is *spare* when the leader and the voters that answered before it are a quorum. It is sent its entries a
//! few milliseconds' worth at a time, which saves it and the leader most of their calls and syncs. The first entry
//! that it has before the others ends that. Only the moment of sending depends on this, never what counts as committed.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

/// Between two requests to a spare member, and so what a confirm loses when that member is needed after all.
pub(super) const SPARE_PAUSE: Duration = Duration::from_millis(4);

/// By voter other than this node, the first index that it is not known to have.
#[derive(Default)]
pub(super) struct Pace(Mutex<BTreeMap<u64, u64>>);

impl Pace {
    pub fn set_voters(&self, others: impl Iterator<Item = u64>) {
        let mut voters = self.0.lock();
        *voters = others.map(|id| (id, voters.get(&id).copied().unwrap_or(0))).collect();
    }

    /// Notes that the member has the entries before `next`, and says whether it was spare for the one at `first`.
    pub fn note(&self, id: u64, first: u64, next: u64) -> bool {
        let mut voters = self.0.lock();
        let ahead = voters.iter().filter(|&(&other, &reached)| other != id && reached > first).count();
        voters.entry(id).and_modify(|reached| *reached = next);
        ahead * 2 >= voters.len()
    }

    /// The member's stream has ended, and the log may be cut before the next begins.
    pub fn forget(&self, id: u64) {
        self.0.lock().entry(id).and_modify(|reached| *reached = 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of the members are spare if they answer for one entry in this order.
    fn spare(pace: &Pace, index: u64, order: &[u64]) -> Vec<u64> {
        order.iter().copied().filter(|&id| pace.note(id, index, index + 1)).collect()
    }

    #[test]
    fn only_those_who_answer_after_a_quorum_are_spare() {
        let pace = Pace::default();
        pace.set_voters([2, 3].into_iter());
        assert_eq!(spare(&pace, 1, &[2, 3]), [3]);
        assert_eq!(spare(&pace, 2, &[3, 2]), [2]);

        pace.set_voters([2, 3, 4].into_iter());
        assert_eq!(spare(&pace, 3, &[2, 3, 4]), [4]);
        pace.set_voters([2, 3, 4, 5].into_iter());
        assert_eq!(spare(&pace, 4, &[5, 4, 3, 2]), [3, 2]);
    }

    #[test]
    fn neither_a_learner_nor_a_member_whose_stream_has_ended_makes_another_spare() {
        let pace = Pace::default();
        pace.set_voters([2, 3].into_iter());
        assert_eq!(spare(&pace, 1, &[9, 2]), [0; 0]);
        pace.forget(2);
        assert_eq!(spare(&pace, 1, &[3]), [0; 0]);
    }
}
