//! Who may declare, bind, purge and delete. Whatever makes messages flow takes `read` on where they come from and
//! `write` on where they go. Repeating what exists takes any right, since clients do that at every start.

use super::permissions::Permissions;
use crate::access::{Resource, Right};
use crate::command::ConnectionId;
use crate::topology::{Binding, BindingTarget, QueueOptions, RESERVED_PREFIX, TopologyCommand};
use crate::{Destination, Refusal};

impl Permissions<'_> {
    pub fn may_change_topology(self, from: ConnectionId, command: &TopologyCommand) -> Result<(), Refusal> {
        match command {
            TopologyCommand::DeclareExchange { name, options: Some(options) }
                if !self.parts.exchanges.contains(name) =>
            {
                self.rights.need(Right::Admin, Resource::Exchange, name)?;
                options.alternate.iter().try_for_each(|alternate| {
                    self.rights.need(Right::Read, Resource::Exchange, name)?;
                    self.rights.need(Right::Write, Resource::Exchange, alternate)
                })
            }
            TopologyCommand::DeclareExchange { name, .. } => self.rights.need_any(Resource::Exchange, name),
            TopologyCommand::DeleteExchange { name, .. } => {
                self.rights.need(Right::Admin, Resource::Exchange, name)
            }
            TopologyCommand::Bind(binding)
                if self.parts.exchanges.has_binding(&self.parts.queues, from, binding) =>
            {
                match &binding.target {
                    BindingTarget::Queue(name) => self.may_know_queue(name),
                    BindingTarget::Exchange(name) => self.rights.need_any(Resource::Exchange, name),
                }
            }
            TopologyCommand::Bind(binding) => {
                self.rights.need(Right::Read, Resource::Exchange, &binding.source)?;
                self.need_on_target(Right::Admin, binding)?;
                self.need_on_target(Right::Write, binding)
            }
            TopologyCommand::Unbind(binding) => self.need_on_target(Right::Admin, binding),
            TopologyCommand::DeclareQueue { name, options: Some(options) } => {
                self.may_declare_queue(name, options)
            }
            TopologyCommand::DeclareQueue { name, options: None } => self.may_know_queue(name),
            TopologyCommand::PurgeQueue { name } => self.may_read(&Destination::queue(name.as_str())),
            TopologyCommand::DeleteQueue { name, .. } => self.need_on_queue(Right::Admin, name),
        }
    }

    fn need_on_queue(self, right: Right, name: &str) -> Result<(), Refusal> {
        if self.is_private(&Destination::queue(name)) {
            Ok(())
        } else {
            self.rights.need(right, Resource::Queue, name)
        }
    }

    fn need_on_target(self, right: Right, binding: &Binding) -> Result<(), Refusal> {
        match &binding.target {
            BindingTarget::Queue(name) => self.need_on_queue(right, name),
            BindingTarget::Exchange(name) => self.rights.need(right, Resource::Exchange, name),
        }
    }

    /// Whoever is to reply may ask whether a private queue is still there.
    fn may_know_queue(self, name: &str) -> Result<(), Refusal> {
        if name.starts_with(RESERVED_PREFIX) { Ok(()) } else { self.rights.need_any(Resource::Queue, name) }
    }

    fn may_declare_queue(self, name: &str, asked: &QueueOptions) -> Result<(), Refusal> {
        let queue = Destination::queue(name);
        let is_private = asked.exclusive && name.starts_with(RESERVED_PREFIX);
        let is_plain = *asked == QueueOptions { durable: asked.durable, ..QueueOptions::default() };
        match self.parts.queues.named(&queue).map(|id| self.parts.queues[id].options()) {
            Some(current) if current.is_some() || is_plain => return self.may_know_queue(name),
            None if is_private => {}
            _ => self.rights.need(Right::Admin, Resource::Queue, name)?,
        }
        let Some(exchange) = &asked.dead_letter_exchange else { return Ok(()) };
        if !is_private {
            self.may_read(&queue)?;
        }
        match (exchange.as_str(), &asked.dead_letter_routing_key) {
            ("", Some(key)) => self.may_write(&Destination::queue(key.as_str())),
            ("", None) => Ok(()),
            (exchange, _) => self.rights.need(Right::Write, Resource::Exchange, exchange),
        }
    }
}
