//! Where dead letters say they died, and their way back there.

use ferrymq_core::admin::*;
use ferrymq_core::message::{Head, Value};
use ferrymq_core::topology::*;

use crate::exchanges::{durable, routed};
use crate::operator::*;
use crate::rig::*;

fn replay(queue: &str) -> Sweep {
    Sweep::new(named(queue), Treatment::Replay)
}

fn deaths(rig: &mut Rig, scope: &Scope) -> Vec<String> {
    let all = rig.search(scope, &Filter::default());
    let deaths = all.iter().filter_map(|(listed, message)| listed.death(&message.head));
    deaths.map(|death| format!("{}: {}", death.origin, death.kind())).collect()
}

#[test]
fn causes_that_differ_only_in_their_particulars_are_one_kind() {
    let mut rig = Rig::new();
    for (n, id) in [(7, "ID:host-1-2:1:1"), (12, "ID:other-9:4:1")] {
        rig.fill("q", &[id]);
        let cause = format!(
            "Dispatch[{n}] to {id} exceeds Policy {{max = {n}, {{}}}}, cause:order a{n}-f0 failed\n at {id}"
        );
        rig.kill_all_in("q", &cause);
    }
    let kind = "queue://q: Dispatch[#] to ID:# exceeds Policy , cause:order # failed";
    assert_eq!(deaths(&mut rig, &Scope::DeadLetters), [kind; 2]);
}

#[test]
fn a_replay_returns_what_matches_as_it_was_sent_and_it_can_die_again() {
    let mut rig = Rig::new();
    let sent = tagged(queue("q"), "a", "n", Value::Int(1));
    rig.send_all([
        sent.clone(),
        tagged(queue("q"), "b", "n", Value::Int(2)),
        tagged(queue("r"), "c", "n", Value::Int(1)),
    ]);
    rig.kill_all_in("q", "bad");
    rig.kill_all_in("r", "bad");
    rig.perform(Deed::Delete(QueueName::queue("q"))).unwrap();
    for replays in [1, 2] {
        let filter = Filter { origin: Some("q".into()), cause: Some("bad".into()), ..selecting("n = 1") };
        assert_eq!(rig.sweep(&Sweep { filter, ..replay(DLQ) }).count, 1);
        rig.fail_over();
        let expected = with(sent.clone(), |head| head.properties.set("dlqReplayCount", Value::Int(replays)));
        let back = rig.search(&named("q"), &Filter::default());
        assert_eq!(
            Vec::from_iter(back.into_iter().map(|(listed, message)| (listed.redeliveries, message))),
            [(0, expected)]
        );
        rig.kill_all_in("q", "bad");
    }
    assert_eq!(rig.browse(&named(DLQ)), ["b", "c", "a"]);
}

#[test]
fn a_dead_letter_of_one_subscription_or_virtual_queue_returns_to_that_one_alone() {
    let mut rig = Rig::new();
    let [failing, healthy] = ["failing", "healthy"].map(|client_id| rig.attend(client_id));
    let [a, b] = ["Consumer.A.VirtualTopic.v", "Consumer.B.VirtualTopic.v"];
    let [virtual_a, virtual_b] = [a, b].map(|name| rig.consume(from(queue(name))));
    rig.send_all([message(topic("t"), "news"), message(topic("VirtualTopic.v"), "event")]);
    rig.reject_all(failing, "bad");
    rig.reject_all(virtual_a, "bad");
    let origins = ["subscription://failing/s: bad".to_owned(), format!("queue://{a}: bad")];
    assert_eq!(deaths(&mut rig, &Scope::DeadLetters), origins);

    assert_eq!(rig.sweep(&replay(DLQ)).count, 2);
    assert_eq!((rig.received(healthy).len(), rig.received(virtual_b).len()), (1, 1));
    let back = rig.attend("failing");
    let [got] = rig.received(back).try_into().unwrap();
    assert_eq!((text(&got), &got.message.head.destination), ("news", &topic("t")));
    assert_eq!(texts(&rig.drain(a)), ["event"]);
}

#[test]
fn a_dead_letter_stays_if_its_subscription_has_gone() {
    let mut rig = Rig::new();
    let consumer = rig.attend("gone");
    rig.send_all([message(topic("t"), "news")]);
    rig.reject_all(consumer, "bad");
    rig.perform(Deed::Delete(subscription("gone"))).unwrap();
    let replayed = rig.sweep(&replay(DLQ));
    assert_eq!((replayed.count, replayed.skipped), (0, 1));
    assert_eq!(replayed.note, r#"client "gone" has no durable subscription "s""#);
}

#[test]
fn a_producer_cannot_choose_where_a_replay_goes() {
    let mut rig = Rig::new();
    let (victim, own) = (rig.attend("victim"), rig.attend("own"));
    let claim = |head: &mut Head| {
        head.original_destination = Some(queue("payments"));
        for (name, value) in
            [("dlqDeliveryFailureCause", "x"), ("originalClientId", "victim"), ("originalSubscription", "s")]
        {
            head.properties.set(name, value.into());
        }
    };
    rig.send_all(
        [(queue("q"), "a"), (topic("t"), "b"), (queue(DLQ), "c")]
            .map(|(to, text)| with(message(to, text), claim)),
    );
    assert_eq!(texts(&rig.received(victim)), ["b"]);
    rig.kill_all_in("q", "bad");
    rig.reject_all(own, "bad");
    assert_eq!(tally(&rig.sweep(&replay(DLQ))), (State::Done, 2, 1));
    let found = [named("q"), Scope::Queue(subscription("own")), named(DLQ)].map(|scope| rig.browse(&scope));
    assert_eq!(found, [["a"], ["b"], ["c"]]);
    assert!(rig.received(victim).is_empty() && rig.stats("payments").is_none());
}

#[test]
fn a_dead_letter_that_is_parked_elsewhere_still_knows_its_origin() {
    let mut rig = Rig::new();
    rig.fill("q", &["a", "b"]);
    rig.kill_all_in("q", "bad");
    rig.sweep(&moving(DLQ, "parked"));
    rig.fail_over();
    assert_eq!(
        (deaths(&mut rig, &Scope::DeadLetters).len(), deaths(&mut rig, &named("parked")).len()),
        (0, 2)
    );
    let filter = Filter { origin: Some("queue://q".into()), id: Some("a:1".into()), ..Filter::default() };
    assert_eq!(rig.sweep(&Sweep { filter, ..replay("parked") }).count, 1);
    rig.sweep(&moving("parked", DLQ));
    assert_eq!(deaths(&mut rig, &Scope::DeadLetters), ["queue://q: bad"]);
    rig.sweep(&replay(DLQ));
    assert_eq!(texts(&rig.drain("q")), ["a", "b"]);
    assert_eq!(rig.stored_bodies(), 0);
}

#[test]
fn what_came_through_a_dead_letter_exchange_returns_under_its_own_routing_key() {
    let mut rig = Rig::new();
    let (dead_letter_exchange, dead_letter_routing_key) = (Some(String::new()), Some("dead".to_owned()));
    let dying = QueueOptions { dead_letter_exchange, dead_letter_routing_key, ..durable() };
    let connection = rig.connect();
    for (name, options) in [("work", dying), ("dead", durable())] {
        rig.change(connection, TopologyCommand::DeclareQueue { name: name.into(), options: Some(options) })
            .unwrap();
    }
    rig.send_all([routed("", "work", "a")]);
    rig.kill_all_in("work", "");
    assert_eq!(deaths(&mut rig, &named("dead")), ["queue://work: rejected"]);
    assert_eq!(rig.sweep(&replay("dead")).count, 1);
    assert_eq!(deaths(&mut rig, &named("work")), [""; 0]);
    let [got] = rig.drain("work").try_into().unwrap();
    assert_eq!(got.message.head.route.unwrap().key, "work");
}
