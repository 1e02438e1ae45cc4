//! Who may send where. A message needs `write` on what it names, and on every destination that a forward or an
//! exchange leads it to. Subscriptions, those of virtual topics too, are their readers' business.

use crate::access::{Resource, Right, Rights};
use crate::command::ConnectionId;
use crate::entry::QueueId;
use crate::master::Master;
use crate::master::routing::Target;
use crate::master::schedule::{ACTION, MANAGEMENT_TOPIC, is_scheduler_command};
use crate::message::{Head, Route, Value};
use crate::topology::RESERVED_PREFIX;
use crate::{Destination, Refusal};

impl Master {
    pub(super) fn may_write(&self, rights: &Rights, single: &Destination) -> Result<(), Refusal> {
        match () {
            () if single.is_advisory() => Err(rights.denied("may not send advisories; only the broker does")),
            () if self.is_private(single) => Ok(()),
            () => rights.need_on(Right::Write, single),
        }
    }

    pub(super) fn may_produce(&self, rights: &Rights, destination: &Destination) -> Result<(), Refusal> {
        for part in destination.parts()? {
            self.may_write(rights, &part)?;
            if !part.is_pattern() && !self.settings.composites.iter().any(|rule| rule.from.matches(&part)) {
                self.may_create(rights, &part)?;
            }
        }
        Ok(())
    }

    /// By what the message names.
    pub(in crate::master) fn may_send(&self, from: ConnectionId, head: &Head) -> Result<(), Refusal> {
        let Some(rights) = self.rights(from) else { return Ok(()) };
        match &head.route {
            _ if is_scheduler_command(head) => self.may_command_scheduler(rights, head),
            Some(route) => self.may_publish(rights, route),
            None if !head.destination.name.contains(',') => self.may_write(rights, &head.destination),
            None => head.destination.parts()?.iter().try_for_each(|part| self.may_write(rights, part)),
        }
    }

    fn may_publish(&self, rights: &Rights, route: &Route) -> Result<(), Refusal> {
        if !route.exchange.is_empty() {
            return rights.need(Right::Write, Resource::Exchange, &route.exchange);
        }
        // A reply may find its private queue gone, which is no offence. One that exists is judged as a target.
        let mut named = route.keys().filter(|key| !key.starts_with(RESERVED_PREFIX));
        named.try_for_each(|queue| rights.need(Right::Write, Resource::Queue, queue))
    }

    /// Schedules are not kept by destination, so what concerns them all takes a right on all.
    fn may_command_scheduler(&self, rights: &Rights, head: &Head) -> Result<(), Refusal> {
        rights.need(Right::Write, Resource::Topic, MANAGEMENT_TOPIC)?;
        let everywhere = |right| {
            [Resource::Queue, Resource::Topic].into_iter().try_for_each(|kind| rights.need(right, kind, ">"))
        };
        match head.properties.get(ACTION) {
            Some(Value::Text(action)) if action == "REMOVE" => {
                rights.need(Right::Admin, Resource::Topic, MANAGEMENT_TOPIC)
            }
            Some(Value::Text(action)) if action == "BROWSE" => {
                everywhere(Right::Read)?;
                head.reply_to.iter().try_for_each(|to| self.may_produce(rights, to))
            }
            _ => everywhere(Right::Admin),
        }
    }

    /// By where forwards lead it. It creates the queues among these, unless it is `mandatory` and so refused.
    pub(in crate::master) fn may_address(
        &self,
        from: ConnectionId,
        addressees: &[Destination],
        mandatory: bool,
    ) -> Result<(), Refusal> {
        let Some(rights) = self.rights(from) else { return Ok(()) };
        if !self.settings.composites.is_empty() {
            addressees.iter().try_for_each(|addressee| self.may_write(rights, addressee))?;
        }
        let mut created = addressees.iter().filter(|_| !mandatory || addressees.len() > 1);
        created.try_for_each(|addressee| self.may_create(rights, addressee))
    }

    /// By where an exchange leads it.
    pub(in crate::master) fn may_reach(
        &self,
        rights: Option<&Rights>,
        targets: &[Target],
    ) -> Result<(), Refusal> {
        let Some(rights) = rights else { return Ok(()) };
        targets.iter().try_for_each(|target| self.may_write(rights, &self.queues[&target.queue].destination))
    }

    /// Whether a send that a transaction holds would be allowed today.
    pub(in crate::master) fn may_still_send(&self, from: ConnectionId, head: &Head) -> Result<(), Refusal> {
        self.may_send(from, head)?;
        match &head.route {
            Some(route) => self.may_reach(self.rights(from), &self.follow_route(route, head)),
            None => self.may_address(from, &self.addressees(head)?, false),
        }
    }

    /// Whether the will that this user has left would be allowed today.
    pub(in crate::master) fn may_bequeath(&self, user: &str, head: &Head) -> bool {
        let access = &self.settings.access;
        let Some(rights) = access.rights(user) else { return !access.has_users() || access.knows(user) };
        let addressees = self.addressees(head).unwrap_or_default();
        addressees.iter().chain([&head.destination]).all(|to| self.may_write(rights, to).is_ok())
    }

    /// A queue's dead letters pass an exchange with the rights of the user who declared that.
    pub(in crate::master) fn may_reroute(&self, queue: &Destination, to: &[Target]) -> Result<(), Refusal> {
        let declared = self.names.queue(queue).and_then(|id| self.queues[&id].declared.as_ref());
        let rights = declared.and_then(|declared| self.settings.access.rights(&declared.declarer));
        self.may_reach(rights.map(AsRef::as_ref), to)
    }

    /// A bridge's message goes straight to its destination, or to one durable subscription.
    pub(in crate::master) fn may_transfer(
        &self,
        from: ConnectionId,
        to: &Destination,
        subscription: Option<QueueId>,
    ) -> Result<(), Refusal> {
        let Some(rights) = self.rights(from) else { return Ok(()) };
        self.may_write(rights, to)?;
        self.may_create(rights, to)?;
        match subscription.and_then(|id| self.queues[&id].filter.as_ref()) {
            Some(filter) if !filter.topics.iter().any(|topic| topic.matches(to)) => {
                Err(rights.denied("may not put a message in a subscription to another topic"))
            }
            _ => Ok(()),
        }
    }
}
