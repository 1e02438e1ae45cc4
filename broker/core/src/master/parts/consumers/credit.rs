//! How much a consumer may be sent, and the queues to wake when that grows.
//!
//! [`Credit::change`] is the only way to a mutable [`Window`]. It needs the queues and wakes them itself, so no change
//! can give a consumer room and leave its messages waiting.
//!
//! A *wide* consumer, such as one of a pattern, may have any number of queues. It wakes none, but asks dispatch to serve
//! it from those that had messages left when it had no room, in turn.

use std::collections::BTreeMap;
use std::ops::Deref;

use super::unsettled::Unsettled;
use crate::Timestamp;
use crate::entry::QueueId;
use crate::master::key::ConsumerKey;
use crate::master::parts::queues::Queues;

#[derive(Default)]
pub struct Window {
    /// As the client has asked for it.
    pub asked: u32,
    /// The most that policy allows.
    pub cap: u32,
    /// Whether the cap counts what the application has seen, too.
    pub cap_is_strict: bool,
    /// False until the consumer's addition has been answered, and once it is retired.
    pub active: bool,
    /// The window that it shares with the others of its lane is full.
    pub throttled: bool,
    /// When the outstanding pull ends.
    pub pull: Option<Timestamp>,
    pub unsettled: Unsettled,
    /// Another consumer waits until this one holds nothing, so every change wakes its queues.
    pub is_handing_over: bool,
}

impl Window {
    pub fn prefetch(&self) -> u32 {
        self.asked.min(self.cap)
    }

    pub fn has_room(&self) -> bool {
        let is_barred = self.throttled || (self.cap_is_strict && self.unsettled.len() >= self.cap as usize);
        self.active
            && (self.pull.is_some() || (self.unsettled.unseen() < self.prefetch() as usize && !is_barred))
    }
}

pub struct Credit {
    window: Window,
    /// Set if it is wide.
    wide: Option<ConsumerKey>,
    /// Those that it takes from, each with its place in `turns` if it has one.
    queues: BTreeMap<QueueId, Option<u64>>,
    /// The queues that wait for a wide consumer to have room.
    turns: BTreeMap<u64, QueueId>,
}

impl Deref for Credit {
    type Target = Window;

    fn deref(&self) -> &Window {
        &self.window
    }
}

impl Credit {
    /// It takes from no queue yet.
    pub fn new(window: Window) -> Self {
        Self { window, wide: None, queues: BTreeMap::new(), turns: BTreeMap::new() }
    }

    pub fn make_wide(&mut self, own: ConsumerKey) {
        self.wide = Some(own);
    }

    pub fn is_wide(&self) -> bool {
        self.wide.is_some()
    }

    pub fn change<T>(&mut self, queues: &mut Queues, change: impl FnOnce(&mut Window) -> T) -> T {
        let (had_room, was_handing_over) = (self.has_room(), self.is_handing_over);
        let result = change(&mut self.window);
        let has_gained_room = !had_room && self.has_room();
        if let Some(own) = self.wide.filter(|_| has_gained_room && !self.turns.is_empty()) {
            queues.ask_for_turns(own);
        }
        if (has_gained_room && !self.is_wide()) || (was_handing_over && self.is_handing_over) {
            for &id in self.queues.keys() {
                queues.wake(id);
            }
        }
        result
    }

    /// The queue has messages left. It gets a turn if that may be for want of room here.
    pub fn give_turn(&mut self, id: QueueId) {
        if !self.has_room()
            && let Some(place @ None) = self.queues.get_mut(&id)
        {
            let turn = self.turns.last_key_value().map_or(0, |(last, _)| last + 1);
            *place = Some(turn);
            self.turns.insert(turn, id);
        }
    }

    /// Whether some queue's turn is due.
    pub fn has_turns(&self) -> bool {
        !self.turns.is_empty() && self.has_room()
    }

    pub fn next_turn(&mut self) -> Option<QueueId> {
        let (_, id) = self.has_room().then(|| self.turns.pop_first())??;
        self.queues.insert(id, None);
        Some(id)
    }

    /// In the order they were created.
    pub fn queues(&self) -> impl ExactSizeIterator<Item = QueueId> {
        self.queues.keys().copied()
    }

    pub fn add_queue(&mut self, queues: &mut Queues, id: QueueId) {
        self.queues.insert(id, None);
        queues.wake(id);
    }

    /// Returns whether it took from that queue.
    pub fn remove_queue(&mut self, id: QueueId) -> bool {
        let Some(place) = self.queues.remove(&id) else { return false };
        place.map(|turn| self.turns.remove(&turn));
        true
    }

    pub fn take_queues(&mut self) -> Vec<QueueId> {
        self.turns.clear();
        std::mem::take(&mut self.queues).into_keys().collect()
    }

    pub fn into_unsettled(self) -> Unsettled {
        self.window.unsettled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Destination;
    use crate::command::{ConnectionId, ConsumerId};
    use crate::master::epoch::Epoch;
    use crate::master::parts::queues::Kind;

    fn with_two_queues() -> (Credit, Queues, [QueueId; 2]) {
        let (mut epoch, mut queues) = (Epoch::for_test(), Queues::default());
        let mut credit = Credit::new(Window { cap: u32::MAX, active: true, ..Window::default() });
        let ids = ["a", "b"].map(|name| {
            let id = queues.create(&mut epoch.unit(), Destination::queue(name), Kind::Plain, false);
            credit.add_queue(&mut queues, id);
            assert_eq!(queues.next_awake(), Some(id));
            id
        });
        (credit, queues, ids)
    }

    #[test]
    fn gaining_room_wakes_the_queues_and_nothing_else_wakes_them() {
        let (mut credit, mut queues, [a, b]) = with_two_queues();
        let woken_by_prefetch = |asked| {
            credit.change(&mut queues, |window| window.asked = asked);
            Vec::from_iter(std::iter::from_fn(|| queues.next_awake()))
        };
        assert_eq!([1, 2, 0, 1].map(woken_by_prefetch), [vec![a, b], vec![], vec![], vec![a, b]]);
    }

    #[test]
    fn a_wide_consumer_is_served_in_turn_by_the_queues_that_it_had_no_room_for() {
        let ((mut credit, mut queues, [a, b]), key) =
            (with_two_queues(), ConsumerKey(ConnectionId(1), ConsumerId(0)));
        credit.make_wide(key);
        for id in [b, a, b] {
            credit.give_turn(id);
        }
        assert_eq!(credit.next_turn(), None);
        credit.change(&mut queues, |window| window.asked = 1);
        assert_eq!((queues.next_awake(), queues.take_askers()), (None, vec![key]));
        assert_eq!([(); 3].map(|()| credit.next_turn()), [Some(b), Some(a), None]);
    }
}
