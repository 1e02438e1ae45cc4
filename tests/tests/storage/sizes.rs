//! The scenarios of `tests/storage-drill`, scaled down.

use ferrymq_tests::Cluster;

use crate::bulk::{drain, resident_bytes};
use crate::client::{KIB, MIB};
use crate::raft;
use crate::scale::{self, ONE_DELIVERY};

#[test]
fn scattered_dead_letters_and_an_unacknowledged_message_pin_no_disk() {
    for builder in [Cluster::builder(), raft()] {
        // The store's reserve is half of this.
        let cluster = builder.config(&format!("[limits]\nmin_free_bytes = '2MiB'\n{ONE_DELIVERY}")).start();
        scale::compaction(&cluster, 2000, 16 * KIB, 100, 4 * MIB as u64);
    }
}

#[test]
fn a_backlog_costs_disk_and_not_memory() {
    const MESSAGES: u64 = 40_000;
    let cluster = Cluster::builder().config("[limits]\ncache_bytes = '1MiB'").start();
    let empty = resident_bytes(cluster.master());
    let grown = scale::backlog(&cluster, 0, MESSAGES).resident_bytes - empty;
    assert!(grown < MESSAGES * KIB as u64 / 2, "{grown} bytes");
    drain(cluster.master(), "deep", 0..MESSAGES, |_| true);
}

#[test]
fn many_queues_and_connections_work_at_once() {
    scale::breadth(&Cluster::standalone(), 1000, 500);
}
