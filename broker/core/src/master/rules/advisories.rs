//! Advisories: non-persistent messages about the broker itself, on the topics that Classic has on by default.
//!
//! None is made unless somebody listens. A new listener is first told what exists already.

use std::collections::BTreeSet;

use super::routing::{self, Target};
use super::{access, publishing};
use crate::command::ConnectionId;
use crate::destination::ADVISORY_PREFIX;
use crate::entry::{Entry, QueueId};
use crate::master::epoch::Unit;
use crate::master::key::ConsumerKey;
use crate::master::parts::Parts;
use crate::message::{
    ConnectionNotice, ConsumerNotice, Envelope, Head, Home, Message, Notice, ProducerNotice, Properties,
    Subject, Value,
};
use crate::{Destination, DestinationKind};

struct Advisory {
    topic: Destination,
    subject: Subject,
    property: Option<(&'static str, Value)>,
}

fn kind_name(kind: DestinationKind) -> &'static str {
    match kind {
        DestinationKind::Queue => "Queue",
        DestinationKind::Topic => "Topic",
        DestinationKind::TemporaryQueue => "TempQueue",
        DestinationKind::TemporaryTopic => "TempTopic",
    }
}

fn topic(name: &str) -> Destination {
    Destination::topic(format!("{ADVISORY_PREFIX}{name}"))
}

/// The topic for one kind of news about one destination. Classic writes a composite's commas this way.
fn topic_about(category: &str, about: &Destination) -> Destination {
    let kind = if about.kind.is_queue() { "Queue" } else { "Topic" };
    topic(&format!("{category}.{kind}.{}", about.name.replace(',', "&sbquo;")))
}

fn about_destination(destination: &Destination) -> Advisory {
    let subject = Subject::Destination(destination.clone());
    Advisory { topic: topic(kind_name(destination.kind)), subject, property: None }
}

fn about_connection(parts: &Parts, id: ConnectionId) -> Advisory {
    let client = parts.connections[id].client.clone();
    let notice = ConnectionNotice {
        id: client.id,
        client_id: client.client_id,
        user: client.user,
        address: client.address,
    };
    Advisory { topic: topic("Connection"), subject: Subject::Connection(notice), property: None }
}

fn about_producer(parts: &Parts, notice: &ProducerNotice) -> Advisory {
    Advisory {
        topic: topic_about("Producer", &notice.destination),
        subject: Subject::Producer(notice.clone()),
        property: Some(("producerCount", Value::Int(parts.usage.of(&notice.destination).producers))),
    }
}

/// Listeners to advisories are not reported.
fn about_consumer(parts: &Parts, key: ConsumerKey) -> Option<Advisory> {
    let consumer =
        parts.consumers.get(key).filter(|it| it.announced && !it.subscription.destination.is_advisory())?;
    let subscription = consumer.subscription.clone();
    Some(Advisory {
        topic: topic_about("Consumer", &subscription.destination),
        property: Some(("consumerCount", Value::Int(parts.usage.of(&subscription.destination).consumers))),
        subject: Subject::Consumer(ConsumerNotice {
            id: subscription.name,
            destination: subscription.destination,
            selector: subscription.selector,
            subscription: subscription.durable,
            prefetch: subscription.prefetch,
            priority: subscription.priority,
            exclusive: subscription.exclusive,
            no_local: subscription.no_local,
            browser: subscription.browser,
        }),
    })
}

/// With `only`, no other subscription hears it.
fn advise(unit: &mut Unit, parts: &mut Parts, advisory: Advisory, removed: bool, only: Option<QueueId>) {
    if parts.queues.subscriptions_to(&advisory.topic).is_empty() {
        return;
    }
    let origin = ("originBrokerName", unit.settings().broker_name.as_str().into());
    let properties =
        [origin].into_iter().chain(advisory.property).map(|(name, value)| (name.to_owned(), value));
    let head = Head {
        id: unit.new_message_id(),
        destination: advisory.topic.clone(),
        timestamp: Some(unit.now()),
        type_name: Some("Advisory".to_owned()),
        properties: Properties(properties.collect()),
        notice: Some(Box::new(Notice { subject: advisory.subject, removed })),
        ..Head::default()
    };
    let mut targets = match only {
        None => routing::subscribers(parts, &advisory.topic, &head, None),
        Some(queue) => {
            let accepted = parts.queues[queue].filter().filter(|it| it.accepts(&advisory.topic, &head, None));
            accepted.map(|_| Target::whole(queue)).into_iter().collect()
        }
    };
    targets.retain(|target| access::can_hear(unit, parts, target.queue, &head));
    let envelope = Envelope::seal(Message { head, ..Message::default() });
    let entry = Entry::new(&envelope.head, unit.store(&envelope, Home::Scratch), unit.now());
    publishing::publish(unit, parts, &envelope.head, entry, targets, None);
}

pub fn connection(unit: &mut Unit, parts: &mut Parts, id: ConnectionId, removed: bool) {
    advise(unit, parts, about_connection(parts, id), removed, None);
}

pub fn destination(unit: &mut Unit, parts: &mut Parts, destination: &Destination, removed: bool) {
    advise(unit, parts, about_destination(destination), removed, None);
}

/// Also counts the producer in or out.
pub fn producer(unit: &mut Unit, parts: &mut Parts, notice: &ProducerNotice, removed: bool) {
    parts.usage.change(&notice.destination, |clients| clients.producers += if removed { -1 } else { 1 });
    advise(unit, parts, about_producer(parts, notice), removed, None);
}

/// Also counts the consumer in or out.
pub fn consumer(unit: &mut Unit, parts: &mut Parts, key: ConsumerKey, removed: bool) {
    let Some(consumer) = parts.consumers.get(key).filter(|consumer| consumer.announced) else { return };
    let destination = &consumer.subscription.destination;
    parts.usage.change(destination, |clients| clients.consumers += if removed { -1 } else { 1 });
    if let Some(advisory) = about_consumer(parts, key) {
        advise(unit, parts, advisory, removed, None);
    }
}

/// The topics with listeners that must hear of a message's end in `source`.
pub fn listening_to_end(parts: &Parts, source: &Destination, expired: bool, dead: bool) -> Vec<Destination> {
    let categories = [("Expired", expired), ("MessageDLQd", dead)].into_iter();
    let applying = categories.filter(|&(_, applies)| applies && !source.is_advisory());
    let topics = applying.map(|(category, _)| topic_about(category, source));
    topics.filter(|topic| !parts.queues.subscriptions_to(topic).is_empty()).collect()
}

pub fn message_ended(unit: &mut Unit, parts: &mut Parts, topics: Vec<Destination>, head: &Head) {
    for topic in topics {
        // An advisory about an advisory must not nest without end.
        let subject = Subject::Message(Box::new(Head { notice: None, ..head.clone() }));
        // The name is Classic's, misspelling included.
        let property = Some(("orignalMessageId", Value::Text(head.id.to_string())));
        advise(unit, parts, Advisory { topic, subject, property }, false, None);
    }
}

/// Tells a new listener what exists already.
pub fn replay(unit: &mut Unit, parts: &mut Parts, key: ConsumerKey) {
    let consumer = &parts.consumers[key];
    let own = consumer.credit.queues().find(|&id| parts.queues[id].is_fleeting_subscription());
    let Some(queue) = own else { return };
    let topics = consumer.names.iter().filter_map(|name| name.name.strip_prefix(ADVISORY_PREFIX));
    let categories = BTreeSet::from_iter(topics.filter_map(|name| name.split('.').next()));
    let known = Vec::from_iter(categories.into_iter().flat_map(|category| existing(parts, category)));
    for advisory in known {
        advise(unit, parts, advisory, false, Some(queue));
    }
}

fn existing(parts: &Parts, category: &str) -> Vec<Advisory> {
    let connections = parts.connections.iter();
    match category {
        "Connection" => connections.map(|(id, _)| about_connection(parts, id)).collect(),
        "Producer" => {
            let producers = connections.flat_map(|(_, open)| open.producers.values().flatten());
            producers.map(|notice| about_producer(parts, notice)).collect()
        }
        "Consumer" => {
            let consumers = connections.flat_map(|(id, _)| parts.consumers.of_connection(id));
            consumers.filter_map(|key| about_consumer(parts, key)).collect()
        }
        "Queue" => {
            let queues = parts.queues.named_where(|name| name.kind == DestinationKind::Queue);
            queues.into_iter().map(|id| about_destination(&parts.queues[id].destination)).collect()
        }
        "Topic" => parts.topics.names().map(about_destination).collect(),
        _ => {
            let temporaries = parts.temporaries.names().filter(|name| kind_name(name.kind) == category);
            temporaries.map(about_destination).collect()
        }
    }
}
