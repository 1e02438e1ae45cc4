//! Whether there is room for a message: in its queues, in the index, and in the store that is to hold it.

use super::Master;
use super::routing::Target;
use super::send::Origin;
use super::stock::Amount;
use crate::Refusal;
use crate::message::Envelope;
use crate::settings::{Limits, WhenFull};

pub(super) enum Room {
    Enough,
    /// The log takes it in a moment.
    Soon,
    /// A limit has been reached.
    Lacking(&'static str),
}

impl Master {
    /// In messages.
    pub(super) fn index_limit(&self) -> u64 {
        self.settings.limits.index_bytes / Limits::INDEX_BYTES_PER_MESSAGE
    }

    /// Without enough, the send is retried when that may have changed.
    pub(super) fn room_for(
        &mut self,
        logged: bool,
        envelope: &Envelope,
        targets: &[Target],
        origin: &Origin,
    ) -> Result<Room, Refusal> {
        let (mut room, transaction, size) = (true, origin.transaction(), envelope.size() as u32);
        for target in targets {
            let uncommitted = transaction.map(|key| self.sent_in(key, target.queue)).unwrap_or_default();
            let Some(queue) = self.queues.get_mut(&target.queue) else { continue };
            if matches!(origin, Origin::Client(_)) {
                queue.check_length(&envelope.head, size, uncommitted)?;
            }
            let (limit, mut when_full) = queue.limit();
            // A forwarded message has been confirmed to its producer, so it can only wait.
            if when_full == WhenFull::Refuse && matches!(origin, Origin::Bridge(_)) {
                when_full = WhenFull::Block;
            }
            let mut after = Amount::of(size);
            let never_fits = after.exceeds(limit) && (queue.durable || when_full != WhenFull::DropOldest);
            after += queue.stock.total;
            // Or two full queues could each wait for the other to take what it has sent.
            if matches!(origin, Origin::Bridge(_)) {
                after -= queue.forwarding.tied.total();
            }
            if when_full == WhenFull::Refuse {
                after += uncommitted;
            }
            if never_fits || (when_full == WhenFull::Refuse && after.exceeds(limit)) {
                let limit = if after.bytes > limit.bytes {
                    format!("{} bytes", limit.bytes)
                } else {
                    format!("{} messages", limit.messages)
                };
                return Err(Refusal::Full { destination: queue.destination.clone(), limit });
            }
            if when_full == WhenFull::Block && after.exceeds(limit) {
                queue.holds_producers = true;
                room = false;
            }
        }
        if targets.is_empty() && !logged && transaction.is_none() {
            return Ok(Room::Enough);
        }
        let indexed = self.messages + self.durable.schedules().len() as u64;
        let index_full = indexed >= self.index_limit();
        self.admission.awaits_index |= index_full;
        // What the journal has taken is written whatever the disk says next, so it takes little at a time.
        let log_busy = logged && !self.journal.has_room();
        self.admission.awaits_log |= log_busy;
        let store_full = if logged { self.admission.log_full } else { self.admission.scratch_full };
        // No consumer can drain a disk that retained messages have filled.
        let frees_disk = || matches!(origin, Origin::Client(None)) && self.clears_retained(&envelope.head);
        Ok(match () {
            () if store_full && !frees_disk() => Room::Lacking("low on disk"),
            () if index_full => Room::Lacking("low on memory"),
            () if !room => Room::Lacking("a queue is at the limit of its policy"),
            () if log_busy => Room::Soon,
            () => Room::Enough,
        })
    }
}
