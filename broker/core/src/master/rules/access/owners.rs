//! What outlives a connection belongs to the user who made it: a durable subscription with its client id, and an XA
//! branch. An empty owner stands for nobody.

use super::permissions::Permissions;
use crate::access::Right;
use crate::command::ConnectionId;
use crate::entry::QueueId;
use crate::{Destination, Refusal};

impl<'a> Permissions<'a> {
    fn need_on_topics(self, right: Right, subscription: QueueId) -> Result<(), Refusal> {
        if let Some(session) = self.parts.sessions.get(subscription) {
            // One without filters may still hold messages, of any topic.
            let everything = session.filters.topics().next().is_none().then(|| Destination::topic(">"));
            let mut topics = session.filters.topics().chain(everything);
            return topics.try_for_each(|topic| self.rights.need_on(right, &topic));
        }
        let mut topics =
            self.parts.queues[subscription].filter().into_iter().flat_map(|filter| &filter.topics);
        topics.try_for_each(|topic| self.rights.need_on(right, topic))
    }

    fn subscription_owner(self, id: QueueId) -> &'a str {
        self.parts.queues[id].definition().map_or("", |definition| &definition.owner)
    }

    /// An admin of its topic may take a subscription over.
    fn may_stand_in(self, client_id: &str, id: QueueId) -> Result<(), Refusal> {
        if self.is_anothers(self.subscription_owner(id)) && self.need_on_topics(Right::Admin, id).is_err() {
            let what = format!("may not use client id {client_id:?}, which has another user's subscriptions");
            return Err(self.denied(what));
        }
        Ok(())
    }

    /// Holding a client id would keep its owner out.
    pub fn may_claim(self, client_id: &str) -> Result<(), Refusal> {
        self.parts.queues.subscriptions_of(client_id).try_for_each(|id| self.may_stand_in(client_id, id))
    }

    /// To resume, replace or delete it.
    pub(super) fn may_use_subscription(self, from: ConnectionId, name: &str) -> Result<(), Refusal> {
        let key = (self.parts.connections[from].client_id()?, name.to_owned());
        match self.parts.queues.durable_subscription(&key) {
            Some(id) if self.subscription_owner(id) != self.rights.user => {
                self.may_stand_in(&key.0, id)?;
                self.need_on_topics(Right::Read, id)
            }
            _ => Ok(()),
        }
    }

    pub fn may_use_branch_of(self, owner: &str) -> Result<(), Refusal> {
        if owner.is_empty() || owner == self.rights.user {
            return Ok(());
        }
        Err(self.denied("may not use another user's XA branch"))
    }
}
