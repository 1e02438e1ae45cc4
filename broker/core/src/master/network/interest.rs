//! Who wants what, and by which way they are reached.
//!
//! An interest travels against the flow of messages with the path that it has taken. A broker passes on only its
//! shortest path, never to a broker on that path, and no further than the bridge's `consumer_ttl`.

use std::collections::BTreeMap;

use ferrymq_proto::network::{self as pb, interest};

use super::signal_to;
use crate::access::Right;
use crate::bridge::{HOPS_MAX, signal};
use crate::command::{ConnectionId, Subscription};
use crate::master::Master;
use crate::master::subscriptions::SubscriptionName;
use crate::selector::Selector;
use crate::{Destination, Refusal};

const INTERESTS_PER_LINK_MAX: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::master) struct InterestKey {
    /// The broker where it arose.
    pub origin: String,
    pub id: u64,
}

#[derive(Clone)]
pub(in crate::master) enum Demand {
    /// One name or pattern, of queues or of topics.
    Consumer(Destination, Option<Selector>),
    Subscriber(SubscriptionName),
    Temporary(Destination),
}

/// A link that leads to an interest, and in how many hops.
pub(super) type Way = (ConnectionId, usize);

pub(super) struct Wanted {
    pub demand: Demand,
    /// The path by each link; this broker's own interests have no link and an empty path.
    routes: BTreeMap<Option<ConnectionId>, Vec<String>>,
    /// The routes that messages take.
    used: Vec<Way>,
}

impl Wanted {
    /// Each from the broker where it arose to a neighbour of this one.
    pub fn paths(&self) -> impl Iterator<Item = &Vec<String>> {
        self.routes.values()
    }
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
    pub fn describe(&self) -> Option<String> {
        match self {
            Self::Consumer(destination, _) => Some(destination.to_string()),
            Self::Subscriber((client_id, name)) => Some(format!("subscription://{client_id}/{name}")),
            Self::Temporary(_) => None,
        }
    }
}

impl Master {
    pub(in crate::master) fn add_consumer_interests(
        &mut self,
        from: ConnectionId,
        subscription: &Subscription,
        parts: &[Destination],
        selector: Option<&Selector>,
    ) -> Vec<u64> {
        if let Some(name) = self.client_id(from).ok().zip(subscription.durable.clone()) {
            return vec![self.add_own_interest(Demand::Subscriber(name))];
        }
        let parts = parts.iter().filter(|part| !subscription.browser && !part.is_advisory());
        parts.map(|part| self.add_own_interest(Demand::Consumer(part.clone(), selector.cloned()))).collect()
    }

    fn own_key(&self, id: u64) -> InterestKey {
        InterestKey { origin: self.settings.broker_name.clone(), id }
    }

    /// Returns its id.
    pub(in crate::master) fn add_own_interest(&mut self, demand: Demand) -> u64 {
        let id = self.allocate(1).0;
        self.set_route(&self.own_key(id), None, Some((demand, Vec::new())));
        id
    }

    pub(in crate::master) fn withdraw_own_interest(&mut self, id: u64) {
        self.set_route(&self.own_key(id), None, None);
    }

    pub(super) fn learn(&mut self, from: ConnectionId, interest: pb::Interest) -> Result<(), Refusal> {
        let pb::Interest { origin, id, path, subject } = interest;
        let (key, demand) = (InterestKey { origin, id }, subject.map(Demand::read).transpose()?);
        let own_name = &self.settings.broker_name;
        let Some(link) = self.network.links.get_mut(&from).filter(|_| key.origin != *own_name) else {
            return Ok(());
        };
        let demand = demand.filter(|demand| {
            let served =
                if let Demand::Consumer(wanted, _) = demand { link.coverage.may_serve(wanted) } else { true };
            served && (1..=HOPS_MAX as usize).contains(&path.len()) && !path.contains(own_name)
        });
        if demand.is_none() {
            link.learned.remove(&key);
        } else if link.learned.len() < INTERESTS_PER_LINK_MAX {
            link.learned.insert(key.clone());
        } else {
            return Err(Refusal::OverLimit(format!(
                "a bridge carries at most {INTERESTS_PER_LINK_MAX} interests"
            )));
        }
        self.set_route(&key, Some(from), demand.map(|demand| (demand, path)));
        Ok(())
    }

    /// Adds, changes or removes one route, and draws the consequences here and for the peers.
    pub(super) fn set_route(
        &mut self,
        key: &InterestKey,
        by: Option<ConnectionId>,
        route: Option<(Demand, Vec<String>)>,
    ) {
        let interests = &mut self.network.interests;
        if let Some((demand, path)) = route {
            let new = || Wanted { demand, routes: BTreeMap::new(), used: Vec::new() };
            interests.entry(key.clone()).or_insert_with(new).routes.insert(by, path);
        } else if interests.get_mut(key).and_then(|wanted| wanted.routes.remove(&by)).is_none() {
            return;
        }
        // The peers hear of it before any message that it brings, such as one that names a temporary queue.
        self.announce(key);
        let Some(wanted) = self.network.interests.get_mut(key) else { return };
        let demand = wanted.demand.clone();
        let in_reach = |(id, hops): &Way| {
            let message_ttl = self.network.links.get(id).map_or(0, |link| link.peering.rules.message_ttl);
            *hops <= message_ttl as usize || matches!(demand, Demand::Temporary(_))
        };
        let mut ways: Vec<Way> = wanted
            .routes
            .iter()
            .filter_map(|(by, path)| Some(((*by)?, path.len())))
            .filter(in_reach)
            .collect();
        // A topic message takes every way, and is audited. A queue message takes one, and keeps to it.
        if !matches!(&demand, Demand::Consumer(topic, _) if !topic.kind.is_queue()) {
            ways.sort_by_key(|way| (way.1, !wanted.used.contains(way)));
            ways.truncate(1);
        }
        let before = std::mem::replace(&mut wanted.used, ways.clone());
        if wanted.routes.is_empty() {
            self.network.interests.remove(key);
        }
        if let Demand::Temporary(destination) = &demand {
            let cut_off = by.is_some_and(|id| !self.network.links.contains_key(&id));
            match (before.is_empty(), ways.is_empty()) {
                (true, false) => self.mirror_temporary(destination, key.clone()),
                (false, true) => self.unmirror_temporary(destination, key, cut_off),
                _ => {}
            }
        } else {
            before
                .iter()
                .filter(|way| !ways.contains(way))
                .for_each(|&way| self.stop_serving(key, &demand, way));
            ways.iter().filter(|way| !before.contains(way)).for_each(|&way| self.serve(key, &demand, way));
        }
    }

    /// Brings every peer up to date about one interest.
    pub(super) fn announce(&mut self, key: &InterestKey) {
        let Some(wanted) = self.network.interests.get(key) else { return };
        for (&id, link) in self.network.links.iter_mut().filter(|(_, link)| link.receives()) {
            let fits = |path: &&Vec<String>| {
                path.len() < link.peering.rules.consumer_ttl as usize && !path.contains(&link.peering.peer)
            };
            // A peer is not asked for what it would be refused.
            let rights = self.connections.get(&id).and_then(|connection| connection.rights.as_ref());
            let may_bring = match (&wanted.demand, rights) {
                (Demand::Consumer(name, _), Some(rights)) if !name.is_pattern() => {
                    rights.need_on(Right::Write, name).is_ok()
                }
                _ => true,
            };
            let shortest =
                wanted.routes.values().filter(fits).filter(|_| may_bring).min_by_key(|path| path.len());
            let path = shortest
                .map(|path| [path.as_slice(), std::slice::from_ref(&self.settings.broker_name)].concat());
            if link.announced.get(key) == path.as_ref() {
                continue;
            }
            match &path {
                Some(path) => link.announced.insert(key.clone(), path.clone()),
                None => link.announced.remove(key),
            };
            let subject = path.is_some().then(|| wanted.demand.subject());
            let interest = pb::Interest {
                origin: key.origin.clone(),
                id: key.id,
                path: path.unwrap_or_default(),
                subject,
            };
            self.effects.push(signal_to(id, signal::Kind::Interest(interest)));
        }
    }
}
