//! Browsing, deleting, moving and importing messages.

use std::time::Duration;

use ferrymq_core::admin::*;
use ferrymq_core::command::*;
use ferrymq_core::message::{Envelope, Extras, Message, Value};
use ferrymq_core::settings::WhenFull;
use ferrymq_core::{Destination, DestinationKind};

use crate::operator::*;
use crate::rig::*;

fn large(to: &str, text: &str) -> Message {
    Message { body: vec![7; 700_000].into(), ..message(queue(to), text) }
}

#[test]
fn a_walk_goes_in_the_order_of_delivery_and_leaves_out_what_comes_later() {
    let mut rig = Rig::with_policy(|rule| rule.prioritized = Some(true));
    let urgent = |text| with(message(queue("q"), text), |head| head.priority = 9);
    rig.send_all([message(queue("q"), "a"), fleeting(queue("q"), "b"), urgent("c")]);
    assert_eq!(rig.browse(&named("q")), ["c", "a", "b"]);
    let mut walk = rig.index().walk(&named("q")).unwrap();
    let first = rig.index().list(&mut walk, 1)[0].place;
    rig.send_all([urgent("d"), message(queue("q"), "e")]);
    assert_eq!([(); 2].map(|()| rig.index().list(&mut walk, 10).len()), [2, 0]);

    rig.fail_over();
    let mut only =
        rig.index().walk(&named("q")).unwrap().only(&[first.to_string().parse().unwrap()]).unwrap();
    let listed = rig.index().list(&mut only, 10);
    assert_eq!(Vec::from_iter(listed.iter().map(|one| rig.read(&one.locator).unwrap().body)), ["c"]);
    assert!(rig.index().walk(&Scope::Schedules).unwrap().after(first).is_err());
}

#[test]
fn a_filter_takes_any_property_as_text() {
    let mut rig = Rig::new();
    let values = [("a", Value::Int(7)), ("b", "7".into()), ("c", Value::Int(70))];
    rig.send_all(values.map(|(text, value)| tagged(queue("q"), text, "x-order", value)));
    let filter = Filter { property: Some(("x-order".into(), "7".into())), ..Filter::default() };
    assert_eq!(rig.sweep(&Sweep { filter, ..Sweep::new(named("q"), Treatment::Delete) }).count, 2);
    assert_eq!(texts(&rig.drain("q")), ["c"]);
}

#[test]
fn a_purge_leaves_what_is_in_flight_and_frees_the_rest() {
    let mut rig = Rig::new();
    rig.send_all([message(queue("q"), "held"), message(queue("q"), "a"), fleeting(queue("q"), "b")]);
    let consumer = rig.consume(Subscription { prefetch: 1, ..from(queue("q")) });
    let purge = rig.sweep(&Sweep::new(named("q"), Treatment::Delete));
    assert_eq!(
        (tally(&purge), &*purge.action, &*purge.note),
        ((State::Done, 2, 1), "purge", "it is in flight")
    );
    let held = rig.received(consumer).remove(0);
    rig.ack(consumer, &held);
    assert_eq!((rig.received(consumer).len(), rig.stored_bodies(), rig.scratch.len()), (0, 0, 0));
}

#[test]
fn a_message_that_is_taken_between_reading_and_moving_is_not_moved_too() {
    let mut rig = Rig::new();
    rig.fill("q", &["consumed", "held", "free"]);
    let parcels = rig.pack(&moving("q", "r"));
    let consumer = rig.consume(Subscription { prefetch: 1, ..from(queue("q")) });
    let first = rig.received(consumer).remove(0);
    rig.ack(consumer, &first);
    let action = rig.begin(Label::new("move", "q"));
    assert_eq!(tally(&rig.order(Order::Treat { action, parcels })), (State::Running, 1, 1));
    assert_eq!(texts(&rig.drain("r")), ["free"]);
}

#[test]
fn a_move_changes_nothing_in_a_message_and_writes_no_body_again() {
    let mut rig = Rig::new();
    let amqp = with(large("q", "a"), |head| head.extras = Some(Extras::Amqp091("\0\u{1}".into())));
    let sent = [amqp, fleeting(queue("q"), "b")];
    rig.send_all(sent.clone());
    let consumer = rig.consume(Subscription { prefetch: 1, ..from(queue("q")) });
    rig.crash(consumer.0);
    rig.batches.clear();
    assert_eq!(rig.sweep(&moving("q", "r")).count, 2);
    assert!(rig.batches.iter().sum::<usize>() < 1000);
    let moved = rig.search(&named("r"), &Filter::default());
    assert!(moved.iter().map(|(_, message)| message).eq(&sent));
    let got = rig.drain("r");
    assert_eq!(Vec::from_iter(got.iter().map(|got| got.redeliveries)), [1, 0]);
    assert_eq!((rig.drain("q").len(), rig.stored_bodies(), rig.scratch.len()), (0, 0, 0));
}

#[test]
fn wherever_the_master_dies_each_message_is_in_one_queue_and_the_count_is_exact() {
    for commits in 0.. {
        let mut rig = Rig::new();
        // A dead letter's head is written anew, and these are so large that one step spans several batches.
        let padded = |n: u32| tagged(queue("q"), &n.to_string(), "pad", Value::Text("x".repeat(200_000)));
        rig.send_all((0..8).map(padded));
        rig.kill_all_in("q", "bad");
        let mut parcels = rig.pack(&moving(DLQ, "r"));
        let action = rig.begin(Label::new("move", DLQ));
        rig.stalled = true;
        let second = parcels.split_off(6);
        for parcels in [parcels, second] {
            assert_eq!(rig.try_order(Order::Treat { action, parcels }), None);
        }
        let all_committed = (0..commits).any(|_| {
            rig.run();
            !rig.commit_one()
        });
        rig.fail_over();
        let (moved, left) = (rig.drain("r"), rig.browse(&named(DLQ)).len());
        assert_eq!(tally(&rig.last_action()), (State::Interrupted, moved.len() as u64, 0));
        let all = Vec::from_iter(texts(&moved).into_iter().map(str::to_owned).chain(rig.browse(&named(DLQ))));
        assert_eq!(all, Vec::from_iter((0..8).map(|n| n.to_string())), "after {commits} commits");
        if all_committed {
            assert!(commits > 3 && left == 0);
            break;
        }
    }
}

#[test]
fn a_move_stops_at_a_full_queue_and_never_makes_it_drop() {
    for when_full in [WhenFull::Block, WhenFull::DropOldest] {
        let mut rig = Rig::with_policy(|rule| {
            (rule.pattern, rule.max_messages, rule.when_full) = (queue("r"), Some(2), Some(when_full));
        });
        rig.fill("q", &["a", "b", "c", "d"]);
        let failed = rig.sweep(&moving("q", "r"));
        assert_eq!(tally(&failed), (State::Failed, 2, 0));
        assert!(failed.note.contains("limit of 2 messages"), "{}", failed.note);
        assert_eq!([rig.browse(&named("r")), rig.browse(&named("q"))], [["a", "b"], ["c", "d"]]);
    }
}

#[test]
fn a_stopped_action_takes_no_further_step() {
    let mut rig = Rig::new();
    rig.fill("q", &["a"]);
    let (parcels, action) = (rig.pack(&moving("q", "r")), rig.begin(Label::new("move", "q")));
    rig.perform(Deed::Stop { action }).unwrap();
    assert_eq!(tally(&rig.order(Order::Treat { action, parcels })), (State::Stopped, 0, 0));
    assert!(matches!(rig.perform(Deed::Stop { action }), Err(Objection::Conflict(_))));
    assert_eq!(texts(&rig.drain("q")), ["a"]);
}

#[test]
fn an_import_that_is_repeated_after_a_failover_stores_each_message_once() {
    let sent = [message(queue("old"), "a"), large("old", "b"), message(queue("old"), "c")];
    let import = |rig: &mut Rig, key: &str| {
        let numbered =
            |(message, number)| Import { number, message: Envelope::seal(message), redeliveries: 0 };
        let messages = sent.clone().into_iter().zip(1..).map(numbered).collect();
        let order = Order::Import {
            action: rig.begin(Label::new("import", "q")),
            into: QueueName::queue("q"),
            key: key.into(),
            messages,
        };
        rig.stalled = true;
        rig.try_order(order);
    };
    for commits in 0..5 {
        let mut rig = Rig::new();
        rig.perform(Deed::CreateQueue("q".into())).unwrap();
        import(&mut rig, "first");
        (0..commits).for_each(|_| _ = rig.commit_one());
        rig.fail_over();
        let stored = rig.browse(&named("q")).len() as u64;
        assert_eq!(rig.last_action().count, stored);
        import(&mut rig, "first");
        rig.resume();
        assert_eq!(tally(&rig.last_action()), (State::Running, 3 - stored, stored));
        assert!(rig.search(&named("q"), &Filter::default()).iter().map(|(_, message)| message).eq(&sent));
        import(&mut rig, "second");
        rig.resume();
        assert_eq!((rig.drain("q").len(), rig.stored_bodies()), (6, 0));
    }
}

#[test]
fn a_schedule_is_cancelled_even_if_it_has_had_a_turn_since_it_was_listed() {
    let mut rig = Rig::new();
    let after = |text, name, millis| tagged(queue("q"), text, name, Value::Long(millis));
    let endless = with(after("tick", "AMQ_SCHEDULED_PERIOD", 1000), |head| {
        head.properties.set("AMQ_SCHEDULED_REPEAT", Value::Int(-1));
    });
    rig.send_all([
        after("late", "AMQ_SCHEDULED_DELAY", 9000),
        endless,
        after("soon", "AMQ_SCHEDULED_DELAY", 500),
    ]);
    assert_eq!(rig.browse(&Scope::Schedules), ["soon", "tick", "late"]);
    let due = rig.now + Duration::from_secs(1);
    assert_eq!(rig.whereabouts("tick"), [Whereabouts::Scheduled { due, repeats_left: -1 }]);

    let parcels = rig.pack(&Sweep::new(Scope::Schedules, Treatment::Delete));
    let action = rig.begin(Label::new("cancel-schedules", "schedules"));
    rig.wait(999);
    rig.stalled = true;
    rig.wait(1);
    rig.try_order(Order::Treat { action, parcels });
    rig.resume();
    assert_eq!(rig.last_action().count, 2);
    rig.fail_over();
    rig.wait(20_000);
    assert_eq!(texts(&rig.drain("q")), ["soon", "tick"]);
    assert_eq!(rig.stored_bodies(), 0);
}

#[test]
fn the_key_of_a_repeating_schedule_outlasts_its_turns() {
    let mut rig = Rig::new();
    let periodic = tagged(queue("q"), "tick", "AMQ_SCHEDULED_PERIOD", Value::Long(1000));
    rig.send_all([with(periodic, |head| head.properties.set("AMQ_SCHEDULED_REPEAT", Value::Int(-1)))]);
    let before = rig.search(&Scope::Schedules, &Filter::default()).remove(0).0;
    rig.wait(2500);
    let mut walk = rig.index().walk(&Scope::Schedules).unwrap().only(&[before.place]).unwrap();
    let after = rig.index().list(&mut walk, 10);
    assert!(after.len() == 1 && after[0].locator == before.locator && after[0].place != before.place);
}

#[test]
fn a_persistent_message_is_not_moved_to_where_a_failover_would_lose_it() {
    let mut rig = Rig::new();
    let owner = rig.connect_as(|_| {});
    let temporary = Destination::new(DestinationKind::TemporaryQueue, "brief");
    rig.call(owner, Command::CreateDestination(temporary)).unwrap();
    rig.send_all([message(queue("q"), "kept"), fleeting(queue("q"), "moved")]);
    let action = rig.sweep(&moving("q", "brief"));
    assert_eq!(tally(&action), (State::Done, 1, 1));
    assert!(action.note.contains("would not outlast a failover"), "{}", action.note);
    rig.fail_over();
    assert_eq!(texts(&rig.drain("q")), ["kept"]);
}
