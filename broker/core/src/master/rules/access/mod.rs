//! Holds each connection to its user's [rights](crate::access), whatever protocol or bridge it came by.
//!
//! [`authorize`] sees every command before it has any effect, and names each kind, so that a new one cannot go
//! unjudged. A send is judged by [`sending`] at each attempt, where its routing is known. [`topology`] judges
//! declarations and bindings, and [`owners`] keeps one user from passing for another.

mod owners;
mod permissions;
mod sending;
mod topology;

use std::sync::Arc;

pub use permissions::Permissions;

use crate::access::{Access, Right, Rights};
use crate::bridge::BridgeCommand;
use crate::command::{Client, Command, ConnectionId, Login, Outcome, Subscription, TransactionId, Xid};
use crate::destination::ADVISORY_PREFIX;
use crate::entry::QueueId;
use crate::master::epoch::Epoch;
use crate::master::parts::Parts;
use crate::message::{Head, Subject};
use crate::session::{SESSION, SessionCommand};
use crate::{Destination, Refusal};

/// Refuses a login that the present users would not allow. `None` if nothing limits it.
pub fn rights_for(access: &Access, client: &Client) -> Result<Option<Arc<Rights>>, Refusal> {
    match (client.login, client.checked_user()) {
        (Login::Trusted, _) => Ok(None),
        _ if !access.has_users() => Ok(None),
        (_, Some(user)) if access.knows(user) => Ok(access.rights(user).cloned()),
        (_, Some(user)) => Err(Refusal::Denied(format!("user {user:?} has been removed"))),
        (_, None) => Err(Refusal::Denied("the broker now asks for a login".to_owned())),
    }
}

/// `owner_of` gives the user whose XA branch that is, if it exists.
pub fn authorize<'a>(
    user: Permissions,
    from: ConnectionId,
    command: &Command,
    owner_of: impl Fn(&Xid) -> Option<&'a str>,
) -> Result<(), Refusal> {
    let may_use_branch = |xid| owner_of(xid).map_or(Ok(()), |owner| user.may_use_branch_of(owner));
    match command {
        Command::AddProducer { destination: Some(destination), .. } => user.may_produce(destination),
        Command::AddConsumer { subscription, .. } => may_subscribe(user, from, subscription),
        Command::Consume { subscription, .. } => {
            user.may_read(&Destination::queue(subscription.destination.name.clone()))
        }
        Command::Get { queue, .. } => user.may_read(&Destination::queue(queue.as_str())),
        Command::CreateDestination(destination) | Command::DeleteDestination(destination) => {
            destination.parts()?.iter().try_for_each(|part| user.rights.need_on(Right::Admin, part))
        }
        Command::FindSubscription { name } | Command::Unsubscribe { name } => {
            user.may_use_subscription(from, name)
        }
        Command::Topology(command) => user.may_change_topology(from, command),
        Command::Session(SessionCommand::Subscribe(filter, _)) => {
            user.may_read(&Destination::topic(filter.topic.as_str()))
        }
        // Its will is judged as a send is.
        Command::Session(SessionCommand::Attach(terms)) => {
            let name = (user.parts.connections[from].client_id()?, SESSION.to_owned());
            let resumed = user.parts.queues.durable_subscription(&name).filter(|_| !terms.clean);
            let resumed = resumed.and_then(|id| user.parts.sessions.get(id));
            resumed
                .iter()
                .flat_map(|session| session.filters.topics())
                .try_for_each(|topic| user.may_read(&topic))
        }
        Command::End { xid, .. } | Command::Prepare(xid) => may_use_branch(xid),
        Command::Send { transaction: Some(transaction), .. }
        | Command::Settle { outcome: Outcome::Consumed(Some(transaction)), .. }
        | Command::Begin(transaction)
        | Command::Doom { transaction, .. }
        | Command::Commit { transaction, .. }
        | Command::Rollback(transaction) => match transaction {
            TransactionId::Xa(xid) => may_use_branch(xid),
            TransactionId::Local(_) => Ok(()),
        },
        Command::Bridge(BridgeCommand::SetPaused { .. } | BridgeCommand::Resolve { .. }) => {
            Err(user.denied("may not operate bridges"))
        }
        Command::Bridge(BridgeCommand::Join(peering)) if !peering.dialed && !user.rights.bridge => {
            Err(user.denied("may not connect as a bridge; give that [[user]] bridge = true"))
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

fn may_subscribe(user: Permissions, from: ConnectionId, subscription: &Subscription) -> Result<(), Refusal> {
    for part in subscription.destination.parts()? {
        user.may_read(&part)?;
        if !part.is_pattern() || (!subscription.browser && user.settings.feeds(&part).next().is_some()) {
            user.may_create(&part)?;
        }
    }
    subscription.durable.iter().try_for_each(|name| user.may_use_subscription(from, name))
}

/// Whether the connection may be given what is in the queue. A wildcard or a bridge passes over the others.
pub fn can_take_from(epoch: &Epoch, parts: &Parts, from: ConnectionId, queue: QueueId) -> bool {
    Permissions::of(epoch, parts, from).is_none_or(|user| user.may_take_from(queue).is_ok())
}

/// Whether the connection's consumers would all be allowed today.
pub fn may_go_on_consuming(user: Permissions, from: ConnectionId) -> Result<(), Refusal> {
    user.parts.consumers.of_connection(from).try_for_each(|key| {
        let consumer = &user.parts.consumers[key];
        consumer.names.iter().filter(|_| consumer.announced).try_for_each(|name| user.may_read(name))?;
        consumer.credit.queues().try_for_each(|queue| user.may_take_from(queue))
    })
}

/// An advisory that quotes a message is only for those who could have read the message where it was.
pub fn can_hear(epoch: &Epoch, parts: &Parts, subscription: QueueId, advisory: &Head) -> bool {
    let name = &advisory.destination.name[ADVISORY_PREFIX.len()..];
    let source = match Vec::from_iter(name.splitn(3, '.'))[..] {
        ["Expired" | "MessageDLQd", "Queue", name] => Destination::queue(name),
        ["Expired" | "MessageDLQd", _, name] => Destination::topic(name),
        _ => return true,
    };
    let listener = match parts.queues[subscription].definition() {
        Some(definition) => Permissions::of_user(epoch, parts, &definition.owner),
        None => {
            parts.consumers.of_queue(subscription).next().and_then(|key| Permissions::of(epoch, parts, key.0))
        }
    };
    // The name of a subscription to several topics does not say which of them the message was sent to.
    let own_topic = match advisory.notice.as_ref().map(|notice| &notice.subject) {
        Some(Subject::Message(quoted)) if !source.kind.is_queue() => Some(&quoted.destination),
        _ => None,
    };
    listener
        .is_none_or(|user| [&source].into_iter().chain(own_topic).all(|place| user.may_read(place).is_ok()))
}
