//! The life of a declared queue, from its declaration until a client, its last consumer, its owner or time ends it; and
//! the consumers that expect their queue to exist.

use std::time::Duration;

use super::{consuming, destinations};
use crate::command::{ConnectionId, Event, LaneId, Subscription};
use crate::entry::QueueId;
use crate::master::epoch::{Unit, Waiter};
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;
use crate::master::parts::consumers::{Consumer, Role};
use crate::master::parts::queues::{Kind, Queue, locked};
use crate::topology::{Overflow, QueueOptions, QueueSummary, check_equivalent};
use crate::{Destination, Refusal};

fn summary(parts: &Parts, id: QueueId) -> QueueSummary {
    let queue = &parts.queues[id];
    QueueSummary {
        messages: queue.contents.ready().messages,
        consumers: parts.consumers.subscribed_to(id).count() as u64,
        quorum: queue.options().is_some_and(|options| options.quorum),
        consumer_timeout: queue.options().and_then(|options| options.consumer_timeout),
    }
}

/// Without options, only checks that the queue exists.
pub fn declare(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    name: &str,
    asked: Option<QueueOptions>,
) -> Result<QueueSummary, Refusal> {
    let id = match (parts.queues.existing(from, name), asked) {
        (Ok(id), Some(asked)) => redeclare(unit, parts, from, id, asked).map(|()| id)?,
        (Err(Refusal::InvalidDestination(_)), Some(asked)) => {
            destinations::check_room(unit, parts)?;
            let (durable, owner) = (asked.is_lasting(), asked.exclusive.then_some(from));
            let kind = Kind::declared(unit, asked, owner, parts.connections[from].owner());
            destinations::create_queue(unit, parts, &Destination::queue(name), kind, durable)
        }
        (found, _) => found?,
    };
    parts.queues.renew_lease(id, unit.now());
    Ok(summary(parts, id))
}

fn redeclare(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    id: QueueId,
    asked: QueueOptions,
) -> Result<(), Refusal> {
    let queue = &parts.queues[id];
    let name = &*queue.destination.name;
    if asked.exclusive != queue.options().is_some_and(|current| current.exclusive) {
        return Err(locked(name));
    }
    if let Some(current) = queue.options() {
        return check_equivalent("queue", name, asked.difference(current));
    }
    // Another protocol has made it. Its first declaration with arguments gives it those.
    let plain = QueueOptions { durable: asked.durable, ..QueueOptions::default() };
    if asked.auto_delete || asked == plain {
        return check_equivalent("queue", name, asked.difference(&plain));
    }
    if let Some(argument) = threat_to_backlog(queue, &asked) {
        return Err(Refusal::IllegalState(format!(
            "queue '{name}' in vhost '/' holds {} messages from before its first declaration, which '{argument}' could \
             discard; consume or purge them first",
            queue.contents.total.messages
        )));
    }
    if asked.single_active_consumer {
        parts.consumers.make_exclusive(id);
    }
    parts.queues.declare(unit, id, asked, parts.connections[from].owner());
    parts.room.reconsider();
    Ok(())
}

/// The argument that could discard what the queue holds now.
fn threat_to_backlog(queue: &Queue, asked: &QueueOptions) -> Option<&'static str> {
    let (held, limit) = (queue.contents.total, asked.length_limit());
    match asked.overflow {
        _ if asked.expires.is_some() && held.messages > 0 => Some("x-expires"),
        Overflow::DropHead if held.messages > limit.messages => Some("x-max-length"),
        Overflow::DropHead if held.bytes > limit.bytes => Some("x-max-length-bytes"),
        _ => None,
    }
}

/// Deletes a queue that has gone unwanted for as long as it may, or looks again when that could be so.
pub fn review_lease(unit: &mut Unit, parts: &mut Parts, id: QueueId) {
    let is_wanted = parts.consumers.subscribed_to(id).next().is_some();
    if !parts.queues.extend_lease(unit, id, is_wanted) {
        destinations::delete_queue(unit, parts, id);
    }
}

pub fn delete(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    name: &str,
    if_unused: bool,
    if_empty: bool,
) -> Result<QueueSummary, Refusal> {
    let id = match parts.queues.existing(from, name) {
        Err(Refusal::InvalidDestination(_)) => return Ok(QueueSummary::default()),
        found => found?,
    };
    let summary = summary(parts, id);
    let obstacle = match () {
        () if if_unused && summary.consumers > 0 => "in use",
        () if if_empty && summary.messages > 0 => "not empty",
        () if would_starve_consumers(parts, id) => "in use by a consumer of another protocol",
        () => {
            delete_and_cancel(unit, parts, id);
            return Ok(summary);
        }
    };
    Err(Refusal::InUse(format!("queue '{name}' in vhost '/' {obstacle}")))
}

/// Other protocols have no way to tell a consumer that its queue has gone.
pub fn would_starve_consumers(parts: &Parts, id: QueueId) -> bool {
    let mut consumers = parts.consumers.subscribed_to(id).map(|key| &parts.consumers[key]);
    consumers.any(|one| one.lane().is_none() && one.names.contains(&parts.queues[id].destination))
}

/// Deletes the queue, and tells the consumers that can be told.
pub fn delete_and_cancel(unit: &mut Unit, parts: &mut Parts, id: QueueId) {
    let cancelled = parts.consumers.subscribed_to(id).filter(|&key| parts.consumers[key].lane().is_some());
    let cancelled = Vec::from_iter(cancelled);
    destinations::delete_queue(unit, parts, id);
    for key in cancelled {
        consuming::retire(unit, parts, key);
        unit.urgently(Waiter::Tell(key.0, Event::Cancelled(key.1).into()));
    }
}

pub fn consume(
    unit: &mut Unit,
    parts: &mut Parts,
    key: ConsumerKey,
    lane: LaneId,
    subscription: Subscription,
) -> Result<QueueSummary, Refusal> {
    let name = subscription.destination.clone();
    let id = parts.queues.existing(key.0, &name.name)?;
    if parts.consumers.get(key).is_some() {
        return Ok(summary(parts, id));
    }
    consuming::check_room(unit, parts, key.0)?;
    let clashes = |other| {
        let other: &Consumer = &parts.consumers[other];
        subscription.exclusive || (other.lane().is_some() && other.subscription.exclusive)
    };
    // An exclusive consumer is the first, as it came to a queue that had none.
    let first = parts.consumers.audience(id).and_then(|audience| audience.exclusive());
    if first.into_iter().chain(parts.consumers.subscribed_to(id).next()).any(clashes) {
        return Err(Refusal::Forbidden(format!("queue '{}' in vhost '/' in exclusive use", name.name)));
    }
    // Other brokers would read a wildcard or a comma as more than this queue.
    let travels = !parts.queues[id].options().is_some_and(|options| options.exclusive)
        && !name.is_pattern()
        && name.parts().is_ok_and(|names| names == [name.clone()]);
    let consumer = Consumer::new(Role::InLane(lane), subscription, vec![name], None);
    consuming::start(unit, parts, key, consumer, vec![id], travels);
    Ok(summary(parts, id))
}

/// Takes one message for a consumer that is new or retired.
pub fn get(
    unit: &mut Unit,
    parts: &mut Parts,
    key: ConsumerKey,
    name: &str,
) -> Result<QueueSummary, Refusal> {
    let id = parts.queues.existing(key.0, name)?;
    if parts.consumers.get(key).is_none() {
        consuming::check_room(unit, parts, key.0)?;
        let subscription = Subscription { destination: Destination::queue(name), ..Default::default() };
        parts.consumers.add(
            &mut parts.queues,
            key,
            Consumer::new(Role::Getter, subscription, Vec::new(), None),
        );
    }
    parts.queues.renew_lease(id, unit.now());
    let summary = summary(parts, id);
    consuming::retire(unit, parts, key);
    destinations::attach(unit, parts, key, id);
    parts.consumers.pull(unit, &mut parts.queues, key, Some(Duration::ZERO));
    unit.urgently(Waiter::ConsumerAdded(key));
    Ok(summary)
}
