//! Topics, patterns, composites, virtual topics and advisories.

use ferrymq_core::command::*;
use ferrymq_core::message::{Envelope, Subject, Value};
use ferrymq_core::selector::Selector;
use ferrymq_core::settings::{Composite, Forward};
use ferrymq_core::{Destination, Refusal};

use crate::rig::*;

fn subscribe_durably(rig: &mut Rig, selector: &str) -> Consumer {
    let connection = rig.connect_as(|client| client.client_id = Some("app".into()));
    let subscription =
        Subscription { durable: Some("sub".into()), selector: Some(selector.into()), ..from(topic("t.>")) };
    rig.try_consume(connection, subscription).unwrap()
}

#[test]
fn a_fan_out_stores_one_body_and_names_each_copy_by_where_it_went() {
    let mut rig = Rig::new();
    let subscriber = rig.consume(from(topic("*")));
    rig.fill("a,b,topic://t", &["x"]);
    assert_eq!(rig.stored_bodies(), 1);
    let copies = [rig.drain("a"), rig.drain("b"), rig.received(subscriber)].concat();
    let destinations: Vec<_> = copies.into_iter().map(|got| got.message.head.destination).collect();
    assert_eq!(destinations, [queue("a"), queue("b"), topic("t")]);
}

#[test]
fn a_durable_subscription_collects_through_failover_until_its_selector_changes() {
    let mut rig = Rig::new();
    subscribe_durably(&mut rig, "n > 0");
    rig.fail_over();
    rig.send_all([0, 1].map(|n| tagged(topic("t.x"), &n.to_string(), "n", Value::Int(n))));
    rig.fail_over();
    let same = subscribe_durably(&mut rig, "n > 0");
    let mut find = |name: &str| rig.call(same.0, Command::FindSubscription { name: name.into() });
    assert!(matches!(find("sub"), Ok(Reply::Subscription { selector: Some(text), .. }) if text == "n > 0"));
    assert!(matches!(find("other"), Err(Refusal::InvalidDestination(_))));
    assert_eq!(texts(&rig.received(same)), ["1"]);
    assert!(matches!(rig.call(same.0, Command::Unsubscribe { name: "sub".into() }), Err(Refusal::InUse(_))));
    rig.crash(same.0);
    let changed = subscribe_durably(&mut rig, "n >= 0");
    assert_eq!((rig.received(changed), rig.stored_bodies()), (vec![], 0));
}

#[test]
fn virtual_topics_feed_existing_queues_through_failover() {
    let mut rig = Rig::new();
    let names = ["Consumer.A.VirtualTopic.x", "Consumer.B.VirtualTopic.>", "Consumer.C.VirtualTopic.y"];
    names.iter().for_each(|name| drop(rig.drain(name)));
    rig.fail_over();
    rig.send_all([message(topic("VirtualTopic.x"), "a")]);
    assert_eq!(names.map(|name| rig.drain(name).len()), [1, 1, 0]);
}

#[test]
fn forwards_follow_selectors_and_chains_and_stop_at_a_cycle() {
    let forward = |to, selector: Option<&str>| Forward {
        to: queue(to),
        selector: selector.map(|text| Selector::parse(text).unwrap()),
    };
    let mut rig = Rig::with(|settings| {
        settings.composites = vec![
            Composite {
                from: queue("in"),
                forward_to: vec![forward("big", Some("n > 5")), forward("all", None)],
                forward_only: true,
            },
            Composite {
                from: queue("all"),
                forward_to: vec![forward("all", None), forward("log", None)],
                forward_only: false,
            },
        ];
    });
    rig.send_all([1, 9].map(|n| tagged(queue("in"), &n.to_string(), "n", Value::Int(n))));
    assert_eq!(["in", "big", "all", "log"].map(|name| rig.drain(name).len()), [0, 1, 2, 2]);
}

#[test]
fn a_pattern_consumes_from_old_and_new_queues_in_turn() {
    let mut rig = Rig::new();
    rig.fill("jobs.old", &["o1", "o2", "o3"]);
    let consumer = rig.consume(Subscription { prefetch: 1, ..from(queue("jobs.*")) });
    rig.fill("jobs.new", &["n1", "n2"]);
    let mut order = Vec::new();
    while let Some(got) = rig.received(consumer).pop() {
        rig.ack(consumer, &got);
        order.push(got);
    }
    assert_eq!(texts(&order), ["o1", "o2", "n1", "o3", "n2"]);
}

#[test]
fn bad_names_and_selectors_are_refused_and_the_connection_lives_on() {
    let mut rig = Rig::new();
    let connection = rig.connect();
    let bad_selector = Subscription { selector: Some("n = = 1".into()), ..from(queue("q")) };
    assert!(matches!(rig.try_consume(connection, bad_selector), Err(Refusal::InvalidSelector(_))));
    assert!(matches!(rig.try_consume(connection, from(queue(""))), Err(Refusal::InvalidDestination(_))));
    assert_eq!(rig.stats("q"), None);
    rig.try_consume(connection, from(queue("q"))).unwrap();
}

#[test]
fn a_listener_to_advisories_hears_what_exists_and_what_changes() {
    let mut rig = Rig::new();
    rig.fill("old", &["a"]);
    let listener = rig.consume(from(topic("ActiveMQ.Advisory.Queue")));
    rig.fill("new", &["b"]);
    rig.call(listener.0, Command::DeleteDestination(queue("old"))).unwrap();
    let notices = rig.received(listener).into_iter().filter_map(|got| got.message.head.notice);
    let expected = [("old", false), ("new", false), ("old", true)]
        .map(|(name, gone)| (Subject::Destination(queue(name)), gone));
    assert_eq!(notices.map(|notice| (notice.subject, notice.removed)).collect::<Vec<_>>(), expected);
}

#[test]
fn a_mandatory_message_that_nothing_takes_is_refused_and_makes_no_queue() {
    let mut rig = Rig::new();
    let producer = rig.connect();
    let mandatory = |to: &Destination| {
        let message = Box::new(Envelope::seal(message(to.clone(), &to.name)).mandatory());
        Command::Send { lane: LaneId(0), transaction: None, message }
    };
    for to in [queue("q"), topic("t")] {
        assert_eq!(rig.call(producer, mandatory(&to)), Err(Refusal::Unroutable(to.clone())));
        assert_eq!(rig.call(producer, mandatory(&to)), Err(Refusal::Unroutable(to.clone())));
        let consumer = rig.consume(from(to.clone()));
        rig.call(producer, mandatory(&to)).unwrap();
        assert_eq!(rig.received(consumer).len(), 1);
    }
}
