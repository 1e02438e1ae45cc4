//! Looks at every connection once a second: names those that wait, has them probed, and picks those that keep memory
//! from others without using it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_core::Core;
use ferrymq_core::command::ConnectionId;
use rustc_hash::FxHashMap;
use tracing::warn;

use super::pool::PROGRESS_BYTES_MIN;
use super::{Account, Transit, Written};

/// How many reviews a connection may stand still with memory that another needs.
const PATIENCE: u32 = 10;
/// How many reviews pass before the same connection is named again.
const QUIET_REVIEWS: u64 = 300;
/// Any more that wait are named by later reviews.
const NAMED_MAX: usize = 5;

const NOT_READING: &str =
    "it has stopped reading a large message, and others need the memory (limits.transit_bytes)";
const NOT_SENDING: &str =
    "its large message is held or half sent, and others need the memory (limits.transit_bytes)";

pub(crate) struct Review {
    transit: Arc<Transit>,
    count: u64,
    records: FxHashMap<ConnectionId, Record>,
}

#[derive(Default)]
struct Record {
    /// The last review that saw the connection.
    seen: u64,
    /// What had been written to it when it last made progress.
    written: u64,
    was_waiting: bool,
    named: Option<u64>,
}

impl Review {
    pub const PERIOD: Duration = Duration::from_secs(1);

    pub fn new(transit: Arc<Transit>) -> Self {
        Self { transit, count: 0, records: FxHashMap::default() }
    }

    /// Returns the connections to drop, each with the reason. While the disk is full none is dropped for a held send,
    /// since the one that took its place would be held too.
    pub fn run<'a>(
        &mut self,
        core: &mut Core,
        connections: impl Iterator<Item = (ConnectionId, &'a Account, &'a Written)>,
        is_disk_full: bool,
    ) -> Vec<(ConnectionId, &'static str)> {
        self.count += 1;
        let (mut held, mut named) = (0, 0);
        for (id, account, written) in connections {
            let record = self.records.entry(id).or_default();
            record.seen = self.count;
            if written.bytes() >= record.written + PROGRESS_BYTES_MIN as u64 {
                record.written = written.bytes();
                account.outbound.note_progress();
            }
            let standing = account.window.review();
            let is_waiting = account.inbound.is_waiting() || account.outbound.is_waiting();
            let lacks_memory = std::mem::replace(&mut record.was_waiting, is_waiting) && is_waiting;
            if !lacks_memory && !standing.is_stalled {
                continue;
            }
            held += 1;
            if standing.is_blocked || account.inbound.is_waiting() {
                account.window.ask_for_probe();
            }
            if named < NAMED_MAX && record.named.is_none_or(|at| self.count >= at + QUIET_REVIEWS) {
                named += 1;
                record.named = Some(self.count);
                let why = if standing.is_stalled {
                    "its sends wait for room in a queue, in memory or on disk"
                } else {
                    "a large message waits for memory (limits.transit_bytes)"
                };
                name(core, id, "holding", why);
            }
        }
        self.records.retain(|_, record| record.seen == self.count);
        self.transit.held.store(held, Ordering::Relaxed);

        let senders = self.transit.inbound.review(PATIENCE, |has_sent| !(has_sent && is_disk_full));
        let readers = self.transit.outbound.review(PATIENCE, |_| true);
        let mut dropped = Vec::new();
        for (ids, why) in [(senders, NOT_SENDING), (readers, NOT_READING)] {
            for id in ids {
                if self.records.remove(&id).is_some() {
                    name(core, id, "dropping", why);
                    self.transit.dropped.fetch_add(1, Ordering::Relaxed);
                    dropped.push((id, why));
                }
            }
        }
        dropped
    }
}

fn name(core: &mut Core, id: ConnectionId, doing: &str, why: &str) {
    let client =
        core.survey().and_then(|survey| survey.connection(id)).map(|it| it.client).unwrap_or_default();
    warn!(
        peer = %client.address,
        protocol = client.protocol,
        client_id = client.client_id.as_deref(),
        user = client.user.as_deref(),
        "{doing} a connection: {why}"
    );
}
