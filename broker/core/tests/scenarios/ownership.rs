//! Who comes to own a group or a whole queue, and what waits meanwhile.

use std::time::Duration;

use ferrymq_core::command::*;
use ferrymq_core::message::{Message, MessageId};
use ferrymq_core::topology::QueueOptions;

use crate::exchanges::durable;
use crate::rig::*;

fn grouped(text: &str, group: &str) -> Message {
    with(message(queue("q"), text), |head| head.group = Some(group.to_owned()))
}

fn prefetching(prefetch: u32) -> Subscription {
    Subscription { prefetch, ..from(queue("q")) }
}

fn exclusive(priority: i8) -> Subscription {
    Subscription { exclusive: true, priority, ..from(queue("q")) }
}

#[test]
fn seventy_thousand_messages_of_a_stuck_group_stay_ready_and_hold_up_no_other() {
    let mut rig = Rig::new();
    let [stuck, other] = [rig.consume(prefetching(1)), rig.consume(prefetching(1))];
    rig.send_all((0..=70_000).map(|sequence| {
        with(grouped(&sequence.to_string(), "stuck"), |head| {
            head.id = MessageId { producer: "p".into(), sequence, text: None };
            head.persistent = false;
        })
    }));
    rig.send_all([grouped("other", "other")]);
    assert_eq!(texts(&rig.received(other)), ["other"]);
    let stats = rig.stats("q").unwrap();
    assert_eq!((stats.ready, stats.in_flight), (70_000, 2));
    for expected in ["0", "1", "2"] {
        let got = rig.received(stuck);
        assert_eq!(texts(&got), [expected]);
        rig.ack(stuck, &got[0]);
    }
}

#[test]
fn what_waits_for_a_groups_owner_can_expire_and_is_anybodys_once_the_group_closes() {
    let mut rig = Rig::new();
    let [owner, other] = [rig.consume(prefetching(1)), rig.consume(prefetching(9))];
    let soon = rig.now + Duration::from_millis(100);
    rig.send_all([
        grouped("first", "g"),
        with(grouped("expiring", "g"), |head| head.expires = Some(soon)),
        with(grouped("closing", "g"), |head| head.group_sequence = -1),
        grouped("later", "g"),
    ]);
    rig.wait(400);
    assert_eq!(texts(&rig.drain("ActiveMQ.DLQ")), ["expiring"]);
    assert!(rig.received(other).is_empty());
    let first = rig.received(owner);
    rig.ack(owner, &first[0]);
    assert_eq!(texts(&rig.received(owner)), ["closing"]);
    assert_eq!(texts(&rig.received(other)), ["later"]);
}

#[test]
fn a_new_group_goes_to_whoever_owns_the_fewest() {
    let mut rig = Rig::new();
    let early = rig.consume(prefetching(9));
    rig.send_all(["a", "b"].map(|group| grouped(group, group)));
    let late = rig.consume(prefetching(9));
    rig.send_all(["c", "d", "e"].map(|group| grouped(group, group)));
    assert_eq!(texts(&rig.received(late)), ["c", "d"]);
    assert_eq!(texts(&rig.received(early)), ["a", "b", "e"]);
}

#[test]
fn a_consumer_that_joins_waits_its_turn_whatever_its_selector() {
    let mut rig = Rig::new();
    let early = rig.consume(prefetching(9));
    rig.fill("q", &["0"]);
    let late = rig.consume(Subscription { selector: Some("TRUE".into()), ..prefetching(9) });
    rig.fill("q", &["1"]);
    assert_eq!(texts(&rig.received(early)), ["0", "1"]);
    assert!(rig.received(late).is_empty());
}

#[test]
fn an_exclusive_consumer_gets_what_was_left_to_a_groups_owner() {
    let mut rig = Rig::new();
    rig.consume(Subscription { selector: Some("TRUE".into()), ..prefetching(1) });
    rig.send_all([grouped("first", "g")]);
    rig.consume(prefetching(9));
    rig.send_all([grouped("second", "g")]);
    let only = rig.consume(exclusive(0));
    assert_eq!(texts(&rig.received(only)), ["second"]);
}

#[test]
fn an_exclusive_consumer_of_higher_priority_starts_once_the_old_one_holds_nothing() {
    let mut rig = Rig::new();
    let old = rig.consume(exclusive(0));
    rig.fill("q", &["0", "1"]);
    let held = rig.received(old);
    let new = rig.consume(exclusive(5));
    rig.fill("q", &["2"]);
    let transaction = TransactionId::Local(1);
    rig.ask(old.0, Command::Begin(transaction.clone()));
    rig.ack(old, &held[0]);
    rig.settle(old, &held[1], Outcome::Consumed(Some(transaction.clone())));
    assert!(rig.received(old).is_empty() && rig.received(new).is_empty());
    rig.call(old.0, Command::Commit { transaction, one_phase: true }).unwrap();
    assert_eq!(texts(&rig.received(new)), ["2"]);

    let newest = rig.consume(exclusive(9));
    rig.fill("q", &["3"]);
    assert!(rig.received(newest).is_empty());
    rig.call(new.0, Command::RetireConsumer(new.1)).unwrap();
    assert_eq!(texts(&rig.received(newest)), ["3"]);
}

#[test]
fn a_queue_that_is_declared_single_active_later_serves_its_oldest_consumer_of_highest_priority() {
    let mut rig = Rig::new();
    rig.consume(Subscription { selector: Some("TRUE".into()), priority: -1, ..prefetching(9) });
    let [oldest, _] = [rig.consume(prefetching(9)), rig.consume(prefetching(9))];
    rig.fill("q", &["0"]);
    rig.declare("q", QueueOptions { single_active_consumer: true, ..durable() });
    rig.fill("q", &["1", "2"]);
    assert_eq!(texts(&rig.received(oldest)), ["0", "1", "2"]);
}

#[test]
fn a_queue_that_is_declared_single_active_later_hands_over_among_all_its_consumers() {
    let mut rig = Rig::new();
    let old = rig.consume(exclusive(0));
    rig.fill("q", &["0"]);
    let new = rig.consume(Subscription { priority: 5, ..prefetching(9) });
    rig.declare("q", QueueOptions { single_active_consumer: true, ..durable() });
    rig.fill("q", &["1"]);
    let held = rig.received(old);
    assert_eq!(texts(&held), ["0"]);
    assert!(rig.received(new).is_empty());
    rig.ack(old, &held[0]);
    assert_eq!(texts(&rig.received(new)), ["1"]);
}

#[test]
fn a_consumer_that_was_served_before_its_queue_became_single_active_is_waited_for() {
    let mut rig = Rig::new();
    rig.consume(prefetching(9));
    rig.fill("q", &["0"]);
    rig.declare("q", QueueOptions { single_active_consumer: true, ..durable() });
    let new = rig.consume(Subscription { priority: 5, ..prefetching(9) });
    rig.fill("q", &["1"]);
    assert!(rig.received(new).is_empty());
}

#[test]
fn the_oldest_exclusive_consumer_of_a_pattern_gets_a_queue_that_is_made_later() {
    let mut rig = Rig::new();
    let connections = [rig.connect(), rig.connect()];
    let pattern = Subscription { destination: queue("q.*"), ..exclusive(0) };
    let oldest = rig.try_consume(connections[1], pattern.clone()).unwrap();
    rig.try_consume(connections[0], pattern).unwrap();
    rig.fill("q.new", &["0"]);
    assert_eq!(texts(&rig.received(oldest)), ["0"]);
}

#[test]
fn what_waits_for_a_groups_owner_does_not_overtake_what_its_selector_must_test_again() {
    let mut rig = Rig::new();
    let selecting = |prefetch| Subscription { selector: Some("TRUE".into()), ..prefetching(prefetch) };
    let [owner, _] = [rig.consume(selecting(1)), rig.consume(selecting(9))];
    rig.send_all([grouped("first", "g"), grouped("second", "g")]);
    let first = rig.received(owner);
    rig.settle(owner, &first[0], Outcome::Released);
    assert_eq!(texts(&rig.received(owner)), ["first"]);
}

#[test]
fn a_returned_message_waits_for_the_selector_of_a_consumer_of_higher_priority() {
    let mut rig = Rig::new();
    let selecting = |priority| Subscription { selector: Some("TRUE".into()), priority, ..prefetching(9) };
    let [first, second, plain] = [selecting(3), selecting(2), prefetching(9)].map(|it| rig.consume(it));
    rig.fill("q", &["m"]);
    rig.close(first.0, Seen::None);
    assert_eq!([second, plain].map(|consumer| rig.received(consumer).len()), [1, 0]);
}

#[test]
fn a_topics_subscriber_is_not_told_that_it_owns_a_group() {
    let mut rig = Rig::new();
    let subscriber = rig.consume(from(topic("t")));
    rig.send_all([with(message(topic("t"), "m"), |head| head.group = Some("g".into()))]);
    assert!(!rig.received(subscriber)[0].starts_group);
}
