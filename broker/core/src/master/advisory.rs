//! Advisories: non-persistent messages about the broker itself, on the topics that Classic has on by default.
//!
//! None is made unless somebody listens. A new listener is first told what exists already.

use super::Master;
use super::consumer::ConsumerKey;
use super::routing::Target;
use super::send::Plan;
use crate::command::ConnectionId;
use crate::destination::ADVISORY_PREFIX;
use crate::entry::QueueId;
use crate::message::{
    ConnectionNotice, ConsumerNotice, Envelope, Head, Message, Notice, ProducerNotice, Properties, Subject,
    Value,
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

impl Master {
    /// With `only`, no other subscription hears it.
    fn advise(&mut self, advisory: Advisory, removed: bool, only: Option<QueueId>) {
        if !self.has_subscribers(&advisory.topic) {
            return;
        }
        let origin = ("originBrokerName", self.settings.broker_name.as_str().into());
        let properties =
            [origin].into_iter().chain(advisory.property).map(|(name, value)| (name.to_owned(), value));
        let head = Head {
            id: self.new_message_id(),
            destination: advisory.topic.clone(),
            timestamp: Some(self.now),
            type_name: Some("Advisory".to_owned()),
            properties: Properties(properties.collect()),
            notice: Some(Box::new(Notice { subject: advisory.subject, removed })),
            ..Head::default()
        };
        let mut targets = match only {
            None => self.subscribers(&advisory.topic, &head, None),
            Some(queue) => {
                let filter = self.queues[&queue].filter.as_ref();
                let accepted = filter.filter(|filter| filter.accepts(&advisory.topic, &head, None));
                accepted.map(|_| Target::whole(queue)).into_iter().collect()
            }
        };
        targets.retain(|target| self.can_hear(target.queue, &head));
        let envelope = Envelope::seal(Message { head, ..Message::default() });
        let body = self.keep(&envelope);
        self.carry_out(Plan::Queues(targets), &envelope.head, body);
    }

    fn about_connection(&self, id: ConnectionId) -> Advisory {
        let client = self.connection(id).client.clone();
        let notice = ConnectionNotice {
            id: client.id,
            client_id: client.client_id,
            user: client.user,
            address: client.address,
        };
        Advisory { topic: topic("Connection"), subject: Subject::Connection(notice), property: None }
    }

    fn about_producer(&self, notice: &ProducerNotice) -> Advisory {
        let count = self.names.users.get(&notice.destination).map_or(0, |users| users.producers);
        Advisory {
            topic: topic_about("Producer", &notice.destination),
            subject: Subject::Producer(notice.clone()),
            property: Some(("producerCount", Value::Int(count))),
        }
    }

    /// Listeners to advisories are not reported.
    fn about_consumer(&self, key: ConsumerKey) -> Option<Advisory> {
        let subscription =
            self.consumers.get(&key).filter(|consumer| consumer.announced)?.subscription.clone();
        if subscription.destination.is_advisory() {
            return None;
        }
        let count = self.names.users.get(&subscription.destination).map_or(0, |users| users.consumers);
        Some(Advisory {
            topic: topic_about("Consumer", &subscription.destination),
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
            property: Some(("consumerCount", Value::Int(count))),
        })
    }

    pub(super) fn advise_connection(&mut self, id: ConnectionId, removed: bool) {
        self.advise(self.about_connection(id), removed, None);
    }

    pub(super) fn advise_destination(&mut self, destination: &Destination, removed: bool) {
        self.advise(about_destination(destination), removed, None);
    }

    /// Also counts the producer in or out.
    pub(super) fn advise_producer(&mut self, notice: &ProducerNotice, removed: bool) {
        self.names.count_users(&notice.destination, |users| users.producers += if removed { -1 } else { 1 });
        self.advise(self.about_producer(notice), removed, None);
    }

    /// Also counts the consumer in or out.
    pub(super) fn advise_consumer(&mut self, key: ConsumerKey, removed: bool) {
        let Some(consumer) = self.consumers.get(&key).filter(|consumer| consumer.announced) else {
            return;
        };
        self.names.count_users(&consumer.subscription.destination, |users| {
            users.consumers += if removed { -1 } else { 1 }
        });
        if let Some(advisory) = self.about_consumer(key) {
            self.advise(advisory, removed, None);
        }
    }

    /// The topics with listeners that must hear of a message's end in `source`.
    pub(super) fn message_advisories(
        &self,
        source: &Destination,
        expired: bool,
        dead: bool,
    ) -> Vec<Destination> {
        let categories = [("Expired", expired), ("MessageDLQd", dead)].into_iter();
        let topics = categories.filter(|&(_, applies)| applies && !source.is_advisory());
        topics
            .map(|(category, _)| topic_about(category, source))
            .filter(|topic| self.has_subscribers(topic))
            .collect()
    }

    pub(super) fn advise_message(&mut self, topics: Vec<Destination>, head: &Head) {
        for topic in topics {
            // An advisory about an advisory must not nest without end.
            let subject = Subject::Message(Box::new(Head { notice: None, ..head.clone() }));
            // The name is Classic's, misspelling included.
            let property = Some(("orignalMessageId", Value::Text(head.id.to_string())));
            self.advise(Advisory { topic, subject, property }, false, None);
        }
    }

    pub(super) fn replay_advisories(&mut self, key: ConsumerKey) {
        let consumer = &self.consumers[&key];
        let Some(&queue) = consumer.queues.back().filter(|id| self.queues[id].is_fleeting_subscription())
        else {
            return;
        };
        let mut known = Vec::new();
        let topics = consumer.parts.iter().filter_map(|part| part.name.strip_prefix(ADVISORY_PREFIX));
        let mut categories: Vec<_> = topics.filter_map(|name| name.split('.').next()).collect();
        categories.sort_unstable();
        categories.dedup();
        for category in categories {
            let connections = self.connections.iter();
            match category {
                "Connection" => known.extend(connections.map(|(&id, _)| self.about_connection(id))),
                "Producer" => known.extend(
                    connections
                        .flat_map(|(_, open)| open.producers.values().flatten())
                        .map(|one| self.about_producer(one)),
                ),
                "Consumer" => known.extend(
                    connections
                        .flat_map(|(&id, open)| {
                            open.consumers.iter().map(move |&consumer| ConsumerKey(id, consumer))
                        })
                        .filter_map(|key| self.about_consumer(key)),
                ),
                "Queue" => {
                    let queues = self.names.queues_where(|name| name.kind == DestinationKind::Queue);
                    known.extend(queues.iter().map(|id| about_destination(&self.queues[id].destination)));
                }
                "Topic" => known.extend(self.names.topics.keys().map(about_destination)),
                _ => {
                    let temporaries = self.names.temporaries.keys();
                    known.extend(
                        temporaries.filter(|name| kind_name(name.kind) == category).map(about_destination),
                    );
                }
            }
        }
        known.into_iter().for_each(|advisory| self.advise(advisory, false, Some(queue)));
    }
}
