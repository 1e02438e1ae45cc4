//! Consumers of queues that must exist, single gets, and a window that the consumers of one lane share.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::command::{ConnectionId, ConsumerId, LaneId, Subscription};
use crate::master::consumer::{Consumer, ConsumerKey};
use crate::master::{Master, Waiter};
use crate::topology::QueueSummary;
use crate::{Destination, Refusal};

/// What a consumer has that came by [`Consume`](crate::command::Command::Consume).
pub(in crate::master) struct Seat {
    lane: LaneId,
    /// Its lane's window is full.
    pub throttled: bool,
    /// When it was last served, in its window's count of deliveries.
    turn: u64,
}

#[derive(Default)]
pub(super) struct Window {
    consumers: BTreeSet<ConsumerId>,
    /// How many messages they may hold together; 0 for any number.
    limit: u32,
    full: bool,
    deliveries: u64,
}

impl Master {
    pub(in crate::master) fn consume_from(
        &mut self,
        key: ConsumerKey,
        lane: LaneId,
        subscription: Subscription,
    ) -> Result<QueueSummary, Refusal> {
        let name = subscription.destination.clone();
        let id = self.existing_queue(key.0, &name.name)?;
        if self.consumers.contains_key(&key) {
            return Ok(self.summary(id));
        }
        self.check_per_connection("consumers", self.connection(key.0).consumers.len())?;
        let clashes = |other| {
            let other: &Consumer = &self.consumers[&other];
            subscription.exclusive || (other.seat.is_some() && other.subscription.exclusive)
        };
        // An exclusive consumer is the first, as it came to a queue that had none.
        let first = self.queues[&id].exclusives.first().map(|member| member.key);
        if first.into_iter().chain(self.subscribed_to(id).next()).any(clashes) {
            return Err(Refusal::Forbidden(format!("queue '{}' in vhost '/' in exclusive use", name.name)));
        }
        // Other brokers would read a wildcard or a comma as more than this queue.
        let travels = !self.queues[&id].options().is_some_and(|options| options.exclusive)
            && !name.is_pattern()
            && name.parts().is_ok_and(|parts| parts == [name.clone()]);
        let window = self.topology.windows.entry((key.0, lane)).or_default();
        window.consumers.insert(key.1);
        let mut consumer = Consumer::new(subscription, vec![name], None);
        consumer.seat = Some(Seat { lane, throttled: window.full, turn: 0 });
        self.admit_consumer(key, consumer, vec![id], travels);
        Ok(self.summary(id))
    }

    pub(in crate::master) fn get(&mut self, key: ConsumerKey, name: &str) -> Result<QueueSummary, Refusal> {
        let id = self.existing_queue(key.0, name)?;
        if !self.consumers.contains_key(&key) {
            self.check_per_connection("consumers", self.connection(key.0).consumers.len())?;
            let subscription = Subscription { destination: Destination::queue(name), ..Default::default() };
            self.consumers.insert(key, Consumer::new(subscription, Vec::new(), None));
            self.connection_mut(key.0).consumers.insert(key.1);
        }
        self.retire_consumer(key);
        self.attach(key, id);
        self.pull(key, Some(Duration::ZERO));
        self.urgently(Waiter::ConsumerAdded(key));
        self.renew_lease(id);
        Ok(self.summary(id))
    }

    pub(in crate::master) fn limit_lane(&mut self, from: ConnectionId, lane: LaneId, limit: u32) {
        self.topology.windows.entry((from, lane)).or_default().limit = limit;
        self.review_window(from, lane);
    }

    /// The consumer has been given a message.
    pub(in crate::master) fn count_in_window(&mut self, key: ConsumerKey) {
        let Some(seat) = self.consumers.get_mut(&key).and_then(|consumer| consumer.seat.as_mut()) else {
            return;
        };
        if let Some(window) =
            self.topology.windows.get_mut(&(key.0, seat.lane)).filter(|window| window.limit != 0)
        {
            window.deliveries += 1;
            seat.turn = window.deliveries;
            self.holdings_changed(key);
        }
    }

    pub(in crate::master) fn holdings_changed(&mut self, key: ConsumerKey) {
        self.review_handovers();
        if let Some(seat) = self.consumers.get(&key).and_then(|consumer| consumer.seat.as_ref()) {
            self.review_window(key.0, seat.lane);
        }
    }

    pub(in crate::master) fn vacate(&mut self, key: ConsumerKey, seat: &Seat) {
        if let Some(window) = self.topology.windows.get_mut(&(key.0, seat.lane)) {
            window.consumers.remove(&key.1);
            self.review_window(key.0, seat.lane);
        }
    }

    fn review_window(&mut self, from: ConnectionId, lane: LaneId) {
        let Some(window) = self.topology.windows.get_mut(&(from, lane)) else { return };
        let keys = || window.consumers.iter().map(|&consumer| ConsumerKey(from, consumer));
        let held = || {
            keys().filter_map(|key| self.consumers.get(&key)).map(|one| one.unsettled.len()).sum::<usize>()
        };
        let full = window.limit != 0 && held() >= window.limit as usize;
        if full == window.full {
            if window.limit == 0 && window.consumers.is_empty() {
                self.topology.windows.remove(&(from, lane));
            }
            return;
        }
        let mut keys: Vec<_> = keys().collect();
        window.full = full;
        // Whichever queue wakes first may use up the room, so the one that has waited longest does.
        keys.sort_by_key(|key| Some(self.consumers.get(key)?.seat.as_ref()?.turn));
        for key in keys {
            self.change_credit(key, |consumer| {
                consumer.seat.iter_mut().for_each(|seat| seat.throttled = full)
            });
        }
    }
}
