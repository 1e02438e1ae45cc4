//! The rules of a network of brokers.
//!
//! [`links`] come up and go down, and turn their peers' interests into consumers here. What those take goes out by
//! [`outbound`] and comes in by [`inbound`], exactly once.

pub mod inbound;
pub mod links;
pub mod outbound;
