//! Sending a message over a bridge so that it ends up in exactly one broker.
//!
//! A transfer gets a number, and its entry is *tied* to the link. The tie is logged before anything is sent, and
//! holds through link breaks and failovers: the transfer is sent again, under the same number, until it is answered.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_proto::network::SubscriptionName;
use ferrymq_proto::record::{self as pb, record::Kind};

use super::Addressee;
use crate::bridge::{Answer, LinkStats, Peering, Transfer};
use crate::command::{ConnectionId, ConsumerId, Delivery, Event};
use crate::durable::LinkKey;
use crate::entry::{Entry, Position, QueueId};
use crate::master::consumer::ConsumerKey;
use crate::master::queue::Queue;
use crate::master::stock::Amount;
use crate::master::{Master, Waiter};
use crate::{Effect, Refusal, Sequence};

/// How long a message rests that the peer has refused.
const REFUSED_DELAY: Duration = Duration::from_secs(5);

/// The books of one link, which outlast its streams.
pub(super) struct Ledger {
    pub name: pb::Link,
    pub connection: Option<ConnectionId>,
    /// The id and epoch of the peer's latest master.
    pub newest_peer: (String, u64),
    /// An answered tie stays until that is durable, to keep the floor down.
    ties: BTreeMap<u64, Tie>,
    next_number: u64,
    /// Ties below this are committed.
    logged_below: u64,
    /// Ties below this have been sent on the current stream.
    sent_below: u64,
    pub stats: LinkStats,
}

#[derive(Clone, Copy)]
struct Tie {
    queue: QueueId,
    position: Position,
    durable: bool,
    proxy: Option<ConsumerKey>,
    /// Whose window it takes room in.
    addressee: Addressee,
    answered: bool,
}

impl Ledger {
    /// Numbers count on from `first`, above any that the link has used.
    pub fn new(name: pb::Link, first: Sequence) -> Self {
        Self {
            name,
            connection: None,
            newest_peer: Default::default(),
            ties: BTreeMap::new(),
            next_number: first.0,
            logged_below: first.0,
            sent_below: 0,
            stats: LinkStats::default(),
        }
    }

    pub fn connect(&mut self, connection: ConnectionId, peering: &Peering) {
        (self.connection, self.sent_below) = (Some(connection), 0);
        self.newest_peer = (peering.peer_id.clone(), peering.peer_epoch);
    }

    /// Whether that link would use these books, or the same numbering of transfers.
    pub fn is_of(&self, peering: &Peering) -> bool {
        (&self.name.bridge, self.name.dialed) == (&peering.bridge, peering.dialed)
            && (self.name.peer == peering.peer || self.newest_peer.0 == peering.peer_id)
    }

    fn unanswered(&self) -> impl Iterator<Item = u64> {
        self.ties.iter().filter(|(_, tie)| !tie.answered).map(|(&number, _)| number)
    }

    pub fn stats(&self) -> LinkStats {
        LinkStats {
            bridge: self.name.bridge.clone(),
            peer: self.name.peer.clone(),
            dialed: self.name.dialed,
            up: self.connection.is_some(),
            in_doubt: self.unanswered().count() as u64,
            ..self.stats.clone()
        }
    }
}

impl Master {
    fn ledger(&mut self, link: LinkKey) -> Option<&mut Ledger> {
        self.network.ledgers.get_mut(&link)
    }

    /// Every entry that is tied to a link.
    pub(in crate::master) fn ties(&self) -> impl Iterator<Item = (&pb::Link, (QueueId, Position))> {
        self.network.ledgers.values().flat_map(|ledger| {
            ledger
                .ties
                .values()
                .filter(|tie| !tie.answered)
                .map(|tie| (&ledger.name, (tie.queue, tie.position)))
        })
    }

    pub(super) fn adopt_tie(&mut self, link: LinkKey, number: u64, queue: QueueId, position: Position) {
        let Some(addressee) = self.ledger(link).map(|ledger| Addressee::named(&ledger.name.peer)) else {
            return;
        };
        if let Some(entry) = self.entry(queue, position) {
            self.with_queue(queue, |queue| {
                queue.stock.hold(&entry);
                *queue.forwarding.tied.over((link, addressee)) += Amount::of(entry.weight());
            });
        }
        let tie = Tie { queue, position, durable: true, proxy: None, addressee, answered: false };
        self.ledger(link).map(|ledger| ledger.ties.insert(number, tie));
    }

    /// Gives an entry that is held to a proxy.
    pub(in crate::master) fn tie(&mut self, key: ConsumerKey, queue: QueueId, entry: Entry) {
        let proxy = self.consumers[&key].proxy.as_ref().expect("only a proxy ties");
        let ((link, addressee), position) = (proxy.window, entry.position);
        if let Some(queue) = self.queues.get_mut(&queue) {
            *queue.forwarding.tied.over((link, addressee)) += Amount::of(entry.weight());
            // It has made room for what a bridge brings.
            if std::mem::take(&mut queue.holds_producers) {
                self.admission.message_left(true);
            }
        }
        let durable = self.is_durable(queue, position);
        let ledger = self.ledger(link).expect("a link has its ledger");
        let number = ledger.next_number;
        ledger.next_number += 1;
        ledger
            .ties
            .insert(number, Tie { queue, position, durable, proxy: Some(key), addressee, answered: false });
        let next_to_go = ledger.logged_below == number;
        if durable {
            self.journal.write(link.tie(number, queue, position));
        }
        if durable || !next_to_go {
            self.urgently(Waiter::Tied(link, number))
        } else {
            self.tied(link, number)
        }
    }

    pub(in crate::master) fn tied(&mut self, link: LinkKey, number: u64) {
        if let Some(ledger) = self.ledger(link) {
            ledger.logged_below = ledger.logged_below.max(number + 1);
        }
        self.send_ties(link);
    }

    /// Sends, in order, the committed ties that the current stream has not carried.
    pub(super) fn send_ties(&mut self, link: LinkKey) {
        let Some(ledger) = self.ledger(link) else { return };
        let (Some(connection), Some(&floor)) = (ledger.connection, ledger.ties.keys().next()) else { return };
        let unsent = std::mem::replace(&mut ledger.sent_below, ledger.logged_below)..ledger.logged_below;
        let ties: Vec<_> = ledger
            .ties
            .range(unsent)
            .filter(|(_, tie)| !tie.answered)
            .map(|(&number, &tie)| (number, tie))
            .collect();
        for (number, tie) in ties {
            let (Some(entry), Some(queue)) =
                (self.entry(tie.queue, tie.position), self.queues.get(&tie.queue))
            else {
                self.untie(link, number);
                continue;
            };
            let proxy = tie.proxy.and_then(|key| self.consumers.get(&key)?.proxy.as_ref());
            let redeliveries = queue.stock.view(self.durable.queue(tie.queue)).redeliveries(&entry);
            let subscription = queue
                .definition()
                .map(|own| SubscriptionName { client_id: own.client_id.clone(), name: own.name.clone() });
            let to = &self.network.links[&connection];
            let addressee = match proxy {
                Some(proxy) => proxy.origin.clone(),
                None if subscription.is_none() && to.sends_unasked(&queue.destination) => String::new(),
                // With its proxy gone, the message is the peer's to place.
                None => to.peering.peer.clone(),
            };
            let transfer = Transfer {
                number,
                floor,
                subscription,
                addressee,
                failures: entry.failures.into(),
                suspect: redeliveries > 0,
                subscription_version: queue.definition().map_or(0, |own| own.version),
            };
            let delivery = Delivery {
                consumer: ConsumerId(0),
                sequence: entry.sequence(),
                message: entry.locator(),
                queue: queue.filter.is_none().then(|| queue.destination.clone()),
                redeliveries,
                failures: entry.failures.into(),
                starts_group: false,
                transfer: Some(Box::new(transfer)),
                ticket: None,
            };
            self.effects.push(Effect::Tell(connection, Event::Delivery(delivery)));
        }
    }

    /// Returns the entry, which is still held, unless the tie had been answered or its queue has gone.
    fn untie(&mut self, link: LinkKey, number: u64) -> Option<(QueueId, Entry)> {
        let tie = self.ledger(link)?.ties.get_mut(&number).filter(|tie| !tie.answered)?;
        tie.answered = true;
        let Tie { queue, position, durable, addressee, .. } = *tie;
        if durable {
            self.journal.write(Kind::Untie(pb::Untie { link: link.0, first: number, more: 0 }));
            self.eventually(Waiter::Untied(link, number));
        } else {
            self.untied(link, number);
        }
        let entry = self.entry(queue, position)?;
        self.with_queue(queue, |queue| {
            *queue.forwarding.tied.over((link, addressee)) -= Amount::of(entry.weight())
        });
        self.unchoke(queue);
        Some((queue, entry))
    }

    /// The queue has been deleted, so its transfers may never be sent, and need no answers.
    pub(in crate::master) fn untie_all(&mut self, id: QueueId, queue: &Queue) {
        for link in queue.forwarding.tied.links() {
            let ties = self.network.ledgers[&link].ties.iter().filter(|(_, tie)| tie.queue == id);
            for number in ties.map(|(&number, _)| number).collect::<Vec<_>>() {
                self.untie(link, number);
            }
        }
    }

    pub(in crate::master) fn untied(&mut self, link: LinkKey, number: u64) {
        self.ledger(link).map(|ledger| ledger.ties.remove(&number));
    }

    pub(super) fn answered(&mut self, from: ConnectionId, Answer { number, refusal, more }: Answer) {
        let link = self.network.links[&from].key;
        let Some(ledger) = self.ledger(link) else { return };
        let run = ledger.ties.range(number..=number.saturating_add(more)).map(|(&number, _)| number);
        for number in Vec::from_iter(run.filter(|&number| number < ledger.sent_below)) {
            self.settle_transfer(link, number, refusal.as_deref());
        }
    }

    fn settle_transfer(&mut self, link: LinkKey, number: u64, refusal: Option<&str>) {
        let Some((queue, entry)) = self.untie(link, number) else { return };
        let Some(ledger) = self.ledger(link) else { return };
        match refusal {
            None => {
                ledger.stats.forwarded += 1;
                self.consume(queue, entry);
            }
            Some(reason) => {
                tracing::warn!(bridge = ?ledger.name.bridge, peer = ?ledger.name.peer, ?reason, "a message was refused and stays here");
                self.redeliver_after(REFUSED_DELAY, queue, entry.position);
            }
        }
    }

    pub(super) fn resolve_link(&mut self, bridge: &str, peer: &str, delivered: bool) -> Result<(), Refusal> {
        let named = self
            .network
            .ledgers
            .iter()
            .filter(|(_, ledger)| ledger.name.bridge == bridge && ledger.name.peer == peer);
        let links: Vec<_> = named
            .map(|(&link, ledger)| (link, ledger.connection, ledger.unanswered().collect::<Vec<_>>()))
            .collect();
        if links.is_empty() {
            return Err(Refusal::InvalidDestination(format!(
                "bridge {bridge:?} has never reached a broker named {peer:?}"
            )));
        }
        if links.iter().any(|(_, connection, _)| connection.is_some()) {
            return Err(Refusal::InUse(format!(
                "bridge {bridge:?} to {peer:?} is up, and settles its own transfers"
            )));
        }
        for (link, _, numbers) in links {
            for number in numbers {
                match self.untie(link, number) {
                    Some((queue, entry)) if delivered => self.consume(queue, entry),
                    Some((queue, entry)) => self.flag_and_return(queue, entry.position),
                    None => {}
                }
            }
        }
        Ok(())
    }
}
