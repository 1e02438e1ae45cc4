//! The HTTP connections that have no request under way. There is always room for another: the oldest is closed for it.
//!
//! A caller that means to ask something does so at once, so callers that are idle or slow keep nobody out.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::listener::Place;

pub(super) const PENDING_MAX: usize = 192;

#[derive(Clone, Default)]
pub(super) struct Pending(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    by_number: BTreeMap<u64, CancellationToken>,
    count: u64,
}

/// One connection, for as long as it lasts.
pub(super) struct Connection {
    pending: Pending,
    number: u64,
    displaced: CancellationToken,
    place: Mutex<Option<Place>>,
}

impl Pending {
    pub fn add(&self) -> Connection {
        let mut waiting = self.0.lock();
        if waiting.by_number.len() == PENDING_MAX
            && let Some((_, oldest)) = waiting.by_number.pop_first()
        {
            oldest.cancel();
        }
        waiting.count += 1;
        let (number, displaced) = (waiting.count, CancellationToken::new());
        waiting.by_number.insert(number, displaced.clone());
        Connection { pending: self.clone(), number, displaced, place: None.into() }
    }
}

impl Connection {
    /// Resolves if the connection must be closed to make room.
    pub async fn displaced(&self) {
        self.displaced.cancelled().await;
    }

    /// Its request is under way, and counts against another limit. False if it has been displaced already.
    pub fn take(&self, place: Place) -> bool {
        *self.place.lock() = Some(place);
        self.stop_waiting()
    }

    fn stop_waiting(&self) -> bool {
        self.pending.0.lock().by_number.remove(&self.number).is_some()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stop_waiting();
    }
}
