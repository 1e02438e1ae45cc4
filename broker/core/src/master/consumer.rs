//! Consumers: how they come and go, and how much each may be sent.

use std::collections::VecDeque;
use std::time::Duration;

use super::class::{Class, ClassId, Member};
use super::cursor::Cursor;
use super::network::Proxy;
use super::queue::Queue;
use super::timers::Timer;
use super::topology::Seat;
use super::unsettled::Unsettled;
use super::{Master, Waiter};
use crate::command::{ConnectionId, ConsumerId, Event, Seen, Span, Subscription};
use crate::entry::QueueId;
use crate::selector::Selector;
use crate::{Destination, Effect, Refusal, Sequence, Timestamp};

/// How long a pull outstays its time while its queues are still being searched.
const PULL_EXTENSION: Duration = Duration::from_millis(2);
pub(super) const NUDGE_PAUSE_MIN: Duration = Duration::from_millis(20);
const NUDGE_PAUSE_MAX: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct ConsumerKey(pub ConnectionId, pub ConsumerId);

pub(super) struct Consumer {
    pub subscription: Subscription,
    pub parts: Vec<Destination>,
    pub selector: Option<Selector>,
    /// A browser leaves each queue once it has seen it all.
    pub queues: VecDeque<QueueId>,
    /// As the client has asked for it.
    prefetch: u32,
    prefetch_max: u32,
    /// A timer will look at whether it is stuck at its cap.
    pub nudging: bool,
    /// False until its addition has been answered.
    pub active: bool,
    /// When the outstanding pull ends.
    pub pull: Option<Timestamp>,
    pub unsettled: Unsettled,
    added: Sequence,
    /// Set where it stands for another broker's consumers.
    pub proxy: Option<Proxy>,
    pub seat: Option<Seat>,
    /// It is a client's, has not been retired, and does more than get single messages.
    pub announced: bool,
    /// The ids under which the network knows of it.
    interests: Vec<u64>,
}

/// What is left to do for a consumer that has been taken off its queues.
#[derive(Default)]
struct Departure {
    queues: VecDeque<QueueId>,
    was_subscribed: bool,
}

impl Consumer {
    /// One that is not active and has no credit yet.
    pub fn new(subscription: Subscription, parts: Vec<Destination>, selector: Option<Selector>) -> Self {
        Self {
            subscription,
            parts,
            selector,
            queues: VecDeque::new(),
            prefetch: 0,
            prefetch_max: u32::MAX,
            nudging: false,
            active: false,
            pull: None,
            unsettled: Unsettled::default(),
            added: Sequence(0),
            proxy: None,
            seat: None,
            announced: false,
            interests: Vec::new(),
        }
    }

    /// As far as policy allows it.
    pub fn prefetch(&self) -> u32 {
        self.prefetch.min(self.prefetch_max)
    }

    /// Whether its own window has room. A proxy has none but those of its queues.
    pub fn has_credit(&self) -> bool {
        let prefetch = self.prefetch() as usize;
        // What a seated consumer has seen still counts against the policy's cap.
        let is_barred = |seat: &Seat| seat.throttled || self.unsettled.len() >= self.prefetch_max as usize;
        let has_room = self.unsettled.unseen() < prefetch && !self.seat.as_ref().is_some_and(is_barred);
        self.proxy.is_some() || (self.active && (self.pull.is_some() || has_room))
    }

    /// Whether it is a proxy, and the queue has as much on its way there as it may.
    pub fn is_choked(&self, queue: &Queue) -> bool {
        self.proxy.as_ref().is_some_and(|proxy| !proxy.has_credit(&queue.forwarding.tied))
    }

    pub fn is_capped(&self) -> bool {
        self.prefetch > self.prefetch_max && self.seat.is_none()
    }

    /// What it adds to a queue's window.
    fn window(&self) -> u64 {
        let delivers = !self.subscription.browser && self.proxy.is_none();
        if delivers { self.prefetch().max(1).into() } else { 0 }
    }

    /// The queue names and patterns for which it is attached to queues that are made later.
    fn watches(&self) -> impl Iterator<Item = &Destination> {
        let watches =
            |part: &&Destination| (part.is_pattern() && self.seat.is_none()) || self.proxy.is_some();
        self.parts.iter().filter(|part| part.kind.is_queue() && !self.subscription.browser).filter(watches)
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
        let selector = text.map(Selector::parse).transpose()?;
        let queues = self.queues_to_consume(key.0, &subscription, &parts, selector.as_ref())?;
        self.admit_consumer(key, Consumer::new(subscription, parts, selector), queues, true);
        Ok(())
    }

    /// Adds a consumer that has passed its checks. Other brokers hear of it if it `travels`.
    pub(super) fn admit_consumer(
        &mut self,
        key: ConsumerKey,
        consumer: Consumer,
        queues: Vec<QueueId>,
        travels: bool,
    ) {
        let Consumer { subscription, parts, selector, .. } = &consumer;
        let prefetch_max = self.prefetch_cap(parts);
        let wanted = if travels { parts.as_slice() } else { &[] };
        let interests = self.add_consumer_interests(key.0, subscription, wanted, selector.as_ref());
        let prefetch = subscription.prefetch;
        self.install_consumer(key, Consumer { prefetch_max, interests, announced: true, ..consumer }, queues);
        self.connection_mut(key.0).consumers.insert(key.1);
        self.set_prefetch(key, prefetch);
        self.replay_advisories(key);
        self.advise_consumer(key, false);
        // The reply, if one is wanted, is queued behind this; but dispatch runs only after both.
        self.urgently(Waiter::ConsumerAdded(key));
    }

    fn prefetch_cap(&self, parts: &[Destination]) -> u32 {
        let caps = parts.iter().map(|part| self.settings.policy_for(part).max_prefetch);
        caps.filter(|_| !parts.iter().all(Destination::is_advisory)).min().unwrap_or(u32::MAX)
    }

    /// The policies have changed.
    pub(super) fn apply_prefetch_caps(&mut self) {
        let announced = self.consumers.iter().filter(|(_, consumer)| consumer.announced);
        let caps = announced.map(|(&key, it)| (key, it.prefetch_max, self.prefetch_cap(&it.parts)));
        for (key, _, cap) in Vec::from_iter(caps.filter(|(_, old, new)| old != new)) {
            self.resize_window(key, |consumer| consumer.prefetch_max = cap);
        }
    }

    pub(super) fn install_consumer(&mut self, key: ConsumerKey, consumer: Consumer, queues: Vec<QueueId>) {
        consumer.watches().for_each(|part| self.routes.queue_watchers.insert(&part.name, key));
        let added = self.allocate(1);
        self.consumers.insert(key, Consumer { added, ..consumer });
        queues.into_iter().for_each(|queue| self.attach(key, queue));
    }

    /// Attaches those that have been waiting for a queue of this name.
    pub(super) fn attach_watchers(&mut self, id: QueueId, name: &Destination) {
        for key in self.routes.queue_watchers.matching(&name.name) {
            if self.consumers[&key].watches().any(|part| part.matches(name)) {
                self.attach(key, id);
            }
        }
    }

    pub(super) fn attach(&mut self, key: ConsumerKey, id: QueueId) {
        if !self.can_take_from(key.0, id) {
            return;
        }
        let class = ClassId(self.allocate(1));
        let (Some(consumer), Some(queue)) = (self.consumers.get_mut(&key), self.queues.get_mut(&id)) else {
            return;
        };
        if queue.is_closed_to(key.0) || (consumer.proxy.is_some() && !self.network.may_drain(key.0, queue)) {
            return;
        }
        queue.turns += 1;
        let member = Member {
            key,
            priority: consumer.subscription.priority,
            added: consumer.added,
            turn: queue.turns,
        };
        // A subscription's selector has done its work on the way in.
        let selector = consumer.selector.clone().filter(|_| queue.filter.is_none());
        if consumer.subscription.browser {
            let mut browser = Class::new(class, selector, None, Cursor::browsing(class.0));
            browser.join(member);
            queue.browsers.push(browser);
        } else {
            let bound_for = consumer.proxy.as_ref().map(Proxy::addressee);
            let takes_turns =
                consumer.announced && queue.options().is_some_and(|options| options.single_active_consumer);
            let class = Class::new(class, selector, bound_for, Cursor::default());
            queue.attach(member, class, consumer.subscription.exclusive || takes_turns);
        }
        queue.window += consumer.window();
        consumer.queues.push_back(id);
        if consumer.has_credit() {
            self.wake(id);
        }
    }

    /// Takes the consumer off one of its queues. It keeps what it holds from there, unless the queue `is_ending`.
    pub(super) fn detach_from(&mut self, key: ConsumerKey, id: QueueId, is_ending: bool) {
        let (Some(consumer), Some(queue)) = (self.consumers.get_mut(&key), self.queues.get_mut(&id)) else {
            return;
        };
        let Some(index) = consumer.queues.iter().position(|&other| other == id) else { return };
        consumer.queues.remove(index);
        queue.detach(key);
        queue.window -= consumer.window();
        for (_, position) in
            Vec::from_iter(consumer.unsettled.places().filter(|held| is_ending && held.0 == id))
        {
            self.change_credit(key, |consumer| consumer.unsettled.take(Span::One(position.sequence())));
        }
    }

    /// For a consumer whose topics come and go. With none, nobody hears of it.
    pub(super) fn rename_consumer(
        &mut self,
        key: ConsumerKey,
        destination: Destination,
        parts: Vec<Destination>,
    ) {
        self.advise_consumer(key, true);
        let prefetch_max = self.prefetch_cap(&parts);
        self.resize_window(key, |consumer| {
            (consumer.announced, consumer.prefetch_max) = (!parts.is_empty(), prefetch_max);
            (consumer.subscription.destination, consumer.parts) = (destination, parts);
        });
        self.advise_consumer(key, false);
    }

    pub(super) fn activate(&mut self, key: ConsumerKey) {
        self.change_credit(key, |consumer| consumer.active = true);
        self.end_browse_if_done(key);
    }

    pub(super) fn remove_consumer(&mut self, key: ConsumerKey, seen: Seen) {
        let departure = self.detach(key);
        let Some(consumer) = self.consumers.remove(&key) else { return };
        self.connection_mut(key.0).consumers.remove(&key.1);
        consumer.seat.iter().for_each(|seat| self.vacate(key, seat));
        if !consumer.subscription.browser {
            self.take_back(consumer.unsettled, seen);
        }
        self.see_off(departure);
    }

    pub(super) fn retire_consumer(&mut self, key: ConsumerKey) {
        let departure = self.detach(key);
        self.see_off(departure);
    }

    /// Takes the consumer off its queues. It keeps what it has been delivered.
    fn detach(&mut self, key: ConsumerKey) -> Departure {
        self.advise_consumer(key, true);
        let Some(consumer) = self.consumers.get_mut(&key) else { return Departure::default() };
        consumer.active = false;
        self.timers.cancel(consumer.pull.take(), Timer::EndPull(key));
        consumer.watches().for_each(|part| self.routes.queue_watchers.remove(&part.name, key));
        let departure = Departure {
            queues: std::mem::take(&mut consumer.queues),
            was_subscribed: std::mem::take(&mut consumer.announced) && !consumer.subscription.browser,
        };
        let (window, now) = (consumer.window(), self.now);
        std::mem::take(&mut consumer.interests).into_iter().for_each(|id| self.withdraw_own_interest(id));
        for &id in &departure.queues {
            self.with_queue(id, |queue| {
                queue.detach(key);
                queue.window -= window;
                queue.last_used = now;
            });
            if self.queues.get(&id).is_some_and(Queue::is_fleeting_subscription) {
                self.delete_queue(id);
            }
        }
        departure
    }

    fn see_off(&mut self, Departure { queues, was_subscribed }: Departure) {
        for id in queues {
            self.clear_marks_if_unattended(id);
            self.consumer_left(id);
            self.wake(id);
            if was_subscribed {
                self.subscriber_left(id);
            }
        }
    }

    pub(super) fn set_prefetch(&mut self, key: ConsumerKey, prefetch: u32) {
        self.resize_window(key, |consumer| consumer.prefetch = prefetch);
    }

    fn resize_window(&mut self, key: ConsumerKey, change: impl FnOnce(&mut Consumer)) {
        let Some(window_before) = self.consumers.get(&key).map(Consumer::window) else { return };
        self.change_credit(key, change);
        self.tell_cap(key);
        let consumer = &self.consumers[&key];
        for id in &consumer.queues {
            if let Some(queue) = self.queues.get_mut(id) {
                queue.window = queue.window - window_before + consumer.window();
            }
        }
    }

    fn tell_cap(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.consumers.get(&key).filter(|consumer| consumer.is_capped()) {
            self.effects.push(Effect::Tell(
                key.0,
                Event::PrefetchCapped { consumer: key.1, prefetch: consumer.prefetch_max },
            ));
        }
    }

    /// A client may sit on its acknowledgements until it has a share of the prefetch that it asked for.
    pub(super) fn nudge(&mut self, key: ConsumerKey, pause: Duration) {
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        consumer.nudging = !consumer.has_credit();
        if consumer.nudging {
            let progressed = consumer.unsettled.has_grown();
            let pause = if progressed { NUDGE_PAUSE_MIN } else { (2 * pause).min(NUDGE_PAUSE_MAX) };
            self.timers.set(self.now + pause, Timer::Nudge(key, pause));
            self.tell_cap(key);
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
            // A client that asked for a prefetch keeps its own time.
            self.effects
                .extend((consumer.prefetch == 0).then_some(Effect::Tell(key.0, Event::Nothing(key.1))));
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
        }
        Some(result)
    }
}
