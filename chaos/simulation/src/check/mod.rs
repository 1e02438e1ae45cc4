//! Judges a history by the promises in `docs/architecture.md`.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{AttemptId, Event, Item, Master, Place};

/// A broken promise. `#N` is a position in the history.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("lost: {0:?} was confirmed or delivered, and has gone without being consumed")]
    Lost(Item),
    #[error("stored twice: {0:?}")]
    StoredTwice(Item),
    #[error("settlement undone: #{0} delivers a message whose consumption had been confirmed")]
    SettlementUndone(usize),
    #[error("repeat not flagged: #{0}")]
    Unflagged(usize),
    #[error("altered: #{0} delivers what nobody sent")]
    Altered(usize),
    #[error("out of order: #{0} is a first delivery behind a later message of its producer")]
    OutOfOrder(usize),
    #[error("not atomic: #{0} took effect in part, or though it was rolled back")]
    NotAtomic(AttemptId),
    #[error("two masters: #{0} confirms what was asked after another master had confirmed")]
    TwoMasters(usize),
    #[error("no progress after healing: {0}")]
    NoProgress(String),
    #[error("a node failed: {0}")]
    Failure(String),
}

/// What must hold at every point of a history.
pub fn as_it_happened(history: &[Event]) -> Result<(), Violation> {
    one_master(history)?;
    deliveries(history)
}

fn one_master(history: &[Event]) -> Result<(), Violation> {
    // For each epoch of each broker, its first confirm and the machine that gave it.
    let mut firsts = BTreeMap::new();
    for (at, event) in history.iter().enumerate() {
        let &Event::Confirmed(attempt, Master { broker, machine, epoch }) = event else { continue };
        let (_, owner) = *firsts.entry((broker, epoch)).or_insert((at, machine));
        let mut successors = firsts.range((broker, epoch + 1)..(broker + 1, 0));
        if owner != machine || successors.any(|(_, &(first, _))| first < attempt) {
            return Err(Violation::TwoMasters(at));
        }
    }
    Ok(())
}

fn deliveries(history: &[Event]) -> Result<(), Violation> {
    let (mut sent, mut consumed) = (BTreeSet::<Item>::new(), BTreeSet::new());
    let (mut sequences, mut newest) = (BTreeMap::new(), BTreeMap::<(Place, u64), u64>::new());
    for (at, event) in history.iter().enumerate() {
        match *event {
            Event::Attempted { ref makes, .. } => sent.extend(makes),
            Event::Confirmed(attempt, _) => {
                if let Event::Attempted { takes: Some(item), .. } = history[attempt] {
                    consumed.insert(item);
                }
            }
            Event::Abandoned(_) => {}
            Event::Delivered { item, sequence, flagged, intact } => {
                let newest = newest.entry((item.place, item.producer)).or_default();
                match sequences.insert(item, sequence) {
                    _ if !intact || !sent.contains(&item) => return Err(Violation::Altered(at)),
                    // A broker knows a copy by one number for as long as it has it.
                    Some(earlier) if earlier != sequence && !item.place.moves() => {
                        return Err(Violation::StoredTwice(item));
                    }
                    Some(_) if consumed.contains(&item) => return Err(Violation::SettlementUndone(at)),
                    Some(_) if !flagged => return Err(Violation::Unflagged(at)),
                    Some(_) => {}
                    None if item.number < *newest && !item.place.moves() => {
                        return Err(Violation::OutOfOrder(at));
                    }
                    None => *newest = item.number,
                }
            }
        }
    }
    Ok(())
}

/// What must hold once the brokers are empty.
pub fn in_the_end(history: &[Event]) -> Result<(), Violation> {
    let (mut confirmed, mut abandoned, mut last_delivered) =
        (BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
    for (at, event) in history.iter().enumerate() {
        match *event {
            Event::Attempted { .. } => {}
            Event::Confirmed(attempt, _) => _ = confirmed.insert(attempt),
            Event::Abandoned(attempt) => _ = abandoned.insert(attempt),
            Event::Delivered { item, .. } => _ = last_delivered.insert(item, at),
        }
    }
    let (mut surely_taken, mut maybe_taken) = (BTreeSet::new(), BTreeSet::new());
    for (attempt, event) in history.iter().enumerate() {
        let Event::Attempted { makes, takes } = event else { continue };
        let (seen, missing): (Vec<Item>, Vec<Item>) =
            makes.iter().partition(|item| last_delivered.contains_key(item));
        if !seen.is_empty() && (abandoned.contains(&attempt) || !missing.is_empty()) {
            return Err(Violation::NotAtomic(attempt));
        }
        if let Some(&item) = missing.first().filter(|_| confirmed.contains(&attempt)) {
            return Err(Violation::Lost(item));
        }
        let Some(item) = *takes else { continue };
        let happened = confirmed.contains(&attempt) || !seen.is_empty();
        if happened && !surely_taken.insert(item) {
            return Err(Violation::StoredTwice(item));
        }
        // An unanswered acknowledgement leaves no trace but that its message does not come again.
        if happened || (makes.is_empty() && last_delivered.get(&item).is_some_and(|&at| at < attempt)) {
            maybe_taken.insert(item);
        }
    }
    last_delivered
        .into_keys()
        .find(|item| !maybe_taken.contains(item))
        .map_or(Ok(()), |item| Err(Violation::Lost(item)))
}
