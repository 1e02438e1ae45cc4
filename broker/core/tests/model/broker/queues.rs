//! Queues and subscriptions, the copies of messages in them, their order and their declarations.

use std::cmp::Ordering;

use ferrymq_core::Sequence;
use ferrymq_core::command::ConsumerId;
use ferrymq_core::settings::WhenFull;
use ferrymq_core::topology::Overflow;

use super::{Asker, Broker};
use crate::census::Tally;
use crate::program::{Arguments, Policy};
use crate::situations::Situation::*;
use crate::trace::{Answer, Message, Name};

#[derive(Clone, Hash)]
pub struct Queue {
    pub name: Name,
    pub policy: Policy,
    /// The kind of message that a subscription takes.
    pub selector: Option<u8>,
    pub arguments: Option<Arguments>,
    /// To the fan-out exchange.
    pub is_bound: bool,
    /// By arrival, then by producer, then in the order they came.
    pub copies: Vec<Stored>,
    /// Its consumers, each with when it joined or was last served.
    pub members: Vec<(ConsumerId, u64)>,
    /// Each with its owner.
    pub groups: Vec<(u8, ConsumerId)>,
    pub last_served: Option<ConsumerId>,
    /// It has had a consumer under this master.
    pub was_attended: bool,
    pub deliveries: u64,
    pub tally: Tally,
}

#[derive(Clone, Hash)]
pub struct Stored {
    pub message: Message,
    pub state: State,
    /// How often the core had come to rest before it came.
    pub arrival: u64,
    /// It has come since the last rest, so it may not be durable yet, and the core may be withholding it.
    pub is_fresh: bool,
    /// Its body is in the log, not in scratch.
    pub is_logged: bool,
    pub is_dead_letter: bool,
    /// The first tick at which it has expired.
    pub expires: Option<u64>,
    pub failures: u32,
    /// Whether it counts as redelivered even without failures. `None` where the core may say either.
    pub flagged: Option<bool>,
    /// The core's name for it, once a delivery has shown that.
    pub sequence: Option<Sequence>,
}

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum State {
    Ready,
    /// Delivered at the clock `since`. A transaction that has acknowledged it keeps it even if the consumer goes.
    Out {
        consumer: ConsumerId,
        since: u64,
        acknowledged_in: Option<u64>,
    },
    Resting {
        until: u64,
    },
    /// On its way to a dead-letter exchange.
    Dying {
        expired: bool,
    },
}

impl Queue {
    pub fn is_durable(&self) -> bool {
        !matches!(self.name, Name::Subscriber(_))
    }

    pub fn ready(&self) -> impl Iterator<Item = usize> {
        (0..self.copies.len()).filter(|&c| self.copies[c].state == State::Ready)
    }

    /// Of the copies that came between the same two rests, only those of one producer have a promised order.
    pub fn is_older(&self, one: usize, other: usize) -> bool {
        let (a, b) = (&self.copies[one], &self.copies[other]);
        let has_same_producer = a.message.producer.is_some() && a.message.producer == b.message.producer;
        one < other && (a.arrival < b.arrival || has_same_producer)
    }

    pub fn priority(&self, c: usize) -> u8 {
        if self.policy.prioritized { self.copies[c].message.draft.priority } else { 0 }
    }

    /// Whether one must go before the other. A later message of higher priority need not while it may not be durable.
    pub fn precedes(&self, one: usize, other: usize) -> bool {
        match self.priority(one).cmp(&self.priority(other)) {
            Ordering::Less => false,
            Ordering::Equal => self.is_older(one, other),
            Ordering::Greater => self.is_older(one, other) || !self.copies[one].is_fresh,
        }
    }

    /// The declared length at which it refuses sends.
    pub fn rejects_at(&self) -> Option<usize> {
        self.arguments.filter(|arguments| arguments.overflow != Overflow::DropHead)?.max_length
    }

    pub fn blocks(&self) -> bool {
        matches!(self.policy.limit, Some((max, WhenFull::Block)) if self.copies.len() >= max)
    }

    pub fn refuses_when_full(&self) -> bool {
        self.rejects_at().is_some() || matches!(self.policy.limit, Some((_, WhenFull::Refuse)))
    }
}

impl Broker {
    pub(super) fn create(&mut self, name: Name, selector: Option<u8>) -> usize {
        let has_policy = !matches!(&name, Name::Queue(name) if !name.starts_with("q."));
        self.queues.push(Queue {
            policy: if has_policy { self.policy } else { Policy::default() },
            name,
            selector,
            arguments: None,
            is_bound: false,
            copies: Vec::new(),
            members: Vec::new(),
            groups: Vec::new(),
            last_served: None,
            was_attended: false,
            deliveries: 0,
            tally: Tally::default(),
        });
        self.queues.len() - 1
    }

    /// A queue is made on first use, and those who consume a pattern that covers it join it.
    pub(super) fn queue_named(&mut self, name: &str) -> usize {
        if let Some(q) = self.find(&Name::Queue(name.into())) {
            return q;
        }
        let q = self.create(Name::Queue(name.into()), None);
        for consumer in self.consumers.iter().filter(|it| it.is_wildcard && name.starts_with("q.")) {
            self.queues[q].members.push((consumer.id, self.clock));
            self.queues[q].was_attended = true;
            self.reached.add(WildcardJoinsLater);
        }
        q
    }

    pub(super) fn delete(&mut self, q: usize) {
        let queue = self.queues.remove(q);
        for transaction in &mut self.transactions {
            transaction.sent_to.retain(|name| *name != queue.name);
        }
    }

    pub(super) fn count(&mut self, q: usize, count: impl Fn(&mut Tally) -> &mut u64) {
        *count(&mut self.queues[q].tally) += 1;
        *count(&mut self.tally) += 1;
    }

    pub(super) fn enqueue(
        &mut self,
        q: usize,
        message: Message,
        is_logged: bool,
        expires: Option<u64>,
    ) -> &mut Stored {
        self.count(q, |tally| &mut tally.enqueued);
        let queue = &mut self.queues[q];
        let arrival = self.rests;
        // Those without a producer are sorted too, so that every order of their coming gives the same state.
        let place = |arrival, it: Message| (arrival, it.producer, it.producer.is_none().then_some(it.number));
        let at =
            queue.copies.partition_point(|copy| place(copy.arrival, copy.message) <= place(arrival, message));
        let copy = Stored {
            message,
            state: State::Ready,
            arrival,
            is_fresh: true,
            is_logged,
            is_dead_letter: false,
            expires,
            failures: 0,
            flagged: Some(false),
            sequence: None,
        };
        queue.copies.insert(at, copy);
        &mut queue.copies[at]
    }

    pub(super) fn has_expired(&self, copy: &Stored) -> bool {
        copy.expires.is_some_and(|tick| tick <= self.now)
    }

    /// The first declaration with arguments gives a queue those, unless they could discard what it holds.
    pub(super) fn declare(&mut self, from: Asker, name: &str, asked: Arguments) {
        let q = self.queue_named(name);
        let queue = &mut self.queues[q];
        let total = queue.copies.len();
        let discards = (asked.overflow == Overflow::DropHead
            && asked.max_length.is_some_and(|max| max < total))
            || (asked.expires && total > 0);
        match queue.arguments {
            Some(current) if current != asked => return self.answer(from, Answer::IllegalState),
            None if discards => {
                self.reached.add(DeclarationRefused);
                return self.answer(from, Answer::IllegalState);
            }
            None if asked != Arguments::default() => {
                queue.arguments = Some(asked);
                self.reached.add_if(total > 0, DeclaredOverBacklog);
            }
            _ => {}
        }
        self.confirm(from, Answer::Done);
    }
}
