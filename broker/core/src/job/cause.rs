//! Why a message becomes a dead letter.

use crate::command::Rejection;

#[derive(Clone)]
pub enum Cause {
    Expired,
    Rejected(Rejection),
    /// It has had its policy's `max_deliveries`.
    Undeliverable,
    /// Rejected by a client that does not count on a dead-letter queue.
    Discarded,
    /// Its queue is longer than it was declared.
    Overflow,
}
