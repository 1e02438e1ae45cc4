//! How queues and topics come into being when first used, and go on request or when idle.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{access, advisories};
use crate::entry::QueueId;
use crate::master::epoch::{Epoch, Timer, Unit};
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;
use crate::master::parts::queues::Kind;
use crate::master::parts::sessions::{Subscribed, share_name};
use crate::session::SHARE;
use crate::{Destination, DestinationKind, Refusal, Timestamp};

/// The least time between two looks at whether a destination is idle.
const IDLE_INTERVAL: Duration = Duration::from_millis(100);

/// Refuses one more queue, durable subscription or temporary destination beyond the limit.
pub fn check_room(epoch: &Epoch, parts: &Parts) -> Result<(), Refusal> {
    check_room_for(epoch, parts, 1)
}

/// The queues among these destinations that do not exist, each once.
pub fn missing<'a>(
    parts: &Parts,
    names: impl IntoIterator<Item = &'a Destination>,
) -> BTreeSet<&'a Destination> {
    let is_missing =
        |name: &&Destination| name.kind == DestinationKind::Queue && parts.queues.named(name).is_none();
    let mut missing = BTreeSet::new();
    missing.extend(names.into_iter().filter(is_missing));
    missing
}

/// [`check_room`] for so many at once.
pub fn check_room_for(epoch: &Epoch, parts: &Parts, count: usize) -> Result<(), Refusal> {
    let ((named, subscriptions), limit) = (parts.queues.counts(), epoch.settings().limits.destinations);
    if count > 0 && (named.max(parts.temporaries.names().len()) + subscriptions + count) as u64 > limit {
        let text = format!(
            "the broker has reached its limit of {limit} destinations; remove some or raise the limit"
        );
        return Err(Refusal::OverLimit(text));
    }
    Ok(())
}

/// Has the consumer take from the queue, unless it may not.
pub fn attach(unit: &mut Unit, parts: &mut Parts, key: ConsumerKey, id: QueueId) {
    let (Some(consumer), Some(queue)) = (parts.consumers.get(key), parts.queues.get(id)) else { return };
    let is_carried = || parts.network.links.get(key.0).is_some_and(|link| link.may_drain(queue));
    if !queue.is_closed_to(key.0)
        && (consumer.proxy().is_none() || is_carried())
        && access::can_take_from(unit, parts, key.0, id)
    {
        parts.consumers.attach(unit, &mut parts.queues, key, id);
    }
}

/// Makes a queue that has a name of its own, and gives it the consumers that have been waiting for it.
pub fn create_queue(
    unit: &mut Unit,
    parts: &mut Parts,
    name: &Destination,
    kind: Kind,
    durable: bool,
) -> QueueId {
    let id = parts.queues.create(unit, name.clone(), kind, durable);
    for key in parts.consumers.watching(name) {
        attach(unit, parts, key, id);
    }
    advisories::destination(unit, parts, name, false);
    id
}

/// The queue of this name, which is created if need be.
pub fn named_queue(unit: &mut Unit, parts: &mut Parts, name: &Destination) -> QueueId {
    parts.queues.named(name).unwrap_or_else(|| create_queue(unit, parts, name, Kind::Plain, true))
}

/// [`named_queue`], within the limit on destinations.
pub fn checked_queue(unit: &mut Unit, parts: &mut Parts, name: &Destination) -> Result<QueueId, Refusal> {
    if parts.queues.named(name).is_none() {
        check_room(unit, parts)?;
    }
    Ok(named_queue(unit, parts, name))
}

/// The queue of a plain name, which is created if need be, or the queues that a pattern matches.
pub fn queues_named(
    unit: &mut Unit,
    parts: &mut Parts,
    name: &Destination,
    consuming: bool,
) -> Result<Vec<QueueId>, Refusal> {
    if name.kind.is_temporary() {
        return Ok(parts.queues.named(name).into_iter().collect());
    }
    if !name.is_pattern() {
        return Ok(vec![checked_queue(unit, parts, name)?]);
    }
    // A pattern on the consumer side of a virtual topic is also a queue, which collects what it matches.
    if consuming && unit.settings().feeds(name).next().is_some() {
        checked_queue(unit, parts, name)?;
    }
    Ok(parts.queues.named_where(|queue| name.matches(queue)))
}

pub fn touch_topic(unit: &mut Unit, parts: &mut Parts, topic: &Destination) {
    if parts.topics.touch(unit, topic) {
        advisories::destination(unit, parts, topic, false);
    }
}

pub fn remove_topic(unit: &mut Unit, parts: &mut Parts, topic: &Destination) {
    parts.topics.remove(topic);
    advisories::destination(unit, parts, topic, true);
}

/// Deletes a queue of any kind, with all that other parts keep about it. Its consumers are not told.
pub fn delete_queue(unit: &mut Unit, parts: &mut Parts, id: QueueId) {
    let Some(queue) = parts.queues.delete(unit, id) else { return };
    parts.consumers.forget_queue(unit, id);
    parts.exchanges.unbind_queue(unit, id);
    parts.network.transfers.forget_queue(unit, &mut parts.queues, id);
    parts.network.stranding.forget_queue(id);
    parts.network.definitions.take_rival(id);
    parts.postponed.set_outlet(id, None);
    parts.room.queue_freed(id);
    parts.room.index_freed();
    if parts.room.has_full_store() {
        // A send that waits for the disk may have nowhere left to go.
        parts.room.reconsider();
    }
    if let Some(name) = queue.own_name().filter(|name| !name.kind.is_temporary()) {
        advisories::destination(unit, parts, name, true);
    }
    for filter in parts.sessions.remove(unit, id) {
        withdraw_filter(unit, parts, filter);
    }
}

/// The queue of the shared MQTT filter of this name.
pub fn share_named(parts: &Parts, name: &str) -> Option<QueueId> {
    parts.queues.durable_subscription(&(SHARE.to_owned(), name.to_owned()))
}

/// A session no longer has this filter. A share ends with its last member.
pub fn withdraw_filter(unit: &mut Unit, parts: &mut Parts, Subscribed { filter, interest }: Subscribed) {
    parts.network.withdraw(unit, &parts.connections, interest);
    if let Some(share) = share_name(&filter).and_then(|name| share_named(parts, &name)) {
        end_share_if_empty(unit, parts, share);
    }
}

pub fn end_share_if_empty(unit: &mut Unit, parts: &mut Parts, id: QueueId) {
    let name = parts.queues.get(id).and_then(|queue| queue.share_name());
    if name.is_some_and(|name| parts.sessions.members_of_share(name) == 0) {
        delete_queue(unit, parts, id);
    }
}

/// When to look again at a destination that is not idle yet.
fn idle_check_after(
    now: Timestamp,
    in_use: bool,
    last_used: Timestamp,
    timeout: Duration,
) -> Option<Timestamp> {
    let at = if in_use { now + timeout.max(IDLE_INTERVAL) } else { last_used + timeout };
    (at > now).then_some(at)
}

pub fn remove_queue_if_idle(unit: &mut Unit, parts: &mut Parts, id: QueueId) {
    let Some(queue) = parts.queues.get(id) else { return };
    let in_use = queue.contents.total.messages > 0
        || queue.paused
        || parts.consumers.audience(id).is_some()
        || parts.exchanges.leads_to(id)
        || parts.usage.is_used(&queue.destination);
    match idle_check_after(unit.now(), in_use, queue.last_used, queue.policy.idle_timeout) {
        Some(at) => unit.set_timer(at, Timer::RemoveIdleQueue(id)),
        None => delete_queue(unit, parts, id),
    }
}

pub fn remove_topic_if_idle(unit: &mut Unit, parts: &mut Parts, topic: Destination) {
    let Some(known) = parts.topics.get(&topic) else { return };
    let in_use = !parts.queues.subscriptions_to(&topic).is_empty() || parts.usage.is_used(&topic);
    match idle_check_after(
        unit.now(),
        in_use,
        known.last_used,
        unit.settings().policy_for(&topic).idle_timeout,
    ) {
        Some(at) => unit.set_timer(at, Timer::RemoveIdleTopic(topic)),
        None => remove_topic(unit, parts, &topic),
    }
}
