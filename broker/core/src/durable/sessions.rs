//! What [sessions](crate::session) keep beside their queues, and the retained messages and wills.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ferrymq_proto::record::{self as pb, record::Kind};

use crate::entry::{Entry, QueueId};
use crate::message::FormatError;

/// The values are shared with checkpoints.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sessions {
    pub by_queue: BTreeMap<u64, Arc<StoredSession>>,
    /// By topic. These entries have no place.
    pub retained: BTreeMap<Arc<str>, Entry>,
    /// By client id.
    pub wills: BTreeMap<Arc<str>, Arc<pb::Will>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct StoredSession {
    pub terms: pb::Session,
    /// By share and topic.
    pub filters: BTreeMap<(String, String), pb::TopicFilter>,
    pub received: BTreeSet<u16>,
    /// Oldest first.
    pub releases: VecDeque<u16>,
}

pub(crate) fn retain_record(topic: &str, entry: Option<Entry>) -> Kind {
    let entry = entry.map(|entry| entry.record(QueueId(0), false));
    Kind::Retain(pb::Retain { topic: topic.to_owned(), entry })
}

impl Sessions {
    fn change(&mut self, queue: u64, change: impl FnOnce(&mut StoredSession)) {
        if let Some(session) = self.by_queue.get_mut(&queue) {
            change(Arc::make_mut(session));
        }
    }

    pub(super) fn set_terms(&mut self, terms: pb::Session) {
        Arc::make_mut(self.by_queue.entry(terms.queue).or_default()).terms = terms;
    }

    pub(super) fn set_filter(&mut self, record: pb::SessionFilter) -> Result<(), FormatError> {
        let filter = record.filter.ok_or(FormatError::Unknown("filter"))?;
        pb::Qos::try_from(filter.qos)?;
        let key = (filter.share.clone(), filter.topic.clone());
        self.change(record.queue, |session| match record.removed {
            true => drop(session.filters.remove(&key)),
            false => drop(session.filters.insert(key, filter)),
        });
        Ok(())
    }

    pub(super) fn set_number(
        &mut self,
        pb::SessionNumber { queue, number, outbound, freed }: pb::SessionNumber,
    ) {
        let number = number as u16;
        self.change(queue, |StoredSession { received, releases, .. }| match (outbound, freed) {
            (false, false) => drop(received.insert(number)),
            (false, true) => drop(received.remove(&number)),
            (true, false) => releases.push_back(number),
            (true, true) => drop(releases.iter().position(|&it| it == number).map(|at| releases.remove(at))),
        });
    }

    pub(super) fn retain(&mut self, pb::Retain { topic, entry }: pb::Retain) {
        match entry {
            Some(entry) => self.retained.insert(topic.into(), Entry::from(&entry)),
            None => self.retained.remove(topic.as_str()),
        };
    }

    /// The records that rebuild this state.
    pub(super) fn records(&self) -> impl Iterator<Item = Kind> {
        let sessions = self.by_queue.iter().flat_map(|(&queue, session)| {
            let filter = move |filter: &pb::TopicFilter| {
                Kind::SessionFilter(pb::SessionFilter { queue, filter: Some(filter.clone()), removed: false })
            };
            let number = move |&number: &u16, outbound| {
                Kind::SessionNumber(pb::SessionNumber {
                    queue,
                    number: number.into(),
                    outbound,
                    freed: false,
                })
            };
            [Kind::Session(session.terms)]
                .into_iter()
                .chain(session.filters.values().map(filter))
                .chain(session.received.iter().map(move |it| number(it, false)))
                .chain(session.releases.iter().map(move |it| number(it, true)))
        });
        sessions
            .chain(self.retained.iter().map(|(topic, &entry)| retain_record(topic, Some(entry))))
            .chain(self.wills.values().map(|will| Kind::Will((**will).clone())))
    }
}
