//! What a session takes: its own filters, which lead to its queue, and shared ones, whose queues it consumes from.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_proto::record::{self as pb, record::Kind};

use crate::command::Event;
use crate::destination::NAME_BYTES_MAX;
use crate::entry::QueueId;
use crate::master::Master;
use crate::master::network::Demand;
use crate::master::queue::Queue;
use crate::master::timers::Timer;
use crate::message::Head;
use crate::session::{Greeting, Qos, SESSION, SHARE, SessionEvent, Ticket, TopicFilter, covers};
use crate::{Destination, Effect, Refusal};

/// How many of a session's topics make up the name that operators see.
const TOPICS_SHOWN: usize = 16;

#[derive(Default)]
pub(in crate::master) struct Filters {
    /// By topic.
    own: BTreeMap<String, Wish>,
    /// The topics in `own` that have wildcards.
    patterns: BTreeSet<String>,
    /// By the name of the share.
    shared: BTreeMap<String, Wish>,
}

struct Wish {
    filter: TopicFilter,
    /// The id under which the network knows of it.
    interest: Option<u64>,
}

fn share_name(filter: &TopicFilter) -> Option<String> {
    (!filter.share.is_empty()).then(|| format!("{}/{}", filter.share, filter.topic))
}

fn topic_of(filter: &TopicFilter) -> Destination {
    Destination::topic(filter.topic.as_str())
}

impl Filters {
    fn all(&self) -> impl Iterator<Item = &TopicFilter> {
        self.own.values().chain(self.shared.values()).map(|wish| &wish.filter)
    }

    pub fn topics(&self) -> impl Iterator<Item = Destination> {
        self.all().map(topic_of)
    }

    pub(super) fn of_share(&self, name: &str) -> Option<&TopicFilter> {
        self.shared.get(name).map(|wish| &wish.filter)
    }

    fn like(&mut self, filter: &TopicFilter) -> Option<&mut Wish> {
        match share_name(filter) {
            Some(name) => self.shared.get_mut(&name),
            None => self.own.get_mut(&filter.topic),
        }
    }

    /// The best that any of its own filters offers, and whether one of them wants the retain flag.
    fn offer(&self, topic: &Destination, is_own_message: bool) -> Option<(Qos, bool)> {
        let names = [&*topic.name].into_iter().chain(self.patterns.iter().map(String::as_str));
        let matching = names.filter(|name| covers(name, topic)).filter_map(|name| self.own.get(name));
        matching
            .filter(|wish| !(is_own_message && wish.filter.no_local))
            .map(|wish| (wish.filter.qos(), wish.filter.retain_as_published))
            .reduce(|one, other| (one.0.max(other.0), one.1 || other.1))
    }
}

impl Queue {
    /// Set if it is the queue of a shared filter.
    pub(super) fn share_name(&self) -> Option<&str> {
        self.definition().filter(|own| own.client_id == SHARE && own.name != SESSION).map(|own| &*own.name)
    }

    pub(in crate::master) fn serves_sessions(&self) -> bool {
        self.session.is_some() || self.share_name().is_some()
    }

    /// How a session or a share takes the message, if it does. What comes at most once is not kept for the absent.
    pub(in crate::master) fn grant(
        &self,
        topic: &Destination,
        head: &Head,
        sender: Option<&str>,
    ) -> Option<Ticket> {
        let (best, keeps_flag) = match &self.session {
            Some(session) => session.filters.offer(topic, sender == Some(&*session.client_id))?,
            // Nobody in particular answers for a share, so it could not be held to the rights that advisories need.
            None if topic.is_advisory() || !covers(&self.destination.name, topic) => return None,
            None => (Qos::AtLeastOnce, true),
        };
        let (qos, retained) = (head.qos().min(best), keeps_flag && head.is_to_be_retained());
        (qos != Qos::AtMostOnce || self.is_attended()).then_some(Ticket {
            qos,
            retained,
            ..Ticket::default()
        })
    }
}

impl Master {
    pub(super) fn subscribe_session(
        &mut self,
        id: QueueId,
        mut filter: TopicFilter,
        greeting: Greeting,
    ) -> Result<Qos, Refusal> {
        let (topic, share) = (topic_of(&filter), share_name(&filter));
        if topic.parts()? != [topic.clone()] || filter.share.len() > NAME_BYTES_MAX {
            let text = format!("a filter names one topic, and a share of at most {NAME_BYTES_MAX} bytes");
            return Err(Refusal::InvalidDestination(text));
        }
        let Some(session) = self.session_mut(id) else { return Ok(filter.qos()) };
        let (is_new, attached) = (session.filters.like(&filter).is_none(), session.attached);
        let count = session.filters.own.len() + session.filters.shared.len();
        if is_new {
            self.check_per_connection("topic filters", count)?;
        }
        let retained = match (&share, greeting) {
            (None, Greeting::Always) => self.retained_for(&topic)?,
            (None, Greeting::IfNew) if is_new => self.retained_for(&topic)?,
            _ => Vec::new(),
        };
        if !retained.is_empty() {
            self.check_room_to_greet(id)?;
        }
        if let Some(name) = &share {
            // Whichever member is given a message next could not know that another has had it.
            filter.set_qos(filter.qos().min(Qos::AtLeastOnce));
            if self.share_named(name).is_none() {
                self.check_room_for_destination()?;
            }
        }

        let qos = filter.qos();
        let wish = self.session_mut(id).and_then(|session| session.filters.like(&filter));
        let before = wish.map(|wish| std::mem::replace(&mut wish.filter, filter.clone()));
        if before.as_ref() != Some(&filter) {
            let record = pb::SessionFilter { queue: id.0, filter: Some(filter.clone()), removed: false };
            self.log_for(id, Kind::SessionFilter(record));
        }
        if before.map_or(0, |before| before.identifier) != filter.identifier {
            self.tell_identifier(id, &filter);
        }
        if is_new {
            if !topic.is_pattern() {
                self.touch_topic(&topic);
            }
            if let Some((key, name)) = attached.zip(share) {
                let queue = self.share_queue(name, &topic);
                self.attach(key, queue);
            }
            self.add_filter(id, filter);
            self.describe_session(id);
        }
        self.greet(id, retained, qos);
        Ok(qos)
    }

    fn tell_identifier(&mut self, id: QueueId, filter: &TopicFilter) {
        if let Some(key) = self.session(id).and_then(|it| it.attached).filter(|_| filter.share.is_empty()) {
            let event = SessionEvent::Identified {
                topic: filter.topic.as_str().into(),
                identifier: filter.identifier,
            };
            self.effects.push(Effect::Tell(key.0, Event::Session(event)));
        }
    }

    /// In live state only.
    pub(super) fn add_filter(&mut self, id: QueueId, filter: TopicFilter) {
        let (topic, share) = (topic_of(&filter), share_name(&filter));
        let interest =
            (!topic.is_advisory()).then(|| self.add_own_interest(Demand::Consumer(topic.clone(), None)));
        let Some(Queue { session: Some(session), filter: Some(way_in), .. }) = self.queues.get_mut(&id)
        else {
            return;
        };
        if let Some(name) = share {
            *self.sessions.members.entry(name.clone()).or_default() += 1;
            session.filters.shared.insert(name, Wish { filter, interest });
            return;
        }
        session.filters.patterns.extend(topic.is_pattern().then(|| filter.topic.clone()));
        session.filters.own.insert(filter.topic.clone(), Wish { filter, interest });
        self.routes.subscriptions.insert(&topic.name, id);
        way_in.topics.insert(way_in.topics.partition_point(|other| *other < topic), topic);
    }

    /// Says whether there was such a filter. What it has put in the session's queue stays there.
    pub(super) fn unsubscribe_session(&mut self, id: QueueId, filter: TopicFilter) -> bool {
        let Some(Queue { session: Some(session), filter: Some(way_in), .. }) = self.queues.get_mut(&id)
        else {
            return false;
        };
        let (share, attached) = (share_name(&filter), session.attached);
        let removed = match &share {
            Some(name) => session.filters.shared.remove(name),
            None => session.filters.own.remove(&filter.topic),
        };
        let Some(wish) = removed else { return false };
        match share {
            Some(name) => {
                if let Some((key, queue)) = attached.zip(self.share_named(&name)) {
                    let is_last = self.sessions.members.get(&name) == Some(&1);
                    self.detach_from(key, queue, is_last);
                }
            }
            None => {
                session.filters.patterns.remove(&filter.topic);
                way_in.topics.retain(|topic| *topic.name != filter.topic);
                self.routes.subscriptions.remove(&filter.topic, id);
            }
        }
        if wish.filter.identifier != 0 {
            self.tell_identifier(id, &TopicFilter { identifier: 0, ..filter.clone() });
        }
        self.log_for(
            id,
            Kind::SessionFilter(pb::SessionFilter { queue: id.0, filter: Some(filter), removed: true }),
        );
        self.withdraw(wish);
        self.describe_session(id);
        true
    }

    pub(super) fn drop_filters(&mut self, filters: Filters) {
        filters.own.into_values().chain(filters.shared.into_values()).for_each(|wish| self.withdraw(wish));
    }

    /// A share ends with its last member.
    fn withdraw(&mut self, Wish { filter, interest }: Wish) {
        interest.into_iter().for_each(|id| self.withdraw_own_interest(id));
        let Some(name) = share_name(&filter) else { return };
        match self.sessions.members.get_mut(&name) {
            Some(members @ 2..) => *members -= 1,
            _ => {
                self.sessions.members.remove(&name);
                self.share_named(&name).into_iter().for_each(|queue| self.delete_queue(queue));
            }
        }
    }

    fn share_named(&self, name: &str) -> Option<QueueId> {
        self.names.subscriptions.get(&(SHARE.to_owned(), name.to_owned())).copied()
    }

    fn share_queue(&mut self, name: String, topic: &Destination) -> QueueId {
        self.share_named(&name).unwrap_or_else(|| {
            let definition =
                pb::DurableSubscription { client_id: SHARE.to_owned(), name, ..Default::default() };
            self.create_durable_queue(topic, Some(definition))
        })
    }

    /// For a client that has just come: tells it its identifiers, and makes again the shares that operators dropped.
    pub(super) fn share_queues(&mut self, id: QueueId) -> Vec<QueueId> {
        let filters = Vec::from_iter(self.session(id).into_iter().flat_map(|it| it.filters.all()).cloned());
        filters.iter().filter(|it| it.identifier != 0).for_each(|filter| self.tell_identifier(id, filter));
        filters.iter().filter_map(|it| Some(self.share_queue(share_name(it)?, &topic_of(it)))).collect()
    }

    /// Members whose sessions ended with the last master may be on their way back.
    pub(super) fn adopt_shares(&mut self) {
        for &id in self.names.subscriptions.values().filter(|id| self.queues[id].share_name().is_some()) {
            self.timers.set(self.names.takeover_ends, Timer::EndShare(id));
        }
    }

    pub(in crate::master) fn end_share_if_empty(&mut self, id: QueueId) {
        let name = self.queues.get(&id).and_then(Queue::share_name);
        if name.is_some_and(|name| !self.sessions.members.contains_key(name)) {
            self.delete_queue(id);
        }
    }

    /// Names the session's queue and its consumer after its topics, the first of which gives its policy.
    pub(super) fn describe_session(&mut self, id: QueueId) {
        let Some(session) = self.session(id) else { return };
        let (topics, attached) =
            (Vec::from_iter(session.filters.topics().take(TOPICS_SHOWN)), session.attached);
        let names = Vec::from_iter(topics.iter().map(|topic| &*topic.name));
        let name = Destination::topic(if names.is_empty() { SESSION.to_owned() } else { names.join(",") });
        self.with_queue(id, |queue| queue.destination = name.clone());
        self.apply_policy(id);
        if let Some(key) = attached {
            self.rename_consumer(key, name, topics);
        }
    }
}
