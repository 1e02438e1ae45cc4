//! Holds each connection to its user's [rights](crate::access), whatever protocol or bridge it came by.
//!
//! [`Master::authorize`] sees every command before it has any effect, and names each kind, so that a new one cannot
//! go unjudged. A send is judged by [`sending`] at each attempt, where its routing is known. [`topology`] judges
//! declarations and bindings, and [`owners`] keeps one user from passing for another.

mod owners;
mod sending;
mod topology;

use std::sync::Arc;
use std::time::Duration;

use super::Master;
use super::queue::Queue;
use crate::access::{Resource, Right, Rights};
use crate::bridge::BridgeCommand;
use crate::command::{Client, Command, ConnectionId, Login, Outcome, Subscription, TransactionId};
use crate::destination::ADVISORY_PREFIX;
use crate::entry::QueueId;
use crate::message::{Head, Subject};
use crate::session::SessionCommand;
use crate::topology::RESERVED_PREFIX;
use crate::{Destination, DestinationKind, Refusal};

/// Between two lines of the log about one connection.
const LOG_PAUSE: Duration = Duration::from_secs(10);

/// Every Java client listens to these, to learn where it may reply.
fn is_about_temporaries(topic: &Destination) -> bool {
    topic.is_advisory() && matches!(&topic.name[ADVISORY_PREFIX.len()..], "TempQueue" | "TempTopic")
}

impl Master {
    /// `None` if nothing limits the connection.
    pub(super) fn rights(&self, from: ConnectionId) -> Option<&Rights> {
        self.connections.get(&from)?.rights.as_deref()
    }

    /// Refuses a login that the present users would not allow.
    pub(super) fn rights_for(&self, client: &Client) -> Result<Option<Arc<Rights>>, Refusal> {
        let access = &self.settings.access;
        match (client.login, client.checked_user()) {
            (Login::Trusted, _) => Ok(None),
            _ if !access.has_users() => Ok(None),
            (_, Some(user)) if access.knows(user) => Ok(access.rights(user).cloned()),
            (_, Some(user)) => Err(Refusal::Denied(format!("user {user:?} has been removed"))),
            (_, None) => Err(Refusal::Denied("the broker now asks for a login".to_owned())),
        }
    }

    pub(super) fn authorize(&self, from: ConnectionId, command: &Command) -> Result<(), Refusal> {
        let Some(rights) = self.rights(from) else { return Ok(()) };
        match command {
            Command::AddProducer { destination: Some(destination), .. } => {
                self.may_produce(rights, destination)
            }
            Command::AddConsumer { subscription, .. } => self.may_subscribe(from, rights, subscription),
            Command::Consume { subscription, .. } => {
                self.may_read(rights, &Destination::queue(subscription.destination.name.clone()))
            }
            Command::Get { queue, .. } => self.may_read(rights, &Destination::queue(queue.as_str())),
            Command::CreateDestination(destination) | Command::DeleteDestination(destination) => {
                destination.parts()?.iter().try_for_each(|part| rights.need_on(Right::Admin, part))
            }
            Command::FindSubscription { name } | Command::Unsubscribe { name } => {
                self.may_use_subscription(from, rights, name)
            }
            Command::Topology(command) => self.may_change_topology(from, rights, command),
            Command::Session(SessionCommand::Subscribe(filter, _)) => {
                self.may_read(rights, &Destination::topic(filter.topic.as_str()))
            }
            // Its will is judged as a send is.
            Command::Session(SessionCommand::Attach(terms)) => {
                let resumed = self.lasting_session(&self.client_id(from)?).filter(|_| !terms.clean);
                let mut topics = resumed.into_iter().flat_map(|(_, session)| session.filters.topics());
                topics.try_for_each(|topic| self.may_read(rights, &topic))
            }
            Command::End { xid, .. } | Command::Prepare(xid) => {
                self.may_use_branch(rights, &TransactionId::Xa(xid.clone()))
            }
            Command::Send { transaction: Some(transaction), .. }
            | Command::Settle { outcome: Outcome::Consumed(Some(transaction)), .. }
            | Command::Begin(transaction)
            | Command::Doom { transaction, .. }
            | Command::Commit { transaction, .. }
            | Command::Rollback(transaction) => self.may_use_branch(rights, transaction),
            Command::Bridge(BridgeCommand::SetPaused { .. } | BridgeCommand::Resolve { .. }) => {
                Err(rights.denied("may not operate bridges"))
            }
            Command::Bridge(BridgeCommand::Join(peering)) if !peering.dialed && !rights.bridge => {
                Err(rights.denied("may not connect as a bridge; give that [[user]] bridge = true"))
            }
            // Judged where they take effect, by what they turn out to reach.
            Command::Send { .. }
            | Command::Recover
            | Command::Bridge(
                BridgeCommand::Join(_) | BridgeCommand::Signal(_) | BridgeCommand::Transfer { .. },
            ) => Ok(()),
            // These touch only what the connection has been allowed already.
            Command::Open(_)
            | Command::Close { .. }
            | Command::AddProducer { destination: None, .. }
            | Command::RemoveProducer(_)
            | Command::RetireConsumer(_)
            | Command::LimitLane { .. }
            | Command::RemoveConsumer { .. }
            | Command::SetPrefetch { .. }
            | Command::Pull { .. }
            | Command::Settle { .. }
            | Command::Session(
                SessionCommand::Unsubscribe(_)
                | SessionCommand::Accept(_)
                | SessionCommand::Decline(..)
                | SessionCommand::Complete(_)
                | SessionCommand::Release(_)
                | SessionCommand::Leave { .. },
            ) => Ok(()),
        }
    }

    /// An exclusive queue that the broker has named is as a temporary one: anybody may send to it, and only its
    /// connection can do more.
    fn is_private(&self, name: &Destination) -> bool {
        name.name.starts_with(RESERVED_PREFIX)
            && self.names.queue(name).and_then(|id| self.queues[&id].options()).is_some_and(|it| it.exclusive)
    }

    /// Passes anything but a queue that does not exist. A topic is only a name, and needs no making.
    fn may_create(&self, rights: &Rights, single: &Destination) -> Result<(), Refusal> {
        if single.kind != DestinationKind::Queue
            || self.names.queue(single).is_some()
            || rights.has(Right::Admin, Resource::Queue, &single.name)
        {
            return Ok(());
        }
        let name = &single.name;
        Err(rights
            .denied(format_args!("has no admin permission to create queue {name:?}, which does not exist")))
    }

    fn feeds<'a>(&'a self, queue: &'a Destination) -> impl Iterator<Item = &'a str> {
        let rules = self.settings.virtual_topics.iter().filter(|_| queue.kind == DestinationKind::Queue);
        rules.filter_map(|rule| rule.feed_of(&queue.name))
    }

    /// The queue of a virtual topic also takes the right to read that topic.
    fn may_read(&self, rights: &Rights, single: &Destination) -> Result<(), Refusal> {
        if is_about_temporaries(single) || self.is_private(single) {
            return Ok(());
        }
        rights.need_on(Right::Read, single)?;
        self.feeds(single).try_for_each(|topic| rights.need(Right::Read, Resource::Topic, topic))
    }

    fn may_read_queue(&self, rights: &Rights, queue: &Queue) -> Result<(), Refusal> {
        match &queue.filter {
            Some(filter) => filter.topics.iter().try_for_each(|topic| self.may_read(rights, topic)),
            None => self.may_read(rights, &queue.destination),
        }
    }

    fn may_subscribe(
        &self,
        from: ConnectionId,
        rights: &Rights,
        subscription: &Subscription,
    ) -> Result<(), Refusal> {
        for part in subscription.destination.parts()? {
            self.may_read(rights, &part)?;
            if !part.is_pattern() || (!subscription.browser && self.feeds(&part).next().is_some()) {
                self.may_create(rights, &part)?;
            }
        }
        subscription.durable.iter().try_for_each(|name| self.may_use_subscription(from, rights, name))
    }

    /// Whether the connection may be given what is in the queue. A wildcard or a bridge passes over the others.
    pub(super) fn can_take_from(&self, from: ConnectionId, queue: QueueId) -> bool {
        let asked = self.rights(from).zip(self.queues.get(&queue));
        asked.is_none_or(|(rights, queue)| self.may_read_queue(rights, queue).is_ok())
    }

    pub(super) fn can(&self, from: ConnectionId, right: Right, single: &Destination) -> bool {
        self.rights(from).is_none_or(|rights| rights.need_on(right, single).is_ok())
    }

    /// Whether the connection's consumers would all be allowed today.
    pub(super) fn may_go_on_consuming(&self, from: ConnectionId) -> Result<(), Refusal> {
        let Some(rights) = self.rights(from) else { return Ok(()) };
        self.connection(from).consumers.iter().try_for_each(|&id| {
            let consumer = &self.consumers[&super::consumer::ConsumerKey(from, id)];
            let mut parts = consumer.parts.iter().filter(|_| consumer.announced);
            parts.try_for_each(|part| self.may_read(rights, part))?;
            let mut queues = consumer.queues.iter().filter_map(|id| self.queues.get(id));
            queues.try_for_each(|queue| self.may_read_queue(rights, queue))
        })
    }

    /// An advisory that quotes a message is only for those who could have read the message where it was.
    pub(super) fn can_hear(&self, subscription: QueueId, advisory: &Head) -> bool {
        let queue = &self.queues[&subscription];
        let name = &advisory.destination.name[ADVISORY_PREFIX.len()..];
        let source = match Vec::from_iter(name.splitn(3, '.'))[..] {
            ["Expired" | "MessageDLQd", "Queue", name] => Destination::queue(name),
            ["Expired" | "MessageDLQd", _, name] => Destination::topic(name),
            _ => return true,
        };
        let rights = match queue.definition() {
            Some(definition) => self.settings.access.rights(&definition.owner).map(Arc::as_ref),
            None => queue.consumers().next().and_then(|key| self.rights(key.0)),
        };
        // The name of a subscription to several topics does not say which of them the message was sent to.
        let own_topic = match advisory.notice.as_ref().map(|notice| &notice.subject) {
            Some(Subject::Message(quoted)) if !source.kind.is_queue() => Some(&quoted.destination),
            _ => None,
        };
        let mut places = [&source].into_iter().chain(own_topic);
        rights.is_none_or(|rights| places.all(|place| self.may_read(rights, place).is_ok()))
    }

    pub(super) fn log_denial(&mut self, from: ConnectionId, reason: &str) {
        let Some(connection) = self.connections.get_mut(&from) else { return };
        if connection.quiet_until <= self.now {
            connection.quiet_until = self.now + LOG_PAUSE;
            tracing::warn!(peer = %connection.client.address, "refused: {reason}");
        }
    }
}
