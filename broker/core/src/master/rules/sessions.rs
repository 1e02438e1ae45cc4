//! The life of an MQTT [session](crate::session): begun, resumed, subscribed, left and ended.

use std::time::Duration;

use ferrymq_proto::record::DurableSubscription;

use super::{
    admission, advisories, consuming, destinations, publishing, removal, settlement, subscriptions, wills,
};
use crate::command::{ConnectionId, Outcome, Rejection, Reply, Span, Subscription};
use crate::destination::NAME_BYTES_MAX;
use crate::entry::{Entry, QueueId};
use crate::master::epoch::{Answer, Timer, Unit, Waiter};
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;
use crate::master::parts::consumers::{Consumer, Role};
use crate::master::parts::network::interests::Demand;
use crate::master::parts::queues::{Filter, Kind};
use crate::master::parts::room::Shortage;
use crate::master::parts::sessions::{Session, Subscribed, share_name, topic_of};
use crate::session::{
    CONSUMER, Greeting, Qos, SESSION, SHARE, SessionCommand, SessionReply, Terms, Ticket, TopicFilter,
};
use crate::{Destination, Refusal};

/// How many of a session's topics make up the name that operators see.
const TOPICS_SHOWN: usize = 16;

/// The one that outlives the connections of this client id.
fn lasting<'a>(parts: &'a Parts, client_id: &str) -> Option<(QueueId, &'a Session)> {
    let id = parts.queues.durable_subscription(&(client_id.to_owned(), SESSION.to_owned()))?;
    Some((id, parts.sessions.get(id)?))
}

/// Takes over the sessions, shares and wills of earlier masters.
pub fn adopt(unit: &mut Unit, parts: &mut Parts) {
    for (queue, stored) in unit.durable().sessions().by_queue.clone() {
        let id = QueueId(queue);
        let Some(definition) = parts.queues.get(id).and_then(|queue| queue.definition()) else { continue };
        parts.sessions.adopt(unit, id, &definition.client_id);
        for filter in stored.filters.values().cloned() {
            let subscribed = open_filter(unit, parts, id, filter);
            parts.sessions.restore_filter(id, subscribed);
        }
        describe(unit, parts, id);
    }
    // Members whose sessions ended with the last master may be on their way back.
    for id in parts.queues.durable_subscriptions().filter(|&id| parts.queues[id].share_name().is_some()) {
        unit.set_timer(unit.takeover_ends(), Timer::EndShare(id));
    }
    for client_id in parts.wills.client_ids() {
        let expiry = lasting(parts, &client_id).map_or(Duration::ZERO, |(_, session)| session.expiry());
        wills::start(unit, parts, &client_id, expiry);
    }
}

pub fn command(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    command: SessionCommand,
) -> Result<Answer, Refusal> {
    let reply = |reply| Answer::Durably(Reply::Session(Box::new(reply)));
    Ok(match (command, parts.sessions.of(from).map(|(id, _)| id)) {
        (SessionCommand::Attach(terms), None) => reply(attach(unit, parts, from, *terms)?),
        (SessionCommand::Attach(_), Some(_)) | (_, None) => {
            return Err(Refusal::IllegalState("a connection begins with one session".to_owned()));
        }
        (SessionCommand::Subscribe(filter, greeting), Some(id)) => {
            reply(SessionReply::Granted(subscribe(unit, parts, id, *filter, greeting)?))
        }
        (SessionCommand::Unsubscribe(filter), Some(id)) => {
            reply(SessionReply::Unsubscribed { existed: unsubscribe(unit, parts, id, *filter) })
        }
        (SessionCommand::Release(number), Some(_)) => {
            parts.sessions.set_received(unit, from, number, false);
            Answer::DONE
        }
        (SessionCommand::Accept(number), Some(id)) => {
            answered(unit, parts, id, number, Outcome::Consumed(None))
        }
        (SessionCommand::Decline(number, cause), Some(id)) => {
            answered(unit, parts, id, number, Outcome::Rejected(Rejection { cause, ..Rejection::default() }))
        }
        (SessionCommand::Complete(number), Some(id)) => {
            parts.sessions.complete(unit, id, number);
            removal::fit_session_window(unit, parts, id);
            Answer::Now
        }
        (SessionCommand::Leave { expiry_seconds, keeps_will }, Some(id)) => {
            if let Some(seconds) = expiry_seconds {
                parts.sessions.set_expiry(unit, id, seconds);
            }
            if !keeps_will {
                parts.wills.remove(unit, &parts.connections[from].client_id()?);
            }
            Answer::Now
        }
    })
}

fn attach(
    unit: &mut Unit,
    parts: &mut Parts,
    from: ConnectionId,
    mut terms: Terms,
) -> Result<SessionReply, Refusal> {
    if parts.consumers.get(ConsumerKey(from, CONSUMER)).is_some() {
        return Err(Refusal::IllegalState("the id of a session's consumer is in use".to_owned()));
    }
    let connection = &parts.connections[from];
    let (client_id, owner) = (connection.client_id()?, connection.owner().to_owned());
    let will = terms.will.take().map(|will| wills::check(unit, parts, from, will)).transpose()?;
    let existing = lasting(parts, &client_id);
    let resumed = existing.filter(|(_, it)| !terms.clean && it.ends.is_none_or(|ends| ends > unit.now()));
    let (existing, resumed) = (existing.map(|(id, _)| id), resumed.map(|(id, _)| id));
    if existing.is_none() && terms.expiry_seconds > 0 {
        destinations::check_room(unit, parts)?;
    }
    if let Some(old) = existing.filter(|_| resumed.is_none()) {
        destinations::delete_queue(unit, parts, old);
    }
    wills::supersede(unit, parts, &client_id, &owner, resumed.is_some());
    if let Some(will) = will {
        parts.wills.keep(unit, will);
    }

    let definition = DurableSubscription { client_id, name: SESSION.to_owned(), owner, ..Default::default() };
    let id = resumed.unwrap_or_else(|| begin(unit, parts, &definition, terms.expiry_seconds > 0));
    // A session belongs to the user who has resumed it.
    if parts.queues[id].definition().is_some_and(|own| *own != definition) {
        parts.queues.redefine(unit, id, definition);
    }
    parts.sessions.attach(unit, id, from, &terms);
    let session = parts.sessions.get(id).expect("the session has just been found or made");
    let releases = session.packets.releases().iter().copied().collect();

    // An operator may have dropped a share meanwhile.
    let filters = Vec::from_iter(session.filters.all().cloned());
    let shares = filters.iter().filter_map(|filter| share_of(unit, parts, filter));
    let queues = [id].into_iter().chain(shares).collect();
    let subscription = Subscription {
        name: parts.connections[from].client.id.clone(),
        durable: parts.queues[id].durable.then(|| SESSION.to_owned()),
        ..Subscription::default()
    };
    let key = ConsumerKey(from, CONSUMER);
    consuming::install(
        unit,
        parts,
        key,
        Consumer::new(Role::Session, subscription, Vec::new(), None),
        queues,
    );
    describe(unit, parts, id);
    removal::fit_session_window(unit, parts, id);
    unit.urgently(Waiter::ConsumerAdded(key));
    Ok(SessionReply::Attached { resumed: resumed.is_some(), releases })
}

fn begin(unit: &mut Unit, parts: &mut Parts, definition: &DurableSubscription, lasts: bool) -> QueueId {
    let name = Destination::topic(SESSION);
    let id = match lasts {
        true => subscriptions::create(unit, parts, &name, definition),
        false => parts.queues.create(unit, name, Kind::Subscription(Filter::default().into()), false),
    };
    parts.sessions.begin(id, &definition.client_id, lasts);
    id
}

/// The connection's consumers are about to go. What its session was given at most once does not come again.
pub fn vacate(unit: &mut Unit, parts: &mut Parts, from: ConnectionId) {
    let Some(key) = parts.sessions.take_consumer(from) else { return };
    let held = parts.consumers.get(key).into_iter().flat_map(|consumer| consumer.credit.unsettled.places());
    let entries = held.filter_map(|(queue, position)| parts.queues.entry(unit, queue, position));
    for entry in Vec::from_iter(entries.filter(Entry::is_at_most_once)) {
        settlement::settle(unit, parts, key, Span::One(entry.sequence()), Outcome::Consumed(None));
    }
}

/// The connection has ended, and its consumers are gone.
pub fn leave(unit: &mut Unit, parts: &mut Parts, from: ConnectionId) {
    let Some((id, expiry)) = parts.sessions.detach(unit, from) else { return };
    if expiry.is_zero() {
        destinations::delete_queue(unit, parts, id);
    }
    if let Ok(client_id) = parts.connections[from].client_id() {
        wills::start(unit, parts, &client_id, expiry);
    }
}

/// An unknown number is how an answer from before a reconnect looks. The message comes again.
fn answered(unit: &mut Unit, parts: &mut Parts, id: QueueId, number: u16, outcome: Outcome) -> Answer {
    let session = parts.sessions.get(id);
    if let Some((key, (sequence, qos))) = session.and_then(|it| it.consumer.zip(it.packets.sent(number))) {
        let is_released = qos == Qos::ExactlyOnce && outcome == Outcome::Consumed(None);
        settlement::settle(unit, parts, key, Span::One(sequence), outcome);
        if is_released {
            parts.sessions.release_number(unit, id, number);
            removal::fit_session_window(unit, parts, id);
        } else {
            free_number(parts, id, number);
        }
    }
    Answer::Now
}

/// A message that waited for the number can go now.
pub fn free_number(parts: &mut Parts, id: QueueId, number: u16) {
    parts.sessions.free_number(id, number);
    parts.queues.wake(id);
}

fn subscribe(
    unit: &mut Unit,
    parts: &mut Parts,
    id: QueueId,
    mut filter: TopicFilter,
    greeting: Greeting,
) -> Result<Qos, Refusal> {
    let (topic, share) = (topic_of(&filter), share_name(&filter));
    if topic.parts()? != [topic.clone()] || filter.share.len() > NAME_BYTES_MAX {
        let text = format!("a filter names one topic, and a share of at most {NAME_BYTES_MAX} bytes");
        return Err(Refusal::InvalidDestination(text));
    }
    let Some(session) = parts.sessions.get(id) else { return Ok(filter.qos()) };
    let (known, consumer) = (session.filters.like(&filter).map(|known| known.interest), session.consumer);
    if known.is_none() {
        unit.settings().limits.check_per_connection("topic filters", session.filters.len())?;
    }
    let greets =
        share.is_none() && (greeting == Greeting::Always || (greeting == Greeting::IfNew && known.is_none()));
    let retained = if greets { parts.retained.covered_by(&topic, unit.now()) } else { Vec::new() };
    admission::admit_retained(unit, parts, id, retained.len())?;
    if let Some(name) = &share {
        // Whichever member is given a message next could not know that another has had it.
        filter.set_qos(filter.qos().min(Qos::AtLeastOnce));
        if destinations::share_named(parts, name).is_none() {
            destinations::check_room(unit, parts)?;
        }
    }

    let best = filter.qos();
    if let Some(interest) = known {
        parts.sessions.set_filter(unit, id, Subscribed { filter, interest });
    } else {
        if !topic.is_pattern() {
            destinations::touch_topic(unit, parts, &topic);
        }
        if let Some((key, share)) = consumer.zip(share_of(unit, parts, &filter)) {
            destinations::attach(unit, parts, key, share);
        }
        let subscribed = open_filter(unit, parts, id, filter);
        parts.sessions.set_filter(unit, id, subscribed);
        describe(unit, parts, id);
    }
    // Each copy is one more reference to the retained body.
    for entry in retained {
        let ticket = entry.ticket().unwrap_or_default();
        let copy = entry.arriving(unit.now()).with_ticket(Ticket { qos: ticket.qos.min(best), ..ticket });
        publishing::enqueue(unit, parts, id, copy, None, None);
    }
    Ok(best)
}

/// Leads a new filter's topic to the session's queue, unless it is shared, and tells the network of it.
fn open_filter(unit: &mut Unit, parts: &mut Parts, id: QueueId, filter: TopicFilter) -> Subscribed {
    let topic = topic_of(&filter);
    if filter.share.is_empty() {
        parts.queues.add_topic(id, &topic);
    }
    let demand = (!topic.is_advisory()).then_some(Demand::Consumer(topic, None));
    Subscribed {
        filter,
        interest: demand.map(|demand| parts.network.announce(unit, &parts.connections, demand)),
    }
}

/// The queue of a shared filter, which is created if need be.
fn share_of(unit: &mut Unit, parts: &mut Parts, filter: &TopicFilter) -> Option<QueueId> {
    let name = share_name(filter)?;
    destinations::share_named(parts, &name).or_else(|| {
        let definition = DurableSubscription { client_id: SHARE.to_owned(), name, ..Default::default() };
        Some(subscriptions::create(unit, parts, &topic_of(filter), &definition))
    })
}

/// Says whether there was such a filter. What it has put in the session's queue stays there.
fn unsubscribe(unit: &mut Unit, parts: &mut Parts, id: QueueId, filter: TopicFilter) -> bool {
    let Some(removed) = parts.sessions.remove_filter(unit, id, filter) else { return false };
    match share_name(&removed.filter) {
        None => parts.queues.remove_topic(id, &removed.filter.topic),
        Some(name) => {
            let consumer = parts.sessions.get(id).and_then(|session| session.consumer);
            if let Some((key, share)) = consumer.zip(destinations::share_named(parts, &name)) {
                let is_ending = parts.sessions.members_of_share(&name) == 0;
                parts.consumers.detach_from(&mut parts.queues, key, share, is_ending);
            }
        }
    }
    if parts.room.is_awaited(Shortage::Queue(id)) {
        parts.room.reconsider();
    }
    destinations::withdraw_filter(unit, parts, removed);
    describe(unit, parts, id);
    true
}

/// Names the session's queue and its consumer after its topics, the first of which gives its policy.
fn describe(unit: &mut Unit, parts: &mut Parts, id: QueueId) {
    let Some(session) = parts.sessions.get(id) else { return };
    let (topics, consumer) = (Vec::from_iter(session.filters.topics().take(TOPICS_SHOWN)), session.consumer);
    let names = Vec::from_iter(topics.iter().map(|topic| &*topic.name));
    let name = Destination::topic(if names.is_empty() { SESSION.to_owned() } else { names.join(",") });
    parts.queues.rename_subscription(unit, id, name.clone());
    if let Some(key) = consumer {
        advisories::consumer(unit, parts, key, true);
        parts.consumers.rename(key, name, topics);
        parts.consumers.apply_policies(unit, &mut parts.queues, key);
        advisories::consumer(unit, parts, key, false);
    }
}
