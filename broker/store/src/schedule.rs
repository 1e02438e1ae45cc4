//! When a checkpoint is worth its cost.
//!
//! A checkpoint shortens a restart and is the only thing that frees disk, but it costs the size of the state. So each
//! must be earned: by traffic, or slowly by waiting, so that disk returns even when no more traffic comes.

use std::time::Instant;

use crate::config::StoreConfig;

/// Traffic earns one byte of checkpoint for this many bytes logged.
const LOGGED_PER_CHECKPOINT_BYTE: u64 = 4;
/// Waiting earns about 1 MiB a second, and 16 times as much while producers are held.
const EARNED_PER_MILLISECOND: u64 = 1 << 10;
const EARNED_PER_MILLISECOND_WHEN_FULL: u64 = 16 << 10;
/// A trickle that never pauses gets a checkpoint after this many idle times.
const TRICKLE_IDLE_TIMES: u32 = 15;

pub struct Schedule {
    /// The last applied index, and when it was applied.
    applied: Option<(u64, Instant)>,
    logged_bytes: u64,
    since: Instant,
    /// A backup waits for a checkpoint that includes this index.
    requested: Option<u64>,
}

/// The newest checkpoint.
#[derive(Clone, Copy)]
pub struct Last {
    pub index: u64,
    pub bytes: u64,
}

impl Schedule {
    pub fn new(logged_bytes: u64, now: Instant) -> Self {
        Self { applied: None, logged_bytes, since: now, requested: None }
    }

    pub fn logged(&mut self, bytes: u64) {
        self.logged_bytes += bytes;
    }

    pub fn applied(&mut self, index: u64, now: Instant) {
        self.applied = Some((index, now));
    }

    /// Makes a checkpoint due until one includes what has been applied, and says how far that is.
    pub fn request(&mut self) -> Option<u64> {
        self.requested = self.applied.map(|(index, _)| index);
        self.requested
    }

    pub fn checkpoint_began(&mut self, now: Instant) {
        self.logged_bytes = 0;
        self.since = now;
    }

    pub fn is_due(&self, config: &StoreConfig, last: Option<Last>, full: bool, now: Instant) -> bool {
        let Some((applied, applied_at)) = self.applied else { return false };
        if self.requested > last.map(|last| last.index) {
            return true;
        }
        let waited = now - self.since;
        let rate = if full { EARNED_PER_MILLISECOND_WHEN_FULL } else { EARNED_PER_MILLISECOND };
        let earned = self.logged_bytes / LOGGED_PER_CHECKPOINT_BYTE + waited.as_millis() as u64 * rate;
        let quiet = now - applied_at;
        let wanted = full
            || self.logged_bytes >= config.checkpoint_bytes
            || quiet >= config.idle
            || waited >= config.idle.saturating_mul(TRICKLE_IDLE_TIMES);
        wanted && last.is_none_or(|last| applied > last.index && earned >= last.bytes)
    }
}
