//! What each held lane waits for, so that room for one thing costs nothing for the lanes that lack another.
//!
//! Lanes that lack the same go on in the order they began to wait, and only for as long as some of it is left.

use std::collections::BTreeMap;
use std::ops::Bound;

use rustc_hash::FxHashMap;

use super::key::LaneKey;
use super::parts::room::Shortage;

/// Why the first send of a lane is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub shortage: Shortage,
    /// A queue may have room for a bridge when it has none for a client.
    pub is_forwarded: bool,
}

/// A pass over the lanes that had one need when it began.
pub struct Round {
    pub need: Need,
    after: u64,
    last: u64,
    /// Sends of this size or more are passed over.
    too_large: usize,
}

impl Round {
    /// No send of this size or more can go on for now.
    pub fn rule_out(&mut self, size: usize) {
        self.too_large = self.too_large.min(size);
    }
}

#[derive(Default)]
pub struct Waitlist {
    /// By need and ticket, each with the size of its first send.
    order: BTreeMap<(Need, u64), (LaneKey, usize)>,
    places: FxHashMap<LaneKey, (Need, u64)>,
    last_ticket: u64,
}

impl Waitlist {
    /// A lane that waits for the same already keeps its place.
    pub fn enter(&mut self, lane: LaneKey, need: Need, size: usize) {
        if self.places.get(&lane).is_none_or(|place| place.0 != need) {
            self.leave(lane);
            self.last_ticket += 1;
            self.places.insert(lane, (need, self.last_ticket));
            self.order.insert((need, self.last_ticket), (lane, size));
        }
    }

    pub fn leave(&mut self, lane: LaneKey) {
        if let Some(place) = self.places.remove(&lane) {
            self.order.remove(&place);
        }
    }

    /// Lower for a lane that has waited longer.
    pub fn ticket(&self, lane: LaneKey) -> Option<u64> {
        self.places.get(&lane).map(|place| place.1)
    }

    pub fn has_any(&self, need: Need) -> bool {
        self.order.range((need, 0)..=(need, u64::MAX)).next().is_some()
    }

    pub fn round(&self, need: Need) -> Round {
        Round { need, after: 0, last: self.last_ticket, too_large: usize::MAX }
    }

    pub fn next(&self, round: &mut Round) -> Option<LaneKey> {
        let rest = (Bound::Excluded((round.need, round.after)), Bound::Included((round.need, round.last)));
        let mut lanes = self.order.range(rest).take_while(|_| round.too_large > 0);
        let (&(_, ticket), &(lane, _)) = lanes.find(|(_, (_, size))| *size < round.too_large)?;
        round.after = ticket;
        Some(lane)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::{ConnectionId, LaneId};

    #[test]
    fn a_round_takes_the_lanes_of_its_need_once_in_order_and_skips_what_cannot_fit() {
        let [index, log] =
            [Shortage::Index, Shortage::Log].map(|shortage| Need { shortage, is_forwarded: false });
        let (mut list, lane) = (Waitlist::default(), |number| (ConnectionId(number), LaneId(0)));
        for (number, need, size) in
            [(4, index, 50), (3, log, 1), (2, index, 50), (1, index, 10), (4, index, 50)]
        {
            list.enter(lane(number), need, size);
        }
        let mut round = list.round(index);
        assert_eq!(list.next(&mut round), Some(lane(4)));
        list.leave(lane(4));
        list.enter(lane(4), index, 1);
        round.rule_out(50);
        assert_eq!([list.next(&mut round), list.next(&mut round)], [Some(lane(1)), None]);
    }
}
