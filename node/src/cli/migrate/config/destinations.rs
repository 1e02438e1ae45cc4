//! Destination policies, dead-letter strategies, and virtual and composite destinations.

use ferrymq_core::settings::VirtualTopic;
use ferrymq_core::{Destination, DestinationKind};
use toml::Value;

use super::draft::{Draft, Table};
use super::xml::Element;

const SHARED_DLQ: &str = "ActiveMQ.DLQ";
const TARGETS: [&str; 3] = ["dead_letter.queue", "dead_letter.prefix", "dead_letter.discard"];

pub fn convert(broker: Element, draft: &mut Draft) {
    policies(broker, draft);
    let rules = broker.at("destinationInterceptors/virtualDestinationInterceptor/virtualDestinations");
    for rule in rules.into_iter().flat_map(Element::children) {
        match rule.name() {
            "virtualTopic" => virtual_topic(rule.take(), draft),
            "compositeQueue" => composite(rule.take(), DestinationKind::Queue, draft),
            "compositeTopic" => composite(rule.take(), DestinationKind::Topic, draft),
            _ => {}
        }
    }
}

/// The key that names a destination of its kind.
pub fn subject_key(destination: &Destination) -> &'static str {
    if destination.kind.is_queue() { "queue" } else { "topic" }
}

pub fn about(heading: &'static str, subject: &Destination) -> Table {
    Table::new(heading).with(subject_key(subject), &*subject.name)
}

fn policies(broker: Element, draft: &mut Draft) {
    let collects_idle = broker.number("schedulePeriodForDestinationPurge").is_some_and(|period| period > 0);
    let everything = || vec![Destination::queue(">"), Destination::topic(">")];
    let defaults = broker.at("destinationPolicy/policyMap/defaultEntry/policyEntry").into_iter();
    let entries = broker.at("destinationPolicy/policyMap/policyEntries/policyEntry").into_iter();
    let mut policies: Vec<(Element, Destination, Table)> = Vec::new();
    for (entry, subjects) in
        defaults.map(|it| (it, everything())).chain(entries.map(|it| (it, it.subjects())))
    {
        if subjects.is_empty() {
            entry.take_all();
            entry.report("<policyEntry> is not carried over: it names no queue or topic");
        }
        for subject in subjects {
            let table = about("[policy]", &subject);
            match table.check("") {
                Ok(()) => {
                    policies.push((entry, subject.clone(), policy(entry, &subject, table, collects_idle)))
                }
                Err(why) => entry.report(format!("<policyEntry> is not carried over: {why}")),
            }
        }
    }
    for (index, (entry, subject, table)) in policies.iter().enumerate() {
        let others =
            policies.iter().enumerate().filter(|(at, other)| *at != index && may_yield(&other.1, subject));
        let mut table = table.clone();
        others.for_each(|(_, (_, _, other))| stand_alone(*entry, &mut table, other));
        if table.to_string() != about("[policy]", subject).to_string() {
            draft.add(*entry, table, "");
        }
    }
}

/// Whether some name may match both, and get `narrow` for the better match.
fn may_yield(broad: &Destination, narrow: &Destination) -> bool {
    let pairs = broad.name.split('.').zip(narrow.name.split('.'));
    let mut pairs = pairs.take_while(|pair| pair.0 != ">" && pair.1 != ">");
    let is_covered = narrow.matches(broad) && (narrow.name.ends_with('>') || !broad.name.ends_with('>'));
    broad.kind == narrow.kind && !is_covered && pairs.all(|(a, b)| a == b || a == "*" || b == "*")
}

/// Classic applies one entry alone, where the node fills in keys from every policy that matches. So each key that
/// `other` would lend is given its default.
fn stand_alone(entry: Element, table: &mut Table, other: &Table) {
    let has_target = |table: &Table| TARGETS.iter().any(|key| table.get(key).is_some());
    if has_target(other) && !has_target(table) {
        table.set("dead_letter.queue", SHARED_DLQ);
    }
    for (key, default) in [
        ("dead_letter.process_expired", Value::from(true)),
        ("dead_letter.process_non_persistent", false.into()),
        ("prioritized", false.into()),
        ("subscriber_max_messages", 1_000_000.into()),
    ] {
        let is_moot = key.starts_with("dead_letter") && table.get("dead_letter.discard").is_some();
        if other.get(key).is_some_and(|lent| *lent != default) && table.get(key).is_none() && !is_moot {
            table.set(key, default);
        }
    }
    if other.get("idle_timeout").is_some() && table.get("idle_timeout").is_none() {
        entry.report(
            "<policyEntry> kept its idle destinations, and now gets the idle_timeout of a wider policy",
        );
    }
}

fn policy(entry: Element, subject: &Destination, mut table: Table, collects_idle: bool) -> Table {
    if let Some(prioritized) = entry.flag("prioritizedMessages") {
        table.set("prioritized", prioritized);
    }
    // Older versions spell it without the e.
    let timeout = entry.number("inactiveTimeoutBeforeGC").or(entry.number("inactiveTimoutBeforeGC"));
    if entry.flag("gcInactiveDestinations") == Some(true) && collects_idle {
        table.try_set(entry, "idle_timeout", format!("{}ms", timeout.unwrap_or(60_000)));
    }
    if !subject.kind.is_queue() {
        for strategy in entry.at("pendingMessageLimitStrategy/constantPendingMessageLimitStrategy") {
            match strategy.number("limit") {
                Some(limit @ 1..) => table.try_set(strategy, "subscriber_max_messages", limit),
                _ => strategy.report("a subscriber that is not durable may fall 1,000,000 messages behind"),
            }
        }
    }
    for strategy in entry.at("deadLetterStrategy").into_iter().flat_map(Element::children) {
        dead_letters(strategy, subject.kind, &mut table);
    }
    table
}

fn dead_letters(strategy: Element, kind: DestinationKind, table: &mut Table) {
    match strategy.name() {
        "discarding" | "discardingDeadLetterStrategy" => {
            strategy.take_all();
            return table.set("dead_letter.discard", true);
        }
        "sharedDeadLetterStrategy" => {
            let named =
                strategy.at("deadLetterQueue/queue").into_iter().flat_map(Element::as_destinations).next();
            let written =
                strategy.text("deadLetterQueue").map(|it| Destination::parse(&it, DestinationKind::Queue));
            let queue = named.or(written).unwrap_or(Destination::queue(SHARED_DLQ));
            let name = if queue.kind.is_queue() { queue.name.to_string() } else { queue.to_string() };
            table.try_set(strategy, "dead_letter.queue", name);
        }
        "individualDeadLetterStrategy" => {
            let [for_queues, for_topics] = [("queue", "Queue"), ("topic", "Topic")].map(|(lower, upper)| {
                let prefix =
                    strategy.text(&format!("{lower}Prefix")).unwrap_or(format!("{SHARED_DLQ}.{upper}."));
                (prefix, strategy.flag(&format!("useQueueFor{upper}Messages")))
            });
            let (prefix, uses_queue) = if kind.is_queue() { for_queues } else { for_topics };
            if uses_queue == Some(false) {
                strategy.report("dead letters go to a queue of that name, not to a topic");
            }
            table.try_set(strategy, "dead_letter.prefix", prefix);
        }
        _ => return,
    }
    for (attribute, key) in [
        ("processExpired", "dead_letter.process_expired"),
        ("processNonPersistent", "dead_letter.process_non_persistent"),
    ] {
        if let Some(flag) = strategy.take().flag(attribute) {
            table.set(key, flag);
        }
    }
}

fn virtual_topic(rule: Element, draft: &mut Draft) {
    let built_in = VirtualTopic::default();
    let or = |attribute, default: &str| {
        rule.raw(attribute).map_or(Some(default.to_owned()), |_| rule.text(attribute))
    };
    if rule.flag("selectorAware") == Some(true) {
        rule.report_on(
            "selectorAware",
            "is not carried over: each queue gets every message, whatever is selected",
        );
    }
    if let Some((topic, prefix)) = or("name", ">").zip(or("prefix", &built_in.prefix))
        && (topic != built_in.topic || prefix != built_in.prefix)
    {
        draft.add(rule, Table::new("[virtual_topic]").with("topic", topic).with("prefix", prefix), "");
    }
}

fn composite(rule: Element, kind: DestinationKind, draft: &mut Draft) {
    let mut targets = Vec::new();
    for target in rule.at("forwardTo").into_iter().flat_map(Element::children) {
        if target.name() != "filteredDestination" {
            targets.extend(target.as_destinations().iter().map(|to| Value::from(to.to_string())));
            continue;
        }
        for (to, selector) in target.take().subjects().iter().map(|to| (to, target.text("selector"))) {
            let Some(selector) = selector else { continue };
            let pairs = [(subject_key(to), to.name.to_string()), ("selector", selector)];
            targets
                .push(Value::Table(pairs.into_iter().map(|(key, text)| (key.into(), text.into())).collect()));
        }
    }
    let mut table = about("[composite]", &Destination::new(kind, rule.text("name").unwrap_or_default()));
    if let Some(forward_only) = rule.flag("forwardOnly") {
        table.set("forward_only", forward_only);
    }
    draft.add(rule, table.with("forward_to", targets), "");
}
