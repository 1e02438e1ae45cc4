//! Flow control: prefetch, its caps, pulls and the windows that lanes share.

use std::time::Duration;

use super::credit::Window;
use super::shared_windows::SharedWindow;
use super::{Consumer, Consumers, Unsettled};
use crate::Destination;
use crate::command::{ConnectionId, Event, LaneId};
use crate::master::epoch::{Timer, Unit};
use crate::master::key::ConsumerKey;
use crate::master::parts::queues::Queues;

/// How long a pull outstays its time while its queues are still being searched.
const PULL_EXTENSION: Duration = Duration::from_millis(2);
pub(super) const NUDGE_PAUSE_MIN: Duration = Duration::from_millis(20);
const NUDGE_PAUSE_MAX: Duration = Duration::from_secs(2);

impl Consumers {
    pub(super) fn change<T>(
        &mut self,
        queues: &mut Queues,
        key: ConsumerKey,
        change: impl FnOnce(&mut Window) -> T,
    ) -> Option<T> {
        let consumer = self.all.get_mut(&key)?;
        let before = consumer.credit.unsettled.len();
        let result = consumer.credit.change(queues, change);
        let after = consumer.credit.unsettled.len();
        if let Some(lane) = consumer.lane().filter(|_| before != after) {
            self.change_lane(queues, key.0, lane, |window| window.recount(key.1, before, after));
        }
        Some(result)
    }

    pub(super) fn change_lane(
        &mut self,
        queues: &mut Queues,
        connection: ConnectionId,
        lane: LaneId,
        change: impl FnOnce(&mut SharedWindow),
    ) {
        for id in self.shared_windows.change(connection, lane, change) {
            let throttled = self.shared_windows.is_full(connection, lane);
            if let Some(consumer) = self.all.get_mut(&ConsumerKey(connection, id)) {
                consumer.credit.change(queues, |window| window.throttled = throttled);
            }
        }
    }

    /// `None` if there is no such consumer.
    pub fn change_holdings<T>(
        &mut self,
        queues: &mut Queues,
        key: ConsumerKey,
        change: impl FnOnce(&mut Unsettled) -> T,
    ) -> Option<T> {
        self.change(queues, key, |window| change(&mut window.unsettled))
    }

    pub fn limit_lane(&mut self, queues: &mut Queues, connection: ConnectionId, lane: LaneId, limit: u32) {
        self.change_lane(queues, connection, lane, |window| window.limit = limit);
    }

    /// The consumer's addition has been answered.
    pub fn activate(&mut self, unit: &mut Unit, queues: &mut Queues, key: ConsumerKey) {
        let is_active = self.get(key).is_some_and(|consumer| !consumer.is_retired);
        self.change(queues, key, |window| window.active = is_active);
        self.end_browse_if_done(unit, key);
    }

    pub fn set_prefetch(&mut self, unit: &mut Unit, queues: &mut Queues, key: ConsumerKey, prefetch: u32) {
        self.resize_window(queues, key, |window| window.asked = prefetch);
        self.tell_cap(unit, key);
    }

    /// Caps the consumer's prefetch by the policies of what it names.
    pub fn apply_policies(&mut self, unit: &mut Unit, queues: &mut Queues, key: ConsumerKey) {
        let Some(Consumer { names, credit, .. }) = self.get(key) else { return };
        let caps = names.iter().map(|name| unit.settings().policy_for(name).max_prefetch);
        let cap = caps.filter(|_| !names.iter().all(Destination::is_advisory)).min().unwrap_or(u32::MAX);
        if cap != credit.cap {
            self.resize_window(queues, key, |window| window.cap = cap);
            self.tell_cap(unit, key);
        }
    }

    /// The policies have changed.
    pub fn apply_policies_to_all(&mut self, unit: &mut Unit, queues: &mut Queues) {
        let mut keys =
            Vec::from_iter(self.iter().filter(|(_, consumer)| consumer.announced).map(|(key, _)| key));
        keys.sort_unstable();
        for key in keys {
            self.apply_policies(unit, queues, key);
        }
    }

    fn resize_window(&mut self, queues: &mut Queues, key: ConsumerKey, change: impl FnOnce(&mut Window)) {
        let Some(before) = self.get(key).map(Consumer::share_of_window) else { return };
        self.change(queues, key, change);
        let consumer = &self.all[&key];
        for id in consumer.credit.queues().take_while(|_| consumer.share_of_window() != before) {
            if let Some(audience) = self.audiences.get_mut(&id) {
                audience.window = audience.window - before + consumer.share_of_window();
            }
        }
    }

    fn tell_cap(&self, unit: &mut Unit, key: ConsumerKey) {
        if let Some(consumer) = self.get(key).filter(|consumer| consumer.is_capped()) {
            unit.tell(key.0, Event::PrefetchCapped { consumer: key.1, prefetch: consumer.credit.cap });
        }
    }

    /// A client may sit on its acknowledgements until it has a share of the prefetch that it asked for.
    pub fn nudge(&mut self, unit: &mut Unit, queues: &mut Queues, key: ConsumerKey, pause: Duration) {
        let Some(consumer) = self.all.get_mut(&key) else { return };
        consumer.nudging = !consumer.credit.has_room();
        if consumer.nudging {
            let progressed = consumer.credit.change(queues, |window| window.unsettled.has_grown());
            let pause = if progressed { NUDGE_PAUSE_MIN } else { (2 * pause).min(NUDGE_PAUSE_MAX) };
            unit.set_timer(unit.now() + pause, Timer::Nudge(key, pause));
            self.tell_cap(unit, key);
        }
    }

    pub fn pull(&mut self, unit: &mut Unit, queues: &mut Queues, key: ConsumerKey, wait: Option<Duration>) {
        let Some(consumer) = self.get(key) else { return };
        // A browser is told when it has seen everything, and at no other time.
        let end = unit.now() + wait.filter(|_| !consumer.is_browser()).unwrap_or(Duration::MAX);
        unit.cancel_timer(consumer.credit.pull, Timer::EndPull(key));
        unit.set_timer(end, Timer::EndPull(key));
        self.change(queues, key, |window| window.pull = Some(end));
    }

    pub fn end_pull(&mut self, unit: &mut Unit, queues: &mut Queues, key: ConsumerKey) {
        let Some(Consumer { credit, .. }) = self.get(key) else { return };
        if !credit.active || credit.has_turns() || credit.queues().any(|id| self.is_searching(queues, id)) {
            return self.pull(unit, queues, key, Some(PULL_EXTENSION));
        }
        // A client that asked for a prefetch keeps its own time.
        if credit.asked == 0 {
            unit.tell(key.0, Event::Nothing(key.1));
        }
        self.change(queues, key, |window| window.pull = None);
    }
}
