//! Who may send where. A message needs `write` on what it names, and on every destination that a forward or an
//! exchange leads it to. Subscriptions, those of virtual topics too, are their readers' business.

use super::permissions::Permissions;
use crate::access::{Resource, Right};
use crate::entry::QueueId;
use crate::master::rules::routing::{self, Target};
use crate::message::{Head, Route};
use crate::timetable::{MANAGEMENT_TOPIC, SchedulerAction};
use crate::topology::RESERVED_PREFIX;
use crate::{Destination, Refusal};

impl Permissions<'_> {
    pub fn may_produce(self, destination: &Destination) -> Result<(), Refusal> {
        for part in destination.parts()? {
            self.may_write(&part)?;
            if !part.is_pattern() && self.settings.composite_for(&part).is_none() {
                self.may_create(&part)?;
            }
        }
        Ok(())
    }

    /// By what the message names.
    pub fn may_send(self, head: &Head) -> Result<(), Refusal> {
        match &head.route {
            _ if head.is_scheduler_command() => self.may_command_scheduler(head),
            Some(route) => self.may_publish(route),
            None if !head.destination.name.contains(',') => self.may_write(&head.destination),
            None => head.destination.parts()?.iter().try_for_each(|part| self.may_write(part)),
        }
    }

    fn may_publish(self, route: &Route) -> Result<(), Refusal> {
        if !route.exchange.is_empty() {
            return self.rights.need(Right::Write, Resource::Exchange, &route.exchange);
        }
        // A reply may find its private queue gone, which is no offence. One that exists is judged as a target.
        let mut named = route.keys().filter(|key| !key.starts_with(RESERVED_PREFIX));
        named.try_for_each(|queue| self.rights.need(Right::Write, Resource::Queue, queue))
    }

    /// Schedules are not kept by destination, so what concerns them all takes a right on all.
    fn may_command_scheduler(self, head: &Head) -> Result<(), Refusal> {
        self.rights.need(Right::Write, Resource::Topic, MANAGEMENT_TOPIC)?;
        let everywhere = |right| {
            [Resource::Queue, Resource::Topic]
                .into_iter()
                .try_for_each(|kind| self.rights.need(right, kind, ">"))
        };
        match head.scheduler_action() {
            Some(SchedulerAction::Remove) => {
                self.rights.need(Right::Admin, Resource::Topic, MANAGEMENT_TOPIC)
            }
            Some(SchedulerAction::Browse) => {
                everywhere(Right::Read)?;
                head.reply_to.iter().try_for_each(|to| self.may_produce(to))
            }
            _ => everywhere(Right::Admin),
        }
    }

    /// By where forwards lead it. It creates the queues among these, unless it is `mandatory` and so refused.
    pub fn may_address(self, addressees: &[Destination], mandatory: bool) -> Result<(), Refusal> {
        if !self.settings.composites.is_empty() {
            addressees.iter().try_for_each(|addressee| self.may_write(addressee))?;
        }
        let mut created = addressees.iter().filter(|_| !mandatory || addressees.len() > 1);
        created.try_for_each(|addressee| self.may_create(addressee))
    }

    /// By where an exchange leads it.
    pub fn may_reach(self, targets: &[Target]) -> Result<(), Refusal> {
        targets.iter().try_for_each(|target| self.may_write(&self.parts.queues[target.queue].destination))
    }

    /// Whether a send that a transaction holds would be allowed today.
    pub fn may_still_send(self, head: &Head) -> Result<(), Refusal> {
        self.may_send(head)?;
        match &head.route {
            Some(route) => self.may_reach(&routing::follow_route(self.parts, route, head)),
            None => self.may_address(&routing::addressees(self.settings, head)?, false),
        }
    }

    /// Whether the will that this user has left would be allowed today.
    pub fn may_bequeath(self, head: &Head) -> bool {
        self.may_write(&head.destination).is_ok() && self.may_be_forwarded(head)
    }

    /// Whether a schedule that this user has left may repeat today.
    pub fn may_repeat(self, head: &Head) -> bool {
        if head.route.is_some() {
            self.may_still_send(head).is_ok()
        } else {
            self.may_send(head).is_ok() && self.may_be_forwarded(head)
        }
    }

    fn may_be_forwarded(self, head: &Head) -> bool {
        routing::addressees(self.settings, head)
            .unwrap_or_default()
            .iter()
            .all(|to| self.may_write(to).is_ok())
    }

    /// A bridge's message goes straight to its destination, or to one durable subscription.
    pub fn may_transfer(self, to: &Destination, subscription: Option<QueueId>) -> Result<(), Refusal> {
        self.may_write(to)?;
        self.may_create(to)?;
        match subscription.and_then(|id| self.parts.queues[id].filter()) {
            Some(filter) if !filter.topics.iter().any(|topic| topic.matches(to)) => {
                Err(self.rights.denied("may not put a message in a subscription to another topic"))
            }
            _ => Ok(()),
        }
    }
}
