//! What an operator can ask about messages without changing anything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::listing::Listing;
use super::sweep;
use crate::Timestamp;
use crate::admin::{
    Action, Holder, Listed, Objection, Parcel, Place, Prepared, Scope, Spot, Tally, Walk, Whereabouts,
};
use crate::command::ConnectionId;
use crate::entry::{Position, QueueId};
use crate::master::epoch::Epoch;
use crate::master::parts::Parts;
use crate::master::parts::queues::Claim;
use crate::master::transactions::Transactions;

const DESTINATIONS_LISTED: usize = 20;

#[derive(Clone, Copy)]
pub struct Index<'a> {
    pub(in crate::master) epoch: &'a Epoch,
    pub(in crate::master) parts: &'a Parts,
    pub(in crate::master) transactions: &'a Transactions,
}

impl<'a> Index<'a> {
    fn listing(self) -> Listing<'a> {
        Listing { epoch: self.epoch, queues: &self.parts.queues, transactions: self.transactions }
    }

    pub fn walk(self, scope: &Scope) -> Result<Walk, Objection> {
        self.listing().walk(scope)
    }

    /// The walk's next slice: at most `count_max` messages, and a few megabytes or only one. With none, it is over.
    pub fn list(self, walk: &mut Walk, count_max: usize) -> Vec<Listed> {
        self.listing().next_slice(walk, count_max)
    }

    /// Adds what treating the parcels would do, given room in their queues, until the count is at `limit`.
    pub fn rehearse(self, parcels: &[Parcel], limit: u64, tally: &mut Tally) {
        sweep::rehearse(self.epoch, &self.parts.queues, parcels, limit, tally);
    }

    /// By id.
    pub fn trail(self) -> &'a BTreeMap<u64, Arc<Action>> {
        &self.epoch.durable().trail().0
    }

    /// The oldest first.
    pub fn prepared(self) -> Vec<Prepared> {
        let described = self.epoch.durable().branches().prepared.iter().filter_map(|(&id, branch)| {
            let transaction = self.transactions.branch(&branch.xid)?;
            let sent_to = BTreeSet::from_iter(transaction.sends.iter().map(|sent| sent.head().destination));
            let taken_from = BTreeSet::from_iter(transaction.settlements().map(|(queue, _)| queue));
            let taken_from =
                taken_from.iter().filter_map(|&id| Some(self.parts.queues.get(id)?.name().to_string()));
            let names = sent_to.iter().map(ToString::to_string).chain(taken_from).take(DESTINATIONS_LISTED);
            Some(Prepared {
                id,
                xid: branch.xid.clone(),
                since: Timestamp(branch.since),
                user: Some(branch.owner.clone()).filter(|owner| !owner.is_empty()),
                sends: transaction.sends.len() as u64,
                bytes: transaction.sends.iter().map(|sent| u64::from(sent.body.size)).sum(),
                settlements: transaction.settlements().count() as u64,
                destinations: BTreeSet::from_iter(names).into_iter().collect(),
            })
        });
        described.collect()
    }

    /// For each place, unless its message has gone. A queue knows only that a message is held, so this asks whatever
    /// can hold one.
    pub fn whereabouts(self, places: &[Place]) -> BTreeMap<Place, Whereabouts> {
        let Self { epoch, parts, transactions } = self;
        let (mut found, mut held, mut sent) = (BTreeMap::new(), FxHashSet::default(), FxHashSet::default());
        for &place in places {
            match place.0 {
                Spot::Queue(id, position) => {
                    let view = parts.queues.view(epoch, id).filter(|view| view.get(position).is_some());
                    match view.map(|view| view.claim(position)) {
                        Some(None) => drop(found.insert(place, Whereabouts::Ready)),
                        Some(Some(Claim::Held)) => {
                            held.insert((id, position));
                            found.insert(place, Whereabouts::Delayed);
                        }
                        Some(Some(Claim::Leaving)) | None => {}
                    }
                }
                Spot::Schedule(key) => found.extend(epoch.durable().schedules().get(&key).map(|schedule| {
                    (place, Whereabouts::Scheduled { due: key.0, repeats_left: schedule.repeats_left })
                })),
                Spot::Sent(body) => drop(sent.insert(body)),
            }
        }
        if held.is_empty() && sent.is_empty() {
            return found;
        }

        let wanted = |at: (QueueId, Position)| held.contains(&at).then_some(Place(Spot::Queue(at.0, at.1)));
        for (key, consumer) in parts.consumers.iter().filter(|(_, consumer)| !consumer.is_browser()) {
            found.extend(consumer.credit.unsettled.places().filter_map(wanted).filter_map(|place| {
                let name = Some(consumer.subscription.name.clone()).filter(|name| !name.is_empty());
                Some((place, Whereabouts::InFlight(Holder { consumer: name, ..self.holder(key.0)? })))
            }));
        }
        for (_, transaction) in transactions.iter() {
            let state = |open: fn(Option<Holder>) -> Whereabouts| match transaction.prepared {
                Some(id) => Whereabouts::Prepared(id),
                None => open(transaction.members.first().and_then(|&member| self.holder(member))),
            };
            let consumed = transaction.settlements().filter_map(wanted);
            found.extend(consumed.map(|place| (place, state(Whereabouts::InTransaction))));
            let bodies = transaction.sends.iter().map(|sent| sent.body.id).filter(|id| sent.contains(id));
            found.extend(bodies.map(|id| (Place(Spot::Sent(id)), state(Whereabouts::Uncommitted))));
        }
        for (_, ledger) in parts.network.transfers.ledgers() {
            let bridged = || Whereabouts::Bridged {
                bridge: ledger.name.bridge.clone(),
                peer: ledger.name.peer.clone(),
            };
            let tied =
                ledger.unanswered().filter_map(|(_, transfer)| wanted((transfer.queue, transfer.position)));
            found.extend(tied.map(|place| (place, bridged())));
        }
        found
    }

    fn holder(self, connection: ConnectionId) -> Option<Holder> {
        let client = &self.parts.connections.get(connection)?.client;
        Some(Holder {
            connection,
            consumer: None,
            client_id: client.client_id.clone(),
            user: client.user.clone(),
            address: client.address.clone(),
        })
    }
}
