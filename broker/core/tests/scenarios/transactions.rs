//! Local transactions and XA.

use bytes::Bytes;
use ferrymq_core::command::*;
use ferrymq_core::{Refusal, Sequence};

use crate::rig::*;

const LOCAL: TransactionId = TransactionId::Local(1);
const XID: Xid = Xid { format: 1, global: Bytes::from_static(b"g"), branch: Bytes::from_static(b"b") };
const XA: TransactionId = TransactionId::Xa(XID);

/// Consumes "job" from `in` and sends "result" to `out`, and leaves the transaction open.
fn begin_move(rig: &mut Rig, transaction: TransactionId) -> Consumer {
    rig.fill("in", &["job"]);
    let consumer = rig.consume(from(queue("in")));
    let job = rig.received(consumer).remove(0);
    rig.call(consumer.0, Command::Begin(transaction.clone())).unwrap();
    rig.settle(consumer, &job, Outcome::Consumed(Some(transaction.clone())));
    rig.call(consumer.0, send(0, Some(transaction), message(queue("out"), "result"))).unwrap();
    consumer
}

fn commit(transaction: TransactionId, one_phase: bool) -> Command {
    Command::Commit { transaction, one_phase }
}

#[test]
fn a_commit_that_spans_batches_happens_wholly_or_not_at_all() {
    let mut outcomes = Vec::new();
    for batches in 0..3 {
        let mut rig = Rig::new();
        let consumer = begin_move(&mut rig, LOCAL);
        let many = queue(&(0..250).map(|n| format!("q{n}")).collect::<Vec<_>>().join(","));
        for n in 0..100 {
            rig.post(consumer.0, send(0, Some(LOCAL), message(many.clone(), &n.to_string())));
        }
        rig.run();
        rig.stalled = true;
        let request = rig.ask(consumer.0, commit(LOCAL, true));
        (0..batches).for_each(|_| _ = rig.commit_one());
        rig.run();
        let confirmed = rig.reply(request).is_some();
        rig.fail_over();
        let depths = ["in", "out", "q0", "q249"].map(|name| rig.stats(name).unwrap().ready);
        assert_eq!(depths, if confirmed { [0, 1, 100, 100] } else { [1, 0, 0, 0] });
        outcomes.push(confirmed);
    }
    assert_eq!(outcomes, [false, false, true]);
}

#[test]
fn a_rollback_leaves_messages_with_their_consumer_and_frees_what_was_sent() {
    let mut rig = Rig::new();
    let consumer = begin_move(&mut rig, LOCAL);
    rig.call(consumer.0, send(0, Some(LOCAL), fleeting(queue("out"), "note"))).unwrap();
    rig.call(consumer.0, Command::Rollback(LOCAL)).unwrap();
    assert_eq!((rig.received(consumer), rig.drain("in"), rig.drain("out")), (vec![], vec![], vec![]));
    assert_eq!((rig.stored_bodies(), rig.scratch.len()), (1, 0));
    rig.close(consumer.0, Seen::None);
    assert_eq!(counts(&rig.drain("in")), [("job", 1)]);
}

#[test]
fn a_consumer_closed_mid_transaction_leaves_the_outcome_to_it() {
    for (end, left) in [(commit(LOCAL, true), vec![]), (Command::Rollback(LOCAL), vec![("job", 1)])] {
        let mut rig = Rig::new();
        let consumer = begin_move(&mut rig, LOCAL);
        rig.call(consumer.0, Command::RemoveConsumer { consumer: consumer.1, seen: Seen::None }).unwrap();
        assert_eq!(rig.drain("in"), []);
        rig.call(consumer.0, end).unwrap();
        assert_eq!(counts(&rig.drain("in")), left);
    }
}

#[test]
fn a_stale_acknowledgement_or_a_refused_send_fails_the_commit() {
    let stale = |consumer| settle(consumer, Sequence(7), Outcome::Consumed(Some(LOCAL)));
    let refused = |_| send(0, Some(LOCAL), message(queue("no.*"), "wild"));
    for fault in [stale, refused] {
        let mut rig = Rig::new();
        let consumer = begin_move(&mut rig, LOCAL);
        rig.ask(consumer.0, fault(consumer));
        assert!(matches!(rig.call(consumer.0, commit(LOCAL, true)), Err(Refusal::RolledBack(_))));
        assert_eq!(rig.drain("out"), []);
    }
}

#[test]
fn subscribers_are_chosen_at_commit() {
    let mut rig = Rig::new();
    let producer = rig.connect();
    rig.call(producer, Command::Begin(LOCAL)).unwrap();
    rig.call(producer, send(0, Some(LOCAL), message(topic("t"), "news"))).unwrap();
    let subscriber = rig.consume(from(topic("t")));
    rig.call(producer, commit(LOCAL, true)).unwrap();
    assert_eq!(texts(&rig.received(subscriber)), ["news"]);
}

#[test]
fn a_prepared_branch_outlives_its_master() {
    for (end, left, moved) in [(commit(XA, false), 0, 1), (Command::Rollback(XA), 1, 0)] {
        let mut rig = Rig::new();
        let consumer = begin_move(&mut rig, XA);
        assert_eq!(rig.call(consumer.0, Command::Prepare(XID)), Ok(Reply::Prepared { read_only: false }));
        rig.fail_over();
        assert_eq!((rig.drain("in"), rig.drain("out")), (vec![], vec![]));
        let manager = rig.connect();
        assert_eq!(rig.call(manager, Command::Recover), Ok(Reply::InDoubt(vec![XID])));
        rig.call(manager, end).unwrap();
        rig.fail_over();
        assert_eq!((rig.drain("in").len(), rig.drain("out").len(), rig.stored_bodies()), (left, moved, 0));
    }
}

#[test]
fn the_age_of_a_prepared_branch_runs_on_through_a_failover() {
    let mut rig = Rig::new();
    let consumer = begin_move(&mut rig, XA);
    rig.call(consumer.0, Command::Prepare(XID)).unwrap();
    rig.wait(3000);
    rig.fail_over();
    let totals = rig.core().survey().unwrap().broker();
    assert_eq!((totals.prepared_transactions, totals.open_transactions), (1, 0));
    assert_eq!(totals.oldest_prepared.map(|age| age.as_secs()), Some(3));
}

#[test]
fn a_replayed_branch_is_absorbed_however_far_it_had_got() {
    for committed in [false, true] {
        let mut rig = Rig::new();
        let consumer = begin_move(&mut rig, XA);
        rig.call(consumer.0, Command::Prepare(XID)).unwrap();
        if committed {
            rig.call(consumer.0, commit(XA, false)).unwrap();
        }
        rig.fail_over();
        let back = rig.connect_as(|client| client.resumed = true);
        let result = send(0, Some(XA), message(queue("out"), "result"));
        for command in [Command::Begin(XA), result, Command::Prepare(XID), commit(XA, false)] {
            rig.call(back, command).unwrap();
        }
        assert_eq!((rig.drain("in").len(), rig.drain("out").len()), (0, 1));
        let stranger = rig.connect();
        assert_eq!(rig.call(stranger, commit(XA, false)), Err(Refusal::UnknownTransaction));
    }
}
