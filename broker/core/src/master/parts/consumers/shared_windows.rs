//! The limit on what the consumers of one lane hold together.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::command::{ConnectionId, ConsumerId, LaneId};

#[derive(Default)]
pub struct SharedWindow {
    /// Each with when it was last served, in this window's count of deliveries.
    consumers: BTreeMap<ConsumerId, u64>,
    /// 0 for none.
    pub limit: u32,
    held: usize,
    deliveries: u64,
}

impl SharedWindow {
    pub fn is_full(&self) -> bool {
        self.limit != 0 && self.held >= self.limit as usize
    }

    pub fn join(&mut self, consumer: ConsumerId) {
        self.consumers.insert(consumer, 0);
    }

    pub fn leave(&mut self, consumer: ConsumerId, held: usize) {
        self.consumers.remove(&consumer);
        self.held -= held;
    }

    /// The consumer held `before` messages, and holds `after`.
    pub fn recount(&mut self, consumer: ConsumerId, before: usize, after: usize) {
        self.held = self.held + after - before;
        if after > before && self.limit != 0 {
            self.deliveries += 1;
            self.consumers.insert(consumer, self.deliveries);
        }
    }
}

/// Only lanes that have a consumer or a limit.
#[derive(Default)]
pub struct SharedWindows(FxHashMap<ConnectionId, FxHashMap<LaneId, SharedWindow>>);

impl SharedWindows {
    pub fn is_full(&self, connection: ConnectionId, lane: LaneId) -> bool {
        self.0.get(&connection).and_then(|lanes| lanes.get(&lane)).is_some_and(SharedWindow::is_full)
    }

    /// If the change fills the window or gives it room again, returns its consumers. Whichever is woken first may use up
    /// the room, so the one that has waited longest comes first.
    pub fn change(
        &mut self,
        connection: ConnectionId,
        lane: LaneId,
        change: impl FnOnce(&mut SharedWindow),
    ) -> Vec<ConsumerId> {
        let lanes = self.0.entry(connection).or_default();
        let window = lanes.entry(lane).or_default();
        let was_full = window.is_full();
        change(window);
        let mut affected = Vec::new();
        if window.is_full() != was_full {
            affected.extend(window.consumers.keys());
            affected.sort_by_key(|consumer| window.consumers[consumer]);
        }
        if window.limit == 0 && window.consumers.is_empty() {
            lanes.remove(&lane);
        }
        affected
    }

    pub fn remove_connection(&mut self, connection: ConnectionId) {
        self.0.remove(&connection);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filling_and_freeing_name_the_consumers_with_the_longest_wait_first() {
        let (mut windows, [a, b]) = (SharedWindows::default(), [1, 2].map(ConsumerId));
        let mut change =
            |change: &dyn Fn(&mut SharedWindow)| windows.change(ConnectionId(1), LaneId(0), change);
        change(&|window| window.limit = 2);
        change(&|window| window.join(a));
        change(&|window| window.join(b));
        assert_eq!(change(&|window| window.recount(b, 0, 1)), []);
        assert_eq!(change(&|window| window.recount(a, 0, 1)), [b, a]);
        assert_eq!(change(&|window| window.leave(b, 1)), [a]);
    }
}
