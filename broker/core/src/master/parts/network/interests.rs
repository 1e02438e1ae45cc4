//! Who wants what, and by which way they are reached.
//!
//! An interest travels against the flow of messages with the path that it has taken. A broker passes on only its
//! shortest path, never to a broker on that path, and no further than the bridge's `consumer_ttl`.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_proto::network::{self as pb, interest};

use super::links::{Links, send_signal};
use crate::access::Right;
use crate::bridge::{HOPS_MAX, signal};
use crate::command::ConnectionId;
use crate::master::epoch::Unit;
use crate::master::parts::connections::Connections;
use crate::master::parts::queues::SubscriptionName;
use crate::selector::Selector;
use crate::{Destination, Refusal};

const INTERESTS_PER_LINK_MAX: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct InterestKey {
    /// The broker where it arose.
    pub origin: String,
    pub id: u64,
}

#[derive(Clone)]
pub enum Demand {
    /// One name or pattern, of queues or of topics.
    Consumer(Destination, Option<Selector>),
    Subscriber(SubscriptionName),
    Temporary(Destination),
}

/// A link that leads to an interest, and in how many hops.
pub type Way = (ConnectionId, usize);

struct Interest {
    demand: Demand,
    /// The path by each link; this broker's own interests have no link and an empty path.
    routes: BTreeMap<Option<ConnectionId>, Vec<String>>,
    /// The routes that messages take.
    used: Vec<Way>,
}

/// How the ways to another broker's interest have changed.
pub struct Rerouted {
    pub key: InterestKey,
    pub demand: Demand,
    pub before: Vec<Way>,
    pub after: Vec<Way>,
}

#[derive(Default)]
pub struct Interests {
    /// Each has at least one route.
    all: BTreeMap<InterestKey, Interest>,
    /// Those that each link's peer has told of.
    learned: BTreeMap<ConnectionId, BTreeSet<InterestKey>>,
    /// Those that it has been told of, each with its path.
    announced: BTreeMap<ConnectionId, BTreeMap<InterestKey, Vec<String>>>,
}

/// Who must hear of interests.
#[derive(Clone, Copy)]
pub struct Peers<'a> {
    pub links: &'a Links,
    pub connections: &'a Connections,
}

impl Demand {
    fn read(subject: interest::Subject) -> Result<Self, Refusal> {
        let single = |destination: Option<_>| {
            let destination =
                destination.and_then(|stored| Destination::try_from(stored).ok()).unwrap_or_default();
            destination.parts().map(|mut parts| parts.swap_remove(0))
        };
        Ok(match subject {
            interest::Subject::Consumer(interest::Consumer { destination, selector }) => {
                Self::Consumer(single(destination)?, selector.as_deref().map(Selector::parse).transpose()?)
            }
            interest::Subject::Subscriber(pb::SubscriptionName { client_id, name }) => {
                Self::Subscriber((client_id, name))
            }
            interest::Subject::Temporary(destination) => match single(Some(destination))? {
                temporary if temporary.kind.is_temporary() => Self::Temporary(temporary),
                other => {
                    return Err(Refusal::InvalidDestination(format!(
                        "{:?} is not temporary",
                        other.to_string()
                    )));
                }
            },
        })
    }

    fn subject(&self) -> interest::Subject {
        match self.clone() {
            Self::Consumer(destination, selector) => interest::Subject::Consumer(interest::Consumer {
                destination: Some(destination.into()),
                selector: selector.map(|selector| selector.text().to_owned()),
            }),
            Self::Subscriber((client_id, name)) => {
                interest::Subject::Subscriber(pb::SubscriptionName { client_id, name })
            }
            Self::Temporary(destination) => interest::Subject::Temporary(destination.into()),
        }
    }

    /// `None` for what asks for no messages.
    fn describe(&self) -> Option<String> {
        match self {
            Self::Consumer(destination, _) => Some(destination.to_string()),
            Self::Subscriber((client_id, name)) => Some(format!("subscription://{client_id}/{name}")),
            Self::Temporary(_) => None,
        }
    }
}

impl Interests {
    /// Adds an interest of this broker's, and returns its id.
    pub fn add_own(&mut self, unit: &mut Unit, peers: Peers, demand: Demand) -> u64 {
        let id = unit.allocate(1).0;
        let key = InterestKey { origin: unit.settings().broker_name.clone(), id };
        self.set_route(unit, peers, key, None, Some((demand, Vec::new())));
        id
    }

    pub fn withdraw_own(&mut self, unit: &mut Unit, peers: Peers, id: u64) {
        let key = InterestKey { origin: unit.settings().broker_name.clone(), id };
        self.set_route(unit, peers, key, None, None);
    }

    /// Takes a peer's news of an interest, or of its end.
    pub fn learn(
        &mut self,
        unit: &mut Unit,
        peers: Peers,
        from: ConnectionId,
        pb::Interest { origin, id, path, subject }: pb::Interest,
    ) -> Result<Option<Rerouted>, Refusal> {
        let (key, demand) = (InterestKey { origin, id }, subject.map(Demand::read).transpose()?);
        let own_name = &unit.settings().broker_name;
        let Some(link) = peers.links.get(from).filter(|_| key.origin != *own_name) else { return Ok(None) };
        let demand = demand.filter(|demand| {
            let served =
                if let Demand::Consumer(wanted, _) = demand { link.coverage.may_serve(wanted) } else { true };
            served && (1..=HOPS_MAX as usize).contains(&path.len()) && !path.contains(own_name)
        });
        let learned = self.learned.entry(from).or_default();
        if demand.is_none() {
            learned.remove(&key);
        } else if learned.len() < INTERESTS_PER_LINK_MAX {
            learned.insert(key.clone());
        } else {
            return Err(Refusal::OverLimit(format!(
                "a bridge carries at most {INTERESTS_PER_LINK_MAX} interests"
            )));
        }
        Ok(self.set_route(unit, peers, key, Some(from), demand.map(|demand| (demand, path))))
    }

    /// A link has come up.
    pub fn announce_all(&mut self, unit: &mut Unit, peers: Peers) {
        for key in Vec::from_iter(self.all.keys().cloned()) {
            self.announce(unit, peers, &key);
        }
    }

    /// A link has gone down.
    pub fn remove_link(&mut self, unit: &mut Unit, peers: Peers, link: ConnectionId) -> Vec<Rerouted> {
        self.announced.remove(&link);
        let learned = self.learned.remove(&link).unwrap_or_default();
        learned.into_iter().filter_map(|key| self.set_route(unit, peers, key, Some(link), None)).collect()
    }

    /// Adds, changes or removes one route, tells the peers, and chooses the ways that messages take.
    fn set_route(
        &mut self,
        unit: &mut Unit,
        peers: Peers,
        key: InterestKey,
        by: Option<ConnectionId>,
        route: Option<(Demand, Vec<String>)>,
    ) -> Option<Rerouted> {
        match route {
            Some((demand, path)) => {
                let new = || Interest { demand, routes: BTreeMap::new(), used: Vec::new() };
                self.all.entry(key.clone()).or_insert_with(new).routes.insert(by, path);
            }
            None => drop(self.all.get_mut(&key)?.routes.remove(&by)?),
        }
        // The peers hear of it before any message that it brings, such as one that names a temporary queue.
        self.announce(unit, peers, &key);
        let interest = self.all.get_mut(&key)?;
        let demand = interest.demand.clone();
        let in_reach = |&(id, hops): &Way| {
            let message_ttl = peers.links.get(id).map_or(0, |link| link.peering.rules.message_ttl);
            hops <= message_ttl as usize || matches!(demand, Demand::Temporary(_))
        };
        let ways = interest.routes.iter().filter_map(|(by, path)| Some(((*by)?, path.len())));
        let mut after = Vec::from_iter(ways.filter(in_reach));
        // A topic message takes every way, and is audited. A queue message takes one, and keeps to it.
        if !matches!(&demand, Demand::Consumer(topic, _) if !topic.kind.is_queue()) {
            after.sort_by_key(|way| (way.1, !interest.used.contains(way)));
            after.truncate(1);
        }
        let before = std::mem::replace(&mut interest.used, after.clone());
        if interest.routes.is_empty() {
            self.all.remove(&key);
        }
        Some(Rerouted { key, demand, before, after })
    }

    /// Brings every peer up to date about one interest.
    fn announce(&mut self, unit: &mut Unit, peers: Peers, key: &InterestKey) {
        let Some(interest) = self.all.get(key) else { return };
        for (id, link) in peers.links.iter().filter(|(_, link)| link.receives()) {
            let fits = |path: &&Vec<String>| {
                path.len() < link.peering.rules.consumer_ttl as usize && !path.contains(&link.peering.peer)
            };
            // A peer is not asked for what it would be refused.
            let may_bring = match &interest.demand {
                Demand::Consumer(name, _) if !name.is_pattern() => {
                    peers.connections.allows(id, Right::Write, name)
                }
                _ => true,
            };
            let shortest =
                interest.routes.values().filter(fits).filter(|_| may_bring).min_by_key(|path| path.len());
            let own_name = std::slice::from_ref(&unit.settings().broker_name);
            let path = shortest.map(|path| [path.as_slice(), own_name].concat());
            let announced = self.announced.entry(id).or_default();
            if announced.get(key) == path.as_ref() {
                continue;
            }
            match &path {
                Some(path) => announced.insert(key.clone(), path.clone()),
                None => announced.remove(key),
            };
            let news = pb::Interest {
                origin: key.origin.clone(),
                id: key.id,
                subject: path.is_some().then(|| interest.demand.subject()),
                path: path.unwrap_or_default(),
            };
            send_signal(unit, id, signal::Kind::Interest(news));
        }
    }

    /// What the link's peer has asked for, each once.
    pub fn describe(&self, link: ConnectionId) -> Vec<String> {
        let learned = self.learned.get(&link).into_iter().flatten();
        BTreeSet::from_iter(learned.filter_map(|key| self.all[key].demand.describe())).into_iter().collect()
    }

    /// The ways to brokers beyond the neighbours, as far as their consumers have shown them.
    pub fn distant_paths(&self) -> Vec<Vec<String>> {
        let paths = self.all.values().flat_map(|interest| interest.routes.values());
        BTreeSet::from_iter(paths.filter(|path| path.len() > 1)).into_iter().cloned().collect()
    }
}
