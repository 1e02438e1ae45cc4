//! What a new master owes to the clients of the old one.

use ferrymq_core::Refusal;
use ferrymq_core::command::*;
use ferrymq_core::{Destination, DestinationKind};

use crate::rig::*;

#[test]
fn a_resend_is_stored_once_even_after_the_original_has_been_consumed() {
    let mut rig = Rig::new();
    rig.fill("q", &["a", "a"]);
    assert_eq!(texts(&rig.drain("q")), ["a"]);
    rig.fail_over();
    rig.fill("q", &["a", "b"]);
    assert_eq!(texts(&rig.drain("q")), ["b"]);
}

#[test]
fn a_resend_is_confirmed_only_with_its_original_and_is_stored_if_that_was_lost() {
    let mut rig = Rig::new();
    let producer = rig.connect();
    rig.stalled = true;
    rig.ask(producer, send(0, None, message(queue("q"), "a")));
    let resend = rig.ask(producer, send(1, None, message(queue("q"), "a")));
    assert_eq!(rig.reply(resend), None);
    rig.fail_over();
    rig.fill("q", &["a"]);
    assert_eq!(texts(&rig.drain("q")), ["a"]);
}

#[test]
fn the_audit_forgets_the_producers_that_have_been_silent_longest() {
    let mut rig = Rig::with(|settings| settings.limits.audit_ranges = 16);
    (0..40).for_each(|n| rig.fill("q", &[&n.to_string()]));
    rig.drain("q");
    rig.fail_over();
    rig.fill("q", &["39", "24", "0"]);
    assert_eq!(texts(&rig.drain("q")), ["0"]);
}

#[test]
fn what_may_have_been_delivered_is_flagged_once_and_the_far_backlog_is_not() {
    let mut rig = Rig::new();
    rig.send_all((0..200).map(|n| message(queue("q"), &n.to_string())));
    for _ in 0..3 {
        rig.consume(Subscription { prefetch: 5, ..from(queue("q")) });
        rig.fail_over();
    }
    let flags: Vec<_> = rig.drain("q").iter().map(|got| got.redeliveries).collect();
    assert_eq!((&flags[..5], &flags[100..]), (&[1; 5][..], &[0; 100][..]));
}

#[test]
fn dispatch_waits_for_its_mark() {
    let mut rig = Rig::new();
    rig.fill("q", &["a"]);
    let consumer = rig.consume(Subscription { prefetch: 0, ..from(queue("q")) });
    rig.stalled = true;
    rig.ask(consumer.0, Command::Pull { consumer: consumer.1, wait: Some(std::time::Duration::ZERO) });
    rig.wait(10);
    assert_eq!(rig.received(consumer), []);
    assert!(!rig.was_told(consumer.0, &Event::Nothing(consumer.1)));
    rig.resume();
    assert_eq!(texts(&rig.received(consumer)), ["a"]);
}

#[test]
fn an_orderly_close_leaves_exact_counts() {
    let mut rig = Rig::new();
    rig.fill("q", &["acked", "seen", "prefetched"]);
    let consumer = rig.consume(from(queue("q")));
    let got = rig.received(consumer);
    rig.post(consumer.0, settle(consumer, got[0].sequence, Outcome::Consumed(None)));
    rig.close(consumer.0, Seen::Through(got[1].sequence));
    rig.fail_over();
    let after = rig.drain("q");
    assert_eq!(counts(&after), [("seen", 1), ("prefetched", 0)]);
    assert_eq!(after[0].sequence, got[1].sequence);
}

#[test]
fn after_a_restore_everything_is_flagged() {
    let mut rig = Rig::new();
    rig.fill("q", &["old"]);
    rig.broker_id = "restored".into();
    rig.fail_over();
    rig.fill("q", &["new"]);
    assert_eq!(counts(&rig.drain("q")), [("old", 1), ("new", 0)]);
}

#[test]
fn non_persistent_messages_end_with_the_epoch() {
    let mut rig = Rig::new();
    rig.send_all([fleeting(queue("q"), "a"), message(queue("q"), "b")]);
    rig.fail_over();
    assert_eq!(texts(&rig.drain("q")), ["b"]);
}

#[test]
fn a_returning_client_evicts_its_old_connection_and_nobody_else_gets_its_client_id() {
    let mut rig = Rig::new();
    let client =
        |id: &str| Client { id: id.to_owned(), client_id: Some("app".to_owned()), ..Client::default() };
    let old = rig.connect_as(|new| *new = client("first"));
    let stranger = rig.call(ConnectionId(900), Command::Open(client("second")));
    assert!(matches!(stranger, Err(Refusal::ClientIdInUse { .. })));
    rig.connect_as(|new| *new = client("first"));
    assert!(rig.events.iter().any(|(to, event)| *to == old && matches!(event, Event::Evicted(_))));
}

#[test]
fn a_reply_that_beats_the_owner_of_a_temporary_queue_to_the_new_master_waits_for_it() {
    let mut rig = Rig::new();
    let replies = Destination::new(DestinationKind::TemporaryQueue, "ID:owner:1");
    let (fresh, replier) = (rig.connect(), rig.connect_as(|client| client.resumed = true));
    assert!(rig.call(fresh, send(0, None, message(replies.clone(), "stray"))).is_err());
    rig.call(replier, send(0, None, message(replies.clone(), "pong"))).unwrap();
    let owner = rig.connect_as(|client| client.reconnects = true);
    rig.call(owner, Command::CreateDestination(replies.clone())).unwrap();
    assert!(rig.try_consume(fresh, from(replies.clone())).is_err());
    assert!(rig.call(fresh, Command::DeleteDestination(replies.clone())).is_err());
    let consumer = rig.try_consume(owner, from(replies.clone())).unwrap();
    assert_eq!(texts(&rig.received(consumer)), ["pong"]);

    rig.crash(owner);
    rig.wait(29_000);
    rig.call(fresh, send(0, None, message(replies.clone(), "in time"))).unwrap();
    rig.wait(1_000);
    assert!(rig.call(replier, send(0, None, message(replies, "too late"))).is_err());
    assert!(rig.scratch.is_empty());
}

#[test]
fn a_deduplication_key_counts_for_one_destination_whoever_sends_it() {
    let mut rig = Rig::new();
    let keyed = |to, text| tagged(queue(to), text, "x-deduplication-id", "order-17".into());
    rig.send_all([keyed("q", "first")]);
    rig.fail_over();
    rig.send_all([keyed("q", "again"), keyed("other", "elsewhere")]);
    assert_eq!(texts(&[rig.drain("q"), rig.drain("other")].concat()), ["first", "elsewhere"]);
}
