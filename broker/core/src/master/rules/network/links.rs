//! Brings a link up and down, and keeps a consumer here for each interest that it leads to.

use super::outbound;
use crate::access::Right;
use crate::bridge::{Peering, Signal, signal};
use crate::command::{ConnectionId, ConsumerId, Seen, Subscription};
use crate::entry::QueueId;
use crate::master::epoch::{Epoch, Unit};
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;
use crate::master::parts::consumers::{Consumer, Proxy, Role};
use crate::master::parts::network::interests::{Demand, InterestKey, Rerouted, Way};
use crate::master::parts::network::links::Link;
use crate::master::parts::network::proxies::{Purpose, TopicInterest, Wanted};
use crate::master::parts::network::window::Addressee;
use crate::master::parts::queues::{Filter, Kind};
use crate::master::rules::access::Permissions;
use crate::master::rules::{consuming, destinations, subscriptions, temporaries};
use crate::selector::Selector;
use crate::{Destination, Refusal};

/// The priority of the nearest proxies where local consumers go first, as on Classic.
const DECREASED_PRIORITY: i8 = -5;

/// The link that the connection may become.
pub fn check_join(
    epoch: &Epoch,
    parts: &Parts,
    from: ConnectionId,
    peering: Peering,
) -> Result<Link, Refusal> {
    let (link, network) = (Link::new(peering), &parts.network);
    let is_superseded = network.transfers.is_superseded(&link);
    if let Some(objection) =
        network.links.objection(&epoch.settings().broker_name, from, &link.peering, is_superseded)
    {
        return Err(Refusal::IllegalState(objection));
    }
    let mut same = network.transfers.ledgers().filter(|(_, ledger)| ledger.is_of(&link.peering));
    if let Some(user) = Permissions::of(epoch, parts, from)
        && same.any(|(_, ledger)| user.is_anothers(&ledger.name.owner))
    {
        let Peering { bridge, peer, .. } = &link.peering;
        return Err(
            user.denied(format_args!("may not stand in for another user's bridge {bridge:?} from {peer:?}"))
        );
    }
    Ok(link)
}

/// An earlier connection of the same link must have gone.
pub fn join(unit: &mut Unit, parts: &mut Parts, from: ConnectionId, link: Link) {
    let (key, unasked) = (link.key, Vec::from_iter(link.static_include()));
    parts.network.transfers.connect(unit, from, &link, parts.connections[from].owner());
    parts.network.links.add(from, link);
    outbound::send(unit, parts, key);
    for (id, destination) in (0..).zip(unasked) {
        let key = InterestKey { origin: String::new(), id };
        serve(unit, parts, &key, &Demand::Consumer(destination, None), (from, 1));
    }
    subscriptions::announce_all(unit, parts, from);
    let (interests, peers) = parts.network.interests_with(&parts.connections);
    interests.announce_all(unit, peers);
}

/// The connection, which may be a link, is ending.
pub fn leave(unit: &mut Unit, parts: &mut Parts, id: ConnectionId) {
    let Some(link) = parts.network.links.remove(id) else { return };
    parts.network.transfers.disconnect(link.key);
    for proxy in parts.network.proxies.remove_link(id) {
        consuming::remove(unit, parts, proxy, Seen::None);
    }
    let (interests, peers) = parts.network.interests_with(&parts.connections);
    for rerouted in interests.remove_link(unit, peers, id) {
        follow(unit, parts, rerouted, true);
    }
}

pub fn signal(unit: &mut Unit, parts: &mut Parts, from: ConnectionId, signal: Signal) -> Result<(), Refusal> {
    parts.network.links.checked(from, Link::sends)?;
    match signal.kind {
        Some(signal::Kind::Answer(answer)) => outbound::answered(unit, parts, from, answer),
        Some(signal::Kind::Interest(interest)) => {
            let (interests, peers) = parts.network.interests_with(&parts.connections);
            if let Some(rerouted) = interests.learn(unit, peers, from, interest)? {
                follow(unit, parts, rerouted, false);
            }
        }
        Some(signal::Kind::Definition(definition)) => subscriptions::merge(unit, parts, from, definition)?,
        None => {
            return Err(Refusal::IllegalState(
                "the peer sent a signal that this version does not know".into(),
            ));
        }
    }
    Ok(())
}

/// With `cut_off` a link has gone down, and the interest may live on beyond it.
fn follow(
    unit: &mut Unit,
    parts: &mut Parts,
    Rerouted { key, demand, before, after }: Rerouted,
    cut_off: bool,
) {
    if let Demand::Temporary(destination) = &demand {
        return match (before.is_empty(), after.is_empty()) {
            (true, false) => temporaries::mirror(unit, parts, destination, &key),
            (false, true) => temporaries::unmirror(unit, parts, destination, &key, cut_off),
            _ => {}
        };
    }
    for &way in before.iter().filter(|way| !after.contains(way)) {
        stop_serving(unit, parts, &key, &demand, way);
    }
    for &way in after.iter().filter(|way| !before.contains(way)) {
        serve(unit, parts, &key, &demand, way);
    }
}

fn serve(unit: &mut Unit, parts: &mut Parts, key: &InterestKey, demand: &Demand, way @ (link, hops): Way) {
    let selector = if let Demand::Consumer(_, selector) = demand { selector.clone() } else { None };
    let Some(purpose) = Purpose::of(key, demand, &parts.network.links[link], hops) else {
        if let Demand::Consumer(pattern, _) = demand.clone() {
            serve_topic(unit, parts, key, link, TopicInterest { pattern, selector, hops });
        }
        return;
    };
    if parts.network.proxies.share(link, &purpose) {
        return;
    }
    let (name, queues) = match &purpose.wanted {
        Wanted::Subscription(name) => (None, parts.queues.durable_subscription(name).into_iter().collect()),
        Wanted::Queues(name) => (Some(name.clone()), queues_for(unit, parts, link, name)),
    };
    let proxy = add_proxy(unit, parts, way, &key.origin, (name, selector), queues);
    parts.network.proxies.add(purpose, proxy);
}

/// At the limit on destinations, or without the right to make its queue, a proxy waits for it to be made.
fn queues_for(unit: &mut Unit, parts: &mut Parts, link: ConnectionId, name: &Destination) -> Vec<QueueId> {
    match parts.connections.allows(link, Right::Admin, name) {
        true => {
            let is_carried = parts.network.links[link].coverage.carries(name);
            destinations::queues_named(unit, parts, name, is_carried).unwrap_or_default()
        }
        false if name.is_pattern() => parts.queues.named_where(|queue| name.matches(queue)),
        false => parts.queues.named(name).into_iter().collect(),
    }
}

fn serve_topic(
    unit: &mut Unit,
    parts: &mut Parts,
    key: &InterestKey,
    link: ConnectionId,
    interest: TopicInterest,
) {
    if !parts.network.proxies.has_outbox(link) {
        let outbox = parts.queues.create(
            unit,
            Destination::topic(">"),
            Kind::Subscription(Filter::default().into()),
            false,
        );
        let proxy = add_proxy(unit, parts, (link, 1), "", (None, None), vec![outbox]);
        parts.network.proxies.set_outbox(proxy, outbox);
    }
    parts.network.proxies.add_topic(link, key.clone(), interest);
}

fn add_proxy(
    unit: &mut Unit,
    parts: &mut Parts,
    (link, hops): Way,
    origin: &str,
    (name, selector): (Option<Destination>, Option<Selector>),
    queues: Vec<QueueId>,
) -> ConsumerKey {
    let key = ConsumerKey(link, ConsumerId(unit.allocate(1).0));
    let Link { key: link, peering: Peering { rules, .. }, .. } = &parts.network.links[link];
    let priority = if rules.decrease_consumer_priority { DECREASED_PRIORITY } else { 0 } - (hops - 1) as i8;
    let proxy = Proxy {
        origin: origin.to_owned(),
        window: (*link, Addressee::named(origin)),
        prefetch: rules.prefetch,
    };
    let subscription = Subscription { priority, ..Subscription::default() };
    let consumer = Consumer::new(Role::Proxy(proxy), subscription, name.into_iter().collect(), selector);
    consuming::install(unit, parts, key, consumer, queues);
    key
}

fn stop_serving(unit: &mut Unit, parts: &mut Parts, key: &InterestKey, demand: &Demand, (id, hops): Way) {
    let Some(link) = parts.network.links.get(id) else { return };
    match Purpose::of(key, demand, link, hops) {
        None => parts.network.proxies.remove_topic(id, key),
        Some(purpose) => {
            if let Some(proxy) = parts.network.proxies.release(id, &purpose) {
                consuming::remove(unit, parts, proxy, Seen::None);
            }
        }
    }
}
