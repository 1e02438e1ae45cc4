//! Who may be given which message.

use std::cmp::Reverse;

use ferrymq_core::command::ConsumerId;

use super::connections::Consumer;
use super::queues::{Queue, State, Stored};
use super::{Broker, Verdict, ensure};
use crate::situations::Situation::*;
use crate::trace::{Delivered, Name};

impl Queue {
    fn owner(&self, copy: &Stored) -> Option<ConsumerId> {
        let (group, _) = copy.message.draft.group?;
        self.groups.iter().find(|owned| owned.0 == group).map(|owned| owned.1)
    }

    pub fn has(&self, consumer: ConsumerId) -> bool {
        self.members.iter().any(|member| member.0 == consumer)
    }
}

impl Broker {
    fn members<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Consumer> {
        self.consumers.iter().filter(|consumer| queue.has(consumer.id))
    }

    /// What the application has seen takes no room in its prefetch, but does in its lane's window.
    pub(super) fn has_room(&self, consumer: &Consumer) -> bool {
        let unseen = self.unsettled(consumer.id).filter(|held| held.since > consumer.seen_through).count();
        consumer.pull.is_some() || (unseen < consumer.prefetch as usize && !self.is_lane_full(consumer))
    }

    fn is_lane_full(&self, consumer: &Consumer) -> bool {
        let windows = &self.connection(consumer.connection).windows;
        windows.iter().find(|window| Some(window.0) == consumer.lane).is_some_and(|window| {
            let shares =
                |other: &&Consumer| other.connection == consumer.connection && other.lane == consumer.lane;
            self.consumers.iter().filter(shares).flat_map(|other| self.unsettled(other.id)).count()
                >= window.1
        })
    }

    fn exclusives<'a>(&'a self, queue: &'a Queue) -> impl Iterator<Item = &'a Consumer> {
        let all_are = queue.arguments.is_some_and(|arguments| arguments.single_active);
        self.members(queue).filter(move |consumer| consumer.exclusive || all_are)
    }

    /// Of highest priority, then the oldest.
    fn exclusive(&self, queue: &Queue) -> Option<ConsumerId> {
        self.exclusives(queue).min_by_key(|it| (Reverse(it.priority), it.id)).map(|it| it.id)
    }

    /// Another exclusive consumer has come first, while the one that was served last still holds messages.
    fn is_handing_over(&self, queue: &Queue) -> bool {
        let Some(last) = self.exclusives(queue).find(|it| Some(it.id) == queue.last_served) else {
            return false;
        };
        let holds = |copy: &Stored| matches!(copy.state, State::Out { consumer, .. } if consumer == last.id);
        self.exclusive(queue) != Some(last.id) && queue.copies.iter().any(holds)
    }

    /// Whether the copy is for this consumer, given room.
    fn is_for(&self, consumer: &Consumer, queue: &Queue, copy: &Stored) -> bool {
        copy.state == State::Ready
            && !self.has_expired(copy)
            && consumer.selector.is_none_or(|kind| kind == copy.message.draft.kind)
            && queue.has(consumer.id)
            && self.exclusive(queue).or(queue.owner(copy)).is_none_or(|only| only == consumer.id)
            && !self.is_handing_over(queue)
    }

    pub(super) fn takers<'a>(
        &'a self,
        queue: &'a Queue,
        copy: &'a Stored,
    ) -> impl Iterator<Item = &'a Consumer> {
        self.members(queue)
            .filter(move |consumer| self.is_for(consumer, queue, copy) && self.has_room(consumer))
    }

    /// The lowest has the best claim: by priority, then the fewest groups if this starts one, then the longest wait.
    fn claim(&self, consumer: &Consumer, queue: &Queue, copy: &Stored) -> (Reverse<i8>, usize, Option<u64>) {
        let groups =
            queue.groups.iter().filter(|owned| owned.1 == consumer.id && copy.message.draft.group.is_some());
        let since = queue.members.iter().find(|member| member.0 == consumer.id).map(|member| member.1);
        (Reverse(consumer.priority), groups.count(), since)
    }

    /// Which copy the core has delivered, if it may have.
    fn check_choice(&self, consumer: &Consumer, queue: &Queue, got: &Delivered) -> Result<usize, String> {
        let candidates = |sequence| {
            queue.ready().find(|&c| {
                queue.copies[c].message.number == got.number && queue.copies[c].sequence == sequence
            })
        };
        let c = candidates(Some(got.sequence)).or(candidates(None)).ok_or("no such message is ready")?;
        let copy = &queue.copies[c];
        ensure(self.has_room(consumer), || "the consumer has no room".into())?;
        ensure(self.is_for(consumer, queue, copy), || "the message is not for this consumer".into())?;
        let is_overtaken =
            |&other: &usize| queue.precedes(other, c) && self.is_for(consumer, queue, &queue.copies[other]);
        if let Some(other) = queue.ready().find(is_overtaken) {
            return Err(format!("message {} must go first", queue.copies[other].message.number));
        }
        // A rival may not have started yet, or may still be searching the queue with a selector of its own. Only one of
        // higher priority is waited for then.
        let is_alert = |rival: &&Consumer| {
            let has_found = rival.selector.is_none() || rival.selector == consumer.selector;
            !rival.is_fresh && (has_found || rival.priority > consumer.priority)
        };
        let claim = |consumer| self.claim(consumer, queue, copy);
        match self.takers(queue, copy).filter(is_alert).find(|rival| claim(rival) < claim(consumer)) {
            Some(rival) => Err(format!("{:?} has a better claim", rival.id)),
            None => Ok(c),
        }
    }

    pub(super) fn deliver(&mut self, got: &Delivered) -> Verdict {
        let id = got.consumer;
        let consumer = self.consumer(id).ok_or("there is no such consumer")?;
        let is_source = |queue: &Queue| match &got.queue {
            Some(name) => queue.name == *name,
            None => !matches!(queue.name, Name::Queue(_)) && queue.has(id),
        };
        let q = self.queues.iter().position(is_source).ok_or("there is no such queue")?;
        let c = self.check_choice(consumer, &self.queues[q], got)?;
        self.note_delivery(id, q, c);

        let (queue, copy) = (&self.queues[q], &self.queues[q].copies[c]);
        let is_in_group = copy.message.draft.group.is_some() && matches!(queue.name, Name::Queue(_));
        let starts_group = is_in_group && queue.owner(copy) != Some(id);
        let flagged = copy.flagged.unwrap_or(got.redeliveries > 0);
        let expected = (copy.failures.max(flagged.into()), copy.failures, starts_group, copy.expires);
        ensure((got.redeliveries, got.failures, got.starts_group, got.expires) == expected, || {
            format!("its redeliveries, failures, start of a group and expiry must be {expected:?}")
        })?;
        let mut others =
            self.queues.iter().flat_map(|queue| &queue.copies).filter(|it| !std::ptr::eq(*it, copy));
        ensure(others.all(|it| it.sequence != Some(got.sequence)), || {
            "another copy has that sequence".into()
        })?;
        self.reached.add_if(copy.flagged.is_none() && copy.sequence.is_none() && flagged, FlaggedUndelivered);
        self.flag_in_survivor(q, c, got.sequence)?;

        let queue = &mut self.queues[q];
        let copy = &mut queue.copies[c];
        copy.state = State::Out { consumer: id, since: self.clock, acknowledged_in: None };
        copy.sequence = Some(got.sequence);
        copy.flagged = Some(flagged);
        if let Some((group, closes)) = copy.message.draft.group {
            queue.groups.retain(|owned| owned.0 != group);
            queue.groups.extend((!closes).then_some((group, id)));
        }
        queue.members.retain(|member| member.0 != id);
        queue.members.push((id, self.clock));
        queue.last_served = Some(id);
        queue.deliveries += 1;
        self.change(id, |consumer| {
            consumer.pull = None;
            consumer.delivered += 1;
            consumer.is_fresh = false;
        });
        Ok(())
    }

    pub(super) fn end_pull(&mut self, id: ConsumerId) -> Verdict {
        let consumer = self.consumer(id).ok_or("there is no such consumer")?;
        ensure(consumer.pull.is_some_and(|end| end <= self.now), || "no pull has run out of time".into())?;
        let offers =
            |queue: &Queue| queue.copies.iter().any(|it| !it.is_fresh && self.is_for(consumer, queue, it));
        ensure(!self.queues.iter().any(offers), || "a message is ready for it".into())?;
        self.change(id, |consumer| consumer.pull = None);
        self.reached.add(PullTimedOut);
        Ok(())
    }

    pub(super) fn check_nothing_deliverable(&mut self) -> Verdict {
        let mut reached = self.reached;
        for queue in &self.queues {
            for copy in queue.ready().map(|c| &queue.copies[c]) {
                if let Some(consumer) = self.takers(queue, copy).next() {
                    return Err(format!(
                        "message {} waits, though {:?} has room",
                        copy.message.number, consumer.id
                    ));
                }
                reached.add_if(self.is_handing_over(queue), HandoverWaits);
                reached
                    .add_if(self.members(queue).any(|consumer| self.is_lane_full(consumer)), LaneWindowFull);
            }
        }
        self.reached = reached;
        let overdue = self.consumers.iter().find(|consumer| consumer.pull.is_some_and(|end| end <= self.now));
        overdue.map_or(Ok(()), |consumer| Err(format!("the pull of {:?} must have ended", consumer.id)))
    }

    fn note_delivery(&mut self, id: ConsumerId, q: usize, c: usize) {
        let (queue, copy) = (&self.queues[q], &self.queues[q].copies[c]);
        let Some(consumer) = self.consumer(id) else { return };
        let mut reached = self.reached;
        for older in queue.ready().filter(|&older| queue.is_older(older, c)) {
            reached.add_if(queue.priority(older) < queue.priority(c), PriorityOvertakes);
            let older = &queue.copies[older];
            reached.add_if(
                consumer.selector.is_some_and(|kind| kind != older.message.draft.kind),
                SelectorSkips,
            );
            reached.add_if(queue.owner(older).is_some_and(|owner| owner != id), StuckGroupOvertaken);
        }
        let (_, groups, since) = self.claim(consumer, queue, copy);
        let claims = || self.takers(queue, copy).map(|rival| self.claim(rival, queue, copy));
        reached.add_if(claims().any(|rival| rival.1 > groups && rival.2 < since), GroupToFewest);
        reached.add_if(
            queue.owner(copy).is_some() && matches!(copy.message.draft.group, Some((_, true))),
            GroupClosed,
        );
        let is_preferred = queue.members.len() > 1 && self.exclusive(queue).is_some();
        reached.add_if(is_preferred, if consumer.exclusive { ExclusiveServed } else { SingleActiveServed });
        reached.add_if(consumer.pull.is_some(), Pulled);
        reached.add_if(matches!(queue.name, Name::Subscriber(_)), SubscriberServed);
        reached.add_if(matches!(queue.name, Name::Durable(_)), DurableServed);
        self.reached = reached;
    }
}
