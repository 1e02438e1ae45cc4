//! What the master says about itself: why a queue is not moving, its rates, and the totals.

use ferrymq_core::command::*;
use ferrymq_core::message::Value;
use ferrymq_core::stats::{BrokerStats, Obstacle, Rates};

use crate::rig::*;

/// Longer than both the rates and the patience with busy consumers last.
const A_WHILE: u64 = 11_000;

fn obstacle(rig: &mut Rig) -> Option<Obstacle> {
    rig.stats("q").unwrap().obstacle
}

fn totals(rig: &mut Rig) -> BrokerStats {
    rig.core().survey().unwrap().broker()
}

fn taking(prefetch: u32) -> Subscription {
    Subscription { prefetch, ..from(queue("q")) }
}

#[test]
fn a_queue_says_what_holds_it_up_at_each_stage() {
    let mut rig = Rig::new();
    rig.fill("q", &["a", "b"]);
    assert_eq!(obstacle(&mut rig), Some(Obstacle::NoConsumers));

    let consumer = rig.consume(taking(1));
    assert_eq!(obstacle(&mut rig), None, "a consumer that is busy is no obstacle yet");
    rig.wait(A_WHILE);
    assert_eq!(obstacle(&mut rig), Some(Obstacle::ConsumersFull));

    let first = rig.received(consumer).remove(0);
    rig.ack(consumer, &first);
    assert_eq!(obstacle(&mut rig), None);
    rig.wait(A_WHILE);
    assert_eq!(obstacle(&mut rig), Some(Obstacle::Unacknowledged));

    let second = rig.received(consumer).remove(0);
    rig.ack(consumer, &second);
    rig.wait(A_WHILE);
    assert_eq!(obstacle(&mut rig), None);
}

#[test]
fn selectors_exclusive_consumers_and_pulls_are_told_apart() {
    let red = || Subscription { selector: Some("colour = 'red'".into()), ..taking(10) };
    for (consumers, expected) in [
        (vec![red()], Obstacle::NoSelectorMatches),
        (vec![red(), taking(1)], Obstacle::ConsumersFull),
        (vec![Subscription { exclusive: true, ..taking(1) }, taking(10)], Obstacle::ExclusiveConsumerFull),
        (vec![Subscription { exclusive: true, ..red() }, taking(10)], Obstacle::NoSelectorMatches),
        (vec![taking(0)], Obstacle::NotPulling),
        (vec![Subscription { browser: true, ..taking(1) }], Obstacle::NoConsumers),
    ] {
        let mut rig = Rig::new();
        rig.send_all(["a", "b"].map(|text| tagged(queue("q"), text, "colour", Value::from("blue"))));
        for subscription in consumers {
            rig.consume(subscription);
        }
        rig.wait(A_WHILE);
        assert_eq!(obstacle(&mut rig), Some(expected));
    }
}

#[test]
fn a_group_that_waits_for_its_owner_is_named_though_another_consumer_is_idle() {
    let mut rig = Rig::new();
    rig.consume(taking(1));
    rig.consume(taking(1));
    rig.send_all(
        ["a", "b"].map(|text| with(message(queue("q"), text), |head| head.group = Some("g".into()))),
    );
    rig.wait(A_WHILE);
    assert_eq!(obstacle(&mut rig), Some(Obstacle::GroupOwnerFull));
}

#[test]
fn dead_letters_are_counted_but_are_not_stuck() {
    let mut rig = Rig::new();
    rig.fill("q", &["a"]);
    let consumer = rig.consume(taking(1));
    let got = rig.received(consumer).remove(0);
    rig.settle(consumer, &got, Outcome::Rejected(Rejection::default()));
    rig.wait(A_WHILE);
    let dead = rig.stats("ActiveMQ.DLQ").unwrap();
    assert_eq!((dead.dead_letters, dead.is_stuck(), totals(&mut rig).counters.dead_lettered), (1, false, 1));
}

#[test]
fn a_full_queue_holds_producers_only_while_one_waits() {
    let mut rig = Rig::with_policy(|rule| rule.max_messages = Some(1));
    rig.fill("q", &["a"]);
    let producer = rig.connect();
    rig.ask(producer, send(0, None, message(queue("q"), "b")));
    let held = |rig: &mut Rig| (rig.stats("q").unwrap().producers_held, totals(rig).held_sends);
    assert_eq!(held(&mut rig), (true, 1));
    assert_eq!(rig.core().survey().unwrap().connection(producer).unwrap().held_sends, 1);
    rig.crash(producer);
    assert_eq!(held(&mut rig), (false, 0));
}

#[test]
fn rates_follow_the_traffic_and_totals_outlast_the_queue() {
    let mut rig = Rig::new();
    for number in 0..48 {
        rig.fill("q", &[&number.to_string()]);
        rig.wait(250);
    }
    assert_eq!(rig.stats("q").unwrap().rates, Rates { enqueue: 4.0, dequeue: 0.0 });
    rig.fill("q", &["0"]);
    rig.drain("q");
    let operator = rig.connect();
    rig.call(operator, Command::DeleteDestination(queue("q"))).unwrap();
    rig.wait(A_WHILE);
    let BrokerStats { counters, rates, duplicates_dropped, .. } = totals(&mut rig);
    assert_eq!(
        (counters.enqueued, counters.dequeued, duplicates_dropped, rates),
        (48, 48, 1, Rates::default())
    );
}

#[test]
fn a_topic_counts_what_is_published_and_the_totals_leave_out_advisories() {
    let mut rig = Rig::new();
    rig.consume(from(topic("ActiveMQ.Advisory.>")));
    rig.consume(from(topic("news.*")));
    rig.consume(from(topic("news.sport")));
    rig.send_all(["a", "b", "c"].map(|text| message(topic("news.sport"), text)));
    let sport = rig.core().survey().unwrap().topic(topic("news.sport")).unwrap();
    assert_eq!((sport.published, sport.consumers, sport.in_flight), (3, 2, 6));
    assert_eq!(totals(&mut rig).counters.enqueued, 6);
}
