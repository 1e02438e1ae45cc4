//! What one user may do with the destinations that exist now: the checks that every kind of command builds on.

use crate::access::{Resource, Right, Rights};
use crate::command::ConnectionId;
use crate::destination::ADVISORY_PREFIX;
use crate::entry::QueueId;
use crate::master::epoch::Epoch;
use crate::master::parts::Parts;
use crate::settings::Settings;
use crate::topology::RESERVED_PREFIX;
use crate::{Destination, DestinationKind, Refusal};

#[derive(Clone, Copy)]
pub struct Permissions<'a> {
    pub(super) rights: &'a Rights,
    pub(super) settings: &'a Settings,
    pub(super) parts: &'a Parts,
}

/// Every Java client listens to these, to learn where it may reply.
fn is_about_temporaries(topic: &Destination) -> bool {
    topic.is_advisory() && matches!(&topic.name[ADVISORY_PREFIX.len()..], "TempQueue" | "TempTopic")
}

impl<'a> Permissions<'a> {
    pub fn new(epoch: &'a Epoch, parts: &'a Parts, rights: &'a Rights) -> Self {
        Self { rights, settings: epoch.settings(), parts }
    }

    /// `None` if nothing limits the connection.
    pub fn of(epoch: &'a Epoch, parts: &'a Parts, connection: ConnectionId) -> Option<Self> {
        Some(Self::new(epoch, parts, parts.connections.rights(connection)?))
    }

    /// `None` if nothing limits the user, or there is no such user.
    pub fn of_user(epoch: &'a Epoch, parts: &'a Parts, user: &str) -> Option<Self> {
        Some(Self::new(epoch, parts, epoch.settings().access.rights(user)?))
    }

    /// An exclusive queue that the broker has named is as a temporary one: anybody may send to it, and only its
    /// connection can do more.
    pub(super) fn is_private(self, name: &Destination) -> bool {
        let queues = &self.parts.queues;
        name.name.starts_with(RESERVED_PREFIX)
            && queues.named(name).and_then(|id| queues[id].options()).is_some_and(|it| it.exclusive)
    }

    /// Passes anything but a queue that does not exist. A topic is only a name, and needs no making.
    pub(super) fn may_create(self, single: &Destination) -> Result<(), Refusal> {
        if single.kind != DestinationKind::Queue
            || self.parts.queues.named(single).is_some()
            || self.rights.has(Right::Admin, Resource::Queue, &single.name)
        {
            return Ok(());
        }
        let name = &single.name;
        Err(self
            .rights
            .denied(format_args!("has no admin permission to create queue {name:?}, which does not exist")))
    }

    /// The queue of a virtual topic also takes the right to read that topic.
    pub(super) fn may_read(self, single: &Destination) -> Result<(), Refusal> {
        if is_about_temporaries(single) || self.is_private(single) {
            return Ok(());
        }
        self.rights.need_on(Right::Read, single)?;
        self.settings
            .feeds(single)
            .try_for_each(|topic| self.rights.need(Right::Read, Resource::Topic, topic))
    }

    /// A queue of any kind. One that has gone passes.
    pub fn may_take_from(self, queue: QueueId) -> Result<(), Refusal> {
        let Some(queue) = self.parts.queues.get(queue) else { return Ok(()) };
        match queue.filter() {
            Some(filter) => filter.topics.iter().try_for_each(|topic| self.may_read(topic)),
            None => self.may_read(&queue.destination),
        }
    }

    pub(super) fn may_write(self, single: &Destination) -> Result<(), Refusal> {
        match () {
            () if single.is_advisory() => {
                Err(self.rights.denied("may not send advisories; only the broker does"))
            }
            () if self.is_private(single) => Ok(()),
            () => self.rights.need_on(Right::Write, single),
        }
    }

    /// What a removed user has left is nobody's.
    pub fn is_anothers(self, owner: &str) -> bool {
        owner != self.rights.user && self.settings.access.knows(owner)
    }

    pub fn denied(self, what: impl std::fmt::Display) -> Refusal {
        self.rights.denied(what)
    }
}
