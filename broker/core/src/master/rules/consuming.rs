//! How consumers come and go, and the queues behind what they ask for.

use ferrymq_proto::record::DurableSubscription;

use super::{advisories, destinations, naming, settlement, subscriptions};
use crate::command::{ConnectionId, Seen, Subscription};
use crate::entry::QueueId;
use crate::master::epoch::{Epoch, Unit, Waiter};
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;
use crate::master::parts::consumers::{Consumer, Departure, Role};
use crate::master::parts::network::interests::Demand;
use crate::master::parts::queues::{Filter, Kind, Queue};
use crate::selector::Selector;
use crate::{DestinationKind, Refusal};

/// Refuses one more consumer beyond the limit.
pub fn check_room(epoch: &Epoch, parts: &Parts, from: ConnectionId) -> Result<(), Refusal> {
    epoch.settings().limits.check_per_connection("consumers", parts.consumers.of_connection(from).len())
}

pub fn add(
    unit: &mut Unit,
    parts: &mut Parts,
    key: ConsumerKey,
    subscription: Subscription,
) -> Result<(), Refusal> {
    if parts.consumers.get(key).is_some() {
        return Ok(());
    }
    check_room(unit, parts, key.0)?;
    let names = subscription.destination.parts()?;
    let text = subscription.selector.as_deref().filter(|text| !text.trim().is_empty());
    let selector = text.map(Selector::parse).transpose()?;
    if let Some(selector) = &selector
        && !resumes_with(parts, key.0, &subscription, selector)
    {
        selector.check_cost()?;
    }
    let role = if subscription.browser { Role::Browser } else { Role::Subscriber };
    let consumer = Consumer::new(role, subscription, names, selector);
    let queues = queues_for(unit, parts, key.0, &consumer)?;
    start(unit, parts, key, consumer, queues, true);
    Ok(())
}

/// Whether it names a durable subscription that has this selector already.
fn resumes_with(parts: &Parts, from: ConnectionId, subscription: &Subscription, selector: &Selector) -> bool {
    let name =
        subscription.durable.clone().and_then(|name| Some((parts.connections[from].client_id().ok()?, name)));
    let stored = name.and_then(|name| parts.queues[parts.queues.durable_subscription(&name)?].definition());
    stored.is_some_and(|stored| stored.selector.as_deref() == Some(selector.text()))
}

/// Finds or makes them.
fn queues_for(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    consumer: &Consumer,
) -> Result<Vec<QueueId>, Refusal> {
    let Consumer { subscription, names, selector, .. } = consumer;
    let (queues, topics): (Vec<_>, Vec<_>) = names.iter().cloned().partition(|name| name.kind.is_queue());
    let refuse = |why: &str| Err(Refusal::InvalidDestination(why.to_owned()));
    if subscription.browser && !topics.is_empty() {
        return refuse("only queues can be browsed");
    }
    if subscription.durable.is_some() && names.iter().any(|name| name.kind != DestinationKind::Topic) {
        return refuse("a durable subscription needs a topic that is not temporary");
    }
    for name in names {
        naming::check_owner(parts, from, name)?;
        if name.kind.is_temporary() && !parts.temporaries.contains(name) {
            return refuse(&format!("the temporary destination {:?} does not exist", name.to_string()));
        }
    }
    if let Some(name) = &subscription.durable {
        let definition = DurableSubscription {
            client_id: parts.connections[from].client_id()?,
            name: name.clone(),
            selector: selector.as_ref().map(|selector| selector.text().to_owned()),
            no_local: subscription.no_local,
            owner: parts.connections[from].owner().to_owned(),
            ..Default::default()
        };
        let id = subscriptions::subscribe(unit, parts, &subscription.destination, definition)?;
        naming::create(unit, parts, from, &subscription.destination)?;
        return Ok(vec![id]);
    }

    let mut ids = Vec::new();
    for queue in &queues {
        ids.extend(destinations::queues_named(unit, parts, queue, !subscription.browser)?);
    }
    ids.sort_unstable();
    ids.dedup();
    if let Some(first) = topics.first().cloned() {
        for topic in topics.iter().filter(|topic| !topic.is_pattern()) {
            destinations::touch_topic(unit, parts, topic);
        }
        let except_from = subscription.no_local.then(|| parts.connections[from].sender.to_string());
        let filter = Filter { topics, selector: selector.clone(), except_from, ..Filter::default() };
        ids.push(parts.queues.create(unit, first, Kind::Subscription(filter.into()), false));
    }
    Ok(ids)
}

/// Adds a client's consumer that has passed its checks. Other brokers hear of it if it `travels`.
pub fn start(
    unit: &mut Unit,
    parts: &mut Parts,
    key: ConsumerKey,
    mut consumer: Consumer,
    queues: Vec<QueueId>,
    travels: bool,
) {
    let client_id = parts.connections[key.0].client.client_id.clone();
    let demands = match client_id.zip(consumer.subscription.durable.clone()) {
        Some(name) => vec![Demand::Subscriber(name)],
        None if !travels || consumer.is_browser() => Vec::new(),
        None => {
            let wanted = consumer.names.iter().filter(|name| !name.is_advisory());
            wanted.map(|name| Demand::Consumer(name.clone(), consumer.selector.clone())).collect()
        }
    };
    for demand in demands {
        consumer.interests.push(parts.network.announce(unit, &parts.connections, demand));
    }
    let prefetch = consumer.subscription.prefetch;
    install(unit, parts, key, consumer, queues);
    parts.consumers.apply_policies(unit, &mut parts.queues, key);
    parts.consumers.set_prefetch(unit, &mut parts.queues, key, prefetch);
    advisories::replay(unit, parts, key);
    advisories::consumer(unit, parts, key, false);
    // The reply, if one is wanted, is queued behind this; but dispatch runs only after both.
    unit.urgently(Waiter::ConsumerAdded(key));
}

/// Adds a consumer of any kind, and has it take from those of the queues that it may.
pub fn install(
    unit: &mut Unit,
    parts: &mut Parts,
    key: ConsumerKey,
    consumer: Consumer,
    queues: Vec<QueueId>,
) {
    parts.consumers.add(&mut parts.queues, key, consumer);
    for queue in queues {
        destinations::attach(unit, parts, key, queue);
    }
}

/// Ends the consumer, and returns what it has not settled.
pub fn remove(unit: &mut Unit, parts: &mut Parts, key: ConsumerKey, seen: Seen) {
    let departure = detach(unit, parts, key);
    if let Some(unsettled) = parts.consumers.remove(&mut parts.queues, key) {
        settlement::take_back(unit, parts, key.0, unsettled, seen);
    }
    see_off(unit, parts, departure);
}

/// Ends the consumer's deliveries. It keeps what it holds.
pub fn retire(unit: &mut Unit, parts: &mut Parts, key: ConsumerKey) {
    let departure = detach(unit, parts, key);
    see_off(unit, parts, departure);
}

fn detach(unit: &mut Unit, parts: &mut Parts, key: ConsumerKey) -> Departure {
    advisories::consumer(unit, parts, key, true);
    let departure = parts.consumers.detach(unit, &mut parts.queues, key);
    parts.network.withdraw(unit, &parts.connections, departure.interests.iter().copied());
    for &id in &departure.queues {
        if parts.queues.get(id).is_some_and(Queue::is_fleeting_subscription) {
            destinations::delete_queue(unit, parts, id);
        }
    }
    departure
}

/// What follows for the queues that a consumer has left, once its messages are back in them.
fn see_off(unit: &mut Unit, parts: &mut Parts, departure: Departure) {
    for id in departure.queues {
        let Some(queue) = parts.queues.get(id) else { continue };
        let auto_delete = queue.options().is_some_and(|options| options.auto_delete);
        if departure.was_subscribed && auto_delete && parts.consumers.subscribed_to(id).next().is_none() {
            destinations::delete_queue(unit, parts, id);
            continue;
        }
        if departure.was_subscribed {
            parts.queues.renew_lease(id, unit.now());
        }
        settlement::clear_marks_if_deserted(unit, parts, id);
        if parts.consumers.is_attended(id) {
            subscriptions::outbid(unit, parts, id);
        }
        if !parts.network.links.is_empty() {
            parts.network.stranding.consumer_left(unit, id);
        }
    }
}
