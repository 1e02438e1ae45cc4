//! Durable subscriptions, in one broker and across a network.
//!
//! Every broker in reach keeps its own copy of a subscription, which collects what is published there, whether or
//! not any link is up. The copies' backlogs follow the subscriber as a queue's would. So each message is collected
//! once, and is found wherever the subscriber returns.
//!
//! Definitions travel as interests do. Of two for one name the higher version wins, and so does an ending.

use ferrymq_proto::record::{CreateQueue, DurableSubscription as Definition};

use super::{access, destinations};
use crate::access::Right;
use crate::bridge::signal;
use crate::command::{ConnectionId, Reply};
use crate::entry::QueueId;
use crate::master::epoch::{Epoch, Unit};
use crate::master::parts::Parts;
use crate::master::parts::network::links::send_signal;
use crate::master::parts::queues::{Filter, Kind, Queue, SubscriptionName, name_of};
use crate::message::Head;
use crate::selector::Selector;
use crate::session::{SESSION, SHARE, is_reserved};
use crate::{Destination, Refusal};

fn missing((client_id, name): &SubscriptionName) -> Refusal {
    Refusal::InvalidDestination(format!("client {client_id:?} has no durable subscription {name:?}"))
}

fn is_defined_as(queue: &Queue, topic: &Destination, other: &Definition) -> bool {
    let same = |own: &Definition| own.selector == other.selector && own.no_local == other.no_local;
    queue.destination == *topic && queue.definition().is_some_and(same)
}

pub fn create(unit: &mut Unit, parts: &mut Parts, topic: &Destination, definition: &Definition) -> QueueId {
    let kind = Kind::Subscription(Filter::durable(topic, definition).into());
    parts.queues.create(unit, topic.clone(), kind, true)
}

/// The queue for a subscriber that has come here. A change of topic, selector or `noLocal` starts it afresh.
pub fn subscribe(
    unit: &mut Unit,
    parts: &mut Parts,
    topic: &Destination,
    asked: Definition,
) -> Result<QueueId, Refusal> {
    let name = name_of(&asked);
    let existing = idle(parts, &name)?;
    let Some(id) = existing.filter(|&id| is_defined_as(&parts.queues[id], topic, &asked)) else {
        if existing.is_none() {
            destinations::check_room(unit, parts)?;
        }
        let version = next_version(unit, parts, &name);
        return Ok(replace(unit, parts, topic, Definition { version, ..asked }));
    };
    outbid(unit, parts, id);
    // The subscription now reaches out from here, and belongs to this user.
    if let Some(own) = travelling(parts, id).filter(|own| !own.reach.is_empty() || own.owner != asked.owner) {
        let version = if own.owner == asked.owner { own.version } else { next_version(unit, parts, &name) };
        redefine(unit, parts, id, Definition { reach: Vec::new(), owner: asked.owner, version, ..own });
    }
    Ok(id)
}

/// Refuses if the subscription has a consumer, or is not for a consumer to name.
fn idle(parts: &Parts, name: &SubscriptionName) -> Result<Option<QueueId>, Refusal> {
    if is_reserved(&name.0, &name.1) {
        let text =
            format!("the name {SESSION:?} and the client id {SHARE:?} are reserved for MQTT's subscriptions");
        return Err(Refusal::Forbidden(text));
    }
    match parts.queues.durable_subscription(name) {
        Some(id) if parts.consumers.is_attended(id) => Err(Refusal::InUse(format!(
            "the durable subscription {:?} of client {:?} is in use",
            name.1, name.0
        ))),
        id => Ok(id),
    }
}

pub fn find(parts: &Parts, from: ConnectionId, name: String) -> Result<Reply, Refusal> {
    let name = (parts.connections[from].client_id()?, name);
    let queue = &parts.queues[parts.queues.durable_subscription(&name).ok_or_else(|| missing(&name))?];
    let Definition { selector, no_local, .. } = queue.definition().ok_or_else(|| missing(&name))?.clone();
    Ok(Reply::Subscription { topic: queue.destination.clone(), selector, no_local })
}

pub fn unsubscribe(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    name: String,
) -> Result<(), Refusal> {
    let name = (parts.connections[from].client_id()?, name);
    let id = idle(parts, &name)?.ok_or_else(|| missing(&name))?;
    announce_end(unit, parts, id);
    destinations::delete_queue(unit, parts, id);
    Ok(())
}

/// `None` for a session or a share, which stay at their broker.
fn travelling(parts: &Parts, id: QueueId) -> Option<Definition> {
    parts.queues.get(id)?.definition().filter(|own| !is_reserved(&own.client_id, &own.name)).cloned()
}

fn version(parts: &Parts, name: &SubscriptionName) -> u64 {
    let current = parts.queues.durable_subscription(name).and_then(|id| parts.queues[id].definition());
    current.map_or(0, |definition| definition.version).max(parts.network.definitions.ended().version(name))
}

fn next_version(epoch: &Epoch, parts: &Parts, name: &SubscriptionName) -> u64 {
    epoch.now().0.max(version(parts, name).saturating_add(1))
}

/// Where a message goes that a peer has collected under the version `collected`. `None` if that subscription has since
/// been ended or replaced. Refused if the news of it has not come yet, so that the peer keeps the message.
pub fn for_transfer(
    parts: &Parts,
    name: &SubscriptionName,
    collected: u64,
    head: &Head,
) -> Result<Option<QueueId>, Refusal> {
    let fits = |&id: &QueueId| {
        let queue = &parts.queues[id];
        queue.definition().is_some_and(|own| own.version == collected)
            || (parts.network.definitions.ended().version(name) <= collected
                && queue.filter().is_some_and(|filter| filter.selects(&head.destination, head)))
    };
    match parts.queues.durable_subscription(name).filter(fits) {
        None if version(parts, name) <= collected => Err(Refusal::InvalidDestination(format!(
            "the durable subscription {:?} of client {:?} is not known here yet",
            name.1, name.0
        ))),
        found => Ok(found),
    }
}

/// Tells `only`, or every peer, of a subscription to `topic`, or with no topic of an ending.
fn spread(
    unit: &mut Unit,
    parts: &Parts,
    only: Option<ConnectionId>,
    topic: Option<&Destination>,
    definition: &Definition,
) {
    for (id, link) in parts.network.links.iter() {
        let rules = &link.peering.rules;
        let is_in_reach = definition.reach.len() < rules.consumer_ttl.min(rules.message_ttl) as usize;
        if link.receives() && only.is_none_or(|only| only == id) && (topic.is_none() || is_in_reach) {
            let (destination, subscription) = (topic.cloned().map(Into::into), Some(definition.clone()));
            send_signal(
                unit,
                id,
                signal::Kind::Definition(CreateQueue { queue: 0, destination, subscription }),
            );
        }
    }
}

/// A link has come up.
pub fn announce_all(unit: &mut Unit, parts: &Parts, to: ConnectionId) {
    for ended in parts.network.definitions.ended().records() {
        spread(unit, parts, Some(to), None, &ended);
    }
    for id in parts.queues.durable_subscriptions() {
        if let Some(definition) = travelling(parts, id) {
            spread(unit, parts, Some(to), Some(&parts.queues[id].destination), &definition);
        }
    }
}

/// Drops the subscription of this name, if there is one, and starts it afresh.
fn replace(unit: &mut Unit, parts: &mut Parts, topic: &Destination, definition: Definition) -> QueueId {
    let name = name_of(&definition);
    if let Some(old) = parts.queues.durable_subscription(&name) {
        destinations::delete_queue(unit, parts, old);
    }
    spread(unit, parts, None, Some(topic), &definition);
    let id = create(unit, parts, topic, &definition);
    for proxy in Vec::from_iter(parts.network.proxies.of_subscription(name).into_iter().map(|(_, key)| key)) {
        destinations::attach(unit, parts, proxy, id);
    }
    id
}

fn redefine(unit: &mut Unit, parts: &mut Parts, id: QueueId, definition: Definition) {
    spread(unit, parts, None, Some(&parts.queues[id].destination), &definition);
    parts.queues.redefine(unit, id, definition);
}

/// A subscriber that is connected has the last word. Of two that are, the one at the broker of the greater name has it
/// until it leaves.
pub fn outbid(unit: &mut Unit, parts: &mut Parts, id: QueueId) {
    let Some(own) = travelling(parts, id) else { return };
    let rivals = parts.network.proxies.of_subscription(name_of(&own));
    if rivals.iter().all(|&(origin, _)| *origin <= *unit.settings().broker_name)
        && let Some(rival) = parts.network.definitions.take_rival(id)
    {
        redefine(unit, parts, id, Definition { version: rival.saturating_add(1).max(own.version), ..own });
    }
}

/// Tells the network that the queue, if it is a durable subscription, is about to be deleted for good.
pub fn announce_end(unit: &mut Unit, parts: &mut Parts, id: QueueId) {
    if let Some(own) = travelling(parts, id).filter(|_| parts.network.transfers.ledgers().next().is_some()) {
        let version = next_version(unit, parts, &name_of(&own));
        note_ending(unit, parts, Definition { version, ..own });
    }
}

fn note_ending(unit: &mut Unit, parts: &mut Parts, Definition { client_id, name, version, .. }: Definition) {
    let ending = Definition { client_id, name, version, ..Default::default() };
    parts.network.definitions.end(unit, &ending);
    // One that is too old to be kept would be news again each time it came round.
    if parts.network.definitions.ended().version(&name_of(&ending)) == version {
        spread(unit, parts, None, None, &ending);
    }
}

/// Takes a peer's news of a subscription, or of its end.
pub fn merge(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    news: CreateQueue,
) -> Result<(), Refusal> {
    let mut heard = news.subscription.unwrap_or_default();
    if is_reserved(&heard.client_id, &heard.name) {
        return Ok(());
    }
    let topic = news.destination.map(|topic| Destination::try_from(topic).unwrap_or_default());
    let link = &parts.network.links[from];
    if let Some(topic) = &topic {
        heard.selector.as_deref().map(Selector::parse).transpose()?;
        let names = topic.parts()?;
        if !names.iter().any(|name| link.coverage.may_serve(name))
            || !names.iter().all(|name| parts.connections.allows(from, Right::Read, name))
        {
            return Ok(());
        }
    }
    heard.reach.push(link.peering.rules.scope.clone().unwrap_or_default());
    let name = name_of(&heard);
    let is_newer = heard.version > version(parts, &name);
    let own = parts.queues.durable_subscription(&name).and_then(|id| Some((id, travelling(parts, id)?)));
    match (own, topic) {
        (Some((id, _)), _) if !access::can_take_from(unit, parts, from, id) => {}
        (Some((id, own)), Some(topic)) if is_defined_as(&parts.queues[id], &topic, &heard) => {
            let reach = if heard.reach.len() < own.reach.len() { heard.reach } else { own.reach.clone() };
            let owner = if heard.version > own.version { heard.owner } else { own.owner.clone() };
            let merged = Definition { version: heard.version.max(own.version), reach, owner, ..heard };
            if merged != own {
                redefine(unit, parts, id, merged);
            }
        }
        _ if !is_newer => {}
        (Some((id, _)), _) if parts.consumers.is_attended(id) => {
            parts.network.definitions.add_rival(id, heard.version);
            outbid(unit, parts, id);
        }
        (own, Some(topic)) => {
            if own.is_none() {
                destinations::check_room(unit, parts)?;
            }
            replace(unit, parts, &topic, heard);
        }
        (own, None) => {
            note_ending(unit, parts, heard);
            if let Some((id, _)) = own {
                destinations::delete_queue(unit, parts, id);
            }
        }
    }
    Ok(())
}
