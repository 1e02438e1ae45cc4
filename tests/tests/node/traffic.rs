//! A producer that keeps sending through whatever a test does to the broker.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;

use ferrymq_tests::{Cluster, Node, wait_for, wait_until};

use crate::client::{Connection, KIB, message};

const QUEUE: &str = "traffic";

#[derive(Default)]
pub struct Traffic {
    /// Every number below this has been confirmed.
    confirmed: AtomicU64,
    stopped: AtomicBool,
}

impl Traffic {
    /// Sends for as long as `action` takes, to whichever node will have it.
    pub fn during(cluster: &Cluster, action: impl FnOnce(&Traffic)) -> Traffic {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let traffic = Traffic::default();
        thread::scope(|scope| {
            scope.spawn(|| traffic.produce(cluster.nodes()));
            let _stop = Stop(&traffic.stopped);
            traffic.await_confirms();
            action(&traffic);
            traffic.await_confirms();
        });
        traffic
    }

    fn produce(&self, nodes: &[Node]) {
        let mut nodes = nodes.iter().cycle();
        while let Some(connection) =
            wait_for("a node to take the producer", || match self.stopped.load(Relaxed) {
                true => Some(None),
                false => Connection::try_open(nodes.next()?.openwire).ok().map(Some),
            })
        {
            let send = async |number| connection.client.send(message(QUEUE, number, KIB), None).await?.await;
            while !self.stopped.load(Relaxed) && connection.wait(send(self.confirmed.load(Relaxed))).is_ok() {
                self.confirmed.fetch_add(1, Relaxed);
            }
        }
    }

    #[track_caller]
    pub fn await_confirms(&self) {
        let enough = self.confirmed.load(Relaxed) + 20;
        wait_until("more messages to be confirmed", || self.confirmed.load(Relaxed) >= enough);
    }

    /// Drains the queue. A message whose confirm was cut off was sent again as a new one, so it may be there twice.
    #[track_caller]
    pub fn assert_nothing_lost(self, cluster: &Cluster) {
        let (stored, confirmed) =
            (cluster.queue(QUEUE)["ready"].as_u64().unwrap(), self.confirmed.into_inner());
        let mut numbers = Connection::open(cluster.master().openwire).receive(QUEUE, stored as usize);
        numbers.dedup();
        numbers.retain(|number| *number != confirmed);
        assert!(
            numbers.iter().copied().eq(0..confirmed),
            "{confirmed} were confirmed; stored are {numbers:?}"
        );
    }
}
