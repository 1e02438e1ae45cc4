//! What the broker writes of its own accord while the disk is full: little, and enough to keep consumers draining.

use ferrymq_core::command::*;
use ferrymq_core::message::{Message, Value};
use ferrymq_core::session::{Greeting, SessionCommand};
use ferrymq_core::topology::QueueOptions;
use ferrymq_core::{Request, Timestamp};

use crate::exchanges::durable;
use crate::rig::*;
use crate::sessions::{filter, lasting, retained};

const DEAD: &str = "ActiveMQ.DLQ";
/// Several times what the broker may write ahead of consumers.
const MANY: usize = 6000;

fn numbered(to: &str) -> impl Iterator<Item = Message> {
    (0..MANY).map(move |number| message(queue(to), &number.to_string()))
}

fn ready(rig: &mut Rig, name: &str) -> usize {
    rig.stats(name).map_or(0, |stats| stats.ready as usize)
}

/// Consumes the queue while time passes, and expects each number once and in order.
fn assert_drains_whole(rig: &mut Rig, name: &str) {
    let consumer = rig.consume(Subscription { prefetch: 1000, ..from(queue(name)) });
    let mut all = Vec::new();
    for _ in 0..100 {
        let got = rig.received(consumer);
        for one in &got {
            let command = settle(consumer, one.sequence, Outcome::Consumed(None));
            rig.core().handle(consumer.0, Request::default(), command);
        }
        all.extend(got.iter().map(|one| text(one).parse::<usize>().unwrap()));
        rig.wait(20);
    }
    assert!(all.iter().copied().eq(0..MANY), "{} of {MANY} came, or out of order", all.len());
}

fn fill_with_expiring(rig: &mut Rig) {
    let expires = Some(Timestamp(rig.now.0 + 100));
    rig.send_all(numbered("q").map(|message| with(message, |head| head.expires = expires)));
    rig.fill("q", &["alive"]);
    rig.core().set_pressure(true, false);
    rig.wait(1000);
}

#[test]
fn expired_messages_wait_undelivered_and_follow_the_consumer_of_their_dead_letters() {
    let mut rig = Rig::new();
    fill_with_expiring(&mut rig);
    assert!((1..MANY / 3).contains(&ready(&mut rig, DEAD)));
    assert_eq!(texts(&rig.drain("q")), ["alive"]);
    assert_drains_whole(&mut rig, DEAD);
    assert_eq!(rig.stored_bodies(), 0);
}

#[test]
fn expired_messages_move_on_when_the_disk_has_room_or_another_master_has() {
    for fails_over in [false, true] {
        let mut rig = Rig::new();
        fill_with_expiring(&mut rig);
        if fails_over {
            rig.fail_over()
        } else {
            rig.core().set_pressure(false, false)
        }
        rig.wait(1000);
        assert_eq!([ready(&mut rig, "q"), ready(&mut rig, DEAD)], [1, MANY]);
    }
}

#[test]
fn a_dead_letter_exchange_is_held_to_the_same() {
    let mut rig = Rig::new();
    let key = Some("dead".to_owned());
    let dying =
        QueueOptions { dead_letter_exchange: Some(String::new()), dead_letter_routing_key: key, ..durable() };
    rig.declare("dead", durable());
    rig.declare("q", dying);
    fill_with_expiring(&mut rig);
    assert!((1..MANY / 3).contains(&ready(&mut rig, "dead")));
    assert_drains_whole(&mut rig, "dead");
}

#[test]
fn expired_messages_that_are_dropped_wait_for_nothing() {
    let mut rig = Rig::with_policy(|rule| rule.process_expired = Some(false));
    fill_with_expiring(&mut rig);
    assert_eq!([ready(&mut rig, "q"), ready(&mut rig, DEAD)], [1, 0]);
}

#[test]
fn a_rejection_that_must_wait_is_confirmed_only_once_it_has_moved() {
    let mut rig = Rig::new();
    rig.send_all(numbered("q"));
    rig.core().set_pressure(true, false);
    let consumer = rig.consume(Subscription { prefetch: u32::MAX, ..from(queue("q")) });
    let (got, rejected) = (rig.received(consumer), || Outcome::Rejected(Rejection::default()));
    rig.settle(consumer, &got[0], rejected());
    for one in &got[1..MANY - 1] {
        rig.core().handle(consumer.0, Request::default(), settle(consumer, one.sequence, rejected()));
    }
    let last = rig.ask(consumer.0, settle(consumer, got[MANY - 1].sequence, rejected()));
    rig.wait(1000);
    assert!(ready(&mut rig, DEAD) < MANY * 2 / 3);
    assert_eq!(rig.reply(last), None);
    assert_drains_whole(&mut rig, DEAD);
    assert_eq!(rig.reply(last), Some(Ok(Reply::Done)));
    assert_eq!(rig.received(consumer), []);
}

#[test]
fn due_schedules_follow_their_consumer_and_hold_up_no_other() {
    let mut rig = Rig::new();
    let delayed = |message, millis| {
        with(message, |head| head.properties.set("AMQ_SCHEDULED_DELAY", Value::Long(millis)))
    };
    rig.send_all(numbered("q").map(|message| delayed(message, 100)));
    rig.send_all([delayed(message(queue("other"), "later"), 200)]);
    rig.core().set_pressure(true, false);
    rig.wait(1000);
    assert!((1..MANY / 3).contains(&ready(&mut rig, "q")));
    assert_eq!(texts(&rig.drain("other")), ["later"]);
    assert_drains_whole(&mut rig, "q");
    assert_eq!(rig.stored_bodies(), 0);
}

#[test]
fn subscribing_again_and_again_does_not_copy_retained_messages_without_end() {
    let mut rig = Rig::new();
    rig.send_all((0..2000).map(|number| retained(&format!("t.{number}"), &number.to_string())));
    rig.core().set_pressure(true, false);
    let refusals = (0..8).filter(|number| {
        let (session, ..) = rig.attach(&format!("client {number}"), lasting());
        let subscribe = SessionCommand::Subscribe(filter("t.>").into(), Greeting::Always);
        rig.call(session.0, Command::Session(subscribe)).is_err()
    });
    assert!((1..8).contains(&refusals.count()));
}
