//! Says why a queue's messages are not moving. It only looks: dispatch does not depend on it.

use std::time::Duration;

use crate::entry::QueueId;
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;
use crate::master::parts::consumers::{Audience, Selection};
use crate::stats::{Obstacle, QueueStats};

/// A queue whose consumers are merely busy is given this long.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn obstacle(parts: &Parts, id: QueueId, stats: &QueueStats) -> Option<Obstacle> {
    let is_stalled = stats.rates.dequeue == 0.0 && stats.oldest_age.is_some_and(|age| age >= PATIENCE);
    if stats.ready == 0 {
        return is_stalled.then(|| holder(parts, id));
    }
    if stats.paused {
        return Some(Obstacle::Paused);
    }
    let Some(audience) = parts.consumers.audience(id).filter(|audience| !audience.selections.is_empty())
    else {
        // Dead letters are meant to lie where they are.
        return (stats.dead_letters < stats.ready).then_some(Obstacle::NoConsumers);
    };
    if parts.consumers.is_searching(&parts.queues, id) {
        return None;
    }
    Some(hindrance(parts, id, audience)).filter(|&found| is_stalled || found == Obstacle::NoSelectorMatches)
}

/// Who keeps the messages that are in flight.
fn holder(parts: &Parts, id: QueueId) -> Obstacle {
    if parts.network.transfers.in_transit(id).messages > 0 {
        Obstacle::Bridge
    } else {
        Obstacle::Unacknowledged
    }
}

/// Why consumers do not get the messages that are ready.
fn hindrance(parts: &Parts, id: QueueId, audience: &Audience) -> Obstacle {
    let has_room = |key: ConsumerKey| parts.consumers[key].has_room(id, &parts.network.transfers);
    let exclusive = audience.exclusive();
    let is_handing_over =
        audience.outgoing().is_some_and(|key| parts.consumers[key].credit.unsettled.holds_from(id));
    if is_handing_over || (exclusive.is_some_and(|only| !has_room(only)) && audience.count() > 1) {
        return Obstacle::ExclusiveConsumerFull;
    }
    let may_receive = |selection: &&Selection| exclusive.is_none_or(|only| selection.has_member(only));
    let mut selections = audience.selections.iter().filter(may_receive);
    let pulls = |key| parts.consumers[key].credit.prefetch() == 0;
    match selections.clone().find(|selection| !selection.members.iter().any(|member| has_room(member.key))) {
        Some(full) if full.bound_for.is_some() => Obstacle::Bridge,
        Some(full) if full.members.iter().all(|member| pulls(member.key)) => Obstacle::NotPulling,
        Some(_) => Obstacle::ConsumersFull,
        None if audience.waits_for_group_owner() => Obstacle::GroupOwnerFull,
        None if selections.all(|selection| selection.selector.is_some()) => Obstacle::NoSelectorMatches,
        None if !audience.is_attended() => Obstacle::Bridge,
        None => holder(parts, id),
    }
}
