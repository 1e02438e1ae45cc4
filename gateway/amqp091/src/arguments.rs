//! The `arguments` tables of declarations and consumers.
//!
//! Each argument is honoured, refused, or known to mean nothing here. Any other that starts with `x-` is logged.

use std::time::Duration;

use amq_protocol::protocol::{exchange, queue};
use amq_protocol::types::FieldTable;
use ferrymq_core::message::{Properties, Value};
use ferrymq_core::topology::{ExchangeKind, ExchangeOptions, Overflow, QueueOptions};

use crate::exception::{Code, Exception};
use crate::table::from_table;

/// Ten years, as in RabbitMQ.
pub(crate) const MILLIS_MAX: u64 = 315_360_000_000;

/// They promise something that would not happen: a stream, or deduplication by a plugin's header.
const REFUSED: [&str; 5] =
    ["x-max-age", "x-stream-", "x-message-deduplication", "x-cache-", "x-delayed-type"];
/// They tune how RabbitMQ stores a queue and where it puts its replicas.
const MEANINGLESS: [&str; 10] = [
    "x-queue-mode",
    "x-queue-version",
    "x-max-in-memory-",
    "x-quorum-initial-group-size",
    "x-quorum-target-group-size",
    "x-initial-cluster-size",
    "x-queue-leader-locator",
    "x-queue-master-locator",
    "x-ha-",
    "x-cancel-on-ha-failover",
];

struct Arguments {
    unread: Properties,
    /// What they belong to, for errors.
    owner: String,
}

impl Arguments {
    fn new(table: &FieldTable, owner: String) -> Self {
        Self { unread: from_table(table), owner }
    }

    fn invalid(&self, name: &str, why: &str) -> Exception {
        Code::PreconditionFailed
            .because(format!("invalid arg '{name}' for {} in vhost '/': {why}", self.owner))
    }

    fn take<T>(
        &mut self,
        name: &str,
        expected: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<T>, Exception> {
        let value = self.unread.get(name).map(read);
        self.unread.remove(name);
        value
            .map(|value| value.ok_or_else(|| self.invalid(name, &format!("expected {expected}"))))
            .transpose()
    }

    fn integer<T: TryFrom<i64>>(&mut self, name: &str, min: i64, max: i64) -> Result<Option<T>, Exception> {
        self.take(name, &format!("an integer from {min} to {max}"), |value| {
            let number = match *value {
                Value::Byte(number) => number.into(),
                Value::Short(number) => number.into(),
                Value::Int(number) => number.into(),
                Value::Long(number) => number,
                _ => return None,
            };
            T::try_from(number).ok().filter(|_| (min..=max).contains(&number))
        })
    }

    fn millis(&mut self, name: &str, min: i64) -> Result<Option<Duration>, Exception> {
        Ok(self.integer(name, min, MILLIS_MAX as i64)?.map(Duration::from_millis))
    }

    fn name(&mut self, name: &str) -> Result<Option<String>, Exception> {
        self.take(name, "a string of at most 255 bytes", |value| match value {
            Value::Text(text) if text.len() <= 255 => Some(text.clone()),
            _ => None,
        })
    }

    /// The first choice is the default.
    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T, Exception> {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        let chosen = self.take(name, &names.join(" or "), |value| {
            choices.iter().find(|&&(name, _)| *value == name.into()).map(|&(_, choice)| choice)
        });
        Ok(chosen?.unwrap_or(choices[0].1))
    }

    fn flag(&mut self, name: &str) -> Result<bool, Exception> {
        let flag = self
            .take(name, "a boolean", |value| if let Value::Bool(flag) = value { Some(*flag) } else { None });
        Ok(flag?.unwrap_or(false))
    }

    fn finish(self) -> Result<(), Exception> {
        for (name, _) in &self.unread.0 {
            let is_among = |names: &[&str]| names.iter().any(|start| name.starts_with(start));
            if is_among(&REFUSED) {
                return Err(self.invalid(name, "FerryMQ does not support it"));
            }
            if name.starts_with("x-") && !is_among(&MEANINGLESS) {
                tracing::warn!(argument = ?name, of = ?self.owner, "ignoring an unknown AMQP argument");
            }
        }
        Ok(())
    }
}

pub(crate) fn queue_options(name: &str, declare: &queue::Declare) -> Result<QueueOptions, Exception> {
    let mut arguments = Arguments::new(&declare.arguments, format!("queue '{name}'"));
    let overflows = [
        ("drop-head", Overflow::DropHead),
        ("reject-publish", Overflow::RejectPublish),
        ("reject-publish-dlx", Overflow::RejectPublishDlx),
    ];
    let delivery_limit: Option<i64> = arguments.integer("x-delivery-limit", i64::MIN, i64::MAX)?;
    let options = QueueOptions {
        durable: declare.durable && !declare.exclusive,
        exclusive: declare.exclusive,
        auto_delete: declare.auto_delete,
        quorum: arguments.choice("x-queue-type", &[("classic", false), ("quorum", true)])?,
        message_ttl: arguments.millis("x-message-ttl", 0)?,
        expires: arguments.millis("x-expires", 1)?,
        max_length: arguments.integer("x-max-length", 0, i64::MAX)?,
        max_length_bytes: arguments.integer("x-max-length-bytes", 0, i64::MAX)?,
        overflow: arguments.choice("x-overflow", &overflows)?,
        dead_letter_exchange: arguments.name("x-dead-letter-exchange")?,
        dead_letter_routing_key: arguments.name("x-dead-letter-routing-key")?,
        keeps_dead_letters: arguments
            .choice("x-dead-letter-strategy", &[("at-most-once", false), ("at-least-once", true)])?,
        max_priority: arguments.integer("x-max-priority", 0, 255)?,
        // A negative one means none.
        delivery_limit: delivery_limit.and_then(|limit| limit.try_into().ok()),
        single_active_consumer: arguments.flag("x-single-active-consumer")?,
        consumer_timeout: arguments.millis("x-consumer-timeout", 0)?,
    };
    if options.dead_letter_routing_key.is_some() && options.dead_letter_exchange.is_none() {
        return Err(arguments.invalid("x-dead-letter-routing-key", "it needs an x-dead-letter-exchange"));
    }
    if options.quorum && (!options.durable || options.auto_delete) {
        return Err(
            arguments.invalid("x-queue-type", "a quorum queue is durable, and not exclusive or auto-delete")
        );
    }
    arguments.finish().map(|()| options)
}

pub(crate) fn exchange_options(declare: &exchange::Declare) -> Result<ExchangeOptions, Exception> {
    let kind = match declare.kind.as_str() {
        "direct" => ExchangeKind::Direct,
        "fanout" => ExchangeKind::Fanout,
        "topic" => ExchangeKind::Topic,
        "headers" => ExchangeKind::Headers,
        other => return Err(Code::PreconditionFailed.because(format!("unknown exchange type '{other}'"))),
    };
    let mut arguments = Arguments::new(&declare.arguments, format!("exchange '{}'", declare.exchange));
    let exchange::Declare { durable, auto_delete, internal, .. } = *declare;
    let alternate = arguments.name("alternate-exchange")?;
    arguments.finish().map(|()| ExchangeOptions { kind, durable, auto_delete, internal, alternate })
}

/// The priority and the timeout of a consumer.
pub(crate) fn consumer_options(queue: &str, table: &FieldTable) -> Result<(i8, Option<Duration>), Exception> {
    let mut arguments = Arguments::new(table, format!("queue '{queue}'"));
    let priority: i64 = arguments.integer("x-priority", i64::MIN, i64::MAX)?.unwrap_or(0);
    let timeout = arguments.millis("x-consumer-timeout", 0)?;
    arguments.finish().map(|()| (priority.clamp(i8::MIN.into(), i8::MAX.into()) as i8, timeout))
}
