//! Browsers: each is shown what its queues held when it came, unsettled messages too, and takes nothing.

use super::Master;
use super::class::Next;
use super::consumer::ConsumerKey;
use super::dispatch::SLICE;
use crate::Effect;
use crate::command::Event;
use crate::entry::QueueId;

impl Master {
    pub(super) fn serve_browsers(&mut self, id: QueueId) {
        // Backwards, since a browser that is done is removed.
        for index in (0..self.queues.get(&id).map_or(0, |queue| queue.browsers.len())).rev() {
            if (0..SLICE).all(|_| self.show_next(id, index)) {
                self.wake(id);
            }
        }
    }

    /// Whether the browser may be ready for another.
    fn show_next(&mut self, id: QueueId, index: usize) -> bool {
        let Some(queue) = self.queues.get_mut(&id) else { return false };
        let browser = &mut queue.browsers[index];
        let key = browser.members[0].key;
        let Some(consumer) = self.consumers.get_mut(&key).filter(|consumer| consumer.active) else {
            return false;
        };
        match browser.peek(id, queue.stock.view(self.durable.queue(id))) {
            Next::Entry(entry) if entry.is_expired(self.now) => {
                browser.pass(entry.position);
                return true;
            }
            Next::Entry(entry) if consumer.has_credit() => {
                browser.pass(entry.position);
                self.deliver(key, id, entry, false);
                return true;
            }
            Next::Entry(_) | Next::Wait => {}
            Next::Scan(job) => self.start_job(job),
            Next::Nothing => {
                queue.browsers.remove(index);
                consumer.queues.retain(|&other| other != id);
                self.end_browse_if_done(key);
            }
        }
        false
    }

    pub(super) fn end_browse_if_done(&mut self, key: ConsumerKey) {
        if self
            .consumers
            .get(&key)
            .is_some_and(|consumer| consumer.subscription.browser && consumer.queues.is_empty())
        {
            self.effects.push(Effect::Tell(key.0, Event::Nothing(key.1)));
        }
    }
}
