//! A message for an exchange: queues that refuse it, and when its time to live starts.

use std::time::Duration;

use ferrymq_core::Refusal;
use ferrymq_core::command::*;
use ferrymq_core::message::{Message, Value};
use ferrymq_core::topology::{Overflow, QueueOptions};

use crate::exchanges::{binding, durable, routed};
use crate::rig::*;

const TRANSACTION: TransactionId = TransactionId::Local(1);
const COMMIT: Command = Command::Commit { transaction: TRANSACTION, one_phase: true };
const TTL: Duration = Duration::from_millis(500);

/// The fan-out exchange leads to the queue `open`, and to two that are full and reject publishes.
fn with_full_queues(overflow: Overflow) -> Rig {
    let mut rig = Rig::new();
    rig.declare("dead", durable());
    rig.bound_queue("open", "amq.fanout", "");
    for name in ["full", "also full"] {
        let dead_letter_exchange = Some(String::new());
        let dead_letter_routing_key = Some("dead".to_owned());
        let options = QueueOptions { dead_letter_exchange, dead_letter_routing_key, ..durable() };
        rig.declare(name, QueueOptions { max_length: Some(1), overflow, ..options });
        rig.bind(binding("amq.fanout", name, ""));
        rig.fill(name, &[name]);
    }
    rig
}

fn is_full(result: Option<Result<Reply, Refusal>>) -> bool {
    matches!(result, Some(Err(Refusal::Full { .. })))
}

#[test]
fn rejecting_queues_keep_a_message_from_no_other_and_each_dead_letters_it() {
    let mut rig = with_full_queues(Overflow::RejectPublishDlx);
    let publisher = rig.connect();
    rig.stalled = true;
    let request = rig.ask(publisher, send(0, None, routed("amq.fanout", "", "news")));
    assert_eq!(rig.reply(request), None);
    rig.resume();
    assert!(is_full(rig.reply(request)));
    rig.fail_over();
    assert_eq!(texts(&rig.drain("open")), ["news"]);
    assert_eq!(texts(&rig.drain("full")), ["full"]);
    assert_eq!(texts(&rig.drain("dead")), ["news", "news"]);
}

#[test]
fn a_resend_with_a_key_goes_only_to_the_queues_that_lack_it() {
    let mut rig = with_full_queues(Overflow::RejectPublish);
    let keyed =
        with(routed("amq.fanout", "", "news"), |head| head.properties.set("x-deduplication-id", "k".into()));
    for name in ["full", "also full"] {
        assert!(is_full(Some(rig.publish(keyed.clone()))));
        rig.fail_over();
        assert_eq!(texts(&rig.drain(name)), [name]);
    }
    rig.publish(keyed.clone()).unwrap();
    rig.publish(keyed).unwrap();
    for name in ["open", "full", "also full"] {
        assert_eq!(texts(&rig.drain(name)), ["news"], "{name}");
    }
}

#[test]
fn in_a_transaction_one_rejecting_queue_fails_it_all() {
    let mut rig = with_full_queues(Overflow::RejectPublish);
    let publisher = rig.connect();
    rig.ask(publisher, Command::Begin(TRANSACTION));
    assert!(is_full(Some(rig.call(publisher, send(0, Some(TRANSACTION), routed("amq.fanout", "", "news"))))));
    assert!(matches!(rig.call(publisher, COMMIT), Err(Refusal::RolledBack(_))));
    assert!(rig.drain("open").is_empty());
}

/// As the gateway makes it.
fn short_lived(rig: &Rig) -> Message {
    with(routed("", "q", "short-lived"), |head| {
        head.expires = Some(rig.now + TTL);
        head.route.as_mut().unwrap().ttl = Some(TTL);
    })
}

#[test]
fn a_time_to_live_runs_from_the_commit_the_end_of_a_hold_or_the_schedules_turn() {
    let mut rig = Rig::new();
    rig.declare("q", durable());
    let publisher = rig.connect();
    let assert_lives_from_now = |rig: &mut Rig| {
        let expires = rig.now + TTL;
        rig.wait(400);
        assert_eq!(
            Vec::from_iter(rig.drain("q").iter().map(|got| got.message.head.expires)),
            [Some(expires)]
        );
    };

    rig.ask(publisher, Command::Begin(TRANSACTION));
    rig.ask(publisher, send(0, Some(TRANSACTION), short_lived(&rig)));
    rig.wait(2000);
    rig.call(publisher, COMMIT).unwrap();
    assert_lives_from_now(&mut rig);

    rig.core().set_pressure(true, true);
    rig.ask(publisher, send(0, None, short_lived(&rig)));
    rig.wait(2000);
    rig.core().set_pressure(false, false);
    rig.run();
    assert_lives_from_now(&mut rig);

    let delayed =
        with(short_lived(&rig), |head| head.properties.set("AMQ_SCHEDULED_DELAY", Value::Long(2000)));
    rig.publish(delayed).unwrap();
    rig.wait(2000);
    assert_lives_from_now(&mut rig);
}
