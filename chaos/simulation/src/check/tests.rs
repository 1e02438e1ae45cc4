use super::*;

const FIRST: Master = Master { broker: 0, machine: 0, epoch: 1 };
const SECOND: Master = Master { broker: 0, machine: 1, epoch: 9 };
const ONE: Item = Item { place: Place::Near, producer: 1, number: 1 };
const TWO: Item = Item { number: 2, ..ONE };

fn send(items: &[Item]) -> Event {
    Event::Attempted { makes: items.to_vec(), takes: None }
}

fn ack(item: Item) -> Event {
    Event::Attempted { makes: Vec::new(), takes: Some(item) }
}

fn convert(item: Item, into: Item) -> Event {
    Event::Attempted { makes: vec![into], takes: Some(item) }
}

fn confirm(attempt: AttemptId) -> Event {
    Event::Confirmed(attempt, FIRST)
}

fn deliver(item: Item) -> Event {
    Event::Delivered { item, sequence: item.number, flagged: false, intact: true }
}

fn redeliver(item: Item, sequence: u64) -> Event {
    Event::Delivered { item, sequence, flagged: true, intact: true }
}

/// The name of the violation.
fn verdict(history: &[Event]) -> String {
    let verdict = as_it_happened(history).and_then(|()| in_the_end(history));
    verdict.map_or_else(
        |violation| violation.to_string().split(':').next().unwrap().to_owned(),
        |()| "sound".into(),
    )
}

#[test]
fn what_was_not_answered_may_have_happened_or_not() {
    assert_eq!(verdict(&[send(&[ONE, TWO])]), "sound");
    assert_eq!(verdict(&[send(&[ONE]), deliver(ONE), ack(ONE)]), "sound");
    assert_eq!(verdict(&[send(&[ONE]), deliver(ONE), ack(ONE), redeliver(ONE, 1), ack(ONE)]), "sound");
    assert_eq!(verdict(&[send(&[ONE]), deliver(ONE), convert(ONE, TWO), deliver(TWO), ack(TWO)]), "sound");
}

#[test]
fn a_message_that_goes_without_being_consumed_is_lost() {
    assert_eq!(verdict(&[send(&[ONE]), confirm(0)]), "lost");
    assert_eq!(verdict(&[send(&[ONE]), deliver(ONE), ack(ONE), redeliver(ONE, 1)]), "lost");
    assert_eq!(verdict(&[send(&[ONE]), deliver(ONE), convert(ONE, TWO)]), "lost");
}

#[test]
fn a_repeat_must_be_the_same_copy_flagged_and_unsettled() {
    assert_eq!(verdict(&[send(&[ONE]), deliver(ONE), redeliver(ONE, 7)]), "stored twice");
    assert_eq!(verdict(&[send(&[ONE]), deliver(ONE), deliver(ONE)]), "repeat not flagged");
    assert_eq!(
        verdict(&[send(&[ONE]), deliver(ONE), ack(ONE), confirm(2), redeliver(ONE, 1)]),
        "settlement undone"
    );
    let twice = [send(&[ONE]), deliver(ONE), redeliver(ONE, 1), ack(ONE), ack(ONE), confirm(3), confirm(4)];
    assert_eq!(verdict(&twice), "stored twice");
}

#[test]
fn deliveries_are_what_was_sent_and_in_its_order() {
    assert_eq!(verdict(&[deliver(ONE)]), "altered");
    assert_eq!(verdict(&[send(&[ONE]), send(&[TWO]), deliver(TWO), deliver(ONE)]), "out of order");
}

#[test]
fn an_attempt_happens_wholly_or_not_at_all() {
    assert_eq!(verdict(&[send(&[ONE, TWO]), deliver(ONE), ack(ONE)]), "not atomic");
    assert_eq!(verdict(&[send(&[ONE]), Event::Abandoned(0), deliver(ONE), ack(ONE)]), "not atomic");
}

#[test]
fn a_former_master_may_answer_only_what_it_was_asked_before() {
    assert_eq!(verdict(&[send(&[]), send(&[]), Event::Confirmed(1, SECOND), confirm(0)]), "sound");
    assert_eq!(verdict(&[send(&[]), Event::Confirmed(0, SECOND), send(&[]), confirm(2)]), "two masters");
    let twin = Event::Confirmed(1, Master { machine: 1, ..FIRST });
    assert_eq!(verdict(&[send(&[]), send(&[]), confirm(0), twin]), "two masters");
}
