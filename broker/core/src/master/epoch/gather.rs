//! Joins the records of consecutive transfers within one batch, since every node decodes each record.
//!
//! They may all move to the end of the batch: it takes effect as a whole, and no other record depends on them.

use ferrymq_proto::record::{self as pb, record::Kind};

#[derive(Default)]
pub struct Gathered {
    ties: Vec<pb::Tie>,
    unties: Vec<pb::Untie>,
    received: Vec<pb::Received>,
}

impl Gathered {
    /// Gives back a record of any other kind.
    pub fn take(&mut self, record: Kind) -> Option<Kind> {
        match record {
            Kind::Tie(next) => gather(&mut self.ties, next, |run, next| {
                let (place, next_place) = run.place.zip(next.place)?;
                let end = run.number + 1 + run.more_positions.len() as u64;
                ((run.link, end, place.queue) == (next.link, next.number, next_place.queue))
                    .then(|| run.more_positions.push(next_place.position))
            }),
            Kind::Untie(next) => gather(&mut self.unties, next, |run, next| {
                (run.link == next.link && run.first + run.more + 1 == next.first).then(|| run.more += 1)
            }),
            Kind::Received(next) => gather(&mut self.received, next, |run, next| {
                (run.source == next.source && (run.first + run.more).checked_add(1) == Some(next.first))
                    .then(|| (run.more, run.floor) = (run.more + 1, run.floor.max(next.floor)))
            }),
            other => return Some(other),
        }
        None
    }

    pub fn records(self) -> impl Iterator<Item = Kind> {
        (self.ties.into_iter().map(Kind::Tie))
            .chain(self.unties.into_iter().map(Kind::Untie))
            .chain(self.received.into_iter().map(Kind::Received))
    }
}

/// `next` is of one transfer. `extend` adds it to the latest run if it follows that.
fn gather<T>(runs: &mut Vec<T>, next: T, extend: fn(&mut T, &T) -> Option<()>) {
    if runs.last_mut().and_then(|run| extend(run, &next)).is_none() {
        runs.push(next);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::durable::LinkKey;
    use crate::entry::{Position, QueueId};

    #[test]
    fn only_the_next_number_of_the_same_link_and_queue_joins_a_run() {
        let tie = |link, number, queue| LinkKey(link).tie(number, QueueId(queue), Position(10 * number));
        let untie = |first, more| Kind::Untie(pb::Untie { link: 1, first, more });
        let received = |first, more, floor| Kind::Received(pb::Received { source: 1, first, more, floor });
        let mut gathered = Gathered::default();
        let ties = [tie(1, 1, 7), tie(1, 2, 7), tie(1, 3, 8), tie(2, 4, 8)];
        let unties = [1, 2, 4].map(|number| untie(number, 0));
        let receipts = [5, 6, u64::MAX, 0].map(|number| received(number, 0, number));
        for record in receipts.into_iter().chain(unties).chain(ties) {
            assert_eq!(gathered.take(record), None);
        }
        let place = Some(Position(10).in_queue(QueueId(7)));
        let expected = [
            Kind::Tie(pb::Tie { link: 1, number: 1, place, more_positions: vec![20] }),
            tie(1, 3, 8),
            tie(2, 4, 8),
            untie(1, 1),
            untie(4, 0),
            received(5, 1, 6),
            received(u64::MAX, 0, u64::MAX),
            received(0, 0, 0),
        ];
        assert_eq!(Vec::from_iter(gathered.records()), expected);
    }
}
