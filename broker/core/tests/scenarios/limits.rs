//! Full queues, full stores, and large messages.

use std::time::Duration;

use ferrymq_core::Refusal;
use ferrymq_core::command::*;
use ferrymq_core::message::Message;
use ferrymq_core::settings::WhenFull;

use crate::rig::*;

fn limited(when_full: WhenFull) -> Rig {
    Rig::with_policy(|rule| {
        (rule.pattern, rule.max_messages, rule.when_full) = (queue("q"), Some(2), Some(when_full))
    })
}

fn large(text: &str, bytes: usize) -> Message {
    Message { body: (0..bytes).map(|n| (n % 251) as u8).collect(), ..message(queue("q"), text) }
}

#[test]
fn a_full_queue_holds_only_its_own_producers() {
    let mut rig = limited(WhenFull::Block);
    rig.fill("q", &["a", "b"]);
    let producer = rig.connect();
    let held = rig.ask(producer, send(0, None, message(queue("q"), "c")));
    rig.call(producer, send(1, None, message(queue("other"), "free"))).unwrap();
    let close = rig.ask(producer, Command::Close { seen: Seen::None });
    assert_eq!((rig.reply(held), rig.reply(close)), (None, None));
    assert_eq!(texts(&rig.drain("q")), ["a", "b"]);
    assert_eq!((rig.reply(held), rig.reply(close)), (Some(Ok(Reply::Done)), Some(Ok(Reply::Done))));
    assert_eq!(texts(&rig.drain("q")), ["c"]);
}

#[test]
fn a_refused_fan_out_stores_no_copy_and_may_be_sent_again() {
    let mut rig = limited(WhenFull::Refuse);
    rig.fill("q", &["a", "b"]);
    let producer = rig.connect();
    let both = || send(0, None, message(queue("other,q"), "c"));
    assert!(matches!(rig.call(producer, both()), Err(Refusal::Full { .. })));
    assert_eq!((rig.drain("other").len(), rig.drain("q").len()), (0, 2));
    rig.call(producer, both()).unwrap();
    assert_eq!((rig.drain("other").len(), rig.drain("q").len()), (1, 1));
}

#[test]
fn drop_oldest_spares_what_consumers_hold() {
    let mut rig = limited(WhenFull::DropOldest);
    let consumer = rig.consume(Subscription { prefetch: 1, ..from(queue("q")) });
    rig.fill("q", &["a", "b", "c", "d", "e"]);
    assert_eq!(texts(&rig.received(consumer)), ["a"]);
    assert_eq!(texts(&rig.drain("q")), ["d", "e"]);
    assert_eq!(rig.stats("q").unwrap().counters.dropped, 2);
}

#[test]
fn a_slow_subscriber_loses_its_oldest_and_holds_up_nobody() {
    let mut rig =
        Rig::with_policy(|rule| (rule.pattern, rule.subscriber_max_messages) = (topic(">"), Some(1)));
    let slow = rig.consume(Subscription { prefetch: 1, ..from(topic("t")) });
    let quick = rig.consume(from(topic("t")));
    rig.send_all(["a", "b", "c"].map(|text| fleeting(topic("t"), text)));
    assert_eq!(texts(&rig.received(quick)), ["a", "b", "c"]);
    let first = rig.received(slow).remove(0);
    rig.ack(slow, &first);
    assert_eq!(texts(&rig.received(slow)), ["c"]);
    [slow, quick].into_iter().for_each(|subscriber| rig.crash(subscriber.0));
    assert!(rig.scratch.is_empty());
}

#[test]
fn producers_wait_at_the_disk_and_memory_limits_while_consumers_drain() {
    let mut rig = Rig::with(|settings| settings.limits.index_bytes = 2 * 64);
    rig.fill("q", &["a", "b"]);
    rig.core().set_pressure(true, false);
    let producer = rig.connect();
    let persistent = rig.ask(producer, send(0, None, message(queue("other"), "c")));
    let other = rig.ask(producer, send(1, None, fleeting(queue("other"), "d")));
    assert_eq!((rig.reply(persistent), rig.reply(other)), (None, None));
    assert_eq!(rig.drain("q").len(), 2);
    assert_eq!((rig.reply(persistent), rig.reply(other)), (None, Some(Ok(Reply::Done))));
    rig.core().set_pressure(false, false);
    rig.run();
    assert_eq!(rig.reply(persistent), Some(Ok(Reply::Done)));
}

#[test]
fn a_large_message_goes_in_pieces_between_other_traffic_and_keeps_its_place() {
    let mut rig = Rig::new();
    let producer = rig.connect();
    let big = large("big", 5 << 20);
    rig.post(producer, send(0, None, big.clone()));
    rig.post(producer, send(0, None, message(queue("q"), "after")));
    rig.post(producer, send(1, None, message(queue("q"), "beside")));
    rig.run();
    assert!(rig.batches.iter().all(|&bytes| bytes < 600_000), "{:?}", rig.batches);
    rig.fail_over();
    let bodies: Vec<_> = rig.drain("q").into_iter().map(|got| got.message.body).collect();
    assert!(bodies == [&b"beside"[..], &big.body, b"after"]);
    assert_eq!(rig.stored_bodies(), 0);
}

#[test]
fn the_pieces_of_an_abandoned_message_are_dropped() {
    for master_dies in [false, true] {
        let mut rig = Rig::new();
        let producer = rig.connect();
        rig.stalled = true;
        rig.ask(producer, send(0, None, large("big", 5 << 20)));
        rig.commit_one();
        if master_dies {
            rig.fail_over()
        } else {
            rig.crash(producer)
        }
        rig.resume();
        rig.fill("q", &["small"]);
        assert_eq!((rig.drain("q").len(), rig.stored_bodies()), (1, 0));
    }
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let mut rig = Rig::with(|settings| {
        (settings.limits.message_bytes, settings.limits.transaction_messages, settings.limits.destinations) =
            (1000, 1, 1);
    });
    let (producer, transaction) = (rig.connect(), Some(TransactionId::Local(1)));
    rig.call(producer, Command::Begin(TransactionId::Local(1))).unwrap();
    rig.call(producer, send(0, transaction.clone(), message(queue("q"), "a"))).unwrap();
    for (transaction, message) in [
        (None, large("big", 1000)),
        (None, message(queue("second"), "b")),
        (transaction, message(queue("q"), "c")),
    ] {
        assert!(matches!(rig.call(producer, send(0, transaction, message)), Err(Refusal::OverLimit(_))));
    }
}

#[test]
fn policy_caps_prefetch_and_says_so() {
    let mut rig = Rig::with_policy(|rule| rule.max_prefetch = Some(1));
    rig.fill("q", &["a", "b"]);
    let consumer = rig.consume(from(queue("q")));
    assert_eq!(texts(&rig.received(consumer)), ["a"]);
    assert!(rig.was_told(consumer.0, &Event::PrefetchCapped { consumer: consumer.1, prefetch: 1 }));
}

#[test]
fn only_an_empty_unused_queue_is_removed_as_idle() {
    let mut rig = Rig::with_policy(|rule| rule.idle_timeout = Some(Duration::from_secs(1)));
    rig.fill("full", &["a"]);
    rig.consume(from(queue("watched")));
    rig.drain("idle");
    rig.wait(999);
    assert!(rig.stats("idle").is_some());
    rig.wait(5000);
    rig.fail_over();
    assert_eq!(["full", "watched", "idle"].map(|name| rig.stats(name).is_some()), [true, true, false]);
}

#[test]
fn a_consumer_that_is_stuck_at_its_cap_is_prompted_and_may_pull() {
    let mut rig = Rig::with_policy(|rule| rule.max_prefetch = Some(1));
    rig.fill("q", &["a", "b"]);
    let consumer = rig.consume(from(queue("q")));
    rig.events.clear();
    rig.wait(20);
    assert!(rig.was_told(consumer.0, &Event::PrefetchCapped { consumer: consumer.1, prefetch: 1 }));
    for expected in [&["b"][..], &[]] {
        rig.ask(consumer.0, Command::Pull { consumer: consumer.1, wait: Some(Duration::ZERO) });
        assert_eq!(texts(&rig.received(consumer)), expected);
    }
    assert!(!rig.was_told(consumer.0, &Event::Nothing(consumer.1)));
}

#[test]
fn little_is_written_after_the_disk_has_filled_however_many_producers_there_are() {
    let mut rig = Rig::new();
    let producers: Vec<_> = (0..50).map(|_| rig.connect()).collect();
    rig.stalled = true;
    for (n, &producer) in producers.iter().cycle().take(200).enumerate() {
        rig.ask(producer, send(0, None, large(&n.to_string(), 100_000)));
    }
    rig.core().set_pressure(true, false);
    rig.resume();
    assert!(rig.batches.iter().sum::<usize>() < 2 << 20);
    rig.core().set_pressure(false, false);
    assert_eq!(rig.drain("q").len(), 200);
}

#[test]
fn large_messages_that_fill_the_disk_give_their_space_back_and_start_again() {
    let mut rig = Rig::new();
    let producers = [(rig.connect(), "one"), (rig.connect(), "two")];
    rig.stalled = true;
    let sends = producers.map(|(producer, text)| rig.ask(producer, send(0, None, large(text, 5 << 20))));
    rig.commit_one();
    rig.core().set_pressure(true, false);
    rig.resume();
    rig.wait(100);
    assert!(rig.batches.iter().sum::<usize>() < 4 << 20);
    assert_eq!((rig.stored_bodies(), rig.reply(sends[0])), (0, None));
    rig.core().set_pressure(false, false);
    rig.wait(1000);
    assert_eq!(sends.map(|send| rig.reply(send)), [Some(Ok(Reply::Done)), Some(Ok(Reply::Done))]);
    assert_eq!(rig.drain("q").len(), 2);
}

#[test]
fn a_rollback_takes_its_held_sends_with_it_and_raises_no_error() {
    let mut rig = limited(WhenFull::Block);
    rig.fill("q", &["a", "b"]);
    let (producer, transaction) = (rig.connect(), TransactionId::Local(1));
    rig.call(producer, Command::Begin(transaction.clone())).unwrap();
    let held = rig.ask(producer, send(0, Some(transaction.clone()), message(queue("q"), "c")));
    rig.call(producer, Command::Rollback(transaction)).unwrap();
    assert_eq!(rig.reply(held), Some(Ok(Reply::Done)));
    assert_eq!(texts(&rig.drain("q")), ["a", "b"]);
}

#[test]
fn a_send_that_waits_for_the_disk_is_confirmed_once_its_last_subscriber_has_gone() {
    let mut rig = Rig::new();
    let (subscriber, producer) = (rig.consume(from(topic("t"))), rig.connect());
    rig.core().set_pressure(false, true);
    let held = rig.ask(producer, send(0, None, fleeting(topic("t"), "m")));
    assert_eq!(rig.reply(held), None);
    rig.crash(subscriber.0);
    assert_eq!(rig.reply(held), Some(Ok(Reply::Done)));
}
