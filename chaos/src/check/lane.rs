//! The checks that follow one producer's messages to their readers.

use std::collections::HashMap;
use std::ops::Range;

use super::{Check, Judgement};
use crate::history::{Event, Lane, Outcome, Reader, seconds};

/// One send or one transaction.
struct Offer {
    numbers: Range<u64>,
    outcome: Option<Outcome>,
    resent: bool,
}

/// What became of one message at one reader.
#[derive(Clone, Copy, Default)]
struct Trail {
    /// The position among the events, and the connection, of the latest delivery.
    delivery: Option<(usize, u64)>,
    /// The reader's last word on it was an acknowledgement that may have taken effect.
    consumed: bool,
    /// A settlement of it was confirmed.
    settled: bool,
}

/// The state of a lane after some of its events.
struct Ledger<'a> {
    lane: &'a Lane,
    offers: Vec<Offer>,
    settlements: HashMap<u64, Outcome>,
    /// By message, then by reader, with the dead-letter queue last.
    trails: Vec<Trail>,
}

impl<'a> Ledger<'a> {
    /// Knows every request's answer, and no delivery yet.
    fn new(lane: &'a Lane) -> Self {
        let mut ledger = Self { lane, offers: Vec::new(), settlements: HashMap::new(), trails: Vec::new() };
        for (_, event) in &lane.events {
            match *event {
                Event::Offered { first, count } => {
                    ledger.offers.push(Offer { numbers: first..first + count, outcome: None, resent: false });
                }
                Event::Resent { first } => ledger.update(first, |offer| offer.resent = true),
                Event::Answered { first, outcome } => ledger.update(first, |offer| {
                    // Refusing a resend says nothing about the first attempt.
                    offer.outcome = Some(outcome).filter(|_| outcome == Outcome::Confirmed || !offer.resent);
                }),
                Event::Settled { settlement, outcome } => _ = ledger.settlements.insert(settlement, outcome),
                _ => {}
            }
        }
        let messages = ledger.offers.last().map_or(0, |offer| offer.numbers.end as usize);
        ledger.trails = vec![Trail::default(); messages * (lane.readers + 1)];
        ledger
    }

    fn offer_of(&self, number: u64) -> Option<usize> {
        let index = self.offers.partition_point(|offer| offer.numbers.end <= number);
        (index < self.offers.len()).then_some(index)
    }

    fn update(&mut self, number: u64, change: impl FnOnce(&mut Offer)) {
        self.offer_of(number).map(|index| &mut self.offers[index]).map(change);
    }

    fn slot(&self, number: u64, reader: Reader) -> usize {
        let readers = self.lane.readers;
        let column = if let Reader::Own(index) = reader { index } else { readers };
        (number as usize).saturating_mul(readers + 1).saturating_add(column)
    }

    fn trail(&self, number: u64, reader: Reader) -> Trail {
        self.trails.get(self.slot(number, reader)).copied().unwrap_or_default()
    }

    fn change(&mut self, number: u64, reader: Reader, change: impl FnOnce(&mut Trail)) {
        let slot = self.slot(number, reader);
        self.trails.get_mut(slot).map(change);
    }

    fn apply(&mut self, position: usize, event: &Event) {
        match *event {
            Event::Delivered { reader, connection, number, .. } => self.change(number, reader, |trail| {
                (trail.delivery, trail.consumed) = (Some((position, connection)), false);
            }),
            Event::Settling { reader, settlement, ref numbers, rejected } => {
                let outcome = self.settlements.get(&settlement).copied();
                let settled = outcome == Some(Outcome::Confirmed);
                for &number in numbers {
                    self.change(number, reader, |trail| {
                        trail.consumed = !rejected && (settled || outcome.is_none());
                        trail.settled |= settled;
                    });
                }
            }
            _ => {}
        }
    }

    fn own(&self, number: u64) -> impl Iterator<Item = Trail> {
        (0..self.lane.readers).map(move |index| self.trail(number, Reader::Own(index)))
    }

    fn is_dead_letter(&self, number: u64) -> bool {
        self.trail(number, Reader::DeadLetters).delivery.is_some()
    }

    /// Whether every copy is accounted for. A dead letter does not say whose copy it was, and stands for one.
    fn is_complete(&self, number: u64) -> bool {
        self.own(number).filter(|trail| !trail.consumed).count() <= usize::from(self.is_dead_letter(number))
    }

    fn has_appeared(&self, number: u64) -> bool {
        self.is_dead_letter(number) || self.own(number).any(|trail| trail.delivery.is_some())
    }
}

/// How many messages are known to have been stored and have yet to reach all their readers.
pub fn owed(lane: &Lane) -> usize {
    let mut ledger = Ledger::new(lane);
    lane.events.iter().enumerate().for_each(|(position, (_, event))| ledger.apply(position, event));
    let is_stored = |offer: &&Offer| {
        offer.outcome == Some(Outcome::Confirmed)
            || offer.numbers.clone().any(|number| ledger.has_appeared(number))
    };
    let stored = ledger.offers.iter().filter(is_stored).flat_map(|offer| offer.numbers.clone());
    stored.filter(|&number| !ledger.is_complete(number)).count()
}

pub(super) fn judge(lane: &Lane, drained: bool, judgement: &mut Judgement) {
    let mut ledger = Ledger::new(lane);
    deliveries(&mut ledger, judgement);
    for offer in &ledger.offers {
        let counts = &mut judgement.counts;
        counts.resent += u64::from(offer.resent);
        *match offer.outcome {
            Some(Outcome::Confirmed) => &mut counts.confirmed,
            Some(Outcome::Refused) => &mut counts.refused,
            Some(Outcome::RolledBack) => &mut counts.rolled_back,
            None => &mut counts.unknown,
        } += offer.numbers.end - offer.numbers.start;
    }
    if drained {
        offers(&ledger, judgement);
        unanswered_settlements(&ledger, judgement);
    }
    if !lane.witness {
        let confirmed = ledger.offers.iter().filter(|offer| offer.outcome == Some(Outcome::Confirmed));
        let got_through = confirmed.map(|offer| offer.numbers.start).any(|number| ledger.is_complete(number));
        judgement.require(Check::Progress, got_through, || format!("{}: nothing got through", lane.name));
    }
}

fn deliveries(ledger: &mut Ledger, judgement: &mut Judgement) {
    let lane = ledger.lane;
    let mut newest = vec![None; lane.readers];
    for (position, (at, event)) in lane.events.iter().enumerate() {
        let tell = |what: String| format!("{}: at {:.3} s {what}", lane.name, seconds(*at));
        if let Event::Garbled { reader } = event {
            judgement.require(Check::NothingUnsent, false, || {
                tell(format!("{} got a garbled body", name(*reader)))
            });
        }
        if let Event::Delivered { reader, connection, number, flagged } = *event {
            let got = |how: &str| tell(format!("{} got message {number}{how}", name(reader)));
            let outcome = ledger.offer_of(number).map(|index| ledger.offers[index].outcome);
            let objection = match outcome {
                None => Some(", which was never sent"),
                Some(Some(Outcome::Refused)) => Some(", which was refused"),
                Some(Some(Outcome::RolledBack)) => Some(", which was rolled back"),
                Some(Some(Outcome::Confirmed) | None) => None,
            };
            judgement
                .require(Check::NothingUnsent, objection.is_none(), || got(objection.unwrap_or_default()));

            let trail = ledger.trail(number, reader);
            judgement.counts.delivered += 1;
            // Readers give nothing back while their connection lasts, so a repeat on it is a second copy.
            let is_copy = trail.delivery.is_some_and(|(_, earlier)| earlier == connection);
            judgement.require(Check::StoredOnce, !is_copy, || got(" twice on one connection"));
            judgement.require(Check::SettledForGood, is_copy || !trail.settled, || got(" after settling it"));
            match (trail.delivery, reader) {
                (Some(_), _) => {
                    judgement.counts.repeats += 1;
                    judgement.require(Check::RepeatsFlagged, is_copy || flagged, || got(" again, unflagged"));
                }
                (None, Reader::Own(index)) if lane.ordered => {
                    let before = newest[index];
                    judgement.require(Check::InOrder, before < Some(number), || {
                        got(&format!(" after message {}", before.unwrap_or_default()))
                    });
                    newest[index] = before.max(Some(number));
                }
                (None, Reader::Own(_)) => {}
                (None, Reader::DeadLetters) => judgement.counts.dead_letters += 1,
            }
        }
        ledger.apply(position, event);
    }
}

fn offers(ledger: &Ledger, judgement: &mut Judgement) {
    let lane = ledger.lane;
    for Offer { numbers, outcome, .. } in &ledger.offers {
        let appeared = numbers.clone().any(|number| ledger.has_appeared(number));
        for number in numbers.clone().filter(|_| *outcome == Some(Outcome::Confirmed)) {
            judgement.require(Check::NothingLost, ledger.is_complete(number), || {
                let fate =
                    if ledger.has_appeared(number) { "a copy of it vanished" } else { "never arrived" };
                format!("{}: message {number} was confirmed, and {fate}", lane.name)
            });
        }
        if matches!(outcome, Some(Outcome::Confirmed) | None)
            && (numbers.clone().count() > 1 || lane.readers > 1)
        {
            let whole = numbers.clone().all(|number| ledger.is_complete(number));
            judgement.require(Check::Atomic, whole || !appeared, || {
                format!("{}: messages {numbers:?} were sent as one, and only some copies arrived", lane.name)
            });
        }
    }
}

/// The acknowledgements of a commit that got no answer: all of those messages come again, or none.
fn unanswered_settlements(ledger: &Ledger, judgement: &mut Judgement) {
    for (position, (_, event)) in ledger.lane.events.iter().enumerate() {
        let Event::Settling { reader, settlement, numbers, .. } = event else { continue };
        if numbers.len() < 2 || ledger.settlements.contains_key(settlement) {
            continue;
        }
        let came_again =
            |number| ledger.trail(number, *reader).delivery.is_some_and(|(last, _)| last > position);
        let alive = numbers.iter().copied().filter(|&number| !ledger.is_dead_letter(number));
        let (again, gone): (Vec<_>, Vec<_>) = alive.partition(|&number| came_again(number));
        judgement.require(Check::Atomic, again.is_empty() || gone.is_empty(), || {
            format!("{}: one commit consumed {gone:?} and left {again:?}", ledger.lane.name)
        });
    }
}

fn name(reader: Reader) -> String {
    match reader {
        Reader::Own(index) => format!("reader {index}"),
        Reader::DeadLetters => "the dead-letter reader".to_owned(),
    }
}
