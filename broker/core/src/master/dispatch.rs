//! Decides which consumer gets which message.
//!
//! The first ready message that any consumer with room wants goes to the exclusive consumer if there is one, else
//! to the owner of its group, else to the consumer of highest priority that has waited longest. A message that starts
//! a group prefers, within that priority, whoever owns the fewest. One whose owner has no room stays ready.

use std::cmp::Reverse;

use super::Master;
use super::class::{Member, Next};
use super::consumer::{ConsumerKey, NUDGE_PAUSE_MIN};
use super::queue::Queue;
use super::timers::Timer;
use crate::Effect;
use crate::command::{Delivery, Event};
use crate::entry::{Entry, QueueId};

/// How many messages one queue deals with before the others get a turn.
pub(super) const SLICE: usize = 1024;

struct Choice {
    entry: Entry,
    class: usize,
    member: Member,
}

impl Master {
    pub(super) fn wake(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.awake) else { return };
        queue.awake = true;
        // A client must hear of a temporary destination before it gets a message that names it.
        if queue.destination.is_advisory() { self.awake.push_front(id) } else { self.awake.push_back(id) }
    }

    pub(super) fn dispatch_awake(&mut self) {
        for _ in 0..self.awake.len() {
            let Some(id) = self.awake.pop_front() else { break };
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            (queue.awake, queue.awaits_mark) = (false, false);
            if (0..SLICE).all(|_| self.dispatch_one(id) || self.drop_oldest(id) || self.drop_head(id)) {
                self.wake(id);
            } else {
                self.end_offers(id);
            }
            self.serve_browsers(id);
        }
    }

    /// Whether it got anywhere.
    fn dispatch_one(&mut self, id: QueueId) -> bool {
        let Some(Choice { entry, class, member }) = self.choose(id) else { return false };
        if entry.is_expired(self.now) && !self.queues[&id].is_first_offer(&entry, self.now) {
            return self.try_expire(id, entry);
        }
        if self.withhold_from_bridge(id, class, &entry) {
            return true;
        }
        let Some(queue) = self.queues.get_mut(&id).filter(|queue| !queue.lacks_number_for(&entry)) else {
            return false;
        };
        // A transfer is logged before it is sent, which does all that a mark would.
        let needs_mark = queue.classes[class].bound_for.is_none();
        let owner = queue.groups.owner(&entry).filter(|_| queue.exclusives.is_empty());
        // A bridge may not have what was forwarded for others, though it owns the group.
        let passed_over =
            entry.is_forwarded() && owner.is_some_and(|key| self.consumers[&key].proxy.is_some());
        let key = owner.filter(|_| !passed_over).unwrap_or(member.key);
        let Some(place) = queue.classes[class].members.iter().position(|member| member.key == key) else {
            queue.classes[class].pass(entry.position);
            queue.groups.left_to_owner = true;
            return true;
        };
        if !self.consumers[&key].has_credit() || self.consumers[&key].is_choked(queue) {
            queue.choked |= self.consumers[&key].proxy.is_some();
            queue.classes[class].pass(entry.position);
            queue.classes[class].overtaken.entry(key).or_default().insert(entry.position);
            queue.groups.left_to_owner = true;
            return true;
        }
        if needs_mark && !self.clear_for_delivery(id, entry.position) {
            return false;
        }

        let Some(queue) = self.queues.get_mut(&id) else { return false };
        let class = &mut queue.classes[class];
        class.pass(entry.position);
        queue.deliveries += 1;
        queue.turns += 1;
        queue.last_served = Some(key);
        if let Some(member) = class.members.remove(place) {
            class.join(Member { turn: queue.turns, ..member });
        }
        queue.stock.hold(&entry);
        // A consumer here takes the group over from a bridge; another bridge does not.
        let assigns = !passed_over || needs_mark;
        let starts_group =
            assigns && queue.groups.assign(&entry, key, queue.stock.view(self.durable.queue(id)));
        if assigns && (passed_over || entry.closes_group()) {
            queue.reconsider_groups();
        }
        self.deliver(key, id, entry, starts_group);
        true
    }

    /// Whether another exclusive consumer has come first while the one that was served last still holds messages.
    fn is_handing_over(&self, id: QueueId) -> bool {
        let Some(queue) = self.queues.get(&id) else { return false };
        let mut outranked = queue.exclusives.iter().skip(1).map(|member| member.key);
        outranked.find(|&key| Some(key) == queue.last_served).is_some_and(|last| {
            self.consumers[&last].unsettled.places().any(|(queue, _)| queue == id)
                || self.transactions.values().any(|transaction| transaction.holds(last, id))
        })
    }

    /// Some consumer holds less than it did.
    pub(super) fn review_handovers(&mut self) {
        while let Some(id) = self.handovers.pop() {
            self.wake(id);
        }
    }

    fn choose(&mut self, id: QueueId) -> Option<Choice> {
        if self.is_handing_over(id) {
            self.handovers.extend((!self.handovers.contains(&id)).then_some(id));
            return None;
        }
        let queue = self.queues.get_mut(&id).filter(|queue| !queue.paused)?;
        let exclusive = queue.exclusives.first().map(|member| member.key);
        let (mut choices, mut scans, mut choked) = (Vec::new(), Vec::new(), false);
        for class in 0..queue.classes.len() {
            let mut has_room = |queue: &Queue, member: &Member| {
                let consumer = &self.consumers[&member.key];
                exclusive.is_none_or(|only| only == member.key) && consumer.has_credit() && {
                    let waits = consumer.is_choked(queue);
                    choked |= waits;
                    !waits
                }
            };
            let Some(&member) = queue.classes[class].members.iter().find(|it| has_room(queue, it)) else {
                continue;
            };
            let view = queue.stock.view(self.durable.queue(id));
            match queue.classes[class].peek(id, view) {
                Next::Entry(entry) if entry.group().is_some() && queue.groups.owner(&entry).is_none() => {
                    let members = queue.classes[class].members.iter().filter(|it| has_room(queue, it));
                    choices.extend(members.map(|&member| Choice { entry, class, member }));
                }
                Next::Entry(entry) => choices.push(Choice { entry, class, member }),
                Next::Nothing => {}
                Next::Scan(job) => {
                    scans.push(job);
                    continue;
                }
                Next::Wait => continue,
            }
            for (owner, entry) in queue.classes[class].first_overtaken(view) {
                let member =
                    queue.classes[class].members.iter().find(|it| it.key == owner && has_room(queue, it));
                choices.extend(member.map(|&member| Choice { entry, class, member }));
            }
        }
        queue.choked |= choked;
        let best = choices.into_iter().min_by_key(|Choice { entry, member, .. }| {
            let groups = entry.group().map(|_| queue.groups.owned_by(member.key));
            (entry.position, Reverse(member.priority), groups, member.turn)
        });
        scans.into_iter().for_each(|job| self.start_job(job));
        best
    }

    /// The queue has less on its way than it had.
    pub(super) fn unchoke(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id).filter(|queue| queue.choked) else { return };
        queue.choked = false;
        self.wake(id);
    }

    pub(super) fn deliver(&mut self, key: ConsumerKey, id: QueueId, entry: Entry, starts_group: bool) {
        let ticket = self.present_ticket(key, id, &entry);
        let (Some(consumer), Some(queue)) = (self.consumers.get_mut(&key), self.queues.get(&id)) else {
            return;
        };
        if consumer.proxy.is_some() {
            return self.tie(key, id, entry);
        }
        consumer.unsettled.push(id, entry.position);
        if consumer.is_capped() && !std::mem::replace(&mut consumer.nudging, true) {
            self.timers.set(self.now + NUDGE_PAUSE_MIN, Timer::Nudge(key, NUDGE_PAUSE_MIN));
        }
        self.timers.cancel(consumer.pull.take(), Timer::EndPull(key));
        let delivery = Delivery {
            consumer: key.1,
            sequence: entry.sequence(),
            message: entry.locator(),
            queue: queue.filter.is_none().then(|| queue.destination.clone()),
            redeliveries: queue.stock.view(self.durable.queue(id)).redeliveries(&entry),
            failures: entry.failures.into(),
            starts_group,
            transfer: None,
            ticket,
        };
        self.effects.push(Effect::Tell(key.0, Event::Delivery(delivery)));
        self.count_in_window(key);
    }
}
