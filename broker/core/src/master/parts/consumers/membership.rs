//! Consumers coming to queues and leaving them.

use super::selection::{Member, Selection};
use super::{Audience, Consumer, Consumers, Departure, Unsettled};
use crate::Destination;
use crate::command::{ConnectionId, Event, Span};
use crate::entry::QueueId;
use crate::master::epoch::{Timer, Unit};
use crate::master::key::ConsumerKey;
use crate::master::parts::queues::{Cursor, Queues};

impl Consumers {
    pub fn add(&mut self, queues: &mut Queues, key: ConsumerKey, mut consumer: Consumer) {
        for watched in consumer.watches() {
            self.watchers.insert(&watched.name, key);
        }
        if consumer.proxy().is_none() {
            self.by_connection.entry(key.0).or_default().insert(key.1);
        }
        if consumer.is_wide() {
            consumer.credit.make_wide(key);
        }
        if let Some(lane) = consumer.lane() {
            self.change_lane(queues, key.0, lane, |window| window.join(key.1));
            let throttled = self.shared_windows.is_full(key.0, lane);
            consumer.credit.change(queues, |window| window.throttled = throttled);
        }
        consumer.elders = self.added;
        self.added += 1;
        self.all.insert(key, consumer);
    }

    pub fn attach(&mut self, unit: &mut Unit, queues: &mut Queues, key: ConsumerKey, id: QueueId) {
        let (Some(consumer), Some(queue)) = (self.all.get_mut(&key), queues.get(id)) else { return };
        let (audience, number) = (self.audiences.entry(id).or_default(), unit.allocate(1));
        let priority = consumer.subscription.priority;
        // A subscription's selector has done its work on the way in.
        let selector = consumer.selector.clone().filter(|_| queue.filter().is_none());
        if consumer.is_browser() {
            let mut browser = Selection::new(number, selector, None, Cursor::browsing(number));
            browser.join(Member { key, priority, joined: 0, turn: 0 });
            audience.browsers.push(browser);
        } else {
            let bound_for = consumer.proxy().map(|proxy| proxy.window.1);
            let takes_turns =
                consumer.announced && queue.options().is_some_and(|it| it.single_active_consumer);
            let selection =
                Selection::new(number, selector, bound_for, queues.cursor_at_first_ready(unit, id));
            audience.attach(key, priority, selection, consumer.subscription.exclusive || takes_turns);
        }
        audience.wide.extend(consumer.credit.is_wide().then_some(key));
        audience.window += consumer.share_of_window();
        consumer.is_retired = false;
        consumer.credit.add_queue(queues, id);
    }

    /// From now on only one of the queue's consumers is served at a time.
    pub fn make_exclusive(&mut self, queue: QueueId) {
        if let Some(audience) = self.audiences.get_mut(&queue) {
            audience.make_exclusive();
        }
    }

    pub(super) fn leave_audience(&mut self, queues: &mut Queues, key: ConsumerKey, id: QueueId, window: u64) {
        let Some(audience) = self.audiences.get_mut(&id) else { return };
        audience.detach(key);
        audience.window -= window;
        if audience.is_empty() {
            self.audiences.remove(&id);
        }
        queues.wake(id);
    }

    /// Takes the consumer off one of its queues. It keeps what it holds from there, unless the queue `is_ending`.
    pub fn detach_from(&mut self, queues: &mut Queues, key: ConsumerKey, id: QueueId, is_ending: bool) {
        let Some(consumer) = self.all.get_mut(&key) else { return };
        if !consumer.credit.remove_queue(id) {
            return;
        }
        let places = consumer.credit.unsettled.places().take_while(|_| is_ending);
        let lost = Vec::from_iter(places.filter(|held| held.0 == id));
        let window = consumer.share_of_window();
        self.leave_audience(queues, key, id, window);
        for (_, position) in lost {
            self.change_holdings(queues, key, |unsettled| unsettled.take(Span::One(position.sequence())));
        }
    }

    /// Takes the consumer off all its queues. It keeps what it has been delivered.
    pub fn detach(&mut self, unit: &mut Unit, queues: &mut Queues, key: ConsumerKey) -> Departure {
        let Some(consumer) = self.all.get_mut(&key) else { return Departure::default() };
        for watched in consumer.watches() {
            self.watchers.remove(&watched.name, key);
        }
        consumer.is_retired = true;
        let departure = Departure {
            queues: consumer.credit.take_queues(),
            interests: std::mem::take(&mut consumer.interests),
            was_subscribed: std::mem::take(&mut consumer.announced) && !consumer.is_browser(),
        };
        consumer.credit.change(queues, |window| {
            window.active = false;
            unit.cancel_timer(window.pull.take(), Timer::EndPull(key));
        });
        let window = consumer.share_of_window();
        for &id in &departure.queues {
            self.leave_audience(queues, key, id, window);
            queues.touch(id, unit.now());
        }
        departure
    }

    /// For a consumer that has been detached. Returns what it held, unless it is a browser.
    pub fn remove(&mut self, queues: &mut Queues, key: ConsumerKey) -> Option<Unsettled> {
        let consumer = self.all.remove(&key)?;
        if let Some(ids) = self.by_connection.get_mut(&key.0) {
            ids.remove(&key.1);
        }
        if let Some(lane) = consumer.lane() {
            let held = consumer.credit.unsettled.len();
            self.change_lane(queues, key.0, lane, |window| window.leave(key.1, held));
        }
        (!consumer.is_browser()).then(|| consumer.credit.into_unsettled())
    }

    /// The connection has ended, and its consumers have gone.
    pub fn forget_connection(&mut self, connection: ConnectionId) {
        self.by_connection.remove(&connection);
        self.shared_windows.remove_connection(connection);
    }

    /// The queue has been deleted.
    pub fn forget_queue(&mut self, unit: &mut Unit, id: QueueId) {
        for key in self.audiences.remove(&id).iter().flat_map(Audience::members) {
            self.drop_queue(unit, key, id);
        }
    }

    pub(super) fn drop_queue(&mut self, unit: &mut Unit, key: ConsumerKey, id: QueueId) {
        if self.all.get_mut(&key).is_some_and(|consumer| consumer.credit.remove_queue(id)) {
            self.end_browse_if_done(unit, key);
        }
    }

    pub(super) fn end_browse_if_done(&self, unit: &mut Unit, key: ConsumerKey) {
        if self
            .get(key)
            .is_some_and(|it| it.is_browser() && it.credit.active && it.credit.queues().len() == 0)
        {
            unit.tell(key.0, Event::Nothing(key.1));
        }
    }

    /// For a session's consumer, whose topics come and go. With none, nobody hears of it.
    pub fn rename(&mut self, key: ConsumerKey, destination: Destination, names: Vec<Destination>) {
        if let Some(consumer) = self.all.get_mut(&key) {
            consumer.announced = !names.is_empty();
            consumer.subscription.destination = destination;
            consumer.names = names;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::command::{ConsumerId, Subscription};
    use crate::master::epoch::Epoch;
    use crate::master::parts::consumers::Role;
    use crate::master::parts::queues::Kind;

    #[test]
    fn a_consumer_and_its_queues_list_each_other_and_their_windows_add_up() {
        let (mut epoch, mut queues, mut consumers) =
            (Epoch::for_test(), Queues::default(), Consumers::default());
        let unit = &mut epoch.unit();
        let [a, b] = ["a", "b"].map(|name| queues.create(unit, Destination::queue(name), Kind::Plain, false));
        let [both, one] = [(0, 10, vec![a, b]), (1, 0, vec![a])].map(|(id, prefetch, sources)| {
            let (key, subscription) = (ConsumerKey(ConnectionId(1), ConsumerId(id)), Subscription::default());
            consumers.add(&mut queues, key, Consumer::new(Role::Subscriber, subscription, Vec::new(), None));
            for source in sources {
                consumers.attach(unit, &mut queues, key, source);
            }
            consumers.set_prefetch(unit, &mut queues, key, prefetch);
            key
        });
        assert_eq!([consumers.window(a), consumers.window(b)], [11, 10]);

        consumers.forget_queue(unit, b);
        assert_eq!((consumers.count(b), Vec::from_iter(consumers[both].credit.queues())), (0, vec![a]));
        assert_eq!(consumers.detach(unit, &mut queues, both).queues, [a]);
        assert_eq!((Vec::from_iter(consumers.of_queue(a)), consumers.window(a)), (vec![one], 1));
        consumers.detach(unit, &mut queues, one);
        assert!(consumers.audiences.is_empty());
    }
}
