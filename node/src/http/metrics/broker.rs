//! The broker's totals, and its bridges.

use std::collections::BTreeMap;

use ferrymq_core::bridge::LinkStats;
use ferrymq_network::{LinkReport, State};

use super::sheet::{Sheet, flag, labels};
use crate::http::overview::Census;

/// Peers choose their own names, so their number needs a bound.
const LINKS_MAX: usize = 256;

pub(super) fn write(sheet: &mut Sheet, census: &Census, links: &[LinkReport]) {
    let broker = &census.broker;
    for (name, help, value) in [
        ("epoch", "The number of this spell of mastership", census.epoch.0),
        ("queues", "Queues, temporary ones too", census.over_queues(|it| it.subscription.is_none().into())),
        ("subscriptions", "Durable subscriptions", census.over_queues(|it| it.subscription.is_some().into())),
        ("topics", "Topics that have been used", broker.topics),
        ("exchanges", "AMQP exchanges", broker.exchanges),
        ("retained_messages", "Topics that keep a message for new MQTT subscribers", broker.retained),
        ("consumers", "Consumers of clients", census.over_connections(|it| it.consumers)),
        ("producers", "Producers that clients have announced", census.over_connections(|it| it.producers)),
        ("ready_messages", "Waiting in queues and durable subscriptions", census.over_queues(|it| it.ready)),
        ("in_flight_messages", "Delivered and not yet settled", census.over_queues(|it| it.in_flight)),
        ("message_bytes", "The size of both together", census.over_queues(|it| it.bytes)),
        ("dead_letters", "Dead letters that are held", census.over_queues(|it| it.dead_letters)),
        (
            "stuck_destinations",
            "Those not moving, or holding producers",
            census.over_queues(|it| it.is_stuck().into()),
        ),
        ("held_sends", "Sends that wait for room", broker.held_sends),
        ("schedules", "Messages that wait for their time", broker.schedules),
        ("open_transactions", "Transactions that have begun", broker.open_transactions),
        ("prepared_transactions", "XA branches that wait for their outcome", broker.prepared_transactions),
        (
            "prepared_transaction_oldest_age_seconds",
            "0 if there is none",
            broker.oldest_prepared.unwrap_or_default().as_secs(),
        ),
        ("index_bytes", "Memory for the index of waiting messages", broker.index_bytes),
        ("index_limit_bytes", "The setting limits.index_bytes", broker.index_limit_bytes),
        (
            "transactions_memory_bytes",
            "What transactions take of limits.transit_bytes",
            broker.transaction_bytes,
        ),
        ("producers_held_by_disk", "1 while producers wait for disk space", broker.disk_full.into()),
    ] {
        sheet.gauge(name, help, value);
    }
    for (name, help, count) in [
        ("enqueued", "Messages put in a queue or subscription", broker.counters.enqueued),
        ("dequeued", "Messages consumed or forwarded", broker.counters.dequeued),
        ("expired", "Messages that expired", broker.counters.expired),
        ("dead_lettered", "Messages moved to a dead-letter queue", broker.counters.dead_lettered),
        (
            "repeats_dead_lettered",
            "Those that a client withheld as repeats",
            broker.counters.repeats_dead_lettered,
        ),
        ("dropped", "Messages pushed out by a limit", broker.counters.dropped),
        (
            "duplicates_dropped",
            "Resends by clients and bridges that were stored already",
            broker.duplicates_dropped,
        ),
    ] {
        sheet.counter(name, help, count);
    }
    let mut protocols = BTreeMap::from(
        ["openwire", "amqp", "amqp10", "stomp", "mqtt", "grpc", "bridge"].map(|name| (name, 0.0)),
    );
    census.connections.iter().for_each(|it| *protocols.entry(it.client.protocol).or_default() += 1.0);
    let connections = protocols.into_iter().map(|(name, count)| (labels([("protocol", name)]), count));
    sheet.gauges("connections", "Connections to the broker, by any node", connections);
    write_links(sheet, links);
}

fn write_links(sheet: &mut Sheet, reports: &[LinkReport]) {
    // The links of one bridge that have yet to reach their peers look alike, and have nothing to count.
    let mut links = BTreeMap::new();
    for report in reports.iter().take(LINKS_MAX) {
        let LinkStats { bridge, peer, dialed, .. } = &report.stats;
        links.insert(labels([("bridge", bridge), ("peer", peer), ("dials", &dialed.to_string())]), report);
    }
    let levels =
        |read: fn(&LinkReport) -> f64| links.iter().map(move |(name, link)| (name.clone(), read(link)));
    let counts =
        |read: fn(&LinkStats) -> u64| links.iter().map(move |(name, link)| (name.clone(), read(&link.stats)));
    sheet.gauges("bridge_up", "1 while the link is up", levels(|link| flag(link.state == State::Up)));
    let dialing = levels(|link| flag(link.state == State::Connecting));
    sheet.gauges("bridge_connecting", "1 while this broker dials and has no link", dialing);
    sheet.gauges("bridge_paused", "1 while it is paused", levels(|link| flag(link.state == State::Paused)));
    let in_doubt = levels(|link| link.stats.in_doubt as f64);
    sheet.gauges("bridge_in_doubt_messages", "Transfers that the peer has not answered", in_doubt);
    sheet.counters("bridge_forwarded", "Transfers that the peer has accepted", counts(|link| link.forwarded));
    sheet.counters("bridge_received", "Transfers from the peer", counts(|link| link.received));
    let duplicates = counts(|link| link.duplicates_dropped);
    sheet.counters("bridge_duplicates_dropped", "Transfers that had come before", duplicates);
}
