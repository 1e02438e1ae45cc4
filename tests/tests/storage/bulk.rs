//! Sends and consumes by the million, and measures what a node takes.

use std::collections::VecDeque;
use std::fs;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_openwire::client::{Client, Consumer};
use ferrymq_tests::{Node, PATIENCE};
use tokio::runtime::Builder;
use tokio::time::timeout;

use crate::client::{Connection, message, number_of};

const WINDOW: usize = 1000;

/// Unlike [`Connection::wait`], this sets no limit on the whole.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Returns once all are confirmed.
pub fn flood(node: &Node, queue: &str, numbers: Range<u64>, bytes: usize) {
    let connection = Connection::open(node.openwire);
    block_on(async {
        let mut confirms = VecDeque::new();
        for number in numbers {
            confirms.push_back(connection.client.send(message(queue, number, bytes), None).await.unwrap());
            if confirms.len() > WINDOW {
                timeout(PATIENCE, confirms.pop_front().unwrap()).await.expect("a confirm in time").unwrap();
            }
        }
        for confirm in confirms {
            timeout(PATIENCE, confirm).await.expect("a confirm in time").unwrap();
        }
    });
}

pub async fn consume(client: &Client, queue: &str, prefetch: u32) -> Consumer {
    let subscription =
        Subscription { destination: Destination::queue(queue), prefetch, ..Default::default() };
    client.consume(subscription).await.unwrap()
}

/// Takes exactly these messages, in order, and acknowledges those that are `wanted`.
pub fn drain(node: &Node, queue: &str, numbers: Range<u64>, wanted: impl Fn(u64) -> bool) {
    let connection = Connection::open(node.openwire);
    block_on(async {
        let mut consumer = consume(&connection.client, queue, WINDOW as u32).await;
        for number in numbers {
            let received =
                timeout(PATIENCE, consumer.next()).await.expect("a message in time").unwrap().unwrap();
            assert_eq!(number_of(&received), number);
            if wanted(number) {
                consumer.ack(&received, None).await.unwrap();
            }
        }
        consumer.close().await.unwrap();
    });
}

/// As `du` counts.
pub fn disk_bytes(node: &Node) -> u64 {
    fs::read_dir(&node.data_dir)
        .unwrap()
        .filter_map(|item| Some(item.ok()?.metadata().ok()?.blocks() * 512))
        .sum()
}

fn memory(node: &Node, key: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

pub fn resident_bytes(node: &Node) -> u64 {
    memory(node, "VmRSS:")
}

/// Since the process started.
pub fn peak_bytes(node: &Node) -> u64 {
    memory(node, "VmHWM:")
}
