//! XA branches that several connections join, and branches that a client replays after a reconnect.

use bytes::Bytes;
use ferrymq_core::command::*;
use ferrymq_core::{FormatLevel, Refusal};

use crate::rig::*;

const XID: Xid = Xid { format: 1, global: Bytes::from_static(b"g"), branch: Bytes::from_static(b"b") };
const XA: TransactionId = TransactionId::Xa(XID);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loss {
    Socket,
    Master,
}

/// Runs the story at each format level, with each way of losing a connection.
fn for_each_loss(story: impl Fn(&mut Rig, Loss)) {
    for level in [FormatLevel::FIRST, FormatLevel::SECOND] {
        for loss in [Loss::Socket, Loss::Master] {
            println!("level {level}, {loss:?}");
            story(&mut Rig::at_level(level, |_| {}), loss);
        }
    }
}

fn connect(rig: &mut Rig, name: &str, resumed: bool) -> ConnectionId {
    rig.connect_as(|client| {
        client.id = name.to_owned();
        client.reconnects = true;
        client.resumed = resumed;
    })
}

fn lose(rig: &mut Rig, connection: ConnectionId, loss: Loss) {
    match loss {
        Loss::Socket => rig.crash(connection),
        Loss::Master => rig.fail_over(),
    }
}

/// Begins the branch, sends the text to `out`, and ends with the command of that number.
fn work(rig: &mut Rig, on: ConnectionId, text: &str, command: u64) {
    for step in [
        Command::Begin(XA),
        send(0, Some(XA), message(queue("out"), text)),
        Command::End { xid: XID, command },
    ] {
        rig.call(on, step).unwrap();
    }
}

/// Prepares and commits, and returns what `out` has then.
fn complete(rig: &mut Rig, on: ConnectionId) -> Vec<String> {
    let vote = rig.call(on, Command::Prepare(XID));
    match &vote {
        Ok(_) => drop(rig.call(on, Command::Commit { transaction: XA, one_phase: false }).unwrap()),
        Err(refusal) => assert!(matches!(refusal, Refusal::RolledBack(_)), "{refusal}"),
    }
    let stored = rig.drain("out");
    assert_eq!(vote.is_ok(), !stored.is_empty());
    texts(&stored).into_iter().map(str::to_owned).collect()
}

const REFUSED: [&str; 0] = [];

#[test]
fn a_branch_that_only_sent_carries_on_through_reconnects() {
    for_each_loss(|rig, loss| {
        let mut client = connect(rig, "a", false);
        for _ in 0..2 {
            rig.try_consume(client, from(queue("idle"))).unwrap();
            work(rig, client, "one", 7);
            lose(rig, client, loss);
            client = connect(rig, "a", true);
        }
        work(rig, client, "one", 7);
        assert_eq!(complete(rig, client), ["one"]);
    });
}

#[test]
fn a_branch_replayed_without_its_acknowledgement_is_refused_however_often() {
    for_each_loss(|rig, loss| {
        rig.fill("in", &["job"]);
        let mut client = connect(rig, "a", false);
        let consumer = rig.try_consume(client, from(queue("in"))).unwrap();
        let job = rig.received(consumer).remove(0);
        rig.call(client, Command::Begin(XA)).unwrap();
        rig.settle(consumer, &job, Outcome::Consumed(Some(XA)));
        for _ in 0..2 {
            lose(rig, client, loss);
            client = connect(rig, "a", true);
            work(rig, client, "result", 7);
            assert_eq!(complete(rig, client), REFUSED);
        }
        let one_phase = rig.call(client, Command::Commit { transaction: XA, one_phase: true });
        assert!(matches!(one_phase, Err(Refusal::RolledBack(_))));
        rig.call(client, Command::Rollback(XA)).unwrap();
        assert_eq!(texts(&rig.drain("in")), ["job"]);
    });
}

#[test]
fn the_end_of_work_is_answered_only_once_a_later_master_would_know_of_it() {
    let mut rig = Rig::new();
    let client = connect(&mut rig, "a", false);
    rig.stalled = true;
    rig.post(client, Command::Begin(XA));
    let end = rig.ask(client, Command::End { xid: XID, command: 7 });
    assert_eq!(rig.reply(end), None);
    rig.resume();
    assert_eq!(rig.reply(end), Some(Ok(Reply::Done)));
}

#[test]
fn a_fresh_branch_on_a_reconnected_connection_commits_its_acknowledgement() {
    for_each_loss(|rig, _| {
        rig.fill("in", &["job"]);
        let client = connect(rig, "a", true);
        let consumer = rig.try_consume(client, from(queue("in"))).unwrap();
        let job = rig.received(consumer).remove(0);
        work(rig, client, "result", 7);
        rig.settle(consumer, &job, Outcome::Consumed(Some(XA)));
        assert_eq!(complete(rig, client), ["result"]);
        rig.fail_over();
        assert_eq!(rig.drain("in"), []);
    });
}

#[test]
fn a_joined_branch_is_refused_once_a_member_is_lost() {
    for (lost, other) in [("founder", "joiner"), ("joiner", "founder")] {
        for_each_loss(|rig, loss| {
            let [founder, joiner] = ["founder", "joiner"].map(|name| connect(rig, name, false));
            work(rig, founder, "founder", 7);
            work(rig, joiner, "joiner", 7);
            let (gone, mut stays) = if lost == "founder" { (founder, joiner) } else { (joiner, founder) };
            lose(rig, gone, loss);
            if loss == Loss::Master {
                stays = connect(rig, other, true);
                work(rig, stays, other, 7);
            } else {
                let back = connect(rig, lost, true);
                work(rig, back, lost, 7);
            }
            assert_eq!(complete(rig, stays), REFUSED);
        });
    }
}

#[test]
fn a_joined_branch_outlasts_the_orderly_close_of_either_member() {
    for closes in 0..2 {
        let mut rig = Rig::new();
        let members = [rig.connect(), rig.connect()];
        work(&mut rig, members[0], "founder", 7);
        work(&mut rig, members[1], "joiner", 7);
        rig.close(members[closes], Seen::None);
        assert_eq!(complete(&mut rig, members[1 - closes]), ["founder", "joiner"]);
    }
}

#[test]
fn joining_a_branch_whose_founder_was_lost_does_not_found_it_anew() {
    for loss in [Loss::Socket, Loss::Master] {
        let mut rig = Rig::new();
        let founder = rig.connect();
        work(&mut rig, founder, "founder", 7);
        lose(&mut rig, founder, loss);
        let joiner = rig.connect();
        work(&mut rig, joiner, "joiner", 7);
        assert_eq!(complete(&mut rig, joiner), REFUSED);
    }
}

#[test]
fn a_resumed_branch_is_refused_when_only_its_second_part_is_replayed() {
    for_each_loss(|rig, loss| {
        let client = connect(rig, "a", false);
        work(rig, client, "first", 7);
        work(rig, client, "second", 12);
        lose(rig, client, loss);
        let client = connect(rig, "a", true);
        work(rig, client, "second", 12);
        assert_eq!(complete(rig, client), REFUSED);
    });
}

#[test]
fn the_same_holds_if_the_resumption_never_reached_the_broker() {
    for loss in [Loss::Socket, Loss::Master] {
        let mut rig = Rig::new();
        let client = connect(&mut rig, "a", false);
        work(&mut rig, client, "first", 7);
        lose(&mut rig, client, loss);
        let client = connect(&mut rig, "a", true);
        work(&mut rig, client, "second", 12);
        assert_eq!(complete(&mut rig, client), REFUSED);
    }
}

#[test]
fn a_joiners_replay_of_a_branch_that_has_ended_opens_nothing() {
    for end in [Command::Commit { transaction: XA, one_phase: true }, Command::Rollback(XA)] {
        for_each_loss(|rig, loss| {
            let [founder, joiner] = ["founder", "joiner"].map(|name| connect(rig, name, false));
            work(rig, founder, "founder", 7);
            work(rig, joiner, "joiner", 7);
            rig.call(founder, end.clone()).unwrap();
            lose(rig, joiner, loss);
            let joiner = connect(rig, "joiner", true);
            work(rig, joiner, "joiner", 7);
            assert_eq!(rig.core().survey().unwrap().broker().open_transactions, 0);
        });
    }
}

#[test]
fn an_xid_far_longer_than_xa_allows_is_refused() {
    let mut rig = Rig::new();
    let client = rig.connect();
    let long = TransactionId::Xa(Xid { global: vec![0; 257].into(), ..XID });
    assert!(matches!(rig.call(client, Command::Begin(long)), Err(Refusal::OverLimit(_))));
}

#[test]
fn a_branch_that_was_lost_with_its_connection_can_be_rolled_back() {
    let mut rig = Rig::new();
    let client = rig.connect();
    work(&mut rig, client, "one", 7);
    rig.crash(client);
    let manager = rig.connect();
    assert_eq!(rig.call(manager, Command::Rollback(XA)), Ok(Reply::Done));
}
