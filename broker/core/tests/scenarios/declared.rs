//! Declared queues: their options, dead-letter exchanges, and the consumers that AMQP clients have.

use std::time::Duration;

use ferrymq_core::Refusal;
use ferrymq_core::command::*;
use ferrymq_core::message::Value;
use ferrymq_core::settings::DeadLetterTarget;
use ferrymq_core::topology::*;

use crate::exchanges::{binding, durable, routed};
use crate::rig::*;

const LANE: LaneId = LaneId(1);

fn millis(count: u64) -> Option<Duration> {
    Some(Duration::from_millis(count))
}

fn dying_into(queue: &str) -> QueueOptions {
    let (dead_letter_exchange, dead_letter_routing_key) = (Some(String::new()), Some(queue.to_owned()));
    QueueOptions { dead_letter_exchange, dead_letter_routing_key, ..durable() }
}

/// The queue, the reason and the count of each death, the latest first.
fn deaths(got: &Got) -> Vec<String> {
    let Some(Value::List(records)) = got.message.head.properties.get("x-death") else { return Vec::new() };
    let describe = |record: &Value| {
        let Value::Map(fields) = record else { panic!("{record:?}") };
        match ["queue", "reason", "count"].map(|name| fields.get(name).unwrap()) {
            [Value::Text(queue), Value::Text(reason), Value::Long(count)] => {
                format!("{queue} {reason} {count}")
            }
            other => panic!("{other:?}"),
        }
    };
    records.iter().map(describe).collect()
}

impl Rig {
    fn subscribe_on(&mut self, on: ConnectionId, name: &str) -> Consumer {
        let consumer = ConsumerId(self.next_id());
        self.call(on, Command::Consume { consumer, lane: LANE, subscription: from(queue(name)).into() })
            .unwrap();
        Consumer(on, consumer)
    }

    fn subscribe(&mut self, name: &str) -> Consumer {
        let connection = self.connect();
        self.subscribe_on(connection, name)
    }

    fn put(&mut self, name: &str, texts: &[&str]) {
        self.send_all(texts.iter().map(|text| routed("", name, text)));
    }

    fn next(&mut self, consumer: Consumer) -> Got {
        let [got] = self.received(consumer).try_into().unwrap();
        got
    }

    fn end_first(&mut self, name: &str, outcome: Outcome) {
        let consumer = self.subscribe(name);
        let got = self.next(consumer);
        self.settle(consumer, &got, outcome);
        self.close(consumer.0, Seen::None);
    }
}

#[test]
fn options_survive_failover() {
    let mut rig = Rig::new();
    let options = QueueOptions {
        quorum: true,
        message_ttl: millis(1),
        expires: millis(2),
        max_length: Some(3),
        max_length_bytes: Some(4),
        overflow: Overflow::RejectPublishDlx,
        keeps_dead_letters: true,
        max_priority: Some(5),
        delivery_limit: Some(6),
        single_active_consumer: true,
        consumer_timeout: millis(7),
        auto_delete: true,
        ..dying_into("dead")
    };
    rig.declare("q", options.clone());
    rig.fail_over();
    let connection = rig.declare("q", options);
    let other = TopologyCommand::DeclareQueue { name: "q".into(), options: Some(durable()) };
    assert!(
        rig.change(connection, other).unwrap_err().to_string().contains("inequivalent arg 'auto_delete'")
    );
}

#[test]
fn a_quorum_queue_keeps_what_is_not_persistent_too() {
    let mut rig = Rig::new();
    rig.declare("quorum", QueueOptions { quorum: true, ..durable() });
    rig.declare("classic", dying_into("quorum"));
    let sent = [("classic", "rejected"), ("quorum", "sent")];
    rig.send_all(sent.map(|(to, text)| with(routed("", to, text), |head| head.persistent = false)));
    rig.end_first("classic", Outcome::Discarded);
    rig.fail_over();
    assert_eq!(texts(&rig.drain("quorum")), ["sent", "rejected"]);
}

#[test]
fn a_consumer_hears_that_it_was_added_before_it_is_cancelled() {
    let mut rig = Rig::new();
    let (connection, consumer) = (rig.declare("q", durable()), ConsumerId(1));
    rig.post(connection, send(0, None, routed("", "q", "pending")));
    rig.post(connection, Command::Consume { consumer, lane: LANE, subscription: from(queue("q")).into() });
    let delete = TopologyCommand::DeleteQueue { name: "q".into(), if_unused: false, if_empty: false };
    rig.change(connection, delete).unwrap();
    assert!(matches!(rig.events[..], [_, (_, Event::Reply { .. }), (_, Event::Cancelled(_))]));
}

#[test]
fn a_retry_loop_counts_its_deaths_and_writes_the_body_once() {
    for persistent in [true, false] {
        let mut rig = Rig::new();
        rig.declare("work", dying_into("wait"));
        rig.declare("wait", QueueOptions { message_ttl: millis(500), ..dying_into("work") });
        let body = "x".repeat(600_000);
        rig.send_all([with(routed("", "work", &body), |head| head.persistent = persistent)]);
        rig.batches.clear();
        for _ in 0..3 {
            rig.end_first("work", Outcome::Discarded);
            if persistent {
                rig.fail_over();
            }
            rig.wait(499);
            assert_eq!(rig.stats("wait").unwrap().ready, 1);
            rig.wait(1);
        }
        let [got] = rig.drain("work").try_into().unwrap();
        assert_eq!(deaths(&got), ["wait expired 3", "work rejected 3"]);
        assert!(text(&got) == body && got.redeliveries == 0 && got.message.head.persistent == persistent);
        assert!(
            rig.batches.iter().sum::<usize>() < 10_000 && rig.scratch.is_empty() && rig.stored_bodies() == 0
        );
    }
}

#[test]
fn a_move_to_a_dead_letter_exchange_is_whole_and_durable_by_the_close() {
    let mut rig = Rig::new();
    rig.declare("q", QueueOptions { dead_letter_exchange: Some("amq.fanout".into()), ..durable() });
    ["a", "b"].into_iter().for_each(|name| rig.bound_queue(name, "amq.fanout", ""));
    rig.put("q", &["m"]);
    for commits in [false, true] {
        let consumer = rig.subscribe("q");
        let got = rig.next(consumer);
        rig.stalled = true;
        rig.post(consumer.0, settle(consumer, got.sequence, Outcome::Discarded));
        let closing = rig.ask(consumer.0, Command::Close { seen: Seen::None });
        while commits && rig.reply(closing).is_none() {
            assert!(rig.commit_one());
            rig.run();
        }
        rig.fail_over();
        let ready = ["q", "a", "b"].map(|name| rig.stats(name).unwrap().ready);
        assert_eq!(ready, if commits { [0, 1, 1] } else { [1, 0, 0] });
    }
}

#[test]
fn a_cycle_that_no_client_takes_part_in_drops_the_message() {
    let mut rig = Rig::new();
    rig.declare("a", QueueOptions { message_ttl: millis(10), ..dying_into("b") });
    rig.declare("b", QueueOptions { max_length: Some(0), ..dying_into("a") });
    rig.put("a", &["m"]);
    rig.wait(1000);
    assert_eq!(
        ["a", "b"].map(|name| rig.stats(name).unwrap()).map(|it| (it.counters.enqueued, it.bytes)),
        [(1, 0); 2]
    );
}

#[test]
fn without_an_exchange_a_dead_letter_is_dropped_unless_somebody_counts_on_it() {
    let kept = |mut rig: Rig, options: Option<QueueOptions>, outcome| {
        options.map(|options| rig.declare("q", options));
        rig.fill("q", &["m"]);
        rig.end_first("q", outcome);
        assert_eq!(rig.stats("q").unwrap().bytes, 0);
        rig.drain("ActiveMQ.DLQ").len() == 1
    };
    let named =
        || Rig::with_policy(|rule| rule.dead_letter = Some(DeadLetterTarget::Shared("ActiveMQ.DLQ".into())));
    assert!(!kept(Rig::new(), Some(durable()), Outcome::Discarded));
    assert!(!kept(Rig::new(), Some(dying_into("nowhere")), Outcome::Discarded));
    assert!(!kept(
        Rig::new(),
        Some(QueueOptions { delivery_limit: Some(0), ..durable() }),
        Outcome::Released
    ));
    assert!(kept(Rig::new(), Some(durable()), Outcome::Rejected(Rejection::default())));
    assert!(kept(Rig::new(), None, Outcome::Discarded));
    assert!(kept(named(), Some(durable()), Outcome::Discarded));
    assert!(kept(Rig::with_policy(|rule| rule.max_deliveries = Some(1)), Some(durable()), Outcome::Released));
    let keeping = QueueOptions { keeps_dead_letters: true, ..dying_into("nowhere") };
    assert!(kept(Rig::new(), Some(keeping), Outcome::Discarded));
}

#[test]
fn a_dead_letter_from_a_queue_that_is_live_state_becomes_durable() {
    let mut rig = Rig::new();
    rig.bound_queue("dead", "amq.fanout", "");
    let owner =
        rig.declare("mine", QueueOptions { exclusive: true, message_ttl: millis(10), ..dying_into("dead") });
    rig.change(owner, TopologyCommand::Bind(binding("amq.fanout", "mine", ""))).unwrap();
    rig.publish(routed("amq.fanout", "", "m")).unwrap();
    rig.drain("dead");
    rig.wait(10);
    rig.fail_over();
    assert_eq!(deaths(&rig.drain("dead")[0]), ["mine expired 1"]);
}

#[test]
fn a_queue_of_another_protocol_takes_the_first_arguments_it_is_declared_with() {
    let mut rig = Rig::new();
    rig.fill("q", &["old", "new"]);
    rig.declare("q", QueueOptions::default());
    rig.declare("dead", durable());
    rig.declare("q", QueueOptions { max_length: Some(2), ..dying_into("dead") });
    rig.fail_over();
    rig.fill("q", &["newest"]);
    assert_eq!(texts(&rig.drain("dead")), ["old"]);
}

#[test]
fn a_limit_in_bytes_counts_the_bodies_that_no_consumer_holds() {
    let mut rig = Rig::new();
    rig.declare(
        "q",
        QueueOptions {
            max_length_bytes: Some(8),
            overflow: Overflow::RejectPublishDlx,
            ..dying_into("dead")
        },
    );
    rig.declare("dead", durable());
    rig.put("q", &["1234", "5678"]);
    rig.fail_over();
    assert!(matches!(rig.publish(routed("", "q", "9")), Err(Refusal::Full { .. })));
    assert_eq!(deaths(&rig.drain("dead")[0]), ["q maxlen 1"]);
    rig.subscribe("q");
    rig.publish(routed("", "q", "12345678")).unwrap();
}

#[test]
fn a_time_to_live_of_zero_reaches_only_a_waiting_consumer() {
    let mut rig = Rig::new();
    let connection = rig.declare("q", QueueOptions { message_ttl: millis(0), ..durable() });
    rig.put("q", &["unseen"]);
    let consumer = rig.subscribe("q");
    rig.stalled = true;
    rig.ask(connection, send(0, None, routed("", "q", "seen")));
    rig.wait(20);
    rig.resume();
    assert_eq!(texts(&rig.received(consumer)), ["seen"]);
}

#[test]
fn a_lease_starts_afresh_with_a_new_master_and_with_each_get() {
    let mut rig = Rig::new();
    rig.declare("q", QueueOptions { expires: millis(1000), ..durable() });
    rig.put("q", &["a", "b"]);
    rig.wait(900);
    rig.fail_over();
    rig.wait(900);
    let connection = rig.connect();
    rig.call(connection, Command::Get { consumer: ConsumerId(1), queue: "q".into() }).unwrap();
    rig.wait(999);
    assert!(rig.stats("q").is_some());
    rig.wait(1);
    assert!(rig.stats("q").is_none());
}

#[test]
fn consumers_of_a_lane_share_its_window_by_turns() {
    let mut rig = Rig::new();
    let connection = rig.connect();
    rig.call(connection, Command::LimitLane { lane: LANE, prefetch: 1 }).unwrap();
    let consumers = ["a", "b"].map(|name| {
        rig.declare(name, durable());
        rig.put(name, &[name; 3]);
        rig.subscribe_on(connection, name)
    });
    let mut served = Vec::new();
    for _ in 0..4 {
        let held = consumers.map(|consumer| rig.received(consumer)).concat();
        let [got] = held.try_into().unwrap();
        rig.ack(Consumer(connection, got.consumer), &got);
        served.push(got);
    }
    // The first delivery from a queue waits for its mark.
    assert_eq!(texts(&served), ["a", "a", "b", "a"]);
    rig.call(connection, Command::LimitLane { lane: LANE, prefetch: 0 }).unwrap();
    assert_eq!(consumers.map(|consumer| rig.received(consumer).len()), [0, 2]);
}

#[test]
fn a_retired_consumer_keeps_what_it_holds_and_the_next_single_one_takes_over() {
    let mut rig = Rig::new();
    rig.declare("q", QueueOptions { single_active_consumer: true, ..durable() });
    let (first, second) = (rig.subscribe("q"), rig.subscribe("q"));
    rig.put("q", &["a", "b"]);
    let held = rig.received(first);
    rig.call(first.0, Command::RetireConsumer(first.1)).unwrap();
    rig.put("q", &["c"]);
    rig.ack(first, &held[0]);
    rig.crash(first.0);
    assert_eq!(counts(&rig.received(second)), [("c", 0), ("b", 1)]);
}

#[test]
fn a_purge_goes_in_slices_and_spares_what_is_held_or_comes_later() {
    let mut rig = Rig::new();
    let connection = rig.declare("q", durable());
    rig.put("q", &["m"; 2500]);
    rig.subscribe("q");
    let request =
        rig.post(connection, Command::Topology(TopologyCommand::PurgeQueue { name: "q".into() }.into()));
    rig.core().advance();
    assert_eq!(rig.stats("q").unwrap().ready, 1500 - 1024);
    rig.ask(connection, send(0, None, routed("", "q", "later")));
    assert!(matches!(rig.reply(request), Some(Ok(Reply::Queue(QueueSummary { messages: 1500, .. })))));
    rig.fail_over();
    assert_eq!(rig.stats("q").unwrap().ready, 1001);
}

#[test]
fn a_queue_is_not_deleted_under_a_consumer_that_cannot_be_told() {
    let mut rig = Rig::new();
    let connection = rig.declare("q", durable());
    let (jms, amqp) = (rig.consume(from(queue("q"))), rig.subscribe("q"));
    let delete = TopologyCommand::DeleteQueue { name: "q".into(), if_unused: false, if_empty: false };
    assert!(matches!(rig.change(connection, delete.clone()), Err(Refusal::InUse(_))));
    rig.close(jms.0, Seen::None);
    rig.change(connection, delete).unwrap();
    assert!(rig.was_told(amqp.0, &Event::Cancelled(amqp.1)));
}

#[test]
fn a_name_with_a_wildcard_or_a_comma_is_only_a_name() {
    let mut rig = Rig::new();
    let consumers = ["logs.*", "logs.a,logs.b"].map(|name| {
        rig.declare(name, durable());
        rig.subscribe(name)
    });
    rig.fill("logs.a", &["other"]);
    rig.put("logs.*", &["star"]);
    rig.put("logs.a,logs.b", &["comma"]);
    assert_eq!(consumers.map(|consumer| text(&rig.next(consumer)).to_owned()), ["star", "comma"]);
}

#[test]
fn a_policy_caps_what_a_consumer_without_a_limit_holds() {
    let mut rig = Rig::with_policy(|rule| rule.max_prefetch = Some(1));
    rig.fill("q", &["a", "b"]);
    let consumer = rig.subscribe("q");
    let got = rig.next(consumer);
    rig.settle(consumer, &got, Outcome::Seen);
    assert!(rig.received(consumer).is_empty());
}

#[test]
fn a_first_declaration_that_could_discard_a_backlog_is_refused() {
    let mut rig = Rig::new();
    rig.fill("q", &["0", "1", "2"]);
    let holder = rig.consume(Subscription { prefetch: 1, ..from(queue("q")) });
    let bytes = rig.stats("q").unwrap().bytes;
    for options in [
        QueueOptions { max_length: Some(2), ..durable() },
        QueueOptions { max_length_bytes: Some(bytes - 1), ..dying_into("dead") },
        QueueOptions { expires: millis(60_000), ..durable() },
    ] {
        let declare = TopologyCommand::DeclareQueue { name: "q".into(), options: Some(options) };
        let result = rig.change(holder.0, declare);
        assert!(matches!(result, Err(Refusal::IllegalState(_))), "{result:?}");
    }
    rig.close(holder.0, Seen::None);
    rig.declare("q", QueueOptions { max_length: Some(3), max_length_bytes: Some(bytes), ..durable() });
    assert_eq!(texts(&rig.drain("q")), ["0", "1", "2"]);
}
