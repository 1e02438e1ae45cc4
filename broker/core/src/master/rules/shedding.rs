//! Drops the oldest messages of subscribers that are not durable, so that their backlog holds up no producer.

use super::{admission, removal};
use crate::entry::{Entry, Position, QueueId};
use crate::master::epoch::{SLICE, Unit};
use crate::master::parts::Parts;
use crate::master::parts::queues::{Amount, Count, Queue};
use crate::master::parts::room::{Room, Shortage};

/// Shedding begins when only this share of the index is free, so that producers need not stop for it.
const INDEX_SHARE_KEPT_FREE: u64 = 16;
/// A subscriber that is no further behind than this loses nothing until a producer waits for the index.
const LAG_TOLERATED: Amount = Amount { messages: 1024, bytes: 16 << 20 };

/// Drops one slice from the subscriber that is furthest behind, if the index or a disk is short of room.
pub fn make_room(unit: &mut Unit, parts: &mut Parts) {
    let room = admission::index_room(unit, parts);
    let is_index_short = room <= unit.settings().limits.index_entries() / INDEX_SHARE_KEPT_FREE;
    if !is_index_short && !parts.room.has_full_store() {
        return;
    }
    let is_urgent = parts.room.is_awaited(Shortage::Index);
    let Parts { queues, room, .. } = parts;
    let frees_room = |entry: &Entry, room: &Room| is_index_short || room.is_full(entry.body().home);
    let is_behind = |queue: &Queue| is_urgent || queue.contents.ready().exceeds(LAG_TOLERATED);
    let first = |queue: &Queue| queue.contents.transient.first_from(Position(0)).copied();
    let wanted = |queue: &Queue| is_behind(queue) && first(queue).is_some_and(|it| frees_room(&it, room));
    let Some(id) = queues.furthest_behind(wanted) else { return };
    for _ in 0..SLICE {
        let oldest = parts.queues.oldest_ready(unit, id).filter(|_| is_behind(&parts.queues[id]));
        let Some(entry) = oldest else { break };
        drop_message(unit, parts, id, entry, "the broker is short of memory or disk");
        // That brings another look.
        parts.queues.wake(id);
    }
}

/// The first drop from a queue is logged, with its consumer.
pub fn drop_message(unit: &mut Unit, parts: &mut Parts, id: QueueId, entry: Entry, reason: &str) {
    let queue = &parts.queues[id];
    if queue.tally.counters.dropped == 0 {
        let consumer = parts.consumers.of_queue(id).next().and_then(|key| parts.connections.get(key.0));
        tracing::warn!(
            destination = ?queue.destination.to_string(),
            consumer = consumer.map(|connection| tracing::field::debug(&connection.client.address)),
            "dropping the oldest messages, since {reason}"
        );
    }
    parts.queues.count(id, Count::Dropped, unit.now());
    removal::remove(unit, parts, id, entry);
}
