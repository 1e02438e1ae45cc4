//! The bridges' streams that are up, each to one peer, and which bridges are paused.

use std::collections::BTreeMap;
use std::ops::Index;

use ferrymq_proto::record::{self as pb, record::Kind};
use xxhash_rust::xxh3::xxh3_64;

use super::coverage::Coverage;
use crate::bridge::{HOPS_MAX, Pauses, Peering, Signal, signal};
use crate::command::{ConnectionId, Event};
use crate::durable::LinkKey;
use crate::master::epoch::Unit;
use crate::master::parts::queues::Queue;
use crate::{Destination, Refusal};

pub struct Link {
    pub key: LinkKey,
    pub peering: Peering,
    pub coverage: Coverage,
    /// Names the peer's numbering of transfers, which a restore starts afresh.
    pub source: u64,
}

fn hash_link(bridge: &str, peer: &str, dialed: bool) -> u64 {
    xxh3_64(format!("{bridge:?} {peer:?} {dialed}").as_bytes())
}

impl Link {
    pub fn new(peering: Peering) -> Self {
        Self {
            key: LinkKey(hash_link(&peering.bridge, &peering.peer, peering.dialed)),
            coverage: peering.rules.scope.as_ref().map(Coverage::from).unwrap_or_default(),
            source: hash_link(&peering.bridge, &peering.peer_id, peering.dialed),
            peering,
        }
    }

    pub fn sends(&self) -> bool {
        self.peering.dialed || self.peering.rules.duplex
    }

    pub fn receives(&self) -> bool {
        !self.peering.dialed || self.peering.rules.duplex
    }

    /// What it forwards whether or not anybody wants it.
    pub fn static_include(&self) -> impl Iterator<Item = Destination> {
        let named = self.peering.rules.static_include.iter().cloned().flat_map(Destination::try_from);
        named.filter(|name| self.peering.dialed && self.coverage.may_serve(name))
    }

    /// Whether the consumers that stand for the peer's may take from the queue.
    pub fn may_drain(&self, queue: &Queue) -> bool {
        match queue.filter() {
            None => self.coverage.carries(&queue.destination),
            // An outbox has no topics, and is filled only with what its link carries.
            Some(filter) => {
                filter.topics.is_empty() || filter.topics.iter().any(|topic| self.coverage.may_serve(topic))
            }
        }
    }
}

pub fn send_signal(unit: &mut Unit, link: ConnectionId, kind: signal::Kind) {
    unit.tell(link, Event::Signal(Box::new(Signal { kind: Some(kind) })));
}

pub struct Links {
    broker_id: String,
    up: BTreeMap<ConnectionId, Link>,
    /// With what is pending.
    pauses: Pauses,
}

impl Index<ConnectionId> for Links {
    type Output = Link;

    fn index(&self, id: ConnectionId) -> &Link {
        &self.up[&id]
    }
}

impl Links {
    /// Logs the broker's id if it is new, which after a restore pauses every bridge.
    pub fn adopt(unit: &mut Unit, broker_id: &str) -> Self {
        let stored = unit.durable().network();
        let pauses = stored.pauses_as(broker_id);
        if stored.broker_id != broker_id {
            unit.write(Kind::Incarnation(broker_id.to_owned()));
        }
        Self { broker_id: broker_id.to_owned(), up: BTreeMap::new(), pauses }
    }

    pub fn get(&self, id: ConnectionId) -> Option<&Link> {
        self.up.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ConnectionId, &Link)> {
        self.up.iter().map(|(&id, link)| (id, link))
    }

    pub fn is_empty(&self) -> bool {
        self.up.is_empty()
    }

    pub fn pauses(&self) -> &Pauses {
        &self.pauses
    }

    /// Refuses a connection that is no link, or is not `allowed`.
    pub fn checked(&self, id: ConnectionId, allowed: fn(&Link) -> bool) -> Result<&Link, Refusal> {
        let refusal = || {
            Refusal::IllegalState("the connection is not a bridge that forwards in this direction".to_owned())
        };
        self.get(id).filter(|link| allowed(link)).ok_or_else(refusal)
    }

    /// Why the connection cannot be this link. `is_superseded` says that the peer has had a newer master.
    pub fn objection(
        &self,
        own_name: &str,
        from: ConnectionId,
        peering: &Peering,
        is_superseded: bool,
    ) -> Option<String> {
        let Peering { bridge, rules, peer, peer_id, .. } = peering;
        let namesake = |link: &Link| link.peering.peer == *peer && link.peering.peer_id != *peer_id;
        let hops = 1..=HOPS_MAX;
        Some(if *peer_id == self.broker_id {
            format!("bridge {bridge:?} leads from broker {peer:?} to itself; point its uri at another broker")
        } else if peer == own_name || self.up.values().any(namesake) {
            format!("two different brokers are named {peer:?}; give each broker of a network its own name")
        } else if self.pauses.contains(bridge) {
            format!("bridge {bridge:?} is paused at broker {own_name:?}; resume it there")
        } else if is_superseded {
            format!("broker {peer:?} has had a newer master since")
        } else if peer.is_empty()
            || !hops.contains(&rules.message_ttl)
            || !hops.contains(&rules.consumer_ttl)
            || rules.prefetch == 0
        {
            format!(
                "bridge {bridge:?} needs a named peer, a ttl from 1 to {HOPS_MAX} and a prefetch of at least 1"
            )
        } else if self.up.contains_key(&from) {
            "the connection is a bridge already".to_owned()
        } else {
            return None;
        })
    }

    pub fn add(&mut self, id: ConnectionId, link: Link) {
        self.up.insert(id, link);
    }

    pub fn remove(&mut self, id: ConnectionId) -> Option<Link> {
        self.up.remove(&id)
    }

    pub fn set_paused(&mut self, unit: &mut Unit, bridge: String, paused: bool) {
        let pause = pb::Pause { bridge: Some(bridge), paused };
        self.pauses.apply(pause.clone());
        unit.write(Kind::Pause(pause));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::master::epoch::Epoch;

    #[test]
    fn a_broker_that_comes_back_under_another_id_has_its_bridges_paused() {
        let mut epoch = Epoch::for_test();
        for (broker_id, is_paused) in
            [("first", false), ("first", false), ("restored", true), ("restored", true)]
        {
            let links = Links::adopt(&mut epoch.unit(), broker_id);
            assert_eq!(links.pauses().contains("east"), is_paused, "as {broker_id}");
            epoch.commit_all();
        }
    }
}
