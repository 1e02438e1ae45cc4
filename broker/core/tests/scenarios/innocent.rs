//! A message is flagged whenever it may have been seen, but blamed only for failures of its own.

use std::time::Duration;

use ferrymq_core::admin::Deed;
use ferrymq_core::command::*;
use ferrymq_core::message::Value;

use crate::operator::DLQ;
use crate::rig::*;

/// Each message with its redeliveries and its failures.
fn records(deliveries: &[Got]) -> Vec<(&str, u32, u32)> {
    deliveries.iter().map(|got| (text(got), got.redeliveries, got.failures)).collect()
}

fn flagged(deliveries: &[Got]) -> Vec<&str> {
    deliveries.iter().filter(|got| got.redeliveries > 0).map(text).collect()
}

fn strict() -> Rig {
    Rig::with_policy(|rule| rule.max_deliveries = Some(1))
}

/// Asks the core to flush, and commits what it then proposes only if `commits`.
fn flush(rig: &mut Rig, commits: bool) {
    while !rig.core().flush() {
        while let Some(proposal) = rig.core().poll_proposal() {
            rig.in_flight.push_back(proposal);
        }
        if !commits {
            return;
        }
        assert!(rig.commit_one(), "a flush that is not done has something to commit");
    }
}

#[test]
fn neighbours_of_a_poison_message_keep_all_their_attempts() {
    for make in [message, fleeting] {
        let mut rig = Rig::with_policy(|rule| rule.max_deliveries = Some(3));
        rig.send_all(["poison", "next", "last"].map(|text| make(queue("q"), text)));
        for _ in 0..4 {
            let consumer = rig.consume(from(queue("q")));
            rig.crash(consumer.0);
        }
        assert_eq!(records(&rig.drain("q")), [("next", 1, 1), ("last", 1, 0)]);
    }
}

#[test]
fn a_flag_without_blame_brings_no_delay_and_outlasts_the_marks_and_the_master() {
    let mut rig = Rig::with_policy(|rule| rule.redelivery_delay = Some(Duration::from_secs(60)));
    rig.fill("q", &["returned", "untouched"]);
    let consumer = rig.consume(from(queue("q")));
    let got = rig.received(consumer);
    rig.stalled = true;
    rig.ask(consumer.0, settle(consumer, got[0].sequence, Outcome::Returned));
    assert_eq!(records(&rig.received(consumer)), [("returned", 1, 0)]);
    rig.resume();
    rig.close(consumer.0, Seen::None);
    rig.fail_over();
    let after = rig.drain("q");
    assert_eq!(records(&after), [("returned", 1, 0), ("untouched", 0, 0)]);
    assert_eq!(after[0].sequence, got[0].sequence);
}

#[test]
fn of_what_a_client_was_sent_the_oldest_is_blamed_and_the_unsent_is_untouched() {
    let mut rig = Rig::new();
    rig.fill("q", &["oldest", "sent", "unsent"]);
    let consumer = rig.consume(from(queue("q")));
    let got = rig.received(consumer);
    rig.close(consumer.0, Seen::AtMost(got[1].sequence));
    rig.fail_over();
    assert_eq!(records(&rig.drain("q")), [("oldest", 1, 1), ("sent", 1, 0), ("unsent", 0, 0)]);
}

#[test]
fn a_client_that_has_settled_all_it_was_sent_leaves_no_blame() {
    let mut rig = strict();
    rig.fill("q", &["sent", "unsent"]);
    let consumer = rig.consume(from(queue("q")));
    let got = rig.received(consumer);
    rig.ack(consumer, &got[0]);
    rig.close(consumer.0, Seen::AtMost(got[0].sequence));
    assert_eq!(records(&rig.drain("q")), [("unsent", 0, 0)]);
}

#[test]
fn a_connection_that_the_broker_loses_or_ends_blames_nothing() {
    let endings: [fn(&mut Rig, ConnectionId); 3] = [
        |rig, connection| rig.core().interrupt(connection),
        |rig, connection| drop(rig.perform(Deed::DropConnection(connection)).unwrap()),
        |rig, _| {
            rig.connect_as(|client| (client.id, client.resumed) = ("worker".into(), true));
        },
    ];
    for end in endings {
        let mut rig = strict();
        rig.fill("q", &["acknowledged", "reported", "buffered"]);
        let connection = rig.connect_as(|client| client.id = "worker".into());
        let consumer = rig.try_consume(connection, from(queue("q"))).unwrap();
        let got = rig.received(consumer);
        rig.call(connection, Command::Begin(TransactionId::Local(1))).unwrap();
        rig.settle(consumer, &got[0], Outcome::Consumed(Some(TransactionId::Local(1))));
        rig.settle(consumer, &got[1], Outcome::Seen);
        end(&mut rig, connection);
        rig.wait(10);
        rig.fail_over();
        assert_eq!(
            records(&rig.drain("q")),
            [("acknowledged", 1, 0), ("reported", 1, 0), ("buffered", 1, 0)]
        );
    }
}

#[test]
fn a_client_that_begins_afresh_under_its_old_name_has_crashed() {
    let mut rig = strict();
    rig.fill("q", &["poison", "next"]);
    let connection = rig.connect_as(|client| client.id = "worker".into());
    rig.try_consume(connection, from(queue("q"))).unwrap();
    rig.connect_as(|client| client.id = "worker".into());
    assert_eq!(texts(&rig.drain(DLQ)), ["poison"]);
}

#[test]
fn an_orderly_stop_flags_only_what_was_delivered() {
    let mut rig = Rig::new();
    rig.send_all((0..100).map(|n| tagged(queue("q"), &n.to_string(), "n", Value::Int(n))));
    let first = rig.consume(Subscription { prefetch: 3, ..from(queue("q")) });
    rig.consume(Subscription { selector: Some("n = 50 OR n = 90".into()), ..from(queue("q")) });
    let got = rig.received(first);
    rig.ack(first, &got[1]);
    flush(&mut rig, true);
    rig.fail_over();
    let after = rig.drain("q");
    assert_eq!((after.len(), flagged(&after)), (99, vec!["0", "2", "3", "50", "90"]));
}

#[test]
fn what_is_delivered_after_a_handover_was_given_up_is_flagged_wherever_the_master_dies() {
    for commits in 0..4 {
        let mut rig = Rig::new();
        rig.fill("q", &["a", "b", "c"]);
        let consumer = rig.consume(Subscription { prefetch: 1, ..from(queue("q")) });
        flush(&mut rig, false);
        rig.stalled = true;
        rig.ask(consumer.0, Command::SetPrefetch { consumer: consumer.1, prefetch: 2 });
        for _ in 0..commits {
            rig.commit_one();
            rig.run();
        }
        let delivered = rig.received(consumer);
        assert!(commits < 3 || texts(&delivered) == ["a", "b"], "dispatch goes on");
        rig.fail_over();
        assert!(flagged(&rig.drain("q")).starts_with(&texts(&delivered)), "after {commits} commits");
    }
}
