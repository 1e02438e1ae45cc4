//! The state that every node holds, and that survives restart and failover.
//!
//! It changes only by applying committed records, alike on master, standby and in recovery. It reads no clock and
//! no setting. The master reads it and keeps everything else in live state of its own.

mod branches;
mod checkpoint;
mod network;
pub mod salvage;
mod schedules;
mod sessions;
mod state;
mod topology;
mod trail;

pub(crate) use branches::{Begun, Branch, Outcomes, Sent};
pub use checkpoint::Checkpoint;
pub(crate) use network::{Ended, LinkKey, Received};
pub(crate) use schedules::{FIRST_KEY, Schedule, ScheduleKey};
pub(crate) use sessions::{StoredSession, retain_record};
pub(crate) use state::{Durable, StoredQueue};
