//! Who gets which message, and in what order.

use std::time::Duration;

use ferrymq_core::command::*;
use ferrymq_core::message::Value;

use crate::rig::*;

fn selecting(selector: &str) -> Subscription {
    Subscription { selector: Some(selector.to_owned()), ..from(queue("q")) }
}

fn prefetching(prefetch: u32) -> Subscription {
    Subscription { prefetch, ..from(queue("q")) }
}

fn numbered(n: i32) -> ferrymq_core::message::Message {
    tagged(queue("q"), &n.to_string(), "n", Value::Int(n))
}

fn grouped(text: &str, group: &str) -> ferrymq_core::message::Message {
    with(message(queue("q"), text), |head| head.group = Some(group.to_owned()))
}

#[test]
fn nothing_is_confirmed_or_delivered_before_it_is_durable_and_neither_kind_overtakes() {
    let mut rig = Rig::new();
    let (consumer, producer) = (rig.consume(from(queue("q"))), rig.connect());
    rig.stalled = true;
    let first = rig.ask(producer, send(0, None, message(queue("q"), "a")));
    rig.ask(producer, send(0, None, fleeting(queue("q"), "b")));
    rig.ask(producer, send(0, None, message(queue("q"), "c")));
    assert_eq!((rig.reply(first), rig.received(consumer)), (None, vec![]));
    rig.resume();
    assert_eq!(rig.reply(first), Some(Ok(Reply::Done)));
    assert_eq!(texts(&rig.received(consumer)), ["a", "b", "c"]);
}

#[test]
fn an_untouched_message_returns_to_its_place_and_is_not_counted() {
    let mut rig = Rig::new();
    rig.fill("q", &["a", "b"]);
    let consumer = rig.consume(prefetching(1));
    for _ in 0..20 {
        let got = rig.received(consumer);
        assert_eq!(texts(&got), ["a"]);
        assert_eq!(got[0].redeliveries, 0);
        rig.settle(consumer, &got[0], Outcome::Untouched);
    }
}

#[test]
fn a_send_to_a_waiting_consumer_takes_one_batch() {
    let mut rig = Rig::new();
    let consumer = rig.consume(from(queue("q")));
    rig.batches.clear();
    rig.fill("q", &["a"]);
    assert_eq!((rig.received(consumer).len(), rig.batches.len()), (1, 1));
}

#[test]
fn consumers_take_turns_and_higher_priority_fills_first() {
    let mut rig = Rig::new();
    let (left, right) = (rig.consume(prefetching(9)), rig.consume(selecting("TRUE")));
    let preferred = rig.consume(Subscription { priority: 1, ..prefetching(2) });
    rig.fill("q", &["1", "2", "3", "4", "5", "6"]);
    assert_eq!(texts(&rig.received(preferred)), ["1", "2"]);
    assert_eq!(texts(&rig.received(left)), ["3", "5"]);
    assert_eq!(texts(&rig.received(right)), ["4", "6"]);
}

#[test]
fn the_window_opens_as_messages_are_seen_or_settled() {
    let mut rig = Rig::new();
    rig.fill("q", &["a", "b", "c", "d", "e"]);
    let consumer = rig.consume(prefetching(2));
    let first = rig.received(consumer);
    rig.settle(consumer, &first[0], Outcome::Seen);
    assert_eq!(texts(&rig.received(consumer)), ["c"]);
    rig.ack(consumer, &first[0]);
    assert_eq!(rig.received(consumer), []);
    rig.ack(consumer, &first[1]);
    assert_eq!(texts(&rig.received(consumer)), ["d"]);
}

#[test]
fn a_range_that_covers_more_than_the_client_counted_settles_nothing() {
    let mut rig = Rig::new();
    rig.fill("q", &["a", "b", "c"]);
    let consumer = rig.consume(prefetching(9));
    let got = rig.received(consumer);
    let span = Span::Range { first: Some(got[0].sequence), last: got[2].sequence, count: Some(2) };
    rig.ask(consumer.0, Command::Settle { consumer: consumer.1, span, outcome: Outcome::Consumed(None) });
    assert_eq!(counts(&rig.received(consumer)), [("a", 1), ("b", 1)]);
    rig.close(consumer.0, Seen::None);
    assert_eq!(counts(&rig.drain("q")), [("a", 1), ("b", 1), ("c", 0)]);
}

#[test]
fn a_pull_grants_one_message_and_ends_by_itself() {
    let mut rig = Rig::new();
    rig.fill("q", &["a", "b"]);
    let consumer = rig.consume(prefetching(0));
    let pull = |millis| Command::Pull { consumer: consumer.1, wait: Some(Duration::from_millis(millis)) };
    for expected in ["a", "b"] {
        rig.ask(consumer.0, pull(0));
        assert_eq!(texts(&rig.received(consumer)), [expected]);
    }
    rig.ask(consumer.0, pull(500));
    rig.wait(499);
    assert!(!rig.was_told(consumer.0, &Event::Nothing(consumer.1)));
    rig.wait(1);
    assert!(rig.was_told(consumer.0, &Event::Nothing(consumer.1)));
}

#[test]
fn a_selector_sees_the_whole_queue_and_what_comes_back() {
    let mut rig = Rig::new();
    rig.send_all((0..5000).map(numbered));
    let holder = rig.consume(prefetching(2));
    let picky = rig.consume(selecting("n = 1 OR n >= 4999"));
    rig.send_all([numbered(-1), numbered(5000)]);
    assert_eq!(texts(&rig.received(picky)), ["4999", "5000"]);
    rig.close(holder.0, Seen::None);
    assert_eq!(texts(&rig.received(picky)), ["1"]);
}

#[test]
fn priority_overtakes_only_by_policy() {
    let by_priority =
        || [1, 9, 4].map(|n| with(message(queue("q"), &n.to_string()), |head| head.priority = n));
    let (mut plain, mut prioritized) = (Rig::new(), Rig::with_policy(|rule| rule.prioritized = Some(true)));
    plain.send_all(by_priority());
    prioritized.send_all(by_priority());
    prioritized.fail_over();
    assert_eq!(texts(&plain.drain("q")), ["1", "9", "4"]);
    assert_eq!(texts(&prioritized.drain("q")), ["9", "4", "1"]);
}

#[test]
fn a_group_waits_for_its_owner_and_moves_in_order_when_it_leaves() {
    let mut rig = Rig::new();
    let owner = rig.consume(prefetching(1));
    rig.send_all([grouped("a", "g")]);
    let other = rig.consume(prefetching(9));
    rig.send_all([grouped("b", "g"), grouped("x", "h"), grouped("c", "g")]);
    assert_eq!(texts(&rig.received(other)), ["x"]);
    let first = rig.received(owner).remove(0);
    rig.ack(owner, &first);
    assert_eq!(texts(&rig.received(owner)), ["b"]);
    rig.crash(owner.0);
    let inherited = rig.received(other);
    assert_eq!(counts(&inherited), [("b", 1), ("c", 0)]);
    assert_eq!(
        [first.starts_group, inherited[0].starts_group, inherited[1].starts_group],
        [true, true, false]
    );
}

#[test]
fn an_exclusive_consumer_gets_everything_until_it_leaves() {
    let mut rig = Rig::new();
    let ordinary = rig.consume(prefetching(9));
    let sole = rig.consume(Subscription { exclusive: true, ..prefetching(1) });
    rig.fill("q", &["a", "b"]);
    assert_eq!((rig.received(ordinary).len(), rig.received(sole).len()), (0, 1));
    rig.close(sole.0, Seen::None);
    assert_eq!(texts(&rig.received(ordinary)), ["a", "b"]);
}

#[test]
fn a_browser_sees_what_was_there_and_takes_nothing() {
    let mut rig = Rig::new();
    rig.fill("q", &["held", "ready"]);
    rig.consume(prefetching(1));
    let browser = rig.consume(Subscription { browser: true, ..prefetching(1) });
    rig.fill("q", &["late"]);
    let first = rig.received(browser);
    rig.ack(browser, &first[0]);
    assert_eq!((texts(&first), texts(&rig.received(browser))), (vec!["held"], vec!["ready"]));
    assert!(rig.was_told(browser.0, &Event::Nothing(browser.1)));
    assert_eq!(counts(&rig.drain("q")), [("ready", 0), ("late", 0)]);
}
