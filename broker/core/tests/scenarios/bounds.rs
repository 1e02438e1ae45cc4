//! What one client can make the core hold or do at once is bounded, and is not at the cost of the others.

use ferrymq_core::Refusal;
use ferrymq_core::command::*;
use ferrymq_core::settings::{PolicyRule, WhenFull};
use ferrymq_core::stats::BrokerStats;

use crate::rig::*;

const LOCAL: TransactionId = TransactionId::Local(1);
const DONE: Option<Result<Reply, Refusal>> = Some(Ok(Reply::Done));

fn commit(transaction: TransactionId) -> Command {
    Command::Commit { transaction, one_phase: true }
}

fn numbers(range: std::ops::Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

impl Rig {
    fn totals(&mut self) -> BrokerStats {
        self.core().survey().unwrap().broker()
    }

    /// On a connection of its own. Says how many of the sends were taken.
    fn begin_with_sends(&mut self, id: &TransactionId, to: &str, count: usize) -> (ConnectionId, usize) {
        let connection = self.connect();
        self.ask(connection, Command::Begin(id.clone()));
        let is_taken = |number: &usize| {
            let message = message(topic(to), &format!("{} {number}", connection.0));
            self.call(connection, send(0, Some(id.clone()), message)).is_ok()
        };
        (connection, (0..count).take_while(is_taken).count())
    }

    fn stalled_subscriber(&mut self) -> Consumer {
        self.consume(Subscription { prefetch: 1, ..from(topic("t")) })
    }
}

fn with_budget() -> Rig {
    Rig::with(|settings| settings.limits.transit_bytes = 20_000)
}

#[test]
fn past_the_budget_the_largest_transaction_fails_and_gives_its_memory_back() {
    let mut rig = with_budget();
    let (large, _) = rig.begin_with_sends(&LOCAL, "nobody", 35);
    let (small, taken) = rig.begin_with_sends(&LOCAL, "nobody", 15);
    assert_eq!((taken, rig.stored_bodies()), (15, 15));
    assert_eq!(rig.call(small, commit(LOCAL)), Ok(Reply::Done));
    assert_eq!(rig.totals().transaction_bytes, 0);
    let refusal = rig.call(large, commit(LOCAL));
    assert!(
        matches!(&refusal, Err(Refusal::RolledBack(why)) if why.contains("transit_bytes")),
        "{refusal:?}"
    );
}

#[test]
fn each_copy_of_a_fan_out_counts_against_the_budget() {
    let mut rig = with_budget();
    let subscribers = [(); 20].map(|()| rig.stalled_subscriber());
    let (connection, taken) = rig.begin_with_sends(&LOCAL, "t", 10);
    assert_eq!(taken, 3);
    assert!(matches!(rig.call(connection, commit(LOCAL)), Err(Refusal::RolledBack(_))));
    assert!(rig.received(subscribers[0]).is_empty());
}

#[test]
fn prepared_branches_count_under_any_master_and_leave_room_for_small_transactions() {
    let mut rig = with_budget();
    let xid = |number: u8| Xid { format: 1, global: vec![number].into(), branch: "b".into() };
    let prepare = |rig: &mut Rig, number| {
        let (connection, _) = rig.begin_with_sends(&TransactionId::Xa(xid(number)), "t", 3);
        rig.call(connection, Command::Prepare(xid(number)))
    };
    let prepared = (0..100).take_while(|&number| prepare(&mut rig, number).is_ok()).count();
    assert!((10..20).contains(&prepared), "{prepared}");
    rig.fail_over();
    assert!(matches!(prepare(&mut rig, 200), Err(Refusal::RolledBack(_))));
    let (connection, _) = rig.begin_with_sends(&LOCAL, "t", 3);
    assert_eq!(rig.call(connection, commit(LOCAL)), Ok(Reply::Done));
    for number in 0..prepared as u8 {
        rig.call(connection, Command::Rollback(TransactionId::Xa(xid(number)))).unwrap();
    }
    assert_eq!(rig.totals().transaction_bytes, 0);
}

#[test]
fn stalled_subscribers_lose_their_oldest_before_a_producer_waits_for_the_index() {
    let mut rig = Rig::with(|settings| settings.limits.index_bytes = 100 * 64);
    let (stalled, healthy) = ([(); 3].map(|()| rig.stalled_subscriber()), rig.consume(from(topic("t"))));
    let producer = rig.connect();
    for text in numbers(0..200) {
        rig.call(producer, send(0, None, fleeting(topic("t"), &text))).unwrap();
        let got = rig.received(healthy);
        assert_eq!(texts(&got), [&text]);
        rig.ack(healthy, &got[0]);
    }
    for text in numbers(0..90) {
        rig.call(producer, send(0, None, message(queue("unrelated"), &text))).unwrap();
    }
    assert!(rig.totals().counters.dropped > 500);
    assert_eq!(texts(&rig.received(stalled[0])), ["0"]);
}

#[test]
fn a_subscriber_whose_policy_blocks_loses_nothing_to_the_index() {
    let mut rig = Rig::with(|settings| {
        settings.limits.index_bytes = 5 * 64;
        let slow_subscriber = Some(WhenFull::Block);
        settings.policies.push(PolicyRule { pattern: topic("t"), slow_subscriber, ..PolicyRule::default() });
    });
    rig.stalled_subscriber();
    let producer = rig.connect();
    for text in numbers(0..6) {
        rig.ask(producer, send(0, None, fleeting(topic("t"), &text)));
    }
    assert_eq!((rig.totals().held_sends, rig.totals().counters.dropped), (1, 0));
}

#[test]
fn a_full_disk_is_taken_back_from_a_subscriber_that_is_far_behind() {
    let mut rig = Rig::new();
    rig.stalled_subscriber();
    rig.send_all(numbers(0..3000).iter().map(|text| fleeting(topic("t"), text)));
    rig.core().set_pressure(true, false);
    rig.run();
    assert_eq!(rig.scratch.len(), 3000, "they are not on that disk");
    rig.core().set_pressure(false, true);
    rig.run();
    assert_eq!(rig.scratch.len(), 1025);
}

/// A consumer that holds 0 to 2999 of the queue `q`, in which one more is ready.
fn holding_thousands() -> (Rig, Consumer, Vec<Got>) {
    let mut rig = Rig::new();
    rig.send_all(numbers(0..3001).iter().map(|text| message(queue("q"), text)));
    let consumer = rig.consume(Subscription { prefetch: 3000, ..from(queue("q")) });
    let held = rig.received(consumer);
    (rig, consumer, held)
}

#[test]
fn what_a_lost_consumer_held_comes_back_in_slices_and_nothing_overtakes_it() {
    let (mut rig, consumer, _) = holding_thousands();
    let next = rig.consume(Subscription { prefetch: 0, ..from(queue("q")) });
    rig.core().disconnect(consumer.0);
    assert!(rig.stats("q").unwrap().in_flight > 1000);
    rig.ask(next.0, Command::SetPrefetch { consumer: next.1, prefetch: 5000 });
    let got = rig.received(next);
    assert_eq!(texts(&got), numbers(0..3001));
    assert_eq!(got.iter().filter(|got| got.redeliveries == 1).count(), 3000);
}

#[test]
fn a_large_acknowledgement_and_a_close_after_it_are_answered_once_all_of_it_is_durable() {
    for is_close_awaited in [false, true] {
        let (mut rig, Consumer(connection, consumer), held) = holding_thousands();
        let span = Span::Range { first: None, last: held[2999].sequence, count: None };
        let ack = Command::Settle { consumer, span, outcome: Outcome::Consumed(None) };
        let requests =
            [ack, Command::Close { seen: Seen::None }].map(|command| rig.post(connection, command));
        // Each step is committed by itself, and the master dies at the first answer.
        while rig.reply(requests[usize::from(is_close_awaited)]).is_none() {
            rig.step();
        }
        rig.fail_over();
        assert_eq!(texts(&rig.drain("q")), ["3000"]);
    }
}

#[test]
fn a_deleted_subscription_releases_all_its_bodies_in_slices() {
    let mut rig = Rig::new();
    let subscriber = rig.stalled_subscriber();
    rig.send_all(numbers(0..3000).iter().map(|text| fleeting(topic("t"), text)));
    rig.crash(subscriber.0);
    assert!(rig.scratch.is_empty());
}

#[test]
fn held_producers_go_on_in_the_order_they_came_as_far_as_they_fit() {
    let mut rig = Rig::with_policy(|rule| rule.max_bytes = Some(2000));
    let sized = |text: &str, bytes| {
        let mut message = message(queue("q"), text);
        message.body = format!("{text:bytes$}").into();
        message
    };
    rig.send_all([sized("a", 900), sized("b", 900)]);
    let requests = [("large", 1500), ("first", 900), ("second", 900)].map(|(text, bytes)| {
        let producer = rig.connect();
        rig.ask(producer, send(0, None, sized(text, bytes)))
    });
    let consumer = rig.consume(from(queue("q")));
    let got = rig.received(consumer);
    rig.ack(consumer, &got[0]);
    assert_eq!(requests.map(|request| rig.reply(request)), [None, DONE, None]);
}
