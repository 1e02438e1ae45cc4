//! How much a consumer may be sent, and the queues to wake when that grows.
//!
//! [`Credit::change`] is the only way to a mutable [`Window`]. It needs the queues and wakes them itself, so no change
//! can give a consumer room and leave its messages waiting.

use std::collections::VecDeque;
use std::ops::Deref;

use super::unsettled::Unsettled;
use crate::Timestamp;
use crate::entry::QueueId;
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
    /// Those that it takes from. The first is woken first.
    queues: VecDeque<QueueId>,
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
        Self { window, queues: VecDeque::new() }
    }

    pub fn change<T>(&mut self, queues: &mut Queues, change: impl FnOnce(&mut Window) -> T) -> T {
        let (had_room, was_handing_over) = (self.has_room(), self.is_handing_over);
        let result = change(&mut self.window);
        if (!had_room && self.has_room()) || (was_handing_over && self.is_handing_over) {
            // Whichever queue wakes first may use up the room, so they take turns.
            self.queues.rotate_left(self.queues.len().min(1));
            for &id in &self.queues {
                queues.wake(id);
            }
        }
        result
    }

    pub fn queues(&self) -> &VecDeque<QueueId> {
        &self.queues
    }

    pub fn add_queue(&mut self, queues: &mut Queues, id: QueueId) {
        self.queues.push_back(id);
        queues.wake(id);
    }

    /// Returns whether it took from that queue.
    pub fn remove_queue(&mut self, id: QueueId) -> bool {
        self.queues.iter().position(|&other| other == id).and_then(|at| self.queues.remove(at)).is_some()
    }

    pub fn take_queues(&mut self) -> VecDeque<QueueId> {
        std::mem::take(&mut self.queues)
    }

    pub fn into_unsettled(self) -> Unsettled {
        self.window.unsettled
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Destination;
    use crate::master::epoch::Epoch;
    use crate::master::parts::queues::Kind;

    #[test]
    fn gaining_room_wakes_the_queues_in_turn_and_nothing_else_wakes_them() {
        let (mut epoch, mut queues) = (Epoch::for_test(), Queues::default());
        let mut credit = Credit::new(Window { cap: u32::MAX, active: true, ..Window::default() });
        let [a, b] = ["a", "b"].map(|name| {
            let id = queues.create(&mut epoch.unit(), Destination::queue(name), Kind::Plain, false);
            credit.add_queue(&mut queues, id);
            id
        });
        let mut woken_by_prefetch = |asked| {
            credit.change(&mut queues, |window| window.asked = asked);
            Vec::from_iter(std::iter::from_fn(|| queues.next_awake()))
        };
        assert_eq!(woken_by_prefetch(0), [a, b], "as they were added");
        assert_eq!([1, 2, 0, 1].map(woken_by_prefetch), [vec![b, a], vec![], vec![], vec![a, b]]);
    }
}
