//! The life of a [session](crate::session): begun, resumed, left and ended.
//!
//! [`filters`] says what it takes, and [`handover`] how each message gets to its client or from it exactly once.
//! [`retained`] and [`wills`] publish what others have left behind.

mod filters;
mod handover;
mod retained;
mod wills;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind};

use self::filters::Filters;
use self::handover::Numbers;
use self::wills::PendingWill;
use super::consumer::{Consumer, ConsumerKey};
use super::queue::Queue;
use super::routing::Filter;
use super::timers::Timer;
use super::{Answer, Master, Waiter};
use crate::command::{ConnectionId, Reply, Subscription};
use crate::entry::{Entry, QueueId};
use crate::session::{CONSUMER, FOR_EVER, SESSION, SessionCommand, SessionReply, Terms};
use crate::{Destination, Refusal, Timestamp};

/// The most unfinished deliveries, whatever the client allows.
const WINDOW_MAX: u16 = 1000;

#[derive(Default)]
pub(super) struct Sessions {
    /// How many sessions have each share, by its name.
    members: HashMap<String, usize>,
    /// With what is pending, as are the wills.
    pub retained: BTreeMap<Arc<str>, Entry>,
    wills: BTreeMap<Arc<str>, PendingWill>,
}

/// What a session's queue has beyond other queues.
#[derive(Default)]
pub(super) struct Session {
    client_id: Arc<str>,
    attached: Option<ConsumerKey>,
    window: u16,
    expiry_seconds: u32,
    /// Set while it has no connection.
    ends: Option<Timestamp>,
    pub filters: Filters,
    pub numbers: Numbers,
}

impl Session {
    fn expiry(&self) -> Duration {
        if self.expiry_seconds == FOR_EVER {
            Duration::MAX
        } else {
            Duration::from_secs(self.expiry_seconds.into())
        }
    }
}

impl Master {
    fn session(&self, id: QueueId) -> Option<&Session> {
        self.queues.get(&id)?.session.as_deref()
    }

    fn session_mut(&mut self, id: QueueId) -> Option<&mut Session> {
        self.queues.get_mut(&id)?.session.as_deref_mut()
    }

    /// The one that outlives the connections of this client id.
    pub(super) fn lasting_session(&self, client_id: &str) -> Option<(QueueId, &Session)> {
        let id = *self.names.subscriptions.get(&(client_id.to_owned(), SESSION.to_owned()))?;
        Some((id, self.session(id)?))
    }

    /// Writes nothing for a session that is live state.
    fn log_for(&mut self, id: QueueId, record: Kind) {
        if self.queues.get(&id).is_some_and(|queue| queue.durable) {
            self.journal.write(record);
        }
    }

    fn log_terms(&mut self, id: QueueId, left: Option<Timestamp>) {
        let expiry_seconds = self.session(id).map_or(0, |session| session.expiry_seconds);
        let left = left.unwrap_or_default().0;
        self.log_for(id, Kind::Session(pb::Session { queue: id.0, expiry_seconds, left }));
    }

    pub(super) fn adopt_sessions(&mut self) {
        let stored = self.durable.sessions().clone();
        for (queue, stored) in stored.by_queue {
            let id = QueueId(queue);
            let (Some(queue), Some(backlog)) = (self.queues.get_mut(&id), self.durable.queue(id)) else {
                continue;
            };
            queue.session = Some(Box::new(Session {
                client_id: queue.definition().map_or("", |own| &own.client_id).into(),
                expiry_seconds: stored.terms.expiry_seconds,
                numbers: Numbers::adopted(&stored, &backlog.backlog, self.now),
                ..Session::default()
            }));
            stored.filters.values().for_each(|filter| self.add_filter(id, filter.clone()));
            self.describe_session(id);
            match Timestamp::nonzero(stored.terms.left) {
                Some(left) => self.end_session_after(id, left),
                None => self.start_expiry(id),
            }
        }
        self.adopt_shares();
        self.adopt_retained(stored.retained);
        self.adopt_wills(stored.wills);
        self.journal.seal();
    }

    pub(super) fn command_session(
        &mut self,
        from: ConnectionId,
        command: SessionCommand,
    ) -> Result<Answer, Refusal> {
        let attached = self.connection(from).session.filter(|&id| self.session(id).is_some());
        let reply = match (command, attached) {
            (SessionCommand::Attach(terms), None) => self.attach_session(from, *terms)?,
            (SessionCommand::Attach(_), Some(_)) | (_, None) => {
                return Err(Refusal::IllegalState("a connection begins with one session".to_owned()));
            }
            (SessionCommand::Subscribe(filter, greeting), Some(id)) => {
                SessionReply::Granted(self.subscribe_session(id, *filter, greeting)?)
            }
            (SessionCommand::Unsubscribe(filter), Some(id)) => {
                SessionReply::Unsubscribed { existed: self.unsubscribe_session(id, *filter) }
            }
            (SessionCommand::Release(number), Some(id)) => {
                self.forget_received(id, number);
                return Ok(Answer::DONE);
            }
            (SessionCommand::Accept(number), Some(id)) => return Ok(self.handed_over(id, number, None)),
            (SessionCommand::Decline(number, why), Some(id)) => {
                return Ok(self.handed_over(id, number, Some(why)));
            }
            (SessionCommand::Complete(number), Some(id)) => return Ok(self.complete(id, number)),
            (SessionCommand::Leave { expiry_seconds, keeps_will }, Some(id)) => {
                self.take_leave(id, expiry_seconds, keeps_will);
                return Ok(Answer::Now);
            }
        };
        Ok(Answer::Durably(Reply::Session(Box::new(reply))))
    }

    fn attach_session(&mut self, from: ConnectionId, terms: Terms) -> Result<SessionReply, Refusal> {
        let (client_id, owner) = (self.client_id(from)?, self.owner(from).to_owned());
        let will = terms.will.map(|will| self.check_will(from, will)).transpose()?;
        let existing = self.lasting_session(&client_id);
        let resumed = existing.filter(|(_, it)| !terms.clean && it.ends.is_none_or(|ends| ends > self.now));
        let (existing, resumed) = (existing.map(|(id, _)| id), resumed.map(|(id, _)| id));
        if existing.is_none() && terms.expiry_seconds > 0 {
            self.check_room_for_destination()?;
        }
        if let Some(old) = existing.filter(|_| resumed.is_none()) {
            self.delete_queue(old);
        }
        self.supersede_will(&client_id, &owner, resumed.is_some());
        will.into_iter().for_each(|will| self.keep_will(will));

        let definition =
            pb::DurableSubscription { client_id, name: SESSION.to_owned(), owner, ..Default::default() };
        let id = match resumed {
            Some(id) => self.resume_session(id, definition),
            None => self.begin_session(definition, terms.expiry_seconds > 0),
        };
        let key = ConsumerKey(from, CONSUMER);
        let session = self.session_mut(id).expect("the session has just been found or made");
        (session.attached, session.window) = (Some(key), terms.window.clamp(1, WINDOW_MAX));
        let expiry_before = std::mem::replace(&mut session.expiry_seconds, terms.expiry_seconds);
        let (ends, releases) = (session.ends.take(), session.numbers.releases());
        self.timers.cancel(ends, Timer::EndSession(id));
        if expiry_before != FOR_EVER || terms.expiry_seconds != FOR_EVER {
            self.log_terms(id, None);
        }

        let subscription = Subscription {
            name: self.connection(from).client.id.clone(),
            durable: self.queues[&id].durable.then(|| SESSION.to_owned()),
            ..Subscription::default()
        };
        let queues = [id].into_iter().chain(self.share_queues(id)).collect();
        self.install_consumer(key, Consumer::new(subscription, Vec::new(), None), queues);
        let connection = self.connection_mut(from);
        connection.consumers.insert(CONSUMER);
        connection.session = Some(id);
        self.describe_session(id);
        self.fit_window(id);
        self.urgently(Waiter::ConsumerAdded(key));
        Ok(SessionReply::Attached { resumed: resumed.is_some(), releases })
    }

    fn begin_session(&mut self, definition: pb::DurableSubscription, lasts: bool) -> QueueId {
        let session = Session { client_id: definition.client_id.as_str().into(), ..Session::default() };
        let name = Destination::topic(SESSION);
        let id = match lasts {
            true => self.create_durable_queue(&name, Some(definition)),
            false => self.create_live_queue(name, Some(Filter::default())),
        };
        self.with_queue(id, |queue| queue.session = Some(Box::new(session)));
        id
    }

    /// It belongs to the user who has resumed it.
    fn resume_session(&mut self, id: QueueId, definition: pb::DurableSubscription) -> QueueId {
        let filter = self.queues.get_mut(&id).and_then(|queue| queue.filter.as_mut());
        if let Some(filter) = filter.filter(|filter| filter.definition.as_ref() != Some(&definition)) {
            filter.definition = Some(definition.clone());
            let subscription = Some(definition);
            self.journal.write(Kind::Redefine(pb::CreateQueue {
                queue: id.0,
                destination: None,
                subscription,
            }));
        }
        id
    }

    fn take_leave(&mut self, id: QueueId, expiry_seconds: Option<u32>, keeps_will: bool) {
        let Some(session) = self.session_mut(id) else { return };
        let client_id = session.client_id.clone();
        if let Some(seconds) = expiry_seconds.filter(|_| session.expiry_seconds > 0) {
            session.expiry_seconds = seconds;
            self.log_terms(id, None);
        }
        if !keeps_will {
            self.drop_will(&client_id);
        }
    }

    /// The connection has ended, and its consumers are gone.
    pub(super) fn session_left(&mut self, from: ConnectionId) {
        let connection = self.connection_mut(from);
        let Some((id, client_id)) = connection.session.take().zip(connection.client.client_id.clone()) else {
            return;
        };
        let expiry = self.session(id).map_or(Duration::ZERO, Session::expiry);
        if expiry.is_zero() {
            self.delete_queue(id)
        } else {
            self.start_expiry(id)
        }
        self.start_will(&client_id, expiry);
    }

    fn start_expiry(&mut self, id: QueueId) {
        if self.session(id).is_some_and(|session| session.expiry_seconds != FOR_EVER) {
            self.log_terms(id, Some(self.now));
            self.end_session_after(id, self.now);
        }
    }

    fn end_session_after(&mut self, id: QueueId, left: Timestamp) {
        let Some(session) = self.session_mut(id) else { return };
        let ends = left + session.expiry();
        session.ends = Some(ends);
        self.timers.set(ends, Timer::EndSession(id));
    }

    /// The queue has been deleted.
    pub(super) fn forget_session(&mut self, id: QueueId, queue: &mut Queue) {
        if let Some(session) = queue.session.take() {
            self.timers.cancel(session.ends, Timer::EndSession(id));
            self.drop_filters(session.filters);
        }
    }
}
