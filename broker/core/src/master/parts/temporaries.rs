//! Who has each temporary destination. Anybody may send to one, and only its owner may consume from it or delete it.
//!
//! They are live state. A client that reconnects creates its own again, but a reply may get there first. So an
//! owner's lost socket leaves them for a grace period. One that is awaited has a timer, and the network knows of one from
//! when it gets an owner here until nobody is awaited any more.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::connections::{Identity, identity};
use super::network::interests::{Demand, InterestKey, Interests, Peers};
use crate::command::{Client, ConnectionId};
use crate::master::epoch::{Timer, Unit};
use crate::{Destination, Refusal, Timestamp};

#[derive(Clone, Default, PartialEq, Eq)]
pub enum Holder {
    /// It is another broker's.
    #[default]
    Nobody,
    Owner(ConnectionId),
    /// Waits for the client with this identity, or if that is not known, for whoever creates it.
    Awaited {
        owner: Option<Identity>,
        until: Timestamp,
    },
}

#[derive(Default)]
pub struct Temporary {
    pub holder: Holder,
    /// Other brokers that say it is theirs. An owner that has moved is in two places until its old socket is missed.
    pub elsewhere: BTreeSet<InterestKey>,
    /// The id under which the network knows that it is here.
    interest: Option<u64>,
}

#[derive(Default)]
pub struct Temporaries {
    all: BTreeMap<Destination, Temporary>,
    /// No set is empty.
    by_owner: FxHashMap<ConnectionId, BTreeSet<Destination>>,
}

fn foreign(destination: &Destination) -> Refusal {
    Refusal::InvalidDestination(format!("{:?} belongs to another connection", destination.to_string()))
}

impl Temporaries {
    pub fn get(&self, destination: &Destination) -> Option<&Temporary> {
        self.all.get(destination)
    }

    pub fn contains(&self, destination: &Destination) -> bool {
        self.all.contains_key(destination)
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &Destination> {
        self.all.keys()
    }

    pub fn owned_by(&self, owner: ConnectionId) -> impl ExactSizeIterator<Item = &Destination> {
        self.by_owner.get(&owner).map(BTreeSet::iter).unwrap_or_default()
    }

    /// Passes anything that is not an existing temporary destination.
    pub fn check_owner(&self, from: ConnectionId, destination: &Destination) -> Result<(), Refusal> {
        match self.get(destination) {
            Some(temporary) if temporary.holder != Holder::Owner(from) => Err(foreign(destination)),
            _ => Ok(()),
        }
    }

    /// Refuses a client that may not become the owner.
    pub fn check_claim(
        &self,
        from: ConnectionId,
        client: &Client,
        destination: &Destination,
    ) -> Result<(), Refusal> {
        let is_free = self.get(destination).is_none_or(|temporary| match &temporary.holder {
            Holder::Owner(owner) => *owner == from,
            // The client has failed over from another broker of the network.
            Holder::Nobody => client.resumed,
            Holder::Awaited { owner, .. } => owner.as_ref().is_none_or(|owner| *owner == identity(client)),
        });
        if is_free { Ok(()) } else { Err(foreign(destination)) }
    }

    /// Nobody has it yet.
    pub fn add(&mut self, destination: &Destination) {
        self.all.insert(destination.clone(), Temporary::default());
    }

    pub fn hand_to(
        &mut self,
        unit: &mut Unit,
        interests: &mut Interests,
        peers: Peers,
        destination: &Destination,
        to: Holder,
    ) {
        let Some(temporary) = self.all.get_mut(destination) else { return };
        match std::mem::replace(&mut temporary.holder, to.clone()) {
            Holder::Nobody => {}
            Holder::Owner(owner) => {
                if self.by_owner.get_mut(&owner).is_some_and(|own| own.remove(destination) && own.is_empty())
                {
                    self.by_owner.remove(&owner);
                }
            }
            Holder::Awaited { until, .. } => {
                unit.cancel_timer(Some(until), Timer::RemoveOrphan(destination.clone()))
            }
        }
        match to {
            Holder::Nobody => {
                if let Some(id) = temporary.interest.take() {
                    interests.withdraw_own(unit, peers, id);
                }
            }
            Holder::Owner(owner) => {
                self.by_owner.entry(owner).or_default().insert(destination.clone());
                let announce = || interests.add_own(unit, peers, Demand::Temporary(destination.clone()));
                temporary.interest.get_or_insert_with(announce);
            }
            Holder::Awaited { until, .. } => unit.set_timer(until, Timer::RemoveOrphan(destination.clone())),
        }
    }

    /// Notes whether the broker of that interest says that it has the destination.
    pub fn set_elsewhere(
        &mut self,
        destination: &Destination,
        interest: &InterestKey,
        has_it: bool,
    ) -> Option<&Temporary> {
        let temporary = self.all.get_mut(destination)?;
        if has_it {
            temporary.elsewhere.insert(interest.clone())
        } else {
            temporary.elsewhere.remove(interest)
        };
        Some(temporary)
    }

    /// Returns whether it existed.
    pub fn remove(
        &mut self,
        unit: &mut Unit,
        interests: &mut Interests,
        peers: Peers,
        destination: &Destination,
    ) -> bool {
        self.hand_to(unit, interests, peers, destination, Holder::Nobody);
        self.all.remove(destination).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DestinationKind;
    use crate::master::epoch::Epoch;
    use crate::master::parts::Parts;

    #[test]
    fn an_awaited_one_has_a_timer_and_goes_only_to_its_former_owner() {
        let mut epoch = Epoch::for_test();
        let Parts { mut temporaries, mut network, connections, .. } =
            Parts::adopt(&mut epoch.unit(), "broker");
        epoch.commit_all();
        let (interests, peers) = network.interests_with(&connections);
        let reply_to = Destination { kind: DestinationKind::TemporaryQueue, name: "replies".into() };
        let [owner, stranger] = ["owner", "stranger"].map(|id| Client { id: id.into(), ..Client::default() });
        let (old, new, until) = (ConnectionId(1), ConnectionId(2), Timestamp(2_000_000));
        temporaries.add(&reply_to);
        temporaries.hand_to(&mut epoch.unit(), interests, peers, &reply_to, Holder::Owner(old));

        let awaited = Holder::Awaited { owner: Some(identity(&owner)), until };
        temporaries.hand_to(&mut epoch.unit(), interests, peers, &reply_to, awaited);
        assert_eq!((temporaries.owned_by(old).len(), epoch.next_deadline()), (0, Some(until)));
        assert!(temporaries.check_claim(new, &stranger, &reply_to).is_err());
        temporaries.check_claim(new, &owner, &reply_to).unwrap();

        temporaries.hand_to(&mut epoch.unit(), interests, peers, &reply_to, Holder::Owner(new));
        assert_eq!((temporaries.owned_by(new).len(), epoch.next_deadline()), (1, None));
    }
}
