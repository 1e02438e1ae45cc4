//! Each check is shown a history that breaks it alone, and the nearest one that is allowed.

use super::Check::*;
use super::*;
use crate::history::Outcome::{Confirmed, Refused, RolledBack};
use crate::history::{Injection, Lane, Outcome, Reader};

/// A sound run in which message 0 got through, to be continued.
struct Story {
    history: History,
    clock: Micros,
    next: u64,
    connection: u64,
}

impl Story {
    fn new(readers: usize) -> Self {
        let lane = Lane { name: "lane".into(), readers, ordered: true, ..Lane::default() };
        let kill =
            Injection { fault: "kill", from: 0, to: 1, action: String::new(), evidence: Some("seen".into()) };
        let history =
            History { lanes: vec![lane], injections: vec![kill], drained: true, ..History::default() };
        let story =
            Self { history, clock: 0, next: 0, connection: 0 }.witness("a", 1, 0).send(1, Some(Confirmed));
        (0..readers).fold(story, |story, reader| story.consume_at(reader, 0))
    }

    fn then(mut self, event: Event) -> Self {
        self.clock += 10;
        self.history.lanes[0].events.push((self.clock, event));
        self
    }

    fn send(mut self, count: u64, outcome: Option<Outcome>) -> Self {
        let first = self.next;
        self.next += count;
        let story = self.then(Event::Offered { first, count });
        outcome.into_iter().fold(story, |story, outcome| story.then(Event::Answered { first, outcome }))
    }

    fn deliver(self, reader: Reader, number: u64, flagged: bool) -> Self {
        let connection = self.connection;
        self.then(Event::Delivered { reader, connection, number, flagged })
    }

    fn get(self, number: u64) -> Self {
        self.deliver(Reader::Own(0), number, false)
    }

    fn get_again(mut self, number: u64, flagged: bool) -> Self {
        self.connection += 1;
        self.deliver(Reader::Own(0), number, flagged).settle(0, &[number], false, None)
    }

    fn settle(self, reader: usize, numbers: &[u64], rejected: bool, outcome: Option<Outcome>) -> Self {
        let (reader, settlement, numbers) = (Reader::Own(reader), self.clock, numbers.to_vec());
        let story = self.then(Event::Settling { reader, settlement, numbers, rejected });
        outcome.into_iter().fold(story, |story, outcome| story.then(Event::Settled { settlement, outcome }))
    }

    fn consume_at(self, reader: usize, number: u64) -> Self {
        self.deliver(Reader::Own(reader), number, false).settle(reader, &[number], false, None)
    }

    fn consume(self, number: u64) -> Self {
        self.consume_at(0, number)
    }

    /// A confirm of a send that was made `ago` before the latest event, less a moment.
    fn witness(self, node: &str, epoch: u64, ago: Micros) -> Self {
        let (master, asked) = (Master { broker: "x".into(), epoch, node: node.into() }, self.clock + 1 - ago);
        self.then(Event::Witnessed { master: master.into(), asked })
    }

    fn with(mut self, change: impl FnOnce(&mut History)) -> Self {
        change(&mut self.history);
        self
    }

    #[track_caller]
    fn breaks(self, expected: &[Check]) {
        let judgement = judge(&self.history);
        assert_eq!(
            judgement.broken().map(|finding| finding.check).collect::<Vec<_>>(),
            expected,
            "{judgement:#?}"
        );
        assert!(judgement.broken().all(|finding| !finding.examples.is_empty()));
    }
}

fn confirmed() -> Story {
    Story::new(1).send(1, Some(Confirmed))
}

#[test]
fn checks_are_listed_in_their_own_order() {
    assert!(Check::ALL.iter().enumerate().all(|(index, (check, _))| *check as usize == index));
}

#[test]
fn a_confirmed_message_must_arrive_and_an_unanswered_one_may() {
    confirmed().breaks(&[NothingLost]);
    confirmed().consume(1).breaks(&[]);
    Story::new(1).send(1, None).breaks(&[]);
    Story::new(1).send(1, None).consume(1).breaks(&[]);
}

#[test]
fn a_message_that_was_seen_but_not_consumed_must_come_again() {
    confirmed().get(1).breaks(&[NothingLost]);
    confirmed().get(1).settle(0, &[1], false, Some(RolledBack)).breaks(&[NothingLost]);
    confirmed().get(1).settle(0, &[1], false, Some(RolledBack)).get_again(1, true).breaks(&[]);
}

#[test]
fn a_rejected_message_must_reach_the_dead_letter_queue_once() {
    let rejected = || confirmed().get(1).settle(0, &[1], true, Some(Confirmed));
    let dead = |story: Story| story.deliver(Reader::DeadLetters, 1, false);
    rejected().breaks(&[NothingLost]);
    dead(rejected()).breaks(&[]);
    dead(confirmed()).breaks(&[]);
    dead(dead(rejected())).breaks(&[StoredOnce]);
}

#[test]
fn a_second_copy_is_noticed_even_if_it_is_flagged() {
    confirmed().consume(1).consume(1).breaks(&[StoredOnce]);
    let flagged = confirmed().consume(1).deliver(Reader::Own(0), 1, true);
    flagged.settle(0, &[1], false, None).breaks(&[StoredOnce]);
}

#[test]
fn only_a_confirmed_settlement_must_hold() {
    confirmed().get(1).settle(0, &[1], false, Some(Confirmed)).get_again(1, true).breaks(&[SettledForGood]);
    confirmed().get(1).settle(0, &[1], false, None).get_again(1, true).breaks(&[]);
}

#[test]
fn a_repeat_must_be_flagged() {
    confirmed().consume(1).get_again(1, false).breaks(&[RepeatsFlagged]);
}

#[test]
fn first_deliveries_keep_their_order_but_not_across_a_bridge() {
    let two = || confirmed().send(1, Some(Confirmed));
    two().consume(2).consume(1).breaks(&[InOrder]);
    two().consume(1).consume(2).get_again(1, true).breaks(&[]);
    two().consume(2).consume(1).with(|history| history.lanes[0].ordered = false).breaks(&[]);
}

#[test]
fn an_unanswered_transaction_or_fan_out_arrives_wholly_or_not_at_all() {
    Story::new(1).send(2, None).breaks(&[]);
    Story::new(1).send(2, None).consume(1).breaks(&[Atomic]);
    Story::new(1).send(2, None).consume(1).consume(2).breaks(&[]);
    Story::new(2).send(1, None).consume_at(1, 1).breaks(&[Atomic]);
    Story::new(2).send(1, None).consume_at(1, 1).consume_at(0, 1).breaks(&[]);
}

#[test]
fn an_unanswered_commit_consumes_all_or_nothing() {
    let in_doubt = || confirmed().send(1, Some(Confirmed)).get(1).get(2).settle(0, &[1, 2], false, None);
    in_doubt().breaks(&[]);
    in_doubt().get_again(2, true).breaks(&[Atomic]);
    in_doubt().get_again(1, true).get_again(2, true).breaks(&[]);
}

#[test]
fn what_was_refused_rolled_back_never_sent_or_garbled_must_not_arrive() {
    Story::new(1).send(1, Some(Refused)).breaks(&[]);
    Story::new(1).send(1, Some(Refused)).consume(1).breaks(&[NothingUnsent]);
    Story::new(1).send(2, Some(RolledBack)).consume(2).breaks(&[NothingUnsent]);
    Story::new(1).consume(u64::MAX).breaks(&[NothingUnsent]);
    Story::new(1).then(Event::Garbled { reader: Reader::Own(0) }).breaks(&[NothingUnsent]);
}

#[test]
fn a_refused_resend_leaves_the_first_attempt_unknown() {
    let resent = Story::new(1).send(1, None).then(Event::Resent { first: 1 });
    resent.then(Event::Answered { first: 1, outcome: Refused }).consume(1).breaks(&[]);
}

#[test]
fn a_deposed_master_may_answer_late_but_confirms_nothing_new() {
    Story::new(1).witness("b", 2, 0).witness("a", 1, 0).breaks(&[OneMaster]);
    Story::new(1).witness("b", 2, 0).witness("a", 1, 5).breaks(&[]);
    Story::new(1).witness("b", 2, 0).witness("a", 3, 0).breaks(&[]);
    Story::new(1).witness("b", 1, 0).breaks(&[OneMaster]);
}

#[test]
fn a_run_without_progress_fails() {
    let idle = Lane { name: "idle".into(), readers: 1, ..Lane::default() };
    Story::new(1).with(|history| history.lanes.push(idle)).breaks(&[Progress]);
    Story::new(1).with(|history| drop(history.lanes[0].events.remove(0))).breaks(&[Progress]);
    Story::new(1).with(|history| history.breakdown = Some("no master".into())).breaks(&[Progress]);
}

#[test]
fn a_broker_that_never_came_back_is_not_also_accused_of_loss() {
    confirmed().with(|history| history.drained = false).breaks(&[Progress]);
}

#[test]
fn a_run_whose_fault_never_took_hold_fails() {
    Story::new(1).with(|history| history.injections[0].evidence = None).breaks(&[FaultTookHold]);
    Story::new(1).with(|history| history.injections.clear()).breaks(&[FaultTookHold]);
}

#[test]
fn the_drain_waits_for_what_is_known_to_be_stored() {
    let story = confirmed().send(1, None).send(3, None).consume(3);
    assert_eq!(owed(&story.history.lanes[0]), 3);
}

#[test]
fn a_pause_is_measured_and_held_to_the_users_limit() {
    let mut story = Story::new(1);
    story.clock += 1000;
    let mut story = story.send(1, Some(Confirmed)).consume(1);
    story.history.pause_max = Some(1040);
    let judgement = judge(&story.history);
    assert_eq!((judgement.faults[0].pause, judgement.broken().count()), (1040, 0));
    story.with(|history| history.pause_max = Some(1039)).breaks(&[Progress]);
}
