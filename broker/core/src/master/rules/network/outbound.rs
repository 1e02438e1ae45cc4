//! Sends the messages that proxies take, and settles them by the peer's answers.

use std::time::Duration;

use ferrymq_proto::network::SubscriptionName;

use crate::Refusal;
use crate::bridge::{Answer, Transfer};
use crate::command::{ConnectionId, Delivery, Event, Outcome};
use crate::durable::LinkKey;
use crate::entry::{Entry, QueueId};
use crate::master::epoch::Unit;
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;
use crate::master::parts::network::transfers::Unsent;
use crate::master::rules::settlement;

/// How long a message rests that the peer has refused.
const REFUSED_DELAY: Duration = Duration::from_secs(5);

/// Gives an entry that is held to a proxy.
pub fn begin(unit: &mut Unit, parts: &mut Parts, key: ConsumerKey, queue: QueueId, entry: &Entry) {
    let window = parts.consumers[key].proxy().expect("only a proxy takes transfers").window;
    let durable = parts.queues.is_durable(unit, queue, entry.position);
    // It has made room for what a bridge brings.
    parts.room.queue_freed(queue);
    if parts.network.transfers.begin(unit, key, window, queue, entry, durable) {
        send(unit, parts, window.0);
    }
}

/// Sends, in order, the committed transfers that the link's current stream has not carried.
pub fn send(unit: &mut Unit, parts: &mut Parts, link: LinkKey) {
    let Some(Unsent { connection, floor, transfers }) = parts.network.transfers.take_unsent(link) else {
        return;
    };
    for (number, unsent) in transfers {
        let entry = parts.queues.entry(unit, unsent.queue, unsent.position);
        let Some(delivery) = entry.and_then(|entry| parts.queues.describe(unit, unsent.queue, &entry)) else {
            parts.network.transfers.end(unit, &mut parts.queues, link, number);
            continue;
        };
        let (queue, to) = (&parts.queues[unsent.queue], &parts.network.links[connection]);
        let is_unasked = || to.static_include().any(|pattern| pattern.matches(&queue.destination));
        let addressee = match unsent.proxy.and_then(|key| parts.consumers.get(key)?.proxy()) {
            Some(proxy) => proxy.origin.clone(),
            None if queue.definition().is_none() && is_unasked() => String::new(),
            // With its proxy gone, the message is the peer's to place.
            None => to.peering.peer.clone(),
        };
        let transfer = Transfer {
            number,
            floor,
            addressee,
            failures: delivery.failures,
            suspect: delivery.redeliveries > 0,
            subscription: queue
                .definition()
                .map(|own| SubscriptionName { client_id: own.client_id.clone(), name: own.name.clone() }),
            subscription_version: queue.definition().map_or(0, |own| own.version),
        };
        unit.tell(connection, Event::Delivery(Delivery { transfer: Some(Box::new(transfer)), ..delivery }));
    }
}

pub fn answered(unit: &mut Unit, parts: &mut Parts, from: ConnectionId, answer: Answer) {
    let link = parts.network.links[from].key;
    let outcome =
        if answer.refusal.is_some() { Outcome::Postponed(REFUSED_DELAY) } else { Outcome::Consumed(None) };
    for number in parts.network.transfers.covered_by(link, &answer) {
        if !end(unit, parts, link, number, &outcome) {
            continue;
        }
        let peering = &parts.network.links[from].peering;
        match &answer.refusal {
            None => parts.network.transfers.count(link, |stats| &mut stats.forwarded),
            Some(reason) => {
                tracing::warn!(bridge = ?peering.bridge, peer = ?peering.peer, ?reason, "a message was refused and stays here");
            }
        }
    }
}

/// False if the transfer had ended already, or its queue has gone.
fn end(unit: &mut Unit, parts: &mut Parts, link: LinkKey, number: u64, outcome: &Outcome) -> bool {
    let ended = parts.network.transfers.end(unit, &mut parts.queues, link, number);
    ended.map(|(queue, entry)| settlement::conclude(unit, parts, queue, entry.position, outcome)).is_some()
}

/// Settles what is in doubt with a peer that will not return.
pub fn resolve(
    unit: &mut Unit,
    parts: &mut Parts,
    bridge: &str,
    peer: &str,
    delivered: bool,
) -> Result<(), Refusal> {
    let ledgers = parts.network.transfers.ledgers();
    let named = Vec::from_iter(ledgers.filter(|(_, it)| it.name.bridge == bridge && it.name.peer == peer));
    if named.is_empty() {
        let text = format!("bridge {bridge:?} has never reached a broker named {peer:?}");
        return Err(Refusal::InvalidDestination(text));
    }
    if named.iter().any(|(_, ledger)| ledger.connection.is_some()) {
        return Err(Refusal::InUse(format!(
            "bridge {bridge:?} to {peer:?} is up, and settles its own transfers"
        )));
    }
    let in_doubt =
        named.iter().flat_map(|&(link, it)| it.unanswered().map(move |(number, _)| (link, number)));
    let outcome = if delivered { Outcome::Consumed(None) } else { Outcome::Returned };
    for (link, number) in Vec::from_iter(in_doubt) {
        end(unit, parts, link, number, &outcome);
    }
    Ok(())
}
