//! An operator's orders of one step, where a message is, and the audit trail.

use std::time::Duration;

use bytes::Bytes;
use ferrymq_core::admin::*;
use ferrymq_core::command::*;
use ferrymq_core::message::{Envelope, Message, Value};

use crate::net::{Net, rules};
use crate::operator::*;
use crate::rig::*;

const XID: Xid = Xid { format: 1, global: Bytes::from_static(b"g"), branch: Bytes::from_static(b"b") };
const XA: TransactionId = TransactionId::Xa(XID);

fn pause(rig: &mut Rig, name: QueueName, paused: bool) {
    rig.perform(Deed::SetPaused(name, paused)).unwrap();
}

fn by_hand(message: Message) -> Deed {
    Deed::Send(Box::new(Envelope::seal(message)))
}

/// A branch that has consumed "job" from `in` and sent "result" to `out`.
fn open_branch(rig: &mut Rig) -> ConnectionId {
    rig.fill("in", &["job"]);
    let consumer = rig.consume(from(queue("in")));
    let job = rig.received(consumer).remove(0);
    rig.call(consumer.0, Command::Begin(XA)).unwrap();
    rig.settle(consumer, &job, Outcome::Consumed(Some(XA)));
    rig.call(consumer.0, send(0, Some(XA), message(queue("out"), "result"))).unwrap();
    consumer.0
}

#[test]
fn a_paused_queue_takes_messages_and_gives_none_through_failover() {
    let mut rig = Rig::with_policy(|rule| rule.idle_timeout = Some(Duration::from_secs(1)));
    rig.perform(Deed::CreateQueue("q".into())).unwrap();
    rig.attend("c");
    let names = [QueueName::queue("q"), subscription("c")];
    names.iter().for_each(|name| pause(&mut rig, name.clone(), true));
    rig.fail_over();
    rig.wait(5000);
    let consumers = [rig.consume(from(queue("q"))), rig.attend("c")];
    rig.send_all([message(queue("q"), "a"), message(topic("t"), "b")]);
    assert_eq!(consumers.map(|consumer| rig.received(consumer).len()), [0, 0]);
    names.iter().for_each(|name| pause(&mut rig, name.clone(), false));
    assert_eq!(consumers.map(|consumer| rig.received(consumer).len()), [1, 1]);
    rig.fail_over();
    assert_eq!(texts(&rig.drain("q")), ["a"]);
}

#[test]
fn a_pause_also_holds_what_waits_for_the_owner_of_its_group() {
    let mut rig = Rig::new();
    let [owner, _other] = [(); 2].map(|()| rig.consume(Subscription { prefetch: 1, ..from(queue("q")) }));
    rig.send_all(
        ["a", "b"].map(|text| with(message(queue("q"), text), |head| head.group = Some("g".into()))),
    );
    pause(&mut rig, QueueName::queue("q"), true);
    let first = rig.received(owner).remove(0);
    rig.ack(owner, &first);
    assert_eq!(rig.received(owner), []);
    pause(&mut rig, QueueName::queue("q"), false);
    assert_eq!(texts(&rig.received(owner)), ["b"]);
}

#[test]
fn a_paused_queue_forwards_nothing_and_a_tied_message_names_its_bridge() {
    let mut net = Net::new(&[[0, 1]], &rules(1));
    net.consume(1, from(queue("q")));
    net[0].perform(Deed::CreateQueue("q".into())).unwrap();
    pause(&mut net[0], QueueName::queue("q"), true);
    net[0].fill("q", &["m"]);
    assert_eq!(net[0].whereabouts("m"), [Whereabouts::Ready]);
    pause(&mut net[0], QueueName::queue("q"), false);
    net.fail_over(0);
    assert_eq!(net[0].whereabouts("m"), [Whereabouts::Bridged { bridge: "bridge".into(), peer: "b".into() }]);
    assert_eq!(tally(&net[0].sweep(&moving("q", "r"))), (State::Done, 0, 1));
}

#[test]
fn a_message_in_flight_names_its_consumer_until_the_connection_is_dropped() {
    let mut rig = Rig::with_policy(|rule| rule.redelivery_delay = Some(Duration::from_secs(1)));
    rig.fill("q", &["m"]);
    rig.consume(Subscription { browser: true, ..from(queue("q")) });
    let connection = rig.connect_as(|client| client.address = "10.0.0.7:1".into());
    rig.try_consume(connection, Subscription { name: "worker".into(), ..from(queue("q")) }).unwrap();
    let [Whereabouts::InFlight(holder)] = &rig.whereabouts("m")[..] else { panic!("it is not in flight") };
    assert_eq!(
        (holder.connection, holder.consumer.as_deref(), &*holder.address),
        (connection, Some("worker"), "10.0.0.7:1")
    );

    assert_eq!(rig.perform(Deed::DropConnection(connection)).unwrap().count, 1);
    assert!(rig.was_told(connection, &Event::Evicted("an operator has dropped the connection".into())));
    assert!(matches!(rig.perform(Deed::DropConnection(connection)), Err(Objection::Missing(_))));
    assert_eq!(rig.whereabouts("m"), [Whereabouts::Ready]);
    let crashing = rig.consume(from(queue("q")));
    rig.crash(crashing.0);
    assert_eq!(rig.whereabouts("m"), [Whereabouts::Delayed]);
    rig.wait(1000);
    assert_eq!(counts(&rig.drain("q")), [("m", 1)]);
    assert_eq!(rig.whereabouts("m"), []);
}

#[test]
fn a_prepared_transaction_is_listed_and_ended_by_hand_either_way() {
    for (commit, left, sent) in [(true, 0, 1), (false, 1, 0)] {
        let mut rig = Rig::new();
        let connection = open_branch(&mut rig);
        assert!(matches!(rig.whereabouts("job")[..], [Whereabouts::InTransaction(Some(_))]));
        assert!(matches!(rig.whereabouts("result")[..], [Whereabouts::Uncommitted(Some(_))]));
        assert_eq!(rig.index().prepared(), []);
        rig.call(connection, Command::Prepare(XID)).unwrap();
        let since = rig.now;
        rig.wait(5000);
        rig.fail_over();

        let [listed] = rig.index().prepared().try_into().unwrap();
        assert_eq!((listed.xid, listed.since, listed.sends, listed.settlements), (XID, since, 1, 1));
        assert_eq!(listed.destinations, ["queue://in", "queue://out"]);
        for text in ["job", "result"] {
            assert_eq!(rig.whereabouts(text), [Whereabouts::Prepared(listed.id)]);
        }
        let resolve = || Deed::Resolve { transaction: listed.id, commit };
        let action = rig.perform(resolve()).unwrap();
        assert_eq!((action.count, &*action.detail), (2, "xid 1:67:62"));
        rig.fail_over();
        assert!(matches!(rig.perform(resolve()), Err(Objection::Missing(_))));
        assert_eq!((rig.drain("in").len(), rig.drain("out").len(), rig.stored_bodies()), (left, sent, 0));
    }
}

#[test]
fn a_queue_or_subscription_is_deleted_only_without_a_consumer() {
    let mut rig = Rig::new();
    let consumers = [rig.consume(from(queue("q"))), rig.attend("c")];
    rig.send_all([message(queue("q"), "a"), message(topic("t"), "b")]);
    for (consumer, name) in consumers.into_iter().zip([QueueName::queue("q"), subscription("c")]) {
        assert!(matches!(rig.perform(Deed::Delete(name.clone())), Err(Objection::Conflict(_))));
        rig.close(consumer.0, Seen::None);
        assert_eq!(rig.perform(Deed::Delete(name.clone())).unwrap().count, 1);
        assert!(matches!(rig.perform(Deed::Delete(name)), Err(Objection::Missing(_))));
    }
    for name in ["a.*", "a,b", "topic://t", " "] {
        assert!(matches!(rig.perform(Deed::CreateQueue(name.into())), Err(Objection::Invalid(_))), "{name}");
    }
    assert_eq!((rig.stored_bodies(), rig.index().trail().len()), (0, 2));
}

#[test]
fn a_send_by_hand_is_routed_and_deduplicated_and_refused_where_it_would_wait() {
    let mut rig = Rig::with_policy(|rule| rule.max_messages = Some(1));
    rig.attend("one");
    rig.attend("two");
    let keyed = |text| tagged(topic("t"), text, "x-deduplication-id", "k".into());
    let later = tagged(queue("q"), "later", "AMQ_SCHEDULED_DELAY", Value::Int(60_000));
    let sends = [keyed("a"), keyed("again"), message(topic("unheard"), "b"), later, message(queue("q"), "c")];
    assert_eq!(sends.map(|message| rig.perform(by_hand(message)).unwrap().count), [2, 0, 0, 1, 1]);
    assert!(matches!(rig.perform(by_hand(message(queue("q"), "d"))), Err(Objection::Conflict(_))));
    rig.fail_over();
    assert_eq!(rig.browse(&Scope::Everywhere), ["a", "a", "c", "later"]);
}

#[test]
fn an_action_and_its_record_are_committed_together_or_not_at_all() {
    for committed in [false, true] {
        let mut rig = Rig::new();
        rig.fill("q", &["a", "b"]);
        rig.stalled = true;
        assert_eq!(rig.try_order(Order::Perform(ann(), Deed::Delete(QueueName::queue("q")))), None);
        assert!(!committed || rig.commit_one());
        rig.fail_over();
        assert_eq!((rig.stats("q").is_none(), rig.index().trail().len()), (committed, committed.into()));
        if committed {
            let Action { time, user, reason, action, target, count, .. } = Action::clone(&rig.last_action());
            assert_eq!([user, reason, action, target], ["ann", "a test", "delete-queue", "queue://q"]);
            assert_eq!((time, count), (rig.now.0, 2));
        }
    }
}

#[test]
fn the_trail_and_the_running_actions_are_bounded() {
    let mut rig = Rig::new();
    for _ in 0..10_050 {
        rig.core().administer(OrderId(0), Order::Perform(Actor::default(), Deed::CreateQueue("q".into())));
    }
    rig.run();
    rig.fail_over();
    let label = Label::new("export", "q").with_detail("é".repeat(2000));
    let long = rig.order(Order::Begin(ann(), label.clone()));
    assert!(long.detail.len() <= TEXT_BYTES_MAX && long.detail.ends_with('…'));
    assert!(rig.index().trail().keys().copied().eq(52..=10_051));

    let mut rig = Rig::new();
    let begun = std::iter::from_fn(|| rig.try_order(Order::Begin(ann(), label.clone()))?.ok());
    assert_eq!(begun.take(99).count(), 16);
}
