//! Whether there is room for a message: in its queues, in the index, and in the store that is to hold it.

use super::Master;
use super::routing::Target;
use super::send::Origin;
use super::stock::Amount;
use crate::Refusal;
use crate::settings::{Limits, WhenFull};

impl Master {
    /// In messages.
    pub(super) fn index_limit(&self) -> u64 {
        self.settings.limits.index_bytes / Limits::INDEX_BYTES_PER_MESSAGE
    }

    /// If not, the send is retried when that may have changed.
    pub(super) fn has_room(
        &mut self,
        logged: bool,
        size: u32,
        targets: &[Target],
        origin: &Origin,
    ) -> Result<bool, Refusal> {
        let (mut room, transaction) = (true, origin.transaction());
        for target in targets {
            let uncommitted = transaction.map(|key| self.sent_in(key, target.queue)).unwrap_or_default();
            let Some(queue) = self.queues.get_mut(&target.queue) else { continue };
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
            return Ok(true);
        }
        let indexed = self.messages + self.durable.schedules().len() as u64;
        let index_full = indexed >= self.index_limit();
        self.admission.awaits_index |= index_full;
        // What the journal has taken is written whatever the disk says next, so it takes little at a time.
        let log_busy = logged && !self.journal.has_room();
        self.admission.awaits_log |= log_busy;
        let store_full = if logged { self.admission.log_full } else { self.admission.scratch_full };
        Ok(room && !index_full && !log_busy && !store_full)
    }
}
