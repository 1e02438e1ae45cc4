//! Consumers: how they come and go, and how much each may be sent.

use std::collections::VecDeque;
use std::time::Duration;

use super::class::{Class, ClassId, Member};
use super::cursor::Cursor;
use super::queue::Queue;
use super::timers::Timer;
use super::unsettled::Unsettled;
use super::{Master, Waiter};
use crate::command::{ConnectionId, ConsumerId, Event, Seen, Subscription};
use crate::entry::{Position, QueueId};
use crate::selector::Selector;
use crate::{Destination, Effect, Refusal, Timestamp};

/// How long a pull outstays its time while its queues are still being searched.
const PULL_EXTENSION: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ConsumerKey(pub ConnectionId, pub ConsumerId);

pub(super) struct Consumer {
    pub subscription: Subscription,
    pub parts: Vec<Destination>,
    selector: Option<Selector>,
    /// A browser leaves each queue once it has seen it all.
    pub queues: VecDeque<QueueId>,
    prefetch: u32,
    prefetch_max: u32,
    /// False until its addition has been answered.
    pub active: bool,
    /// When the outstanding pull ends.
    pub pull: Option<Timestamp>,
    pub unsettled: Unsettled,
    /// Messages of its groups that wait for room in its window.
    pub parked: VecDeque<Parked>,
}

#[derive(Clone, Copy)]
pub(super) struct Parked {
    pub queue: QueueId,
    pub position: Position,
    pub starts_group: bool,
}

impl Consumer {
    pub fn has_credit(&self) -> bool {
        self.active && (self.pull.is_some() || self.unsettled.unseen() < self.prefetch as usize)
    }

    /// What it adds to a queue's window.
    fn window(&self) -> u64 {
        if self.subscription.browser { 0 } else { self.prefetch.max(1).into() }
    }
}

impl Master {
    pub(super) fn add_consumer(
        &mut self,
        key: ConsumerKey,
        subscription: Subscription,
    ) -> Result<(), Refusal> {
        if self.consumers.contains_key(&key) {
            return Ok(());
        }
        self.check_per_connection("consumers", self.connection(key.0).consumers.len())?;
        let parts = subscription.destination.parts()?;
        let text = subscription.selector.as_deref().filter(|text| !text.trim().is_empty());
        let selector = text
            .map(Selector::parse)
            .transpose()
            .map_err(|error| Refusal::InvalidSelector(error.to_string()))?;
        let queues = self.queues_to_consume(key.0, &subscription, &parts, selector.as_ref())?;

        let caps = parts.iter().map(|part| self.settings.policy_for(part).max_prefetch);
        let consumer = Consumer {
            prefetch: 0,
            prefetch_max: caps
                .filter(|_| !parts.iter().all(Destination::is_advisory))
                .min()
                .unwrap_or(u32::MAX),
            selector,
            queues: VecDeque::new(),
            active: false,
            pull: None,
            unsettled: Unsettled::default(),
            parked: VecDeque::new(),
            parts: parts.clone(),
            subscription,
        };
        let (prefetch, browser) = (consumer.subscription.prefetch, consumer.subscription.browser);
        self.consumers.insert(key, consumer);
        self.connection_mut(key.0).consumers.insert(key.1);
        self.set_prefetch(key, prefetch);
        queues.into_iter().for_each(|queue| self.attach(key, queue));
        for pattern in parts.iter().filter(|part| part.kind.is_queue() && part.is_pattern() && !browser) {
            self.routes.queue_watchers.insert(&pattern.name, key);
        }
        self.replay_advisories(key);
        self.advise_consumer(key, false);
        // The reply, if one is wanted, is queued behind this; but dispatch runs only after both.
        self.urgently(Waiter::ConsumerAdded(key));
        Ok(())
    }

    pub(super) fn attach(&mut self, key: ConsumerKey, id: QueueId) {
        let class = ClassId(self.allocate(1));
        let (Some(consumer), Some(queue)) = (self.consumers.get_mut(&key), self.queues.get_mut(&id)) else {
            return;
        };
        let member = Member { key, priority: consumer.subscription.priority, turn: 0 };
        // A subscription's selector has done its work on the way in.
        let selector = consumer.selector.clone().filter(|_| queue.filter.is_none());
        if consumer.subscription.browser {
            let mut browser = Class::new(class, selector, Cursor::browsing(class.0));
            browser.join(member);
            queue.browsers.push(browser);
        } else {
            queue.attach(member, selector, consumer.subscription.exclusive, class);
        }
        queue.window += consumer.window();
        consumer.queues.push_back(id);
    }

    pub(super) fn activate(&mut self, key: ConsumerKey) {
        self.change_credit(key, |consumer| consumer.active = true);
        self.end_browse_if_done(key);
    }

    pub(super) fn remove_consumer(&mut self, key: ConsumerKey, seen: Seen) {
        self.advise_consumer(key, true);
        let Some(consumer) = self.consumers.remove(&key) else { return };
        self.connection_mut(key.0).consumers.remove(&key.1);
        self.timers.cancel(consumer.pull, Timer::EndPull(key));
        for pattern in consumer.parts.iter().filter(|part| part.kind.is_queue()) {
            self.routes.queue_watchers.remove(&pattern.name, key);
        }
        let (window, now) = (consumer.window(), self.now);
        for &id in &consumer.queues {
            self.with_queue(id, |queue| {
                queue.detach(key);
                queue.window -= window;
                queue.last_used = now;
            });
            if self.queues.get(&id).is_some_and(Queue::is_fleeting_subscription) {
                self.delete_queue(id);
            }
        }
        if !consumer.subscription.browser {
            self.take_back(consumer.unsettled, seen);
        }
        consumer.parked.into_iter().for_each(|parked| self.make_ready(parked.queue, parked.position));
        for id in consumer.queues {
            self.clear_marks_if_unattended(id);
            self.wake(id);
        }
    }

    pub(super) fn set_prefetch(&mut self, key: ConsumerKey, wanted: u32) {
        let Some(consumer) = self.consumers.get(&key) else { return };
        let (prefetch, window_before) = (wanted.min(consumer.prefetch_max), consumer.window());
        if prefetch < wanted {
            self.effects.push(Effect::Tell(key.0, Event::PrefetchCapped { consumer: key.1, prefetch }));
        }
        self.change_credit(key, |consumer| consumer.prefetch = prefetch);
        let consumer = &self.consumers[&key];
        for id in &consumer.queues {
            if let Some(queue) = self.queues.get_mut(id) {
                queue.window = queue.window - window_before + consumer.window();
            }
        }
    }

    pub(super) fn pull(&mut self, key: ConsumerKey, wait: Option<Duration>) {
        let Some(consumer) = self.consumers.get(&key) else { return };
        self.timers.cancel(consumer.pull, Timer::EndPull(key));
        // A browser is told when it has seen everything, and at no other time.
        let end = self.now + wait.filter(|_| !consumer.subscription.browser).unwrap_or(Duration::MAX);
        self.timers.set(end, Timer::EndPull(key));
        self.change_credit(key, |consumer| consumer.pull = Some(end));
    }

    pub(super) fn end_pull(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        let mut queues = consumer.queues.iter().filter_map(|id| self.queues.get(id));
        if !consumer.active || queues.any(Queue::is_searching) {
            consumer.pull = Some(self.now + PULL_EXTENSION);
            self.timers.set(self.now + PULL_EXTENSION, Timer::EndPull(key));
        } else {
            consumer.pull = None;
            self.effects.push(Effect::Tell(key.0, Event::Nothing(key.1)));
        }
    }

    /// Makes a change that may give the consumer room for more, and if it does, sees to it that more comes.
    pub(super) fn change_credit<T>(
        &mut self,
        key: ConsumerKey,
        change: impl FnOnce(&mut Consumer) -> T,
    ) -> Option<T> {
        let consumer = self.consumers.get_mut(&key)?;
        let had_credit = consumer.has_credit();
        let result = change(consumer);
        if !had_credit && consumer.has_credit() {
            // Whichever queue wakes first may use up the credit, so they take turns.
            consumer.queues.rotate_left(consumer.queues.len().min(1));
            for index in 0..consumer.queues.len() {
                self.wake(self.consumers[&key].queues[index]);
            }
            self.deliver_parked(key);
        }
        Some(result)
    }
}
