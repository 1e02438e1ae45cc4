//! The rules of a network of brokers. On each side, a bridge is a consumer and a producer like any other.
//!
//! [`interest`] spreads who wants what, and [`proxy`] turns that into consumers here. What they take goes out by
//! [`outbound`] and comes in by [`inbound`], exactly once. [`stranding`] says when a forwarded message may move on,
//! and [`definitions`] spreads durable subscriptions. This module keeps the links.

mod coverage;
mod definitions;
pub(super) mod gather;
mod inbound;
mod interest;
mod outbound;
mod proxy;
mod stranding;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_proto::record::{self as pb, record::Kind};
use xxhash_rust::xxh3::xxh3_64;

pub(super) use coverage::Coverage;
pub(super) use interest::{Demand, InterestKey};
pub(super) use proxy::Proxy;
pub(super) use stranding::{Addressee, Forwarding};

use super::queue::Queue;
use super::send::Origin;
use super::{Answer, Master};
use crate::bridge::{BridgeCommand, HOPS_MAX, LinkStats, NetworkStats, Pauses, Peering, Signal, signal};
use crate::command::{ConnectionId, Event, LaneId};
use crate::durable::{self, Ended, LinkKey, Received};
use crate::{Destination, Effect, Refusal, Request};
use interest::Wanted;
use outbound::Ledger;
use proxy::Proxies;

pub(super) struct Network {
    broker_id: String,
    links: BTreeMap<ConnectionId, Link>,
    /// One for each link that is up or has been.
    ledgers: BTreeMap<LinkKey, Ledger>,
    interests: BTreeMap<InterestKey, Wanted>,
    /// These three include what is pending.
    received: Received,
    ended: Ended,
    pauses: Pauses,
}

/// A bridge's stream to one peer, while it is up.
struct Link {
    key: LinkKey,
    peering: Peering,
    coverage: Coverage,
    /// Names the peer's numbering of transfers, which a restore starts afresh.
    source: u64,
    /// The interests that the peer has told of.
    learned: BTreeSet<InterestKey>,
    /// Those that it has been told of, each with its path.
    announced: BTreeMap<InterestKey, Vec<String>>,
    proxies: Proxies,
}

impl Link {
    fn sends(&self) -> bool {
        self.peering.dialed || self.peering.rules.duplex
    }

    /// Whether it forwards this whether or not anybody wants it.
    fn sends_unasked(&self, destination: &Destination) -> bool {
        self.static_include().any(|pattern| pattern.matches(destination))
    }

    fn static_include(&self) -> impl Iterator<Item = Destination> {
        let named = self.peering.rules.static_include.iter().cloned().flat_map(Destination::try_from);
        named.filter(|name| self.peering.dialed && self.coverage.may_serve(name))
    }

    fn receives(&self) -> bool {
        !self.peering.dialed || self.peering.rules.duplex
    }
}

fn hash_link(bridge: &str, peer: &str, dialed: bool) -> u64 {
    xxh3_64(format!("{bridge:?} {peer:?} {dialed}").as_bytes())
}

fn signal_to(link: ConnectionId, kind: signal::Kind) -> Effect {
    Effect::Tell(link, Event::Signal(Box::new(Signal { kind: Some(kind) })))
}

impl Network {
    pub fn new(stored: &durable::Network, broker_id: &str) -> Self {
        let mut stored = stored.clone();
        stored.incarnate(broker_id.to_owned());
        let durable::Network { broker_id, received, ended, pauses, .. } = stored;
        Self {
            broker_id,
            links: BTreeMap::new(),
            ledgers: BTreeMap::new(),
            interests: BTreeMap::new(),
            received,
            ended,
            pauses,
        }
    }

    pub fn is_link(&self, connection: ConnectionId) -> bool {
        self.links.contains_key(&connection)
    }

    pub fn carries(&self, link: ConnectionId, destination: &Destination) -> bool {
        self.links.get(&link).is_some_and(|link| link.coverage.carries(destination))
    }

    /// Whether the link's proxies may take from the queue.
    pub fn may_drain(&self, link: ConnectionId, queue: &Queue) -> bool {
        let Some(Link { coverage, .. }) = self.links.get(&link) else { return false };
        match &queue.filter {
            None => coverage.carries(&queue.destination),
            // An outbox has no topics, and is filled only with what its link carries.
            Some(filter) => {
                filter.topics.is_empty() || filter.topics.iter().any(|topic| coverage.may_serve(topic))
            }
        }
    }

    fn link(&self, id: ConnectionId, allowed: fn(&Link) -> bool) -> Result<&Link, Refusal> {
        let refusal = || {
            Refusal::IllegalState("the connection is not a bridge that forwards in this direction".to_owned())
        };
        self.links.get(&id).filter(|link| allowed(link)).ok_or_else(refusal)
    }
}

impl Master {
    pub(super) fn adopt_links(&mut self) {
        let stored = self.durable.network().clone();
        if stored.broker_id != self.network.broker_id {
            self.journal.write(Kind::Incarnation(self.network.broker_id.clone()));
            self.journal.seal();
        }
        for (key, name) in stored.links {
            self.network.ledgers.insert(key, Ledger::new(name, self.durable.block()));
        }
        stored
            .ties
            .into_iter()
            .for_each(|((link, number), (queue, position))| self.adopt_tie(link, number, queue, position));
    }

    pub(super) fn bridge(
        &mut self,
        from: ConnectionId,
        request: Request,
        command: BridgeCommand,
    ) -> Result<Answer, Refusal> {
        match command {
            BridgeCommand::Transfer { transfer, message } => {
                // A full queue holds only the transfers that are for it.
                let subscription = transfer.subscription.as_ref().map(|subscription| &*subscription.name);
                let lane = LaneId(xxh3_64(subscription.unwrap_or(&message.head.destination.name).as_bytes()));
                return self.send(from, request, lane, Origin::Bridge(Box::new(transfer)), message);
            }
            BridgeCommand::Signal(signal) => {
                self.network.link(from, Link::sends)?;
                match signal.kind {
                    Some(signal::Kind::Answer(answer)) => self.answered(from, answer),
                    Some(signal::Kind::Interest(interest)) => self.learn(from, interest)?,
                    Some(signal::Kind::Definition(definition)) => self.merge_definition(from, definition)?,
                    None => {
                        return Err(Refusal::IllegalState(
                            "the peer sent a signal that this version does not know".into(),
                        ));
                    }
                }
                return Ok(Answer::Now);
            }
            BridgeCommand::Join(peering) => self.join(from, *peering)?,
            BridgeCommand::SetPaused { bridge, paused } => self.set_paused(bridge, paused),
            BridgeCommand::Resolve { bridge, peer, delivered } => {
                self.resolve_link(&bridge, &peer, delivered)?
            }
        }
        Ok(Answer::DONE)
    }

    fn objection(&self, from: ConnectionId, key: LinkKey, peering: &Peering) -> Option<String> {
        let Peering { bridge, rules, peer, peer_id, peer_epoch, .. } = peering;
        let namesake = |link: &Link| link.peering.peer == *peer && link.peering.peer_id != *peer_id;
        let newest = self.network.ledgers.get(&key).map(|ledger| &ledger.newest_peer);
        let hops = 1..=HOPS_MAX;
        Some(if *peer_id == self.network.broker_id {
            format!("bridge {bridge:?} leads from broker {peer:?} to itself; point its uri at another broker")
        } else if *peer == self.settings.broker_name || self.network.links.values().any(namesake) {
            format!("two different brokers are named {peer:?}; give each broker of a network its own name")
        } else if self.network.pauses.contains(bridge) {
            format!("bridge {bridge:?} is paused at broker {:?}; resume it there", self.settings.broker_name)
        } else if newest.is_some_and(|(id, epoch)| id == peer_id && epoch > peer_epoch) {
            format!("broker {peer:?} has had a newer master since")
        } else if peer.is_empty()
            || !hops.contains(&rules.message_ttl)
            || !hops.contains(&rules.consumer_ttl)
            || rules.prefetch == 0
        {
            format!(
                "bridge {bridge:?} needs a named peer, a ttl from 1 to {HOPS_MAX} and a prefetch of at least 1"
            )
        } else if self.network.links.contains_key(&from) {
            "the connection is a bridge already".to_owned()
        } else {
            return None;
        })
    }

    fn join(&mut self, from: ConnectionId, peering: Peering) -> Result<(), Refusal> {
        let key = LinkKey(hash_link(&peering.bridge, &peering.peer, peering.dialed));
        if let Some(objection) = self.objection(from, key, &peering) {
            return Err(Refusal::IllegalState(objection));
        }
        if let Some(rights) = self.rights(from) {
            let mut same = self.network.ledgers.values().filter(|ledger| ledger.is_of(&peering));
            if same.any(|ledger| self.is_anothers(rights, &ledger.name.owner)) {
                let Peering { bridge, peer, .. } = &peering;
                return Err(rights.denied(format_args!(
                    "may not stand in for another user's bridge {bridge:?} from {peer:?}"
                )));
            }
        }
        let owner = self.owner(from).to_owned();
        self.evict_links(|link| link.key == key, "the bridge has connected again");
        let ledger = self.network.ledgers.entry(key).or_insert_with(|| {
            let name = pb::Link {
                link: key.0,
                bridge: peering.bridge.clone(),
                peer: peering.peer.clone(),
                dialed: peering.dialed,
                owner: owner.clone(),
            };
            self.journal.write(Kind::Link(name.clone()));
            Ledger::new(name, self.next_sequence)
        });
        if ledger.name.owner != owner {
            ledger.name.owner = owner;
            self.journal.write(Kind::Link(ledger.name.clone()));
        }
        ledger.connect(from, &peering);
        let link = Link {
            key,
            coverage: peering.rules.scope.as_ref().map(Coverage::from).unwrap_or_default(),
            source: hash_link(&peering.bridge, &peering.peer_id, peering.dialed),
            learned: BTreeSet::new(),
            announced: BTreeMap::new(),
            proxies: Proxies::default(),
            peering,
        };
        self.network.links.insert(from, link);
        self.send_ties(key);
        self.add_static_proxies(from);
        self.announce_definitions(from);
        for key in self.network.interests.keys().cloned().collect::<Vec<_>>() {
            self.announce(&key);
        }
        Ok(())
    }

    fn evict_links(&mut self, unwanted: impl Fn(&Link) -> bool, reason: &str) {
        let ids: Vec<_> =
            self.network.links.iter().filter(|(_, link)| unwanted(link)).map(|(&id, _)| id).collect();
        ids.into_iter().for_each(|id| self.evict(id, reason.to_owned()));
    }

    /// What is in doubt stays tied to the link.
    pub(super) fn drop_link(&mut self, id: ConnectionId) {
        let Some(link) = self.network.links.remove(&id) else { return };
        if let Some(ledger) = self.network.ledgers.get_mut(&link.key) {
            ledger.connection = None;
        }
        self.remove_proxies(link.proxies);
        link.learned.iter().for_each(|key| self.set_route(key, Some(id), None));
    }

    fn set_paused(&mut self, bridge: String, paused: bool) {
        self.evict_links(|link| paused && link.peering.bridge == bridge, "the bridge has been paused");
        let pause = pb::Pause { bridge: Some(bridge), paused };
        self.network.pauses.apply(pause.clone());
        self.journal.write(Kind::Pause(pause));
    }

    /// The ways to brokers beyond the neighbours, as far as their consumers have shown them.
    pub(super) fn distant_paths(&self) -> Vec<Vec<String>> {
        let paths = self.network.interests.values().flat_map(Wanted::paths).filter(|path| path.len() > 1);
        paths.collect::<BTreeSet<_>>().into_iter().cloned().collect()
    }

    pub fn network_stats(&self, with_interest: bool) -> NetworkStats {
        let describe = |ledger: &Ledger| {
            let learned = ledger
                .connection
                .iter()
                .filter(|_| with_interest)
                .flat_map(|id| &self.network.links[id].learned);
            let interest: BTreeSet<_> =
                learned.filter_map(|key| self.network.interests[key].demand.describe()).collect();
            let duplex = ledger.connection.is_some_and(|id| self.network.links[&id].peering.rules.duplex);
            LinkStats { interest: interest.into_iter().collect(), duplex, ..ledger.stats() }
        };
        let mut links: Vec<_> = self.network.ledgers.values().map(describe).collect();
        links.sort_by(|a, b| (&a.bridge, &a.peer).cmp(&(&b.bridge, &b.peer)));
        NetworkStats { links, pauses: self.network.pauses.clone() }
    }
}
