//! How connections and consumers come and go.

use std::time::Duration;

use ferrymq_core::DestinationKind;
use ferrymq_core::command::{Client, ConnectionId, ConsumerId, Seen, Subscription};

use super::settling::Held;
use super::{Asker, Broker};
use crate::program::WILDCARD;
use crate::trace::{Answer, Name};

#[derive(Clone, Hash)]
pub struct Connection {
    pub id: ConnectionId,
    /// The same after a reconnect.
    pub name: String,
    pub client_id: String,
    pub resumed: bool,
    /// The lanes that have a window, each with its size.
    pub windows: Vec<(u64, usize)>,
}

#[derive(Clone, Hash)]
pub struct Consumer {
    /// The older has the lower.
    pub id: ConsumerId,
    pub connection: ConnectionId,
    /// The lane whose window it shares.
    pub lane: Option<u64>,
    pub is_wildcard: bool,
    pub selector: Option<u8>,
    pub prefetch: u32,
    pub priority: i8,
    pub exclusive: bool,
    /// The tick at which its pull ends.
    pub pull: Option<u64>,
    /// The application has had what was delivered up to this clock.
    pub seen_through: u64,
    /// The latest of its deliveries that it has settled.
    pub last_settled: Option<Held>,
    pub delivered: u64,
    pub is_retired: bool,
    /// It has come since the last rest, so the core may not have started it yet.
    pub is_fresh: bool,
}

impl Broker {
    pub(super) fn connection(&self, id: ConnectionId) -> &Connection {
        self.connections.iter().find(|connection| connection.id == id).expect("it is open")
    }

    pub(super) fn consumer(&self, id: ConsumerId) -> Option<&Consumer> {
        self.consumers.iter().find(|consumer| consumer.id == id)
    }

    pub(super) fn change(&mut self, id: ConsumerId, change: impl FnOnce(&mut Consumer)) {
        if let Some(consumer) = self.consumers.iter_mut().find(|consumer| consumer.id == id) {
            change(consumer);
        }
    }

    pub(super) fn open(&mut self, id: ConnectionId, client: &Client) {
        if let Some(old) = self.connections.iter().find(|old| old.name == client.id).map(|old| old.id) {
            self.lose(old, Seen::Interrupted);
        }
        self.connections.push(Connection {
            id,
            name: client.id.clone(),
            client_id: client.client_id.clone().unwrap_or_default(),
            resumed: client.resumed,
            windows: Vec::new(),
        });
    }

    pub(super) fn lose(&mut self, id: ConnectionId, seen: Seen) {
        self.drop_waiting(id);
        self.end_connection(id, seen, true);
    }

    pub(super) fn end_connection(&mut self, id: ConnectionId, seen: Seen, is_lost: bool) {
        self.leave_transactions(id, is_lost);
        self.remove_consumers(id, seen);
        self.connections.retain(|connection| connection.id != id);
    }

    pub(super) fn limit_lane(&mut self, id: ConnectionId, lane: u64, limit: u32) {
        for connection in self.connections.iter_mut().filter(|connection| connection.id == id) {
            connection.windows.retain(|window| window.0 != lane);
            connection.windows.extend((limit > 0).then_some((lane, limit as usize)));
        }
    }

    pub(super) fn add_consumer(
        &mut self,
        from: Asker,
        id: ConsumerId,
        asked: &Subscription,
        lane: Option<u64>,
    ) {
        let selector =
            asked.selector.as_ref().map(|text| text.strip_prefix("kind = ").unwrap().parse().unwrap());
        let is_wildcard = *asked.destination.name == *WILDCARD;
        let queues = match asked.destination.kind {
            _ if asked.durable.is_some() => match self.durable_subscription(from.connection, selector) {
                Some(q) => vec![q],
                None => return self.answer(from, Answer::InUse),
            },
            DestinationKind::Topic => vec![self.create(Name::Subscriber(id), selector)],
            _ if is_wildcard => (0..self.queues.len())
                .filter(|&q| matches!(&self.queues[q].name, Name::Queue(name) if name.starts_with("q.")))
                .collect(),
            _ => asked.destination.name.split(',').map(|name| self.queue_named(name)).collect(),
        };
        for q in queues {
            self.queues[q].members.push((id, self.clock));
            self.queues[q].was_attended = true;
        }
        self.consumers.push(Consumer {
            id,
            connection: from.connection,
            lane,
            is_wildcard,
            selector,
            prefetch: asked.prefetch,
            priority: asked.priority,
            exclusive: asked.exclusive,
            pull: None,
            seen_through: 0,
            last_settled: None,
            delivered: 0,
            is_retired: false,
            is_fresh: true,
        });
        self.confirm(from, Answer::Done);
    }

    /// Another selector starts it afresh. `None` if it has a consumer.
    fn durable_subscription(&mut self, of: ConnectionId, selector: Option<u8>) -> Option<usize> {
        let name = Name::Durable(self.connection(of).client_id.clone());
        match self.find(&name) {
            Some(q) if !self.queues[q].members.is_empty() => return None,
            Some(q) if self.queues[q].selector == selector => return Some(q),
            Some(q) => self.delete(q),
            None => {}
        }
        Some(self.create(name, selector))
    }

    pub(super) fn unsubscribe(&mut self, from: Asker) {
        match self.find(&Name::Durable(self.connection(from.connection).client_id.clone())) {
            None => self.answer(from, Answer::InvalidDestination),
            Some(q) if !self.queues[q].members.is_empty() => self.answer(from, Answer::InUse),
            Some(q) => {
                self.delete(q);
                self.confirm(from, Answer::Done);
            }
        }
    }

    pub(super) fn pull(&mut self, id: ConsumerId, wait: Option<Duration>) {
        let end = wait.map_or(u64::MAX, |wait| self.now + u64::from(!wait.is_zero()));
        self.change(id, |consumer| consumer.pull = Some(end));
    }

    /// It leaves its queues and its groups, and keeps what it holds.
    pub(super) fn retire(&mut self, id: ConsumerId) {
        self.change(id, |consumer| consumer.is_retired = true);
        for queue in &mut self.queues {
            queue.members.retain(|member| member.0 != id);
            queue.groups.retain(|group| group.1 != id);
        }
        if let Some(q) = self.find(&Name::Subscriber(id)) {
            self.delete(q);
        }
    }

    pub(super) fn remove_consumer(&mut self, id: ConsumerId, seen: Seen) {
        self.retire(id);
        self.take_back(id, seen);
        self.consumers.retain(|consumer| consumer.id != id);
    }

    pub(super) fn remove_consumers(&mut self, of: ConnectionId, seen: Seen) {
        while let Some(consumer) = self.consumers.iter().find(|consumer| consumer.connection == of) {
            self.remove_consumer(consumer.id, seen);
        }
    }
}
