//! Who may declare, bind, purge and delete. Whatever makes messages flow takes `read` on where they come from and
//! `write` on where they go. Repeating what exists takes any right, since clients do that at every start.

use crate::access::{Resource, Right, Rights};
use crate::command::ConnectionId;
use crate::master::Master;
use crate::topology::{Binding, BindingTarget, QueueOptions, RESERVED_PREFIX, TopologyCommand};
use crate::{Destination, Refusal};

impl Master {
    pub(super) fn may_change_topology(
        &self,
        from: ConnectionId,
        rights: &Rights,
        command: &TopologyCommand,
    ) -> Result<(), Refusal> {
        match command {
            TopologyCommand::DeclareExchange { name, options: Some(options) } if !self.has_exchange(name) => {
                rights.need(Right::Admin, Resource::Exchange, name)?;
                options.alternate.iter().try_for_each(|alternate| {
                    rights.need(Right::Read, Resource::Exchange, name)?;
                    rights.need(Right::Write, Resource::Exchange, alternate)
                })
            }
            TopologyCommand::DeclareExchange { name, .. } => rights.need_any(Resource::Exchange, name),
            TopologyCommand::DeleteExchange { name, .. } => {
                rights.need(Right::Admin, Resource::Exchange, name)
            }
            TopologyCommand::Bind(binding) if self.has_binding(from, binding) => match &binding.target {
                BindingTarget::Queue(name) => self.may_know_queue(rights, name),
                BindingTarget::Exchange(name) => rights.need_any(Resource::Exchange, name),
            },
            TopologyCommand::Bind(binding) => {
                rights.need(Right::Read, Resource::Exchange, &binding.source)?;
                self.need_on_target(rights, Right::Admin, binding)?;
                self.need_on_target(rights, Right::Write, binding)
            }
            TopologyCommand::Unbind(binding) => self.need_on_target(rights, Right::Admin, binding),
            TopologyCommand::DeclareQueue { name, options: Some(options) } => {
                self.may_declare_queue(rights, name, options)
            }
            TopologyCommand::DeclareQueue { name, options: None } => self.may_know_queue(rights, name),
            TopologyCommand::PurgeQueue { name } => self.may_read(rights, &Destination::queue(name.as_str())),
            TopologyCommand::DeleteQueue { name, .. } => self.need_on_queue(rights, Right::Admin, name),
        }
    }

    fn need_on_queue(&self, rights: &Rights, right: Right, name: &str) -> Result<(), Refusal> {
        if self.is_private(&Destination::queue(name)) {
            Ok(())
        } else {
            rights.need(right, Resource::Queue, name)
        }
    }

    fn need_on_target(&self, rights: &Rights, right: Right, binding: &Binding) -> Result<(), Refusal> {
        match &binding.target {
            BindingTarget::Queue(name) => self.need_on_queue(rights, right, name),
            BindingTarget::Exchange(name) => rights.need(right, Resource::Exchange, name),
        }
    }

    /// Whoever is to reply may ask whether a private queue is still there.
    fn may_know_queue(&self, rights: &Rights, name: &str) -> Result<(), Refusal> {
        if name.starts_with(RESERVED_PREFIX) { Ok(()) } else { rights.need_any(Resource::Queue, name) }
    }

    fn may_declare_queue(&self, rights: &Rights, name: &str, asked: &QueueOptions) -> Result<(), Refusal> {
        let queue = Destination::queue(name);
        let is_private = asked.exclusive && name.starts_with(RESERVED_PREFIX);
        let is_plain = *asked == QueueOptions { durable: asked.durable, ..QueueOptions::default() };
        match self.names.queue(&queue).map(|id| self.queues[&id].options()) {
            Some(current) if current.is_some() || is_plain => return self.may_know_queue(rights, name),
            None if is_private => {}
            _ => rights.need(Right::Admin, Resource::Queue, name)?,
        }
        let Some(exchange) = &asked.dead_letter_exchange else { return Ok(()) };
        if !is_private {
            self.may_read(rights, &queue)?;
        }
        match (exchange.as_str(), &asked.dead_letter_routing_key) {
            ("", Some(key)) => self.may_write(rights, &Destination::queue(key.as_str())),
            ("", None) => Ok(()),
            (exchange, _) => rights.need(Right::Write, Resource::Exchange, exchange),
        }
    }
}
