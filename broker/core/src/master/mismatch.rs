//! What follows an acknowledgement that does not match, so that nothing stays in flight because of it.
//!
//! A Java client that reconnects while it waits to redeliver a rolled-back batch keeps that batch, and is sent the
//! messages again as well. Its batches then match nothing, and only another reconnect empties its buffer.

use std::time::Duration;

use super::Master;
use super::consumer::ConsumerKey;
use crate::command::{Outcome, Span};

/// By default a Java client gives up on a batch after seven tries, which leaves no copy of it in the client.
const TRIES_MAX: u64 = 8;
const RECONNECT_TIME: Duration = Duration::from_secs(1);

impl Master {
    /// Outside a transaction, the client has let go of whatever it meant.
    pub(super) fn range_mismatched(&mut self, key: ConsumerKey, span: Span) {
        let dropped = self.change_credit(key, |consumer| consumer.unsettled.take_dropped(span));
        for held in dropped.unwrap_or_default() {
            self.flag_and_return(held.queue, held.position);
        }
    }

    /// In a transaction, the client will roll back and try again, maybe for ever.
    pub(super) fn claim_mismatched(&mut self, key: ConsumerKey, span: Span) {
        let Some(consumer) = self.consumers.get_mut(&key) else { return };
        let failed = consumer.unsettled.note_failed_claim(span, self.now);
        if failed.tries < TRIES_MAX || !self.connection(key.0).client.resumed {
            return;
        }
        // A reconnect takes only one copy of each message out of the client's batch. These messages stay away for
        // long enough that a second round of tries, and a second reconnect, can take out the other.
        let pause = 2 * Duration::from_millis(self.now.0.saturating_sub(failed.since.0)) + RECONNECT_TIME;
        let in_batch = self.change_credit(key, |consumer| consumer.unsettled.take_dropped(span));
        for held in in_batch.unwrap_or_default() {
            self.flag(held.queue, held.position);
            self.redeliver_after(pause, held.queue, held.position);
        }
        self.force_reconnect(key);
    }

    /// Whether a reconnected client is rejecting a batch only because no transaction could acknowledge it.
    pub(super) fn gives_up_stale_batch(&self, key: ConsumerKey, span: Span, outcome: &Outcome) -> bool {
        matches!((span, outcome), (Span::Range { count: Some(_), .. }, Outcome::Rejected(_)))
            && self.consumers.get(&key).is_some_and(|consumer| consumer.unsettled.has_failed_to_claim(span))
            && self.connection(key.0).client.resumed
    }

    pub(super) fn force_reconnect(&mut self, key: ConsumerKey) {
        self.evict(key.0, "it keeps acknowledging messages that it no longer holds".to_owned());
    }
}
