//! Taking in what a bridge brings: each transfer once, and each topic message once however many routes it takes.
//!
//! A transfer goes straight to its queue. The audit of message ids does not apply, so a message that comes back
//! because its consumer has moved is welcome.

use xxhash_rust::xxh3::xxh3_64;

use crate::audit::Stamp;
use crate::bridge::Transfer;
use crate::command::{ConnectionId, LaneId};
use crate::entry::{Body, Entry, Position};
use crate::master::epoch::{Epoch, Unit};
use crate::master::parts::Parts;
use crate::master::parts::network::links::Link;
use crate::master::parts::network::window::Addressee;
use crate::master::rules::access::Permissions;
use crate::master::rules::routing::{self, Target};
use crate::master::rules::{destinations, publishing, subscriptions, temporaries};
use crate::message::{Head, Home};
use crate::{DestinationKind, Refusal};

fn is_topic_copy(transfer: &Transfer, head: &Head) -> bool {
    transfer.subscription.is_none() && !head.destination.kind.is_queue()
}

/// A full queue holds only the transfers that are for it.
pub fn lane(transfer: &Transfer, head: &Head) -> LaneId {
    let subscription = transfer.subscription.as_ref().map(|subscription| &*subscription.name);
    LaneId(xxh3_64(subscription.unwrap_or(&head.destination.name).as_bytes()))
}

fn count_duplicate(parts: &mut Parts, from: ConnectionId) {
    parts.network.transfers.count(parts.network.links[from].key, |stats| &mut stats.duplicates_dropped);
    parts.duplicates.count_dropped();
}

/// `None` for a duplicate. With no targets, whoever asked for it has gone for good.
pub fn targets(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    transfer: &Transfer,
    head: &Head,
) -> Result<Option<Vec<Target>>, Refusal> {
    let (links, to) = (&parts.network.links, &head.destination);
    let link = links.checked(from, Link::receives)?;
    to.parts()?;
    if parts.network.transfers.has_received(link, transfer) {
        count_duplicate(parts, from);
        return Ok(None);
    }
    Permissions::of(unit, parts, from).map_or(Ok(()), |user| user.may_transfer(to, None))?;
    // On a duplex link the news of a temporary destination comes first. By a second bridge it may not.
    let has_way_back =
        || links.iter().any(|(_, back)| back.peering.peer == link.peering.peer && back.sends());
    if let Some(reply_to) =
        head.reply_to.as_ref().filter(|it| it.kind.is_temporary() && !link.sends() && has_way_back())
    {
        let _ = temporaries::expect(unit, parts, reply_to);
    }
    let queue = match (&transfer.subscription, to.kind) {
        (Some(named), _) => {
            let name = (named.client_id.clone(), named.name.clone());
            let subscription =
                subscriptions::for_transfer(parts, &name, transfer.subscription_version, head)?;
            Permissions::of(unit, parts, from).map_or(Ok(()), |user| user.may_transfer(to, subscription))?;
            subscription
        }
        (None, DestinationKind::Queue) => Some(destinations::checked_queue(unit, parts, to)?),
        (None, DestinationKind::TemporaryQueue) => parts.queues.named(to),
        (None, DestinationKind::Topic | DestinationKind::TemporaryTopic) => {
            return Ok(topic_targets(unit, parts, from, head));
        }
    };
    Ok(Some(queue.into_iter().map(Target::whole).collect()))
}

fn topic_targets(epoch: &Epoch, parts: &mut Parts, from: ConnectionId, head: &Head) -> Option<Vec<Target>> {
    let topic = &head.destination;
    let has_come =
        |hops| Stamp::of_forwarded(head, hops).is_some_and(|it| parts.duplicates.contains(epoch, it));
    // A repeat that has come by a shorter route may reach further than the first copy did.
    let (is_new, goes_on) = (!has_come(0), !(1..=head.path.len()).any(has_come));
    let mut targets = Vec::new();
    if is_new {
        targets.extend(routing::subscribers(parts, topic, head, None));
        // A queue that the bridge carries was fed at the other end.
        let mut queues = parts.queues.fed_by(epoch.settings(), topic);
        queues.retain(|&id| !parts.network.links[from].coverage.carries(&parts.queues[id].destination));
        targets.extend(queues.into_iter().map(Target::whole));
    } else {
        count_duplicate(parts, from);
    }
    if goes_on {
        targets.extend(routing::outboxes(parts, topic, head));
    }
    (is_new || goes_on).then_some(targets)
}

/// The transfer is being stored in `home`.
pub fn remember(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    transfer: &Transfer,
    head: &Head,
    home: Home,
) {
    let durable = home == Home::Log;
    parts.network.transfers.receive(unit, &parts.network.links[from], transfer, durable);
    if is_topic_copy(transfer, head) {
        parts.duplicates.remember(unit, Stamp::of_forwarded(head, 0), durable);
        parts.duplicates.remember(unit, Stamp::of_forwarded(head, head.path.len()), false);
    }
}

pub fn publish(
    unit: &mut Unit,
    parts: &mut Parts,
    transfer: &Transfer,
    head: &Head,
    body: Body,
    targets: Vec<Target>,
) {
    let mut entry = Entry::new(head, body, unit.now());
    entry.failures = transfer.failures.try_into().unwrap_or(u16::MAX);
    if transfer.suspect {
        entry = entry.as_suspect();
    }
    let own_name = &unit.settings().broker_name;
    // What comes unasked is as free as a message sent here, unless it has come full circle.
    if is_topic_copy(transfer, head) || (transfer.addressee.is_empty() && !head.path.contains(own_name)) {
        return publishing::publish(unit, parts, head, entry, targets, None);
    }
    let in_transit = !transfer.addressee.is_empty() && transfer.addressee != *own_name;
    let target = targets.first().map(|target| target.queue).filter(|_| in_transit);
    publishing::publish(unit, parts, head, entry.as_forwarded(), targets, None);
    if let Some(id) = target {
        let newest =
            parts.queues[id].contents.last.positions().map(Position::sequence).max().unwrap_or_default();
        parts.network.stranding.address(id, newest, Addressee::named(&transfer.addressee));
    }
}
