//! Says who has a message. The index knows only that it is held, so this asks whatever can hold one.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use crate::admin::{Holder, Place, Spot, Whereabouts};
use crate::command::ConnectionId;
use crate::entry::{Position, QueueId};
use crate::master::Master;
use crate::master::stock::Claim;

impl Master {
    pub fn whereabouts(&self, places: &[Place]) -> BTreeMap<Place, Whereabouts> {
        let (mut found, mut held, mut sent) = (BTreeMap::new(), FxHashSet::default(), FxHashSet::default());
        for &place in places {
            match place.0 {
                Spot::Queue(id, position) => {
                    let view = self.view(id).filter(|view| view.get(position).is_some());
                    match view.map(|view| view.claim(position)) {
                        Some(None) => drop(found.insert(place, Whereabouts::Ready)),
                        Some(Some(Claim::Held)) => {
                            held.insert((id, position));
                            found.insert(place, Whereabouts::Delayed);
                        }
                        Some(Some(Claim::Leaving)) | None => {}
                    }
                }
                Spot::Schedule(key) => found.extend(self.durable.schedules().get(&key).map(|schedule| {
                    (place, Whereabouts::Scheduled { due: key.0, repeats_left: schedule.repeats_left })
                })),
                Spot::Sent(body) => drop(sent.insert(body)),
            }
        }
        if held.is_empty() && sent.is_empty() {
            return found;
        }

        let wanted = |at: (QueueId, Position)| held.contains(&at).then_some(Place(Spot::Queue(at.0, at.1)));
        for (key, consumer) in self.consumers.iter().filter(|(_, one)| !one.subscription.browser) {
            found.extend(consumer.unsettled.places().filter_map(wanted).filter_map(|place| {
                let name = Some(consumer.subscription.name.clone()).filter(|name| !name.is_empty());
                Some((place, Whereabouts::InFlight(Holder { consumer: name, ..self.holding_client(key.0)? })))
            }));
        }
        for transaction in self.transactions.values() {
            let state = |open: fn(Option<Holder>) -> Whereabouts| match transaction.prepared {
                Some(id) => Whereabouts::Prepared(id),
                None => open(transaction.members.first().and_then(|&member| self.holding_client(member))),
            };
            let consumed = transaction.settlements().filter_map(wanted);
            found.extend(consumed.map(|place| (place, state(Whereabouts::InTransaction))));
            let bodies = transaction.sends.iter().map(|(body, ..)| body.id).filter(|id| sent.contains(id));
            found.extend(bodies.map(|id| (Place(Spot::Sent(id)), state(Whereabouts::Uncommitted))));
        }
        found.extend(self.ties().filter_map(|(link, at)| {
            Some((wanted(at)?, Whereabouts::Bridged { bridge: link.bridge.clone(), peer: link.peer.clone() }))
        }));
        found
    }

    fn holding_client(&self, connection: ConnectionId) -> Option<Holder> {
        let client = &self.connections.get(&connection)?.client;
        Some(Holder {
            connection,
            consumer: None,
            client_id: client.client_id.clone(),
            user: client.user.clone(),
            address: client.address.clone(),
        })
    }
}
