//! The series of single queues, durable subscriptions and topics: only of so many, and the fullest first.

use std::cmp::Reverse;

use ferrymq_core::stats::{Counters, QueueStats, TopicStats};

use super::sheet::{Labels, Sheet, flag, labels};
use crate::http::backlog::Obstacle;

pub(super) fn write(sheet: &mut Sheet, backlogs: &[QueueStats], topics: &[TopicStats], at_most: usize) {
    // A queue that ends with its connection has a new name each time.
    let mut lasting = Vec::from_iter(backlogs.iter().filter(|backlog| backlog.lasting));
    lasting.sort_unstable_by_key(|it| {
        (Reverse((it.ready + it.in_flight, it.counters.enqueued)), &it.destination, &it.subscription)
    });
    let (mut queues, mut subscriptions) = (Vec::new(), Vec::new());
    for backlog in lasting {
        let name = &*backlog.destination.name;
        match &backlog.subscription {
            None if queues.len() < at_most => queues.push((labels([("queue", name)]), backlog)),
            Some(own) if subscriptions.len() < at_most => {
                let names = [("client_id", &*own.client_id), ("subscription", &own.name), ("topic", name)];
                subscriptions.push((labels(names), backlog));
            }
            _ => {}
        }
    }
    write_backlogs(sheet, "queue", &queues);
    write_backlogs(sheet, "subscription", &subscriptions);

    let mut busiest = Vec::from_iter(topics);
    busiest.sort_unstable_by_key(|topic| (Reverse(topic.published), &topic.destination));
    busiest.truncate(at_most);
    let named = || busiest.iter().map(|topic| (labels([("topic", &topic.destination.name)]), topic));
    sheet.counters("topic_published", "Messages sent to it", named().map(|(name, it)| (name, it.published)));
    sheet.gauges("topic_consumers", "Its consumers", named().map(|(name, it)| (name, it.consumers as f64)));

    let unlisted = backlogs.len() + topics.len() - queues.len() - subscriptions.len() - busiest.len();
    sheet.gauge("unlisted_destinations", "Those that have no series of their own", unlisted as u64);
}

/// A name, its help, and how to read it.
type Reading<From, To> = (&'static str, &'static str, fn(&From) -> To);

const LEVELS: [Reading<QueueStats, f64>; 8] = [
    ("ready_messages", "Waiting for a consumer", |it| it.ready as f64),
    ("in_flight_messages", "Delivered and not yet settled", |it| it.in_flight as f64),
    ("bytes", "The size of both together", |it| it.bytes as f64),
    ("dead_letters", "Dead letters that it holds", |it| it.dead_letters as f64),
    ("consumers", "Its consumers", |it| it.consumers as f64),
    ("oldest_age_seconds", "0 if it is empty", |it| it.oldest_age.unwrap_or_default().as_secs() as f64),
    ("paused", "1 while it is paused", |it| flag(it.paused)),
    ("producers_held", "1 while it is at its limit and a send waits", |it| flag(it.producers_held)),
];

const COUNTS: [Reading<Counters, u64>; 5] = [
    ("enqueued", "Messages put in it", |it| it.enqueued),
    ("dequeued", "Messages consumed or forwarded", |it| it.dequeued),
    ("expired", "Messages that expired", |it| it.expired),
    ("dead_lettered", "Messages moved to a dead-letter queue", |it| it.dead_lettered),
    ("dropped", "Messages pushed out by a limit", |it| it.dropped),
];

fn write_backlogs(sheet: &mut Sheet, kind: &str, backlogs: &[(Labels, &QueueStats)]) {
    for (name, help, read) in LEVELS {
        sheet.gauges(
            &format!("{kind}_{name}"),
            help,
            backlogs.iter().map(|(name, it)| (name.clone(), read(it))),
        );
    }
    for (name, help, read) in COUNTS {
        let counts = backlogs.iter().map(|(name, it)| (name.clone(), read(&it.counters)));
        sheet.counters(&format!("{kind}_{name}"), help, counts);
    }
    let obstacles = backlogs.iter().filter_map(|(name, it)| {
        let reason = ("reason", Obstacle::from(it.obstacle?).reason.to_owned());
        Some((name.iter().cloned().chain([reason]).collect(), 1.0))
    });
    sheet.gauges(&format!("{kind}_obstacle"), "1, with the reason, while it is not moving", obstacles);
}
