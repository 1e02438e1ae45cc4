//! The workloads, by name.

use crate::flow::Shape;

const SYNC1: Shape = Shape {
    producers: 1,
    window: 1,
    transacted: false,
    rate: None,
    consumers: 1,
    prefetch: 1000,
    queues: 1,
    topic: false,
    fails_over: false,
};
pub const SYNC16: Shape = Shape { producers: 16, consumers: 4, ..SYNC1 };
pub const PIPELINED: Shape = Shape { producers: 4, window: 256, consumers: 4, ..SYNC1 };
pub const BACKLOG: Shape = Shape { producers: 32, window: 32, ..SYNC1 };

/// How a workload is carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Idle,
    /// Warms up, and measures for a time.
    Timed,
    Java,
    /// Fills a queue, then drains it.
    Backlog,
    BesideBacklog,
    Upkeep,
    Bridge,
    Failover,
}

pub struct Workload {
    pub name: &'static str,
    pub summary: &'static str,
    pub method: Method,
    pub shape: Shape,
}

const fn workload(name: &'static str, method: Method, shape: Shape, summary: &'static str) -> Workload {
    Workload { name, summary, method, shape }
}

/// In the order of a run: those that leave a broker as it was come first.
#[rustfmt::skip]
pub static WORKLOADS: [Workload; 14] = [
    workload("idle", Method::Idle, SYNC1,
        "The time from starting a new broker to its first login, and its memory at rest"),
    workload("sync1", Method::Timed, SYNC1,
        "One producer that waits for each confirm"),
    workload("sync16", Method::Timed, SYNC16,
        "16 producers that wait for each confirm"),
    workload("latency", Method::Timed, Shape { window: 256, rate: Some(1000), ..SYNC1 },
        "1,000 messages a second, timed from when each was due"),
    workload("pipelined", Method::Timed, PIPELINED,
        "4 producers with 256 messages unconfirmed each"),
    workload("pipelined-java", Method::Java, PIPELINED,
        "The same through the ActiveMQ Java client"),
    workload("fanout", Method::Timed, Shape { topic: true, consumers: 8, ..PIPELINED },
        "A topic with 8 durable subscriptions"),
    workload("transactions", Method::Timed, Shape { window: 10, transacted: true, ..PIPELINED },
        "4 producers that commit 10 messages at a time"),
    workload("backlog", Method::Backlog, BACKLOG,
        "Fills a queue, then drains it"),
    workload("queues", Method::Timed, Shape { queues: 1000, ..PIPELINED },
        "Pipelined, over 1,000 queues with a consumer each"),
    workload("beside-backlog", Method::BesideBacklog, PIPELINED,
        "Pipelined, while 5 million messages wait in another queue"),
    workload("upkeep", Method::Upkeep, Shape { window: 1024, rate: Some(5000), ..SYNC1 },
        "Latency at 5,000 messages a second, during checkpoints and compaction"),
    workload("bridge", Method::Bridge, PIPELINED,
        "Pipelined, with the consumers at a second broker"),
    workload("failover", Method::Failover, Shape { producers: 4, window: 16, rate: Some(1000), prefetch: 100, fails_over: true, ..SYNC1 },
        "The longest wait for a confirm across kill -9 of the master"),
];

/// Names for several workloads, each with its members. `all` is a third.
pub const GROUPS: [(&str, &[&str]); 2] = [
    ("ratios", &["sync1", "sync16", "latency", "pipelined", "pipelined-java"]),
    ("scale", &["idle", "pipelined", "queues", "beside-backlog", "upkeep"]),
];
pub const ALL: &str = "all";

pub fn names() -> impl Iterator<Item = &'static str> {
    WORKLOADS.iter().map(|workload| workload.name).chain(GROUPS.map(|(name, _)| name)).chain([ALL])
}

pub fn select(names: &[String]) -> Vec<&'static Workload> {
    let is_named = |name: &str| names.iter().any(|named| named == name);
    let is_grouped = |name| GROUPS.iter().any(|(group, members)| is_named(group) && members.contains(&name));
    WORKLOADS.iter().filter(|it| is_named(ALL) || is_named(it.name) || is_grouped(it.name)).collect()
}
