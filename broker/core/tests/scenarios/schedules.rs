//! Scheduled delivery.

use ferrymq_core::command::*;
use ferrymq_core::message::{Message, Value};
use ferrymq_core::settings::{Settings, WhenFull};

use crate::permissions::access;
use crate::rig::*;

fn repeating(text: &str, period: i64, repeat: i32) -> Message {
    let message = tagged(queue("q"), text, "AMQ_SCHEDULED_PERIOD", Value::Long(period));
    with(message, |head| head.properties.set("AMQ_SCHEDULED_REPEAT", Value::Int(repeat)))
}

fn command(action: &str) -> Message {
    let message =
        tagged(topic("ActiveMQ.Scheduler.Management"), action, "AMQ_SCHEDULER_ACTION", action.into());
    with(message, |head| head.reply_to = Some(queue("listed")))
}

#[test]
fn each_turn_fires_once_and_never_early_whenever_the_master_dies() {
    for turn_is_committed in [false, true] {
        let mut rig = Rig::new();
        rig.send_all([repeating("tick", 1000, 1)]);
        rig.wait(999);
        assert_eq!(rig.drain("q"), []);
        rig.stalled = !turn_is_committed;
        rig.wait(1);
        rig.fail_over();
        let first = rig.drain("q");
        rig.wait(60_000);
        let second = rig.drain("q");
        assert_eq!((first.len(), second.len(), rig.stored_bodies()), (1, 1, 0));
        assert_ne!(first[0].message.head.id, second[0].message.head.id);
    }
}

#[test]
fn a_dead_repeat_keeps_its_own_id() {
    let mut rig = Rig::new();
    let consumer = rig.consume(from(queue("q")));
    rig.send_all([repeating("tick", 10, 1)]);
    rig.wait(10);
    let got = rig.received(consumer).remove(0);
    rig.settle(consumer, &got, Outcome::Rejected(Rejection::default()));
    rig.fail_over();
    let dead = rig.drain("ActiveMQ.DLQ").remove(0).message.head;
    assert_eq!((dead.id, dead.properties.get("AMQ_SCHEDULED_PERIOD")), (got.message.head.id, None));
}

#[test]
fn schedules_can_be_listed_and_cancelled() {
    let mut rig = Rig::new();
    rig.send_all([repeating("a", 1000, -1), repeating("b", 1000, -1), command("BROWSE")]);
    rig.wait(10);
    let listed = rig.drain("listed");
    assert_eq!(texts(&listed), ["a", "b"]);
    let job = listed[0].message.head.properties.get("scheduledJobId").unwrap().clone();
    rig.send_all([with(command("REMOVE"), |head| head.properties.set("scheduledJobId", job))]);
    rig.wait(1000);
    rig.send_all([command("REMOVEALL")]);
    rig.wait(5000);
    assert_eq!(texts(&rig.drain("q")), ["b"]);
    assert_eq!(rig.stored_bodies(), 0);
}

#[test]
fn a_schedule_waits_while_the_index_is_full() {
    let mut rig = Rig::with(|settings| settings.limits.index_bytes = 5 * 64);
    rig.send_all([repeating("1", 10, -1)]);
    rig.wait(1000);
    let ready = rig.stats("q").map_or(0, |stats| stats.ready);
    assert_eq!(ready, 5);
}

#[test]
fn cancelling_schedules_frees_producers_that_wait_for_the_index() {
    let mut rig = Rig::with(|settings| settings.limits.index_bytes = 2 * 64);
    rig.send_all(
        ["1", "2"].map(|text| tagged(queue("q"), text, "AMQ_SCHEDULED_DELAY", Value::Long(1_000_000))),
    );
    let producer = rig.connect();
    let held = rig.ask(producer, send(0, None, message(queue("q"), "3")));
    rig.send_all([tagged(
        topic("ActiveMQ.Scheduler.Management"),
        "4",
        "AMQ_SCHEDULER_ACTION",
        "REMOVEALL".into(),
    )]);
    rig.wait(1000);
    assert_eq!(rig.reply(held), Some(Ok(Reply::Done)));
}

#[test]
fn an_endless_schedule_comes_to_a_stop_on_a_full_disk() {
    let mut rig = Rig::with(|_| {});
    rig.send_all([repeating("1", 1, -1)]);
    rig.core().set_pressure(true, false);
    rig.wait(2000);
    let ready = rig.stats("q").unwrap().ready;
    rig.wait(2000);
    assert!(ready > 0 && rig.stats("q").unwrap().ready == ready);
}

#[test]
fn turns_wait_for_a_full_queue_in_their_order_and_can_be_cancelled_there() {
    for when_full in [WhenFull::Block, WhenFull::Refuse] {
        let mut rig =
            Rig::with_policy(|rule| (rule.max_messages, rule.when_full) = (Some(2), Some(when_full)));
        let delayed = |text, millis| tagged(queue("q"), text, "AMQ_SCHEDULED_DELAY", Value::Long(millis));
        rig.send_all([repeating("tick", 10, -1), delayed("a", 100), delayed("b", 200)]);
        for expected in [["tick", "tick"], ["tick", "a"], ["b", "tick"]] {
            rig.wait(1000);
            assert_eq!(texts(&rig.drain("q")), expected);
        }
        rig.send_all([command("REMOVEALL")]);
        rig.wait(1000);
        assert_eq!((rig.drain("q").len(), rig.stored_bodies()), (0, 0));
    }
}

#[test]
fn a_schedule_repeats_only_while_its_user_may_send_it() {
    let (may, other) = (("u", "rwa", "queue://>"), ("other", "r", "queue://>"));
    let mut rig = Rig::granting(&[may, other]);
    let user = rig.log_in("u");
    rig.try_send(user, repeating("tick", 100, -1)).unwrap();
    rig.close(user, Seen::None);
    let turns_with = |grants: &[_]| {
        rig.reconfigure(Settings { access: access(grants), ..Settings::new("test") });
        rig.fail_over();
        let before = rig.stats("q").unwrap().ready;
        rig.wait(1000);
        rig.stats("q").unwrap().ready - before
    };
    let turns = [&[may, other][..], &[("u", "r", "queue://>"), other], &[other], &[may]].map(turns_with);
    assert_eq!(turns, [10, 0, 0, 10]);
}

#[test]
fn listing_a_message_for_an_exchange_does_not_deliver_it() {
    let mut rig = Rig::new();
    rig.bound_queue("q", "amq.direct", "key");
    let delay = |head: &mut ferrymq_core::message::Head| {
        head.properties.set("AMQ_SCHEDULED_DELAY", Value::Long(9000))
    };
    rig.send_all([with(crate::exchanges::routed("amq.direct", "key", "later"), delay), command("BROWSE")]);
    rig.wait(10);
    assert_eq!((rig.drain("q").len(), rig.drain("listed").len()), (0, 1));
}

#[test]
fn a_delivered_message_that_is_sent_again_with_a_new_delay_is_delayed_again() {
    let mut rig = Rig::new();
    let mut next = message(queue("q"), "retry");
    for round in 0..2 {
        next.head.id.sequence += 1;
        next.head.properties.set("AMQ_SCHEDULED_DELAY", Value::Long(1000));
        rig.send_all([next]);
        rig.wait(900);
        assert!(rig.drain("q").is_empty(), "round {round} is early");
        rig.wait(100);
        next = rig.drain("q").remove(0).message;
        assert!(next.head.properties.get("scheduledJobId").is_some());
    }
}

#[test]
fn a_delayed_message_does_not_come_back_to_a_sender_that_asked_for_none_of_its_own() {
    let mut rig = Rig::new();
    let [own, other] = [(); 2].map(|()| rig.consume(Subscription { no_local: true, ..from(topic("t")) }));
    rig.call(own.0, send(0, None, tagged(topic("t"), "m", "AMQ_SCHEDULED_DELAY", Value::Long(10)))).unwrap();
    rig.wait(10);
    assert_eq!([own, other].map(|consumer| rig.received(consumer).len()), [0, 1]);
}
