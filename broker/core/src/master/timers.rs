//! Everything that the master does because time has passed, except [schedules](super::schedule).

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::Master;
use super::consumer::ConsumerKey;
use crate::entry::{Position, QueueId};
use crate::{Destination, Timestamp};

const TIMERS_PER_STEP: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Expire(QueueId),
    Redeliver(QueueId, Position),
    EndPull(ConsumerKey),
    /// With the pause before the next one.
    Nudge(ConsumerKey, Duration),
    ReviewStranded(QueueId),
    ReviewLease(QueueId),
    RetryHeld,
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
pub(super) struct Timers(BTreeSet<(Timestamp, Timer)>);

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

    fn pop_due(&mut self, now: Timestamp) -> Option<Timer> {
        self.next().filter(|&at| at <= now)?;
        self.0.pop_first().map(|(_, timer)| timer)
    }
}

impl Master {
    pub(super) fn fire_timers(&mut self) {
        for _ in 0..TIMERS_PER_STEP {
            match self.timers.pop_due(self.now) {
                None => return,
                Some(Timer::Expire(queue)) => self.expire_due(queue),
                Some(Timer::Redeliver(queue, position)) => self.make_ready(queue, position),
                Some(Timer::Nudge(consumer, pause)) => self.nudge(consumer, pause),
                Some(Timer::ReviewStranded(queue)) => self.review_stranded(queue),
                Some(Timer::EndPull(consumer)) => self.end_pull(consumer),
                Some(Timer::RetryHeld) => self.reconsider_held(),
                Some(Timer::ReviewLease(queue)) => self.review_lease(queue),
                Some(Timer::RemoveIdleQueue(queue)) => self.remove_queue_if_idle(queue),
                Some(Timer::RemoveIdleTopic(topic)) => self.remove_topic_if_idle(topic),
                Some(Timer::RemoveOrphan(temporary)) => self.remove_temporary(&temporary),
                Some(Timer::EndSession(session)) => self.delete_queue(session),
                Some(Timer::EndShare(share)) => self.end_share_if_empty(share),
                Some(Timer::EndRetained(topic)) => self.set_retained(topic, None),
                Some(Timer::Will(client_id)) => self.publish_will(&client_id),
            }
            self.journal.seal();
        }
    }
}
