//! The messages that cross bridges, numbered so that each ends up in exactly one broker.
//!
//! An outbound transfer ties its entry to a link. The tie is logged before anything is sent, and holds through link
//! breaks and failovers: the transfer is sent again, under the same number, until it is answered. The numbers of
//! inbound transfers are logged with their messages.

use std::collections::BTreeMap;

use ferrymq_proto::record::{self as pb, record::Kind};
use rustc_hash::FxHashMap;

use super::links::Link;
use super::window::{Addressee, InTransit, Window};
use crate::Sequence;
use crate::bridge::{self, LinkStats, Peering};
use crate::command::ConnectionId;
use crate::durable::{LinkKey, Received};
use crate::entry::{Entry, Position, QueueId};
use crate::master::epoch::{Epoch, Unit, Waiter};
use crate::master::key::ConsumerKey;
use crate::master::parts::queues::{Amount, Queues};

/// The books of one link, which outlast its streams.
pub struct Ledger {
    pub name: pb::Link,
    pub connection: Option<ConnectionId>,
    /// The id and epoch of the peer's latest master.
    newest_peer: (String, u64),
    /// An answered transfer stays until that is durable, to keep the floor down.
    transfers: BTreeMap<u64, Transfer>,
    next_number: u64,
    /// Transfers below this are committed.
    logged_below: u64,
    /// Transfers below this have been sent on the current stream.
    sent_below: u64,
    counters: LinkStats,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub queue: QueueId,
    pub position: Position,
    /// The consumer that took it. `None` after a failover.
    pub proxy: Option<ConsumerKey>,
    weight: u32,
    durable: bool,
    /// Whose window it takes room in.
    addressee: Addressee,
    answered: bool,
}

/// Committed transfers that a link's stream has not carried, in order.
pub struct Unsent {
    pub connection: ConnectionId,
    /// The peer has answered all below this, and may forget them.
    pub floor: u64,
    pub transfers: Vec<(u64, Transfer)>,
}

impl Ledger {
    /// Numbers count on from `first`, above any that the link has used.
    fn new(name: pb::Link, first: Sequence) -> Self {
        Self {
            name,
            connection: None,
            newest_peer: Default::default(),
            transfers: BTreeMap::new(),
            next_number: first.0,
            logged_below: first.0,
            sent_below: 0,
            counters: LinkStats::default(),
        }
    }

    /// Whether that link would use these books, or the same numbering of transfers.
    pub fn is_of(&self, peering: &Peering) -> bool {
        (&self.name.bridge, self.name.dialed) == (&peering.bridge, peering.dialed)
            && (self.name.peer == peering.peer || self.newest_peer.0 == peering.peer_id)
    }

    pub fn unanswered(&self) -> impl Iterator<Item = (u64, &Transfer)> {
        self.transfers.iter().filter(|(_, transfer)| !transfer.answered).map(|(&number, it)| (number, it))
    }

    pub fn stats(&self) -> LinkStats {
        LinkStats {
            bridge: self.name.bridge.clone(),
            peer: self.name.peer.clone(),
            dialed: self.name.dialed,
            up: self.connection.is_some(),
            in_doubt: self.unanswered().count() as u64,
            ..self.counters.clone()
        }
    }
}

pub struct Transfers {
    /// One for each link that is up or has been.
    ledgers: BTreeMap<LinkKey, Ledger>,
    /// The sums of the unanswered transfers.
    in_transit: FxHashMap<QueueId, InTransit>,
    /// With what is pending.
    received: Received,
}

impl Transfers {
    /// Holds again the entries that earlier masters have tied to links.
    pub fn adopt(epoch: &Epoch, queues: &mut Queues) -> Self {
        let stored = epoch.durable().network();
        let ledger = |(&key, name): (_, &pb::Link)| (key, Ledger::new(name.clone(), epoch.durable().block()));
        let mut adopted = Self {
            ledgers: stored.links.iter().map(ledger).collect(),
            in_transit: FxHashMap::default(),
            received: stored.received.clone(),
        };
        for (&(link, number), &(queue, position)) in &stored.ties {
            let Some(ledger) = adopted.ledgers.get_mut(&link) else { continue };
            let addressee = Addressee::named(&ledger.name.peer);
            let entry = queues.entry(epoch, queue, position);
            if let Some(entry) = &entry {
                queues.hold(queue, entry);
            }
            let weight = entry.map_or(0, |entry| entry.weight());
            *adopted.in_transit.entry(queue).or_default().over((link, addressee)) += Amount::of(weight);
            let transfer =
                Transfer { queue, position, proxy: None, weight, durable: true, addressee, answered: false };
            ledger.transfers.insert(number, transfer);
        }
        adopted
    }

    pub fn ledger(&self, link: LinkKey) -> Option<&Ledger> {
        self.ledgers.get(&link)
    }

    pub fn ledgers(&self) -> impl Iterator<Item = (LinkKey, &Ledger)> {
        self.ledgers.iter().map(|(&key, ledger)| (key, ledger))
    }

    /// Whether a later master of the same peer has had this link.
    pub fn is_superseded(&self, Link { key, peering, .. }: &Link) -> bool {
        let newest = self.ledger(*key).map(|ledger| &ledger.newest_peer);
        newest.is_some_and(|(id, epoch)| *id == peering.peer_id && *epoch > peering.peer_epoch)
    }

    /// The link is up, on a connection of the user `owner`.
    pub fn connect(&mut self, unit: &mut Unit, connection: ConnectionId, link: &Link, owner: &str) {
        let Peering { bridge, peer, dialed, peer_id, peer_epoch, .. } = link.peering.clone();
        let name = pb::Link { link: link.key.0, bridge, peer, dialed, owner: owner.to_owned() };
        let new = || Ledger::new(pb::Link::default(), unit.next_sequence());
        let ledger = self.ledgers.entry(link.key).or_insert_with(new);
        if ledger.name != name {
            ledger.name = name.clone();
            unit.write(Kind::Link(name));
        }
        ledger.connection = Some(connection);
        ledger.sent_below = 0;
        ledger.newest_peer = (peer_id, peer_epoch);
    }

    /// What is in doubt stays tied to the link.
    pub fn disconnect(&mut self, link: LinkKey) {
        if let Some(ledger) = self.ledgers.get_mut(&link) {
            ledger.connection = None;
        }
    }

    pub fn count(&mut self, link: LinkKey, counter: fn(&mut LinkStats) -> &mut u64) {
        if let Some(ledger) = self.ledgers.get_mut(&link) {
            *counter(&mut ledger.counters) += 1;
        }
    }

    /// What the queue has on its way to other brokers.
    pub fn in_transit(&self, queue: QueueId) -> Amount {
        self.in_transit.get(&queue).map(InTransit::total).unwrap_or_default()
    }

    pub fn has_room(&self, queue: QueueId, window: Window, prefetch: u32) -> bool {
        self.in_transit.get(&queue).is_none_or(|amounts| amounts.has_room(window, prefetch))
    }

    /// Ties an entry that is held to the link of `window`. Returns whether it may be sent at once; if not, a waiter says
    /// when.
    pub fn begin(
        &mut self,
        unit: &mut Unit,
        proxy: ConsumerKey,
        window: Window,
        queue: QueueId,
        entry: &Entry,
        durable: bool,
    ) -> bool {
        let ((link, addressee), position, weight) = (window, entry.position, entry.weight());
        *self.in_transit.entry(queue).or_default().over(window) += Amount::of(weight);
        let ledger = self.ledgers.get_mut(&link).expect("a link has its ledger");
        let number = ledger.next_number;
        ledger.next_number += 1;
        let transfer =
            Transfer { queue, position, proxy: Some(proxy), weight, durable, addressee, answered: false };
        ledger.transfers.insert(number, transfer);
        if durable {
            unit.write(link.tie(number, queue, position));
        }
        let goes_now = !durable && ledger.logged_below == number;
        if goes_now {
            self.logged(link, number)
        } else {
            unit.urgently(Waiter::TransferLogged(link, number))
        }
        goes_now
    }

    pub fn logged(&mut self, link: LinkKey, number: u64) {
        if let Some(ledger) = self.ledgers.get_mut(&link) {
            ledger.logged_below = ledger.logged_below.max(number + 1);
        }
    }

    /// They count as sent from now on.
    pub fn take_unsent(&mut self, link: LinkKey) -> Option<Unsent> {
        let ledger = self.ledgers.get_mut(&link)?;
        let (connection, floor) = (ledger.connection?, *ledger.transfers.keys().next()?);
        let unsent = std::mem::replace(&mut ledger.sent_below, ledger.logged_below)..ledger.logged_below;
        let transfers = ledger.transfers.range(unsent).filter(|(_, transfer)| !transfer.answered);
        Some(Unsent { connection, floor, transfers: transfers.map(|(&number, &it)| (number, it)).collect() })
    }

    /// The numbers that an answer covers, as far as they have been sent.
    pub fn covered_by(&self, link: LinkKey, answer: &bridge::Answer) -> Vec<u64> {
        let Some(ledger) = self.ledger(link) else { return Vec::new() };
        let run = ledger.transfers.range(answer.number..=answer.number.saturating_add(answer.more));
        run.map(|(&number, _)| number).filter(|&number| number < ledger.sent_below).collect()
    }

    /// Unties a transfer, which gives its queue room for another. Returns the entry, which is still held, unless the
    /// transfer had ended already or its queue has gone.
    pub fn end(
        &mut self,
        unit: &mut Unit,
        queues: &mut Queues,
        link: LinkKey,
        number: u64,
    ) -> Option<(QueueId, Entry)> {
        let transfer = self.ledgers.get_mut(&link)?.transfers.get_mut(&number).filter(|it| !it.answered)?;
        transfer.answered = true;
        let Transfer { queue, position, weight, durable, addressee, .. } = *transfer;
        if durable {
            unit.write(Kind::Untie(pb::Untie { link: link.0, first: number, more: 0 }));
            unit.eventually(Waiter::TransferEnded(link, number));
        } else {
            self.ended(link, number);
        }
        *self.in_transit.get_mut(&queue)?.over((link, addressee)) -= Amount::of(weight);
        queues.wake(queue);
        Some((queue, queues.entry(unit, queue, position)?))
    }

    pub fn ended(&mut self, link: LinkKey, number: u64) {
        if let Some(ledger) = self.ledgers.get_mut(&link) {
            ledger.transfers.remove(&number);
        }
    }

    /// The queue has been deleted, so its transfers may never be sent, and need no answers.
    pub fn forget_queue(&mut self, unit: &mut Unit, queues: &mut Queues, id: QueueId) {
        for link in self.in_transit.remove(&id).iter().flat_map(InTransit::links) {
            let own = self.ledgers[&link].unanswered().filter(|(_, transfer)| transfer.queue == id);
            for number in Vec::from_iter(own.map(|(number, _)| number)) {
                self.end(unit, queues, link, number);
            }
        }
    }

    pub fn has_received(&self, link: &Link, transfer: &bridge::Transfer) -> bool {
        self.received.contains(link.source, transfer.number)
    }

    /// An inbound transfer is being stored: in the log, if it is `durable`.
    pub fn receive(&mut self, unit: &mut Unit, link: &Link, transfer: &bridge::Transfer, durable: bool) {
        let floor = transfer.floor.min(transfer.number);
        let received = pb::Received { source: link.source, first: transfer.number, more: 0, floor };
        self.received.add(&received);
        if durable {
            unit.write(Kind::Received(received));
        }
        self.count(link.key, |stats| &mut stats.received);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Destination;
    use crate::command::ConsumerId;
    use crate::master::parts::queues;
    use crate::message::Head;

    #[test]
    fn a_transfer_is_sent_once_it_is_logged_and_the_next_master_sends_it_under_the_same_number() {
        let (mut epoch, mut queues, connection) = (Epoch::for_test(), Queues::default(), ConnectionId(1));
        let queue = queues.create(&mut epoch.unit(), Destination::queue("q"), queues::Kind::Plain, true);
        let entry = queues.add_for_test(&mut epoch, queue, &Head::default());
        let (bridge, peer, peer_id) = ("east".to_owned(), "peer".to_owned(), "id".to_owned());
        let rules = Default::default();
        let link = Link::new(Peering { bridge, dialed: true, rules, peer, peer_id, peer_epoch: 1 });
        let unsent = |transfers: &mut Transfers| {
            Vec::from_iter(
                transfers.take_unsent(link.key).unwrap().transfers.iter().map(|(number, _)| *number),
            )
        };

        let mut transfers = Transfers::adopt(&epoch, &mut queues);
        transfers.connect(&mut epoch.unit(), connection, &link, "");
        let (proxy, window) = (ConsumerKey(connection, ConsumerId(0)), (link.key, Addressee::named("peer")));
        assert!(!transfers.begin(&mut epoch.unit(), proxy, window, queue, &entry, true));
        let (number, _) = transfers.ledger(link.key).unwrap().unanswered().next().unwrap();
        assert!(unsent(&mut transfers).is_empty());
        epoch.commit_all();
        transfers.logged(link.key, number);
        assert_eq!(unsent(&mut transfers), [number]);

        let mut epoch = Epoch::after(epoch.into_durable());
        let mut queues = Queues::adopt(&mut epoch.unit());
        let mut transfers = Transfers::adopt(&epoch, &mut queues);
        assert_eq!((queues[queue].contents.held.messages, transfers.in_transit(queue).messages), (1, 1));
        transfers.connect(&mut epoch.unit(), connection, &link, "");
        assert_eq!(unsent(&mut transfers), [number]);
        assert_eq!(transfers.end(&mut epoch.unit(), &mut queues, link.key, number), Some((queue, entry)));
        assert_eq!(transfers.in_transit(queue), Amount::default());
    }
}
