//! `[[policy]]`, `[[virtual_topic]]` and `[[composite]]`: what the core does with messages.

use std::num::NonZeroU16;
use std::ops::RangeInclusive;
use std::time::Duration;

use ferrymq_core::selector::Selector;
use ferrymq_core::settings::{Composite, DeadLetterTarget, Forward, PolicyRule, VirtualTopic, WhenFull};
use ferrymq_core::{Destination, DestinationKind};

use super::reader::{Result, Table, Value};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const DELAYS: RangeInclusive<Duration> = Duration::ZERO..=YEAR;
const TOPIC_KEYS: [&str; 3] = ["subscriber_max_messages", "subscriber_max_bytes", "slow_subscriber"];

pub(super) fn policy(mut table: Table) -> Result<PolicyRule> {
    let pattern = Subject::read(&mut table, pattern)?;
    let size = |value: &Value| value.size(1..=u64::MAX);
    let mut rule = PolicyRule {
        max_deliveries: table.read("max_deliveries", deliveries)?,
        redelivery_delay: table.read("redelivery_delay", |value| value.duration(DELAYS))?,
        redelivery_backoff: table.read("redelivery_backoff", factor)?,
        max_redelivery_delay: table.read("max_redelivery_delay", |value| value.duration(DELAYS))?,
        max_messages: table.read("max_messages", Value::count)?,
        max_bytes: table.read("max_bytes", size)?,
        when_full: table.read("when_full", when_full)?,
        subscriber_max_messages: table.read("subscriber_max_messages", Value::count)?,
        subscriber_max_bytes: table.read("subscriber_max_bytes", size)?,
        slow_subscriber: table.read("slow_subscriber", when_full)?,
        max_prefetch: table.read("max_prefetch", Value::count)?,
        prioritized: table.read("prioritized", Value::boolean)?,
        idle_timeout: table.read("idle_timeout", |value| value.duration(Duration::from_secs(1)..=YEAR))?,
        ..PolicyRule::default()
    };
    dead_letter(table.table("dead_letter")?, &mut rule)?;
    rule.pattern = pattern.require(&table)?;
    if rule.pattern.kind.is_queue() {
        table.refuse(
            &TOPIC_KEYS,
            "has no effect on queues, which are limited by max_messages, max_bytes and when_full; remove it",
        )?;
    }
    Ok(rule)
}

fn dead_letter(mut table: Table, rule: &mut PolicyRule) -> Result<()> {
    let queue = |value: &Value| Ok(plain(value, DestinationKind::Queue)?.name.to_string());
    let targets = [
        table.read("queue", queue)?.map(DeadLetterTarget::Shared),
        table.read("prefix", queue)?.map(DeadLetterTarget::Individual),
        table.read("discard", discard)?,
    ];
    rule.process_expired = table.read("process_expired", Value::boolean)?;
    rule.process_non_persistent = table.read("process_non_persistent", Value::boolean)?;
    table.refuse_unknown()?;

    let mut targets = targets.into_iter().flatten();
    rule.dead_letter = targets.next();
    if targets.next().is_some() {
        return Err(table.problem("keep only one of queue, prefix and discard"));
    }
    if rule.dead_letter == Some(DeadLetterTarget::Discard) {
        table.refuse(
            &["process_expired", "process_non_persistent"],
            "has no effect when dead letters are discarded; remove it",
        )?;
    }
    Ok(())
}

fn discard(value: &Value) -> Result<DeadLetterTarget> {
    let remedy = || value.problem("to keep dead letters, name their queue or prefix instead");
    value.boolean()?.then_some(DeadLetterTarget::Discard).ok_or_else(remedy)
}

/// The core counts failed deliveries no further.
fn deliveries(value: &Value) -> Result<u32> {
    value.parse("a whole number from 1 to 65535", |text| Some(text.parse::<NonZeroU16>().ok()?.get().into()))
}

fn factor(value: &Value) -> Result<f64> {
    value.parse("a factor from 1 to 1000", |text| text.parse().ok().filter(|n| (1.0..=1000.0).contains(n)))
}

fn when_full(value: &Value) -> Result<WhenFull> {
    value.choice(&[
        ("block", WhenFull::Block),
        ("refuse", WhenFull::Refuse),
        ("drop-oldest", WhenFull::DropOldest),
    ])
}

pub(super) fn virtual_topic(mut table: Table) -> Result<VirtualTopic> {
    let topic = table.read("topic", |value| pattern(value, DestinationKind::Topic))?;
    let prefix = table.read("prefix", |value| {
        let prefix = pattern(value, DestinationKind::Queue)?.name.to_string();
        let remedy = || value.problem("must end with a dot, as \"Consumer.*.\" does");
        prefix.ends_with('.').then_some(prefix).ok_or_else(remedy)
    })?;
    table.refuse_unknown()?;
    let topic = topic.ok_or_else(|| table.problem("say which topics it covers: topic = \"Orders.>\""))?;
    Ok(VirtualTopic {
        topic: topic.name.to_string(),
        prefix: prefix.unwrap_or(VirtualTopic::default().prefix),
    })
}

pub(super) fn composite(mut table: Table) -> Result<Composite> {
    let from = Subject::read(&mut table, pattern)?;
    let targets = table.read("forward_to", Value::list)?.unwrap_or_default();
    let forward_only = table.read("forward_only", Value::boolean)?.unwrap_or(true);
    let from = from.require(&table)?;
    if targets.is_empty() {
        return Err(table.blame(&["forward_to"], "name at least one target: forward_to = [\"queue://NAME\"]"));
    }
    let forward_to = targets.iter().map(|target| forward(target, from.kind)).collect::<Result<_>>()?;
    Ok(Composite { from, forward_to, forward_only })
}

/// Reads `"queue://NAME"`, a bare name of the composite's own kind, or `{ queue = "NAME", selector = "..." }`.
fn forward(value: &Value, kind: DestinationKind) -> Result<Forward> {
    if !value.is_table() {
        let named = Destination::parse(&value.text()?, kind).kind;
        let to = plain(value, if named.is_temporary() { kind } else { named })?;
        return Ok(Forward { to, selector: None });
    }
    let mut table = value.table()?;
    let to = Subject::read(&mut table, plain)?;
    let selector = table
        .read("selector", |value| Selector::parse(&value.text()?).map_err(|error| value.problem(error)))?;
    Ok(Forward { to: to.require(&table)?, selector })
}

/// The `queue` or `topic` that a table is about.
struct Subject([Option<Destination>; 2]);

impl Subject {
    fn read(table: &mut Table, name: fn(&Value, DestinationKind) -> Result<Destination>) -> Result<Self> {
        Ok(Self([
            table.read("queue", |value| name(value, DestinationKind::Queue))?,
            table.read("topic", |value| name(value, DestinationKind::Topic))?,
        ]))
    }

    /// Ends the reading of the table.
    fn require(self, table: &Table) -> Result<Destination> {
        table.refuse_unknown()?;
        match self.0 {
            [Some(subject), None] | [None, Some(subject)] => Ok(subject),
            [None, None] => Err(table.problem("say what it is for: queue = \"NAME\" or topic = \"NAME\"")),
            _ => Err(table.blame(&["topic"], "stands beside queue; write one table for each")),
        }
    }
}

/// One name, which may hold wildcards.
pub(super) fn pattern(value: &Value, kind: DestinationKind) -> Result<Destination> {
    let destination = Destination::parse(&value.text()?, kind);
    destination.parts().map_err(|error| value.problem(error))?;
    let name = &destination.name;
    let remedy = if destination.kind != kind {
        format!("only a name like {} can stand here", Destination::new(kind, "NAME"))
    } else if name.contains(',') {
        "write each destination on its own, without commas".to_owned()
    } else if name.split('.').any(|segment| segment.len() > 1 && segment.contains(['*', '>'])) {
        "a wildcard stands alone between dots, as in \"orders.*\" or \"orders.>\"".to_owned()
    } else if name.contains(">.") {
        "> matches the rest of a name, so it must come last; * matches one segment".to_owned()
    } else {
        return Ok(destination);
    };
    Err(value.problem(format!("cannot use {:?}: {remedy}", destination.to_string())))
}

/// One name, without wildcards.
fn plain(value: &Value, kind: DestinationKind) -> Result<Destination> {
    let destination = pattern(value, kind)?;
    if destination.is_pattern() {
        return Err(value.problem("messages are sent here, so write a name without wildcards"));
    }
    Ok(destination)
}
