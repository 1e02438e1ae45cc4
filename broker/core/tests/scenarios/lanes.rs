//! The order of a lane: sends, commits, prepares and closes wait behind a held send, and behind one another.

use ferrymq_core::Refusal;
use ferrymq_core::command::*;

use crate::rig::*;

const LOCAL: TransactionId = TransactionId::Local(1);
const DONE: Option<Result<Reply, Refusal>> = Some(Ok(Reply::Done));

/// A send to the queue `full` is held until that is drained.
fn with_full_queue() -> Rig {
    let mut rig = Rig::with_policy(|rule| {
        rule.pattern = queue("full");
        rule.max_messages = Some(1);
    });
    rig.fill("full", &["filling"]);
    rig
}

fn xid() -> Xid {
    Xid { format: 1, global: "lanes".into(), branch: "1".into() }
}

fn branch() -> TransactionId {
    TransactionId::Xa(xid())
}

fn send_in(transaction: TransactionId, to: &str, text: &str) -> Command {
    send(0, Some(transaction), message(queue(to), text))
}

fn commit(transaction: TransactionId) -> Command {
    Command::Commit { one_phase: transaction == LOCAL, transaction }
}

#[test]
fn a_rollback_frees_its_number_and_its_lane_at_once() {
    let mut rig = with_full_queue();
    let client = rig.connect();
    rig.ask(client, Command::Begin(LOCAL));
    let held = rig.ask(client, send_in(LOCAL, "full", "rolled back"));
    let behind = rig.ask(client, send(0, None, message(queue("q"), "behind")));
    rig.post(client, Command::Rollback(LOCAL));
    rig.post(client, Command::Begin(LOCAL));
    rig.post(client, send_in(LOCAL, "q", "next"));
    rig.call(client, commit(LOCAL)).unwrap();
    assert_eq!([rig.reply(held), rig.reply(behind)], [DONE, DONE]);
    assert_eq!(texts(&rig.drain("q")), ["behind", "next"]);
    assert_eq!(texts(&rig.drain("full")), ["filling"]);
    assert!(rig.drain("full").is_empty());
}

#[test]
fn a_waiting_commit_holds_its_lanes_and_frees_its_number() {
    let mut rig = with_full_queue();
    let client = rig.connect();
    rig.ask(client, Command::Begin(LOCAL));
    rig.ask(client, send_in(LOCAL, "q", "first"));
    rig.ask(client, send(1, Some(LOCAL), message(queue("full"), "held")));
    let committed = rig.ask(client, commit(LOCAL));
    rig.ask(client, send(0, None, message(queue("q"), "second")));
    for (text, end) in [("rolled back", Command::Rollback(LOCAL)), ("third", commit(LOCAL))] {
        rig.ask(client, Command::Begin(LOCAL));
        rig.ask(client, send_in(LOCAL, "q", text));
        rig.ask(client, end);
    }
    rig.call(client, send(2, None, message(queue("q"), "of another lane"))).unwrap();
    assert_eq!(rig.reply(committed), None);

    rig.drain("full");
    assert_eq!(rig.reply(committed), DONE);
    assert_eq!(texts(&rig.drain("q")), ["of another lane", "first", "second", "third"]);
    assert_eq!(texts(&rig.drain("full")), ["held"]);
}

#[test]
fn a_commit_that_has_only_acknowledged_passes_a_held_send() {
    let mut rig = with_full_queue();
    let consumer = rig.consume(from(queue("full")));
    let held = rig.ask(consumer.0, send(0, None, message(queue("full"), "held")));
    let got = rig.received(consumer);
    rig.ask(consumer.0, Command::Begin(LOCAL));
    rig.settle(consumer, &got[0], Outcome::Consumed(Some(LOCAL)));
    rig.call(consumer.0, commit(LOCAL)).unwrap();
    assert_eq!(rig.reply(held), DONE);
}

#[test]
fn a_prepare_waits_for_another_connections_send_and_a_commit_and_a_close_for_the_prepare() {
    let mut rig = with_full_queue();
    let [worker, manager] = [rig.connect(), rig.connect()];
    rig.ask(worker, Command::Begin(branch()));
    rig.ask(worker, send_in(branch(), "full", "held"));
    let commands = [Command::Prepare(xid()), commit(branch()), Command::Close { seen: Seen::None }];
    let requests = commands.map(|command| rig.ask(manager, command));
    assert_eq!(requests.map(|request| rig.reply(request)), [None, None, None]);
    let late = rig.call(manager, send(0, None, message(queue("q"), "after the close")));
    assert!(matches!(late, Err(Refusal::IllegalState(_))), "{late:?}");

    rig.drain("full");
    let prepared = Some(Ok(Reply::Prepared { read_only: false }));
    assert_eq!(requests.map(|request| rig.reply(request)), [prepared, DONE, DONE]);
    assert_eq!(texts(&rig.drain("full")), ["held"]);
}

#[test]
fn the_commit_of_a_prepared_branch_waits_for_no_lane() {
    let mut rig = with_full_queue();
    let client = rig.connect();
    rig.ask(client, Command::Begin(branch()));
    rig.ask(client, send_in(branch(), "q", "prepared"));
    rig.call(client, Command::Prepare(xid())).unwrap();
    rig.ask(client, send(0, None, message(queue("full"), "held")));
    rig.call(client, commit(branch())).unwrap();
    assert_eq!(texts(&rig.drain("q")), ["prepared"]);
}

#[test]
fn a_waiting_prepare_is_refused_when_its_branch_is_lost() {
    let mut rig = with_full_queue();
    let [worker, manager] = [rig.connect(), rig.connect()];
    rig.ask(worker, Command::Begin(branch()));
    rig.ask(worker, send_in(branch(), "q", "stored"));
    rig.ask(worker, send_in(branch(), "full", "held"));
    let prepare = rig.ask(manager, Command::Prepare(xid()));
    rig.crash(worker);
    assert!(matches!(rig.reply(prepare), Some(Err(Refusal::RolledBack(_)))));
    assert!(rig.drain("q").is_empty());
}

#[test]
fn a_rollback_gives_room_to_a_consumer_and_takes_it_from_a_lanes_window() {
    let mut rig = Rig::new();
    rig.fill("q", &["0", "1", "2", "3"]);
    let consumer = rig.consume(Subscription { prefetch: 2, ..from(queue("q")) });
    let got = rig.received(consumer);
    rig.ask(consumer.0, Command::Begin(LOCAL));
    rig.settle(consumer, &got[1], Outcome::Consumed(Some(LOCAL)));
    assert_eq!(texts(&rig.received(consumer)), ["2"]);
    rig.call(consumer.0, Command::Rollback(LOCAL)).unwrap();
    assert_eq!(texts(&rig.received(consumer)), ["3"]);

    rig.fill("r", &["a"]);
    let consumer = Consumer(rig.connect(), ConsumerId(0));
    rig.ask(consumer.0, Command::LimitLane { lane: LaneId(0), prefetch: 1 });
    let subscription = from(queue("r")).into();
    rig.ask(consumer.0, Command::Consume { consumer: consumer.1, lane: LaneId(0), subscription });
    let got = rig.received(consumer);
    rig.ask(consumer.0, Command::Begin(LOCAL));
    rig.settle(consumer, &got[0], Outcome::Consumed(Some(LOCAL)));
    rig.call(consumer.0, Command::Rollback(LOCAL)).unwrap();
    rig.fill("r", &["b"]);
    assert!(rig.received(consumer).is_empty());
    rig.ack(consumer, &got[0]);
    assert_eq!(texts(&rig.received(consumer)), ["b"]);
}

#[test]
fn a_lost_connections_lane_keeps_no_prepare_behind_another_branchs_commit() {
    let mut rig = with_full_queue();
    let [worker, manager] = [rig.connect(), rig.connect()];
    let second = Xid { branch: "2".into(), ..xid() };
    for (connection, id) in [worker, manager].into_iter().flat_map(|it| [(it, xid()), (it, second.clone())]) {
        rig.ask(connection, Command::Begin(TransactionId::Xa(id)));
    }
    for (connection, id, to) in [(worker, xid(), "q"), (worker, second.clone(), "q"), (manager, xid(), "q")] {
        rig.ask(connection, send_in(TransactionId::Xa(id), to, "sent"));
    }
    rig.ask(manager, send(0, None, message(queue("full"), "held")));
    rig.ask(manager, commit(branch()));
    let prepare = rig.ask(manager, Command::Prepare(second));
    assert_eq!(rig.reply(prepare), None);
    rig.crash(worker);
    assert!(matches!(rig.reply(prepare), Some(Err(Refusal::RolledBack(_)))));
}
