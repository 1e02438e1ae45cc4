//! What clients create and delete by naming it: destinations, and producers with theirs.

use super::{advisories, destinations, subscriptions, temporaries};
use crate::command::{ConnectionId, ProducerId};
use crate::master::epoch::Unit;
use crate::master::parts::Parts;
use crate::message::ProducerNotice;
use crate::{Destination, DestinationKind, Refusal};

/// Refuses another connection's temporary destination or exclusive queue.
pub fn check_owner(parts: &Parts, from: ConnectionId, single: &Destination) -> Result<(), Refusal> {
    parts.temporaries.check_owner(from, single)?;
    parts.queues.check_open_to(from, single)
}

pub fn create(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    destination: &Destination,
) -> Result<(), Refusal> {
    for name in destination.parts()?.iter().filter(|name| !name.is_pattern()) {
        match name.kind {
            DestinationKind::Topic => destinations::touch_topic(unit, parts, name),
            DestinationKind::Queue => drop(destinations::checked_queue(unit, parts, name)?),
            _ => temporaries::create(unit, parts, from, name)?,
        }
    }
    Ok(())
}

/// Deleting a topic deletes the durable subscriptions to exactly that topic.
pub fn delete(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    destination: &Destination,
) -> Result<(), Refusal> {
    let names = destination.parts()?;
    names.iter().try_for_each(|name| check_owner(parts, from, name))?;
    let is_named = |other: &Destination| names.iter().any(|name| name.matches(other));
    let names_topics = names.iter().any(|name| name.kind == DestinationKind::Topic);
    let mut doomed = Vec::from_iter(names.iter().filter_map(|name| parts.queues.named(name)));
    if names_topics || names.iter().any(Destination::is_pattern) {
        doomed.extend(parts.queues.named_where(is_named));
        doomed.extend(
            parts.queues.durable_subscriptions().filter(|&id| is_named(&parts.queues[id].destination)),
        );
    }
    if names.iter().any(|name| parts.usage.of(name).consumers > 0)
        || doomed.iter().any(|&id| parts.consumers.is_attended(id))
    {
        let name = destination.to_string();
        return Err(Refusal::InUse(format!(
            "{name:?} still has an active subscription; close its consumers first"
        )));
    }
    for id in doomed {
        subscriptions::announce_end(unit, parts, id);
        destinations::delete_queue(unit, parts, id);
    }
    for name in &names {
        temporaries::remove(unit, parts, name);
    }
    if names_topics {
        for topic in Vec::from_iter(parts.topics.names().filter(|topic| is_named(topic)).cloned()) {
            destinations::remove_topic(unit, parts, &topic);
        }
    }
    Ok(())
}

/// A producer without a `notice` names a destination with each send.
pub fn add_producer(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    producer: ProducerId,
    notice: Option<ProducerNotice>,
) -> Result<(), Refusal> {
    let producers = &parts.connections[from].producers;
    if producers.contains_key(&producer) {
        return Ok(());
    }
    unit.settings().limits.check_per_connection("producers", producers.len())?;
    if let Some(notice) = &notice {
        // A send creates whatever a forward or a temporary destination needs.
        let mut names = notice.destination.parts()?;
        names.retain(|name| !name.kind.is_temporary() && unit.settings().composite_for(name).is_none());
        names.iter().try_for_each(|name| create(unit, parts, from, name))?;
        advisories::producer(unit, parts, notice, false);
    }
    parts.connections.add_producer(from, producer, notice);
    Ok(())
}

pub fn remove_producer(unit: &mut Unit, parts: &mut Parts, from: ConnectionId, producer: ProducerId) {
    if let Some(notice) = parts.connections.remove_producer(from, producer) {
        advisories::producer(unit, parts, &notice, true);
    }
}
