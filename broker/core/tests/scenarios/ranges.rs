//! Acknowledgements of ranges: what they must count, and what follows when they do not match.

use std::time::Duration;

use bytes::Bytes;
use ferrymq_core::Refusal;
use ferrymq_core::command::*;

use crate::rig::*;

const LOCAL: TransactionId = TransactionId::Local(1);

fn xid(number: u8) -> Xid {
    Xid { format: 1, global: Bytes::copy_from_slice(&[number]), branch: Bytes::new() }
}

fn range(consumer: Consumer, first: &Got, last: &Got, count: u32, outcome: Outcome) -> Command {
    let span = Span::Range { first: Some(first.sequence), last: last.sequence, count: Some(count) };
    Command::Settle { consumer: consumer.1, span, outcome }
}

/// Acknowledges the deliveries as one range in a new branch, and prepares it.
fn prepare(rig: &mut Rig, consumer: Consumer, number: u8, got: &[Got]) -> Result<Reply, Refusal> {
    let branch = TransactionId::Xa(xid(number));
    rig.call(consumer.0, Command::Begin(branch.clone())).unwrap();
    let outcome = Outcome::Consumed(Some(branch));
    rig.call(consumer.0, range(consumer, &got[0], &got[got.len() - 1], got.len() as u32, outcome)).unwrap();
    rig.call(consumer.0, Command::Prepare(xid(number)))
}

fn commit(number: u8) -> Command {
    Command::Commit { transaction: TransactionId::Xa(xid(number)), one_phase: false }
}

/// A reconnected consumer that holds a, c and d. Also gives a, b and c as it had them before another consumer took b.
fn with_stale_batch(rig: &mut Rig) -> (Consumer, Vec<Got>) {
    rig.fill("q", &["a", "b", "c", "d"]);
    let other = rig.consume(Subscription { prefetch: 3, ..from(queue("q")) });
    let stale = rig.received(other);
    rig.ack(other, &stale[1]);
    rig.close(other.0, Seen::None);
    let connection = rig.connect_as(|client| client.resumed = true);
    let consumer = rig.try_consume(connection, from(queue("q"))).unwrap();
    assert_eq!(texts(&rig.received(consumer)), ["a", "c", "d"]);
    (consumer, stale)
}

fn was_evicted(rig: &Rig, connection: ConnectionId) -> bool {
    rig.events.iter().any(|(to, event)| *to == connection && matches!(event, Event::Evicted(_)))
}

#[test]
fn a_second_branch_counts_the_messages_of_the_prepared_first_but_does_not_take_them() {
    let mut rig = Rig::new();
    rig.fill("q", &["a", "b"]);
    let consumer = rig.consume(from(queue("q")));
    let got = rig.received(consumer);
    prepare(&mut rig, consumer, 1, &got[..1]).unwrap();
    prepare(&mut rig, consumer, 2, &got).unwrap();
    rig.call(consumer.0, commit(2)).unwrap();
    rig.call(consumer.0, Command::Rollback(TransactionId::Xa(xid(1)))).unwrap();
    rig.close(consumer.0, Seen::None);
    assert_eq!(texts(&rig.drain("q")), ["a"]);
}

#[test]
fn a_message_that_a_prepared_branch_has_cannot_be_processed_again_in_another() {
    for end in [2, 3] {
        let mut rig = Rig::new();
        rig.fill("q", &["a", "b", "c"]);
        let consumer = rig.consume(from(queue("q")));
        let got = rig.received(consumer);
        prepare(&mut rig, consumer, 1, &got[1..2]).unwrap();
        assert!(matches!(prepare(&mut rig, consumer, 2, &got[..end]), Err(Refusal::RolledBack(_))));
    }
}

#[test]
fn a_message_that_has_been_committed_no_longer_counts() {
    let mut rig = Rig::new();
    rig.fill("q", &["a", "b"]);
    let consumer = rig.consume(from(queue("q")));
    let got = rig.received(consumer);
    prepare(&mut rig, consumer, 1, &got[..1]).unwrap();
    rig.call(consumer.0, commit(1)).unwrap();
    assert!(matches!(prepare(&mut rig, consumer, 2, &got), Err(Refusal::RolledBack(_))));
}

fn fail_to_commit(rig: &mut Rig, consumer: Consumer, stale: &[Got]) {
    rig.call(consumer.0, Command::Begin(LOCAL)).unwrap();
    rig.ask(consumer.0, range(consumer, &stale[0], &stale[2], 3, Outcome::Consumed(Some(LOCAL))));
    let commit = rig.call(consumer.0, Command::Commit { transaction: LOCAL, one_phase: true });
    assert!(matches!(commit, Err(Refusal::RolledBack(_))));
    assert!(!was_evicted(rig, consumer.0));
}

#[test]
fn a_batch_that_lacks_a_message_fails_its_commit_and_giving_it_up_ends_the_connection() {
    let mut rig = Rig::new();
    let (consumer, stale) = with_stale_batch(&mut rig);
    fail_to_commit(&mut rig, consumer, &stale);
    let rejected = Outcome::Rejected(Rejection::default());
    rig.ask(consumer.0, range(consumer, &stale[0], &stale[2], 3, rejected));
    assert!(matches!(rig.events[..], [.., (_, Event::Reply { result: Ok(_), .. }), (_, Event::Evicted(_))]));
    assert_eq!(texts(&rig.drain("q")), ["a", "c", "d"]);
}

#[test]
fn a_client_that_never_gives_up_is_evicted_and_its_batch_rests_for_longer_than_it_tried() {
    let mut rig = Rig::new();
    let (consumer, stale) = with_stale_batch(&mut rig);
    for _ in 0..7 {
        fail_to_commit(&mut rig, consumer, &stale);
        rig.wait(1000);
    }
    rig.call(consumer.0, Command::Begin(LOCAL)).unwrap();
    rig.ask(consumer.0, range(consumer, &stale[0], &stale[2], 3, Outcome::Consumed(Some(LOCAL))));
    assert!(was_evicted(&rig, consumer.0));
    rig.wait(14_000);
    assert_eq!(texts(&rig.drain("q")), ["d"]);
    rig.wait(1000);
    assert_eq!(texts(&rig.drain("q")), ["a", "c"]);
}

#[test]
fn outside_a_transaction_what_a_mismatched_range_may_have_meant_is_delivered_again() {
    for outcome in [Outcome::Consumed(None), Outcome::Rejected(Rejection::default())] {
        for (first, last, again) in [(0, 2, &["a", "c"][..]), (0, 1, &["a"])] {
            let mut rig = Rig::new();
            let (consumer, stale) = with_stale_batch(&mut rig);
            let count = (last - first + 1) as u32;
            rig.ask(consumer.0, range(consumer, &stale[first], &stale[last], count, outcome.clone()));
            let got = rig.received(consumer);
            assert_eq!(texts(&got), again);
            assert!(got.iter().all(|got| got.redeliveries > 0));
        }
    }
}

#[test]
fn a_rollback_that_frees_the_window_brings_the_next_messages() {
    let mut rig = Rig::new();
    rig.fill("q", &["a", "b", "c", "d"]);
    let consumer = rig.consume(Subscription { prefetch: 2, ..from(queue("q")) });
    let got = rig.received(consumer);
    rig.call(consumer.0, Command::Begin(LOCAL)).unwrap();
    rig.settle(consumer, &got[1], Outcome::Consumed(Some(LOCAL)));
    assert_eq!(texts(&rig.received(consumer)), ["c"]);
    rig.call(consumer.0, Command::Rollback(LOCAL)).unwrap();
    assert_eq!(texts(&rig.received(consumer)), ["d"]);
}

#[test]
fn a_postponed_message_comes_back_later_and_no_failure_is_counted() {
    let mut rig = Rig::new();
    rig.fill("q", &["a"]);
    let consumer = rig.consume(from(queue("q")));
    let got = rig.received(consumer);
    rig.settle(consumer, &got[0], Outcome::Postponed(Duration::from_millis(200)));
    rig.wait(199);
    assert_eq!(rig.received(consumer), []);
    rig.wait(1);
    assert_eq!(counts(&rig.received(consumer)), [("a", 0)]);
}
