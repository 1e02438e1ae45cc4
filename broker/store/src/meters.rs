//! What a store measures about its disk, for whoever gave it its settings.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// In seconds, from 0.1 ms to 13 s.
pub fn latency_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.0001, 2.0, 18))
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free_bytes: u64,
    /// Producers must wait.
    pub full: bool,
}

/// Clones share their readings.
#[derive(Clone, Debug)]
pub struct Meters {
    /// How long each group commit's fdatasync has taken.
    pub sync_seconds: Histogram,
    pub(crate) space: Arc<Mutex<Option<Space>>>,
}

impl Default for Meters {
    fn default() -> Self {
        Self { sync_seconds: latency_histogram(), space: Arc::default() }
    }
}

impl Meters {
    /// As last measured. `None` until a store is open.
    pub fn space(&self) -> Option<Space> {
        *self.space.lock()
    }
}
