//! Everything that the master does because time has passed, except firing schedules.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::entry::{Position, QueueId};
use crate::master::key::ConsumerKey;
use crate::{Destination, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Expire(QueueId),
    Redeliver(QueueId, Position),
    EndPull(ConsumerKey),
    /// With the pause before the next one.
    Nudge(ConsumerKey, Duration),
    ReviewStranded(QueueId),
    ReviewLease(QueueId),
    RetryHeld,
    /// Dead letters wait for room on the disk.
    RetryPostponed,
    RemoveIdleQueue(QueueId),
    RemoveIdleTopic(Destination),
    RemoveOrphan(Destination),
    EndSession(QueueId),
    EndShare(QueueId),
    /// By topic.
    EndRetained(Arc<str>),
    /// By client id.
    Will(Arc<str>),
}

#[derive(Default)]
pub struct Timers(BTreeSet<(Timestamp, Timer)>);

impl Timers {
    /// A timer at the end of time is not kept.
    pub fn set(&mut self, at: Timestamp, timer: Timer) {
        if at.0 != u64::MAX {
            self.0.insert((at, timer));
        }
    }

    pub fn cancel(&mut self, at: Option<Timestamp>, timer: Timer) {
        if let Some(at) = at {
            self.0.remove(&(at, timer));
        }
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.0.first().map(|&(at, _)| at)
    }

    pub fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        self.next().filter(|&at| at <= now)?;
        self.0.pop_first().map(|(_, timer)| timer)
    }
}
