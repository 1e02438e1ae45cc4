//! What a seed decides before its run begins. Sizes are tiny, so that a few seconds see segments end, checkpoints,
//! compaction and catch-up.

use crate::{chance, one_of};

#[derive(Clone, Copy, Debug)]
pub enum Workload {
    /// A queue whose two consumers move between brokers and reject some messages, and its dead-letter queue.
    Competing,
    /// A consumer takes each message in a transaction that sends another.
    Pipeline,
    /// Each send goes to two queues.
    FanOut,
    /// Each transaction sends several messages, to two queues.
    Transactions,
    /// A topic with two durable subscriptions.
    Subscriptions,
}

#[derive(Debug)]
pub struct Plan {
    /// The nodes of each broker. The first has the producers, and dials a duplex bridge to the second.
    pub brokers: Vec<usize>,
    pub workloads: Vec<Workload>,
    /// How many messages or transactions a producer may send around one fault.
    pub rush_max: u32,
    pub heartbeat_and_election_ms: (u64, u64),
    pub segment_bytes: u64,
    pub checkpoint_bytes: u64,
    pub cache_bytes: u64,
    pub idle_ms: u64,
    pub bridge_prefetch: u32,
    pub disk_ms_max: u64,
    pub network_ms_max: u64,
    /// Whether a few messages are large enough to be logged in pieces.
    pub large_messages: bool,
    /// Whether the faults begin before the brokers have been founded.
    pub early_faults: bool,
    pub faults: usize,
}

/// Each as often as it should come up.
#[rustfmt::skip]
const SHAPES: [&[usize]; 16] = [
    &[3], &[3], &[3], &[3], &[3], &[3], &[3], &[3], &[5], &[1],
    &[1, 1], &[1, 1], &[1, 1], &[3, 1], &[1, 3], &[3, 3],
];

impl Plan {
    pub fn draw() -> Self {
        use Workload::*;
        let mut workloads = vec![Competing, Pipeline, FanOut, Transactions, Subscriptions];
        fastrand::shuffle(&mut workloads);
        // Many short runs find more than few long ones, and are easier to read.
        let is_long = chance(2);
        workloads.truncate(if is_long { 3 } else { one_of(&[1, 1, 1, 2]) });
        Self {
            brokers: one_of(&SHAPES).into(),
            workloads,
            rush_max: one_of(&[3, 3, 8]),
            heartbeat_and_election_ms: if chance(10) { (50, 500) } else { (100, 400) },
            segment_bytes: one_of(&[4 << 10, 8 << 10, 32 << 10]),
            checkpoint_bytes: one_of(&[256, 2 << 10, 64 << 10]),
            cache_bytes: one_of(&[0, 4 << 10, 1 << 20]),
            idle_ms: one_of(&[50, 2000]),
            bridge_prefetch: one_of(&[1, 4, 1000]),
            disk_ms_max: one_of(&[0, 2, 8, 20]),
            network_ms_max: one_of(&[1, 3, 15]),
            large_messages: chance(10),
            early_faults: chance(10),
            faults: if is_long { 12 } else { fastrand::usize(2..=4) },
        }
    }
}
