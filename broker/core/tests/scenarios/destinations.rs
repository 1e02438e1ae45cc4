//! The limit on destinations holds whatever makes the queue.

use ferrymq_core::command::*;
use ferrymq_core::message::{Message, Value};
use ferrymq_core::settings::{DeadLetterTarget, PolicyRule};
use ferrymq_core::{Refusal, Timestamp};

use crate::rig::*;

fn names(rig: &mut Rig) -> Vec<String> {
    let mut names =
        Vec::from_iter(rig.core().queues().unwrap().iter().map(|it| it.destination.name.to_string()));
    names.sort();
    names
}

fn delayed(to: &str) -> Message {
    tagged(queue(to), to, "AMQ_SCHEDULED_DELAY", Value::Long(100))
}

#[test]
fn a_composite_send_makes_all_its_queues_or_none() {
    let mut rig = Rig::with(|settings| settings.limits.destinations = 2);
    let client = rig.connect();
    assert!(matches!(rig.try_send(client, message(queue("a,b,c"), "1")), Err(Refusal::OverLimit(_))));
    assert!(names(&mut rig).is_empty());
    rig.try_send(client, message(queue("a,b,a"), "2")).unwrap();
    assert_eq!(names(&mut rig), ["a", "b"]);
}

#[test]
fn a_schedule_makes_its_queue_when_sent_and_waits_for_room_to_make_it_again() {
    let mut rig = Rig::with(|settings| settings.limits.destinations = 1);
    let client = rig.connect();
    rig.try_send(client, delayed("a")).unwrap();
    assert!(matches!(rig.try_send(client, delayed("b")), Err(Refusal::OverLimit(_))));
    rig.call(client, Command::DeleteDestination(queue("a"))).unwrap();
    rig.fill("b", &["1"]);
    rig.wait(1000);
    assert_eq!(names(&mut rig), ["b"]);
    rig.call(client, Command::DeleteDestination(queue("b"))).unwrap();
    rig.wait(100);
    assert_eq!(texts(&rig.drain("a")), ["a"]);
}

#[test]
fn a_commit_that_would_pass_the_limit_is_rolled_back() {
    let mut rig = Rig::with(|settings| settings.limits.destinations = 1);
    let (client, transaction) = (rig.connect(), TransactionId::Local(1));
    rig.call(client, Command::Begin(transaction.clone())).unwrap();
    rig.call(client, send(0, Some(transaction.clone()), message(queue("a"), "1"))).unwrap();
    rig.call(client, Command::DeleteDestination(queue("a"))).unwrap();
    rig.fill("b", &["2"]);
    let outcome = rig.call(client, Command::Commit { transaction, one_phase: true });
    assert!(matches!(outcome, Err(Refusal::RolledBack(_))), "{outcome:?}");
    assert_eq!(names(&mut rig), ["b"]);
}

#[test]
fn dead_letters_share_one_queue_when_there_is_no_room_for_their_own() {
    let mut rig = Rig::with(|settings| {
        let dead_letter = Some(DeadLetterTarget::Individual("DLQ.".to_owned()));
        settings.policies.push(PolicyRule { pattern: queue(">"), dead_letter, ..PolicyRule::default() });
        settings.limits.destinations = 4;
    });
    let expires = Some(Timestamp(rig.now.0 + 10));
    rig.send_all(["a", "b", "c"].map(|to| with(message(queue(to), to), |head| head.expires = expires)));
    rig.wait(1000);
    assert_eq!(names(&mut rig), ["ActiveMQ.DLQ", "DLQ.a", "a", "b", "c"]);
    assert_eq!(texts(&rig.drain("ActiveMQ.DLQ")), ["b", "c"]);
}
