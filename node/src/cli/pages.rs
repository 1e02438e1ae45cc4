//! How the answers about queues, subscriptions, routing and connections look to people.

use std::time::Duration;

use bytesize::ByteSize;
use serde_json::{Value, json};

use super::output::{cell, fields, items, table};

/// A field in its unit, which the end of its name gives.
fn shown(object: &Value, key: &str) -> Value {
    match &object[key] {
        value if key.ends_with("_ms") => age(value),
        value if key.ends_with("bytes") => json!(value.as_u64().map(|bytes| ByteSize(bytes).to_string())),
        value if key == "prefetch" && *value == u32::MAX => Value::Null,
        Value::String(text) if text.is_empty() => Value::Null,
        Value::Object(arguments) if arguments.is_empty() => Value::Null,
        _ if key == "stuck" && object.get("obstacle").is_some() => hold_up(object),
        value => value.clone(),
    }
}

fn hold_up(backlog: &Value) -> Value {
    let paused = (backlog["paused"] == true).then_some("paused");
    let held = (backlog["producers_held"] == true).then_some("producers_held");
    let words = Vec::from_iter(backlog["obstacle"]["reason"].as_str().or(paused).into_iter().chain(held));
    json!((!words.is_empty()).then(|| words.join(", ")))
}

/// In its two largest units.
pub(super) fn age(millis: &Value) -> Value {
    let words = |millis| humantime::format_duration(Duration::from_secs(millis / 1000)).to_string();
    json!(millis.as_u64().map(|millis| Vec::from_iter(words(millis).split(' ').take(2)).join(" ")))
}

/// Each column is a heading and a key.
fn columns<const N: usize>(list: &Value, columns: [(&str, &str); N]) -> String {
    let row = |item| columns.map(|(_, key)| shown(item, key));
    table(columns.map(|(heading, _)| heading), items(list).map(row))
}

/// One line for each key, under a label made of it.
fn lines<'a>(object: &Value, keys: impl IntoIterator<Item = &'a str>) -> String {
    let label = |key: &str| key.trim_end_matches("_ms").replace("_rate", "s a second").replace('_', " ");
    let pairs = Vec::from_iter(keys.into_iter().map(|key| (label(key), shown(object, key))));
    fields(pairs.iter().map(|(label, value)| (label.as_str(), value.clone())))
}

pub(super) fn overview(overview: &Value) -> String {
    let keys = "broker master master_for_ms queues subscriptions topics retained_messages exchanges connections \
        consumers producers ready in_flight bytes dead_letters stuck held_sends schedules open_transactions \
        prepared_transactions enqueue_rate dequeue_rate enqueued dequeued expired dead_lettered dropped \
        duplicates_dropped disk_bytes disk_full memory_bytes memory_limit_bytes";
    lines(overview, keys.split(' '))
}

pub(super) fn queues(list: &Value) -> String {
    columns(
        list,
        [
            ("QUEUE", "name"),
            ("READY", "ready"),
            ("IN FLIGHT", "in_flight"),
            ("CONSUMERS", "consumers"),
            ("IN/S", "enqueue_rate"),
            ("OUT/S", "dequeue_rate"),
            ("SIZE", "bytes"),
            ("OLDEST", "oldest_age_ms"),
            ("HELD UP BY", "stuck"),
        ],
    )
}

pub(super) fn subscriptions(list: &Value) -> String {
    columns(
        list,
        [
            ("CLIENT ID", "client_id"),
            ("NAME", "name"),
            ("TOPIC", "topic"),
            ("ACTIVE", "active"),
            ("READY", "ready"),
            ("IN FLIGHT", "in_flight"),
            ("SIZE", "bytes"),
            ("OLDEST", "oldest_age_ms"),
            ("HELD UP BY", "stuck"),
        ],
    )
}

pub(super) fn queue(queue: &Value) -> String {
    backlog(queue, "name temporary producers")
}

pub(super) fn subscription(subscription: &Value) -> String {
    backlog(subscription, "client_id name topic selector active")
}

fn backlog(backlog: &Value, own_keys: &str) -> String {
    let keys = "consumers paused ready in_flight dead_letters bytes oldest_age_ms max_messages max_bytes \
        enqueue_rate dequeue_rate enqueued dequeued expired dead_lettered dropped";
    let mut parts = vec![lines(backlog, own_keys.split(' ').chain(keys.split(' ')))];
    if backlog["obstacle"].is_object() {
        parts.push(format!("Not moving: {}", cell(&backlog["obstacle"]["text"])));
    }
    if backlog["producers_held"] == true {
        parts.push("Producers are waiting: it is at the limit of its policy.".to_owned());
    }
    let consumers = columns(
        &backlog["consumer_list"],
        [
            ("CONNECTION", "connection"),
            ("ADDRESS", "address"),
            ("USER", "user"),
            ("PROTOCOL", "protocol"),
            ("PREFETCH", "prefetch"),
            ("UNACKED", "unacked"),
            ("DELIVERED", "delivered"),
            ("FULL", "full"),
            ("EXCLUSIVE", "exclusive"),
            ("SELECTOR", "selector"),
        ],
    );
    parts.extend(items(&backlog["consumer_list"]).next().map(|_| consumers));
    parts.join("\n\n")
}

pub(super) fn topics(list: &Value) -> String {
    columns(
        list,
        [
            ("TOPIC", "name"),
            ("PRODUCERS", "producers"),
            ("CONSUMERS", "consumers"),
            ("DURABLE", "subscriptions"),
            ("PUBLISHED", "published"),
            ("IN/S", "publish_rate"),
            ("RETAINED", "retained_bytes"),
        ],
    )
}

pub(super) fn exchanges(list: &Value) -> String {
    columns(
        list,
        [
            ("EXCHANGE", "name"),
            ("TYPE", "type"),
            ("BINDINGS", "bindings"),
            ("AUTO-DELETE", "auto_delete"),
            ("INTERNAL", "internal"),
            ("ALTERNATE", "alternate"),
        ],
    )
}

pub(super) fn bindings(list: &Value) -> String {
    columns(
        list,
        [
            ("EXCHANGE", "exchange"),
            ("KEY", "key"),
            ("TO", "target_type"),
            ("NAME", "target"),
            ("ARGUMENTS", "arguments"),
        ],
    )
}

pub(super) fn connections(list: &Value) -> String {
    columns(
        list,
        [
            ("ID", "id"),
            ("ADDRESS", "address"),
            ("PROTOCOL", "protocol"),
            ("USER", "user"),
            ("AGE", "age_ms"),
            ("CONSUMERS", "consumers"),
            ("UNACKED", "unacked"),
            ("HELD SENDS", "held_sends"),
            ("CLIENT ID", "client_id"),
        ],
    )
}

pub(super) fn connection(connection: &Value) -> String {
    let keys = "id name client_id user address protocol age_ms consumers producers transactions unacked held_sends \
         waits_for_memory";
    let mut parts = vec![lines(connection, keys.split(' '))];
    let consumers = columns(
        &connection["consumer_list"],
        [
            ("CONSUMES", "destination"),
            ("SUBSCRIPTION", "subscription"),
            ("PREFETCH", "prefetch"),
            ("UNACKED", "unacked"),
            ("DELIVERED", "delivered"),
            ("FULL", "full"),
            ("SELECTOR", "selector"),
        ],
    );
    parts.extend(items(&connection["consumer_list"]).next().map(|_| consumers));
    parts.join("\n\n")
}
