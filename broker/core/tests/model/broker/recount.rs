//! Counts everything afresh.

use super::Broker;
use super::connections::{Connection, Consumer};
use super::queues::Queue;
use crate::census::*;
use crate::trace::Message;

/// A copy can have two amendments, and a large message has three pieces.
const BODIES_MAX: usize = 3;
const MORE_IF_LARGE: usize = 2;

fn count<T>(items: impl Iterator<Item = T>) -> u64 {
    items.count() as u64
}

impl Broker {
    /// The core's own census only chooses among the orders that a queue may have.
    pub(super) fn recount(&self, core: &Census) -> Census {
        let listed = |queue: &Queue| {
            core.queues.iter().find(|it| it.name == queue.name).map_or(&[][..], |it| &it.messages)
        };
        let mut queues: Vec<_> = self
            .queues
            .iter()
            .filter(|queue| queue.is_durable())
            .map(|queue| recount_queue(queue, listed(queue)))
            .collect();
        queues.sort_by(|a, b| a.name.cmp(&b.name));
        Census {
            queues,
            schedules: self.schedules.iter().map(|(due, message)| (*due, message.number)).collect(),
            consumers: self.consumers.iter().map(|it| self.recount_consumer(it)).collect(),
            connections: self.connections.iter().map(|it| self.recount_connection(it)).collect(),
            broker: BrokerCensus {
                messages: count(self.queues.iter().flat_map(|queue| &queue.copies)),
                schedules: count(self.schedules.iter()),
                open_transactions: count(self.transactions.iter().filter(|it| !it.is_prepared)),
                prepared_transactions: count(self.transactions.iter().filter(|it| it.is_prepared)),
                held_sends: count(self.waiting.iter().filter(|it| it.is_send())),
                is_budget_used: self.transactions.iter().any(|it| !it.sends.is_empty()),
                duplicates_dropped: self.duplicates_dropped,
                tally: self.tally,
            },
            log: self.recount_bodies(true),
            scratch: self.recount_bodies(false),
        }
    }

    fn recount_consumer(&self, consumer: &Consumer) -> ConsumerCensus {
        ConsumerCensus {
            id: consumer.id,
            unacked: count(self.unsettled(consumer.id)),
            delivered: consumer.delivered,
            full: !consumer.is_retired && consumer.prefetch > 0 && !self.has_room(consumer),
        }
    }

    fn recount_connection(&self, &Connection { id, .. }: &Connection) -> ConnectionCensus {
        let consumers = self.consumers.iter().filter(|it| it.connection == id);
        ConnectionCensus {
            id,
            consumers: count(consumers.clone().filter(|it| !it.is_retired)),
            transactions: count(self.transactions.iter().filter(|it| it.members.contains(&id))),
            unacked: count(consumers.flat_map(|it| self.unsettled(it.id))),
            held_sends: count(self.waiting.iter().filter(|it| it.is_send() && it.from.connection == id)),
        }
    }

    fn recount_bodies(&self, logged: bool) -> Bodies {
        let copies =
            self.queues.iter().flat_map(|queue| &queue.copies).map(|copy| (copy.message, copy.is_logged));
        let sends = self.transactions.iter().flat_map(|it| it.sends.iter().copied());
        let schedules = self.schedules.iter().map(|&(_, message)| (message, true));
        let all = copies.chain(sends).chain(schedules).filter(|&(_, is_logged)| is_logged == logged);
        let messages: Vec<Message> = all.map(|(message, _)| message).collect();
        Bodies {
            messages: messages.iter().map(|message| message.number).collect(),
            count: messages.iter().map(|it| BODIES_MAX + MORE_IF_LARGE * usize::from(it.draft.large)).sum(),
        }
    }
}

/// The messages in an order of delivery that is allowed, and as close to the core's as it can be.
fn in_order(queue: &Queue, listed: &[u64]) -> Vec<u64> {
    let number = |c: usize| queue.copies[c].message.number;
    let (mut left, mut order) = (Vec::from_iter(0..queue.copies.len()), Vec::new());
    while !left.is_empty() {
        let may_be_next = |&at: &usize| !left.iter().any(|&other| queue.precedes(other, left[at]));
        let as_listed = (0..left.len()).filter(|&at| listed.get(order.len()) == Some(&number(left[at])));
        let next = as_listed.chain(0..left.len()).find(may_be_next).expect("nothing precedes itself");
        order.push(number(left.remove(next)));
    }
    order
}

fn recount_queue(queue: &Queue, listed: &[u64]) -> QueueCensus {
    let copies = &queue.copies;
    QueueCensus {
        name: queue.name.clone(),
        messages: in_order(queue, listed),
        ready: count(queue.ready()),
        in_flight: count(copies.iter()) - count(queue.ready()),
        dead_letters: count(copies.iter().filter(|copy| copy.is_dead_letter)),
        consumers: count(queue.members.iter()),
        deliveries: queue.deliveries,
        tally: queue.tally,
    }
}
