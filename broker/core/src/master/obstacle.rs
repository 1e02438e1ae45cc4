//! Says why a queue's messages are not moving. It only looks: dispatch does not depend on it.

use std::time::Duration;

use super::Master;
use super::class::{Class, Member};
use super::consumer::Consumer;
use super::queue::Queue;
use crate::stats::{Obstacle, QueueStats};

/// A queue whose consumers are merely busy is given this long.
const PATIENCE: Duration = Duration::from_secs(5);

impl Master {
    pub(super) fn obstacle(&self, queue: &Queue, stats: &QueueStats) -> Option<Obstacle> {
        let stalled = stats.rates.dequeue == 0.0 && stats.oldest_age.is_some_and(|age| age >= PATIENCE);
        if stats.ready == 0 {
            stalled.then(|| self.holder(queue))
        } else if stats.paused {
            Some(Obstacle::Paused)
        } else if queue.classes.is_empty() {
            // Dead letters are meant to lie where they are.
            (stats.dead_letters < stats.ready).then_some(Obstacle::NoConsumers)
        } else if queue.is_searching() {
            None
        } else {
            Some(self.hindrance(queue)).filter(|&found| stalled || found == Obstacle::NoSelectorMatches)
        }
    }

    fn member(&self, member: &Member) -> &Consumer {
        &self.consumers[&member.key]
    }

    /// Who keeps the messages that are in flight.
    fn holder(&self, queue: &Queue) -> Obstacle {
        if queue.forwarding.tied.total().messages > 0 { Obstacle::Bridge } else { Obstacle::Unacknowledged }
    }

    /// Why consumers do not get the messages that are ready.
    fn hindrance(&self, queue: &Queue) -> Obstacle {
        let has_room = |member: &Member| {
            let consumer = self.member(member);
            consumer.has_credit() && !consumer.is_choked(queue)
        };
        let exclusive = queue.exclusives.first();
        let may_receive = |class: &&Class| {
            exclusive.is_none_or(|only| class.members.iter().any(|member| member.key == only.key))
        };
        let mut classes = queue.classes.iter().filter(may_receive);
        if exclusive.is_some_and(|only| !has_room(only)) && queue.consumer_count() > 1 {
            return Obstacle::ExclusiveConsumerFull;
        }
        let pulls = |member: &Member| self.member(member).prefetch() == 0;
        match classes.clone().find(|class| !class.members.iter().any(has_room)) {
            Some(full) if full.bound_for.is_some() => Obstacle::Bridge,
            Some(full) if full.members.iter().all(pulls) => Obstacle::NotPulling,
            Some(_) => Obstacle::ConsumersFull,
            None if queue.groups.left_to_owner => Obstacle::GroupOwnerFull,
            None if classes.all(|class| class.selector.is_some()) => Obstacle::NoSelectorMatches,
            None if !queue.is_attended() => Obstacle::Bridge,
            None => self.holder(queue),
        }
    }
}
