//! The methods that declare, bind, purge and delete.

use amq_protocol::protocol::{AMQPClass, exchange, queue};
use amq_protocol::types::{FieldTable, ShortString};
use ferrymq_core::command::Command;
use ferrymq_core::topology::{Binding, BindingTarget, QueueSummary, RESERVED_PREFIX, TopologyCommand};

use super::channel::{Awaited, Channel, Step, unexpected};
use super::consume::DIRECT_REPLY_TO;
use super::shared::Shared;
use crate::arguments::{exchange_options, queue_options};
use crate::exception::{Code, Exception};
use crate::random_name;
use crate::table::{from_table, short};

pub(super) fn count(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn ask(awaited: Awaited, command: TopologyCommand) -> Result<Step, Exception> {
    Ok(Some((awaited, Command::Topology(Box::new(command)))))
}

fn done(nowait: bool, answer: AMQPClass) -> Awaited {
    Awaited::Done((!nowait).then(|| Box::new(answer)))
}

fn summarized(
    nowait: bool,
    answer: impl FnOnce(QueueSummary) -> queue::AMQPMethod + Send + 'static,
) -> Awaited {
    Awaited::Summary(Box::new(move |summary| (!nowait).then(|| AMQPClass::Queue(answer(summary)))))
}

fn binding(source: ShortString, target: BindingTarget, key: ShortString, arguments: &FieldTable) -> Binding {
    Binding { source: source.into(), target, key: key.into(), arguments: from_table(arguments) }
}

pub(super) fn exchange_method(method: exchange::AMQPMethod) -> Result<Step, Exception> {
    use exchange::AMQPMethod::*;
    let (nowait, answer, command) = match method {
        Declare(declare) => {
            let options = (!declare.passive).then(|| exchange_options(&declare)).transpose()?;
            let command = TopologyCommand::DeclareExchange { name: declare.exchange.into(), options };
            (declare.nowait, DeclareOk(exchange::DeclareOk {}), command)
        }
        Delete(exchange::Delete { exchange, if_unused, nowait }) => {
            let command = TopologyCommand::DeleteExchange { name: exchange.into(), if_unused };
            (nowait, DeleteOk(exchange::DeleteOk {}), command)
        }
        Bind(exchange::Bind { destination, source, routing_key, nowait, arguments }) => {
            let binding =
                binding(source, BindingTarget::Exchange(destination.into()), routing_key, &arguments);
            (nowait, BindOk(exchange::BindOk {}), TopologyCommand::Bind(binding))
        }
        Unbind(exchange::Unbind { destination, source, routing_key, nowait, arguments }) => {
            let binding =
                binding(source, BindingTarget::Exchange(destination.into()), routing_key, &arguments);
            (nowait, UnbindOk(exchange::UnbindOk {}), TopologyCommand::Unbind(binding))
        }
        _ => return Err(unexpected()),
    };
    ask(done(nowait, AMQPClass::Exchange(answer)), command)
}

impl Channel {
    /// An empty name stands for the queue that the channel declared last.
    pub fn queue_name(&self, name: &ShortString) -> Result<String, Exception> {
        match name.as_str() {
            "" => self
                .last_declared
                .clone()
                .ok_or_else(|| Code::NotFound.because("no previously declared queue")),
            name => Ok(name.to_owned()),
        }
    }

    /// With an empty queue name, an empty key stands for that queue's name too.
    fn queue_binding(
        &self,
        queue: &ShortString,
        source: ShortString,
        key: ShortString,
        arguments: &FieldTable,
    ) -> Result<Binding, Exception> {
        let name = self.queue_name(queue)?;
        let key = if queue.as_str().is_empty() && key.as_str().is_empty() { short(&name) } else { key };
        Ok(binding(source, BindingTarget::Queue(name), key, arguments))
    }

    pub fn queue_method(
        &mut self,
        shared: &mut Shared,
        method: queue::AMQPMethod,
    ) -> Result<Step, Exception> {
        use queue::AMQPMethod::*;
        match method {
            Declare(declare) if declare.queue.as_str().starts_with(DIRECT_REPLY_TO) => {
                self.find_reply_queue(shared, declare)
            }
            Declare(declare) => self.declare_queue(&declare),
            Bind(queue::Bind { queue, exchange, routing_key, nowait, arguments }) => {
                let binding = self.queue_binding(&queue, exchange, routing_key, &arguments)?;
                ask(done(nowait, AMQPClass::Queue(BindOk(queue::BindOk {}))), TopologyCommand::Bind(binding))
            }
            Unbind(queue::Unbind { queue, exchange, routing_key, arguments }) => {
                let binding = self.queue_binding(&queue, exchange, routing_key, &arguments)?;
                ask(
                    done(false, AMQPClass::Queue(UnbindOk(queue::UnbindOk {}))),
                    TopologyCommand::Unbind(binding),
                )
            }
            Purge(queue::Purge { queue, nowait }) => ask(
                summarized(nowait, |gone| PurgeOk(queue::PurgeOk { message_count: count(gone.messages) })),
                TopologyCommand::PurgeQueue { name: self.queue_name(&queue)? },
            ),
            Delete(queue::Delete { queue, if_unused, if_empty, nowait }) => ask(
                summarized(nowait, |gone| DeleteOk(queue::DeleteOk { message_count: count(gone.messages) })),
                TopologyCommand::DeleteQueue { name: self.queue_name(&queue)?, if_unused, if_empty },
            ),
            _ => Err(unexpected()),
        }
    }

    fn declare_queue(&mut self, declare: &queue::Declare) -> Result<Step, Exception> {
        let name = match declare.queue.as_str() {
            _ if declare.passive => self.queue_name(&declare.queue)?,
            "" => format!("{RESERVED_PREFIX}gen-{}", random_name()),
            name if name.starts_with(RESERVED_PREFIX) => {
                return Err(Code::AccessRefused
                    .because(format!("queue name '{name}' contains reserved prefix 'amq.*'")));
            }
            name => name.to_owned(),
        };
        let options = (!declare.passive).then(|| queue_options(&name, declare)).transpose()?;
        self.last_declared = Some(name.clone());
        let queue = short(&name);
        let answer = |QueueSummary { messages, consumers, .. }| {
            let (message_count, consumer_count) = (count(messages), count(consumers));
            queue::AMQPMethod::DeclareOk(queue::DeclareOk { queue, message_count, consumer_count })
        };
        ask(summarized(declare.nowait, answer), TopologyCommand::DeclareQueue { name, options })
    }

    /// A client declares the bare name to learn that direct replies work, and a full one to learn who still waits.
    fn find_reply_queue(&self, shared: &mut Shared, declare: queue::Declare) -> Result<Step, Exception> {
        let name = declare.queue.to_string();
        let found = queue::DeclareOk { queue: declare.queue, message_count: 0, consumer_count: 1 };
        match (!declare.nowait).then_some(AMQPClass::Queue(queue::AMQPMethod::DeclareOk(found))) {
            answer if name != DIRECT_REPLY_TO => ask(
                Awaited::ReplyQueue(answer.map(Box::new)),
                TopologyCommand::DeclareQueue { name, options: None },
            ),
            Some(answer) => self.answer(shared, answer),
            None => Ok(None),
        }
    }
}
