//! Expiry, rejection and the limit on deliveries.

use std::time::Duration;

use ferrymq_core::Timestamp;
use ferrymq_core::command::*;
use ferrymq_core::message::Value;
use ferrymq_core::settings::DeadLetterTarget;

use crate::rig::*;

const DLQ: &str = "ActiveMQ.DLQ";

fn reject_next(rig: &mut Rig, name: &str) {
    let consumer = rig.consume(Subscription { prefetch: 1, ..from(queue(name)) });
    let got = rig.received(consumer).remove(0);
    rig.settle(
        consumer,
        &got,
        Outcome::Rejected(Rejection { cause: "bad".into(), deliveries: Some(7), repeat: true }),
    );
    rig.close(consumer.0, Seen::None);
}

#[test]
fn a_dead_letter_keeps_its_identity_and_says_why_without_a_second_body() {
    let mut rig =
        Rig::with_policy(|rule| rule.dead_letter = Some(DeadLetterTarget::Individual("DLQ.".into())));
    rig.send_all([ferrymq_core::message::Message {
        body: vec![0; 100_000].into(),
        ..message(queue("q"), "a")
    }]);
    rig.batches.clear();
    reject_next(&mut rig, "q");
    assert!(rig.batches.iter().sum::<usize>() < 1000);
    assert_eq!(rig.stats("q").unwrap().counters.repeats_dead_lettered, 1);
    rig.fail_over();
    let dead = rig.drain("DLQ.q").remove(0);
    let head = &dead.message.head;
    assert_eq!((head.id.producer.as_str(), dead.message.body.len(), dead.redeliveries), ("a", 100_000, 0));
    assert_eq!((&head.destination, &head.original_destination), (&queue("DLQ.q"), &Some(queue("q"))));
    assert_eq!(head.properties.get("dlqDeliveryFailureCause"), Some(&"bad".into()));
    assert_eq!(head.properties.get("originalDeliveryCount"), Some(&Value::Int(7)));
    assert_eq!((rig.drain("q").len(), rig.stored_bodies()), (0, 0));
}

#[test]
fn a_rejected_dead_letter_stays_where_it_is() {
    let mut rig = Rig::new();
    rig.fill("q", &["a"]);
    reject_next(&mut rig, "q");
    reject_next(&mut rig, DLQ);
    assert_eq!(rig.drain(DLQ), []);
    rig.wait(5000);
    assert_eq!(counts(&rig.drain(DLQ)), [("a", 1)]);
}

#[test]
fn a_non_persistent_message_is_dead_lettered_only_by_policy_and_then_durably() {
    for wanted in [false, true] {
        let mut rig = Rig::with_policy(|rule| rule.process_non_persistent = Some(wanted));
        rig.send_all([fleeting(queue("q"), "a")]);
        reject_next(&mut rig, "q");
        assert!(rig.scratch.is_empty());
        rig.fail_over();
        assert_eq!(rig.drain(DLQ).len(), usize::from(wanted));
    }
}

#[test]
fn messages_expire_with_no_consumer_wherever_they_lie() {
    let mut rig = Rig::new();
    let now = rig.now;
    let living = |n: u64, millis| {
        with(message(queue("q"), &n.to_string()), |head| head.expires = Some(Timestamp(now.0 + millis)))
    };
    rig.send_all((0..3000).map(|n| living(n, if n % 2 == 0 { 60_000 } else { 1000 })));
    rig.fail_over();
    rig.wait(999);
    assert_eq!(rig.stats("q").unwrap().ready, 3000);
    rig.wait(300);
    assert_eq!(rig.stats("q").unwrap().ready, 1500);
    rig.wait(120_000);
    let dead = rig.drain(DLQ);
    assert_eq!((dead.len(), dead[0].message.head.expires), (3000, None));
    assert_eq!(
        dead[0].message.head.properties.get("originalExpiration"),
        Some(&Value::Long(now.0 as i64 + 1000))
    );
}

#[test]
fn a_message_that_expires_while_prefetched_dies_when_it_comes_back() {
    let mut rig = Rig::new();
    let expires = Some(Timestamp(rig.now.0 + 10));
    rig.send_all([with(message(queue("q"), "a"), |head| head.expires = expires)]);
    let consumer = rig.consume(from(queue("q")));
    rig.wait(1000);
    assert_eq!(rig.drain(DLQ), []);
    rig.close(consumer.0, Seen::None);
    rig.wait(200);
    assert_eq!(texts(&rig.drain(DLQ)), ["a"]);
}

#[test]
fn a_message_that_crashes_its_consumer_dies_and_those_behind_it_live() {
    let mut rig = Rig::with_policy(|rule| rule.max_deliveries = Some(3));
    rig.fill("q", &["culprit", "bystander"]);
    for _ in 0..3 {
        assert_eq!(rig.drain(DLQ), []);
        let consumer = rig.consume(from(queue("q")));
        rig.crash(consumer.0);
        rig.wait(10);
        rig.fail_over();
    }
    assert_eq!(texts(&rig.drain(DLQ)), ["culprit"]);
    assert_eq!(counts(&rig.drain("q")), [("bystander", 1)]);
}

#[test]
fn redelivery_backs_off_up_to_its_limit() {
    let mut rig = Rig::with_policy(|rule| {
        (rule.redelivery_delay, rule.redelivery_backoff) = (Some(Duration::from_millis(100)), Some(2.0));
        rule.max_redelivery_delay = Some(Duration::from_millis(300));
    });
    rig.fill("q", &["a"]);
    let mut consumer = rig.consume(from(queue("q")));
    for delay in [100, 200, 300, 300] {
        rig.crash(consumer.0);
        consumer = rig.consume(from(queue("q")));
        rig.wait(delay - 1);
        assert_eq!(rig.received(consumer), []);
        rig.wait(1);
        assert_eq!(texts(&rig.received(consumer)), ["a"]);
    }
}

#[test]
fn a_dead_letter_queue_with_a_long_name_can_be_read() {
    let mut rig =
        Rig::with_policy(|rule| rule.dead_letter = Some(DeadLetterTarget::Individual("DLQ.".into())));
    let name = "q".repeat(1024);
    rig.fill(&name, &["1"]);
    let consumer = rig.consume(from(queue(&name)));
    let got = rig.received(consumer);
    rig.settle(consumer, &got[0], Outcome::Rejected(Rejection::default()));
    let dead = rig.core().queues().unwrap().remove(0).destination;
    assert!(dead.parts().is_ok());
}
