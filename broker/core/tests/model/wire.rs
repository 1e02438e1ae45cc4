//! Spells out a program's messages, policies and times in the core's own types.

use std::time::Duration;

use ferrymq_core::command::{Command, LaneId};
use ferrymq_core::message::{self, Envelope, Head, MessageId, Route, Value};
use ferrymq_core::settings::{PolicyRule, Settings};
use ferrymq_core::topology::{QueueOptions, TopologyCommand};
use ferrymq_core::{Destination, DestinationKind, Timestamp};

use crate::program::{Arguments, DEAD, Policy, Schedule, To};
use crate::trace::{Input, Message};

pub const TICK_MILLIS: u64 = 86_400_000;
pub const FANOUT: &str = "amq.fanout";
const LARGE_BYTES: usize = 600 * 1024;
/// Follows the message's number at the end of its body.
const END: &[u8] = b"#end";

/// A wait that ends halfway before the tick, so that it is never in doubt whether it is over.
pub fn until_tick(ticks: u64) -> Duration {
    Duration::from_millis((ticks * TICK_MILLIS).saturating_sub(TICK_MILLIS / 2))
}

pub fn destination(name: &str) -> Destination {
    Destination::parse(name, DestinationKind::Queue)
}

pub fn selector(kind: u8) -> String {
    format!("kind = {kind}")
}

/// `None` unless these bytes end a message.
pub fn number_in(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_be_bytes(*bytes.strip_suffix(END)?.last_chunk()?))
}

pub fn configure(settings: &mut Settings, policy: Policy) {
    let (limit, when_full) = policy.limit.map(|(limit, when_full)| (limit as u64, when_full)).unzip();
    for pattern in [Destination::queue("q.>"), Destination::topic(">")] {
        settings.policies.push(PolicyRule {
            pattern,
            max_messages: limit,
            when_full,
            subscriber_max_messages: limit,
            slow_subscriber: when_full,
            max_deliveries: policy.max_deliveries,
            redelivery_delay: policy.delays_redelivery.then(|| until_tick(1)),
            max_redelivery_delay: Some(until_tick(1)),
            prioritized: Some(policy.prioritized),
            ..PolicyRule::default()
        });
    }
}

/// `start` is the time of tick 0.
pub fn command(input: Input, start: Timestamp) -> Command {
    match input {
        Input::Send { lane, transaction, message } => {
            Command::Send { lane: LaneId(lane), transaction, message: Box::new(seal(message, start)) }
        }
        Input::Declare(name, arguments) => {
            let declare =
                TopologyCommand::DeclareQueue { name: name.into(), options: Some(options(arguments)) };
            Command::Topology(Box::new(declare))
        }
        Input::Other(command) => command,
    }
}

fn options(arguments: Arguments) -> QueueOptions {
    QueueOptions {
        durable: true,
        max_length: arguments.max_length.map(|length| length as u64),
        overflow: arguments.overflow,
        dead_letter_exchange: arguments.dead_letters.then(String::new),
        dead_letter_routing_key: arguments.dead_letters.then(|| DEAD.to_owned()),
        single_active_consumer: arguments.single_active,
        expires: arguments.expires.then(|| until_tick(1000)),
        ..QueueOptions::default()
    }
}

fn seal(Message { number, made, draft, .. }: Message, start: Timestamp) -> Envelope {
    let made = Timestamp(start.0 + made * TICK_MILLIS);
    let ttl = draft.life.map(until_tick);
    let route = |exchange: &str, key: &str| {
        Some(Box::new(Route { exchange: exchange.into(), key: key.into(), ttl, ..Route::default() }))
    };
    let (destination, route) = match draft.to {
        To::Name(name) => (destination(name), None),
        To::Direct(key) => (Destination::queue(format!("direct to {key}")), route("", key)),
        To::Fanout => (Destination::queue(FANOUT), route(FANOUT, "")),
    };
    let mut head = Head {
        id: MessageId { producer: "producer".into(), sequence: number, text: None },
        destination,
        route,
        persistent: draft.persistent,
        priority: draft.priority,
        timestamp: Some(made),
        expires: ttl.map(|ttl| made + ttl),
        group: draft.group.map(|(group, _)| group.to_string()),
        group_sequence: if matches!(draft.group, Some((_, true))) { -1 } else { 0 },
        ..Head::default()
    };
    let mut set = |name, value| head.properties.set(name, value);
    set("kind", Value::Int(draft.kind.into()));
    if let Some(key) = draft.key {
        set("x-deduplication-id", Value::Text(key.to_string()));
    }
    if draft.schedule.is_some() {
        set("AMQ_SCHEDULED_DELAY", Value::Long(until_tick(1).as_millis() as i64));
    }
    match draft.schedule {
        Some(Schedule::Twice) => {
            set("AMQ_SCHEDULED_PERIOD", Value::Long(TICK_MILLIS as i64));
            set("AMQ_SCHEDULED_REPEAT", Value::Int(1));
        }
        Some(Schedule::Republished) => set("scheduledJobId", "an earlier job".into()),
        _ => {}
    }
    let padding = vec![0; if draft.large { LARGE_BYTES } else { 0 }];
    let body = [&padding[..], &number.to_be_bytes(), END].concat().into();
    Envelope::seal(message::Message { head, body })
}
