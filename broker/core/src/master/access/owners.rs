//! What outlives a connection belongs to the user who made it: a durable subscription with its client id, an XA
//! branch, and the books of a bridge. An empty owner stands for nobody.

use crate::access::{Right, Rights};
use crate::command::{ConnectionId, TransactionId};
use crate::entry::QueueId;
use crate::master::Master;
use crate::master::transaction::{Transaction, TransactionKey};
use crate::{Destination, Refusal};

impl Master {
    /// The owner of what the connection makes.
    pub(in crate::master) fn owner(&self, from: ConnectionId) -> &str {
        self.connections.get(&from).and_then(|it| it.client.checked_user()).unwrap_or_default()
    }

    /// What a removed user has left is nobody's.
    pub(in crate::master) fn is_anothers(&self, rights: &Rights, owner: &str) -> bool {
        owner != rights.user && self.settings.access.knows(owner)
    }

    fn need_on_topics(&self, rights: &Rights, right: Right, subscription: QueueId) -> Result<(), Refusal> {
        let queue = &self.queues[&subscription];
        if let Some(session) = &queue.session {
            // One without filters may still hold messages, of any topic.
            let everything = session.filters.topics().next().is_none().then(|| Destination::topic(">"));
            return session
                .filters
                .topics()
                .chain(everything)
                .try_for_each(|topic| rights.need_on(right, &topic));
        }
        let mut topics = queue.filter.iter().flat_map(|filter| &filter.topics);
        topics.try_for_each(|topic| rights.need_on(right, topic))
    }

    fn subscription_owner(&self, id: QueueId) -> &str {
        self.queues[&id].definition().map_or("", |definition| &definition.owner)
    }

    /// An admin of its topic may take a subscription over.
    fn may_stand_in(&self, rights: &Rights, client_id: &str, id: QueueId) -> Result<(), Refusal> {
        if self.is_anothers(rights, self.subscription_owner(id))
            && self.need_on_topics(rights, Right::Admin, id).is_err()
        {
            let what = format!("may not use client id {client_id:?}, which has another user's subscriptions");
            return Err(rights.denied(what));
        }
        Ok(())
    }

    /// Holding a client id would keep its owner out.
    pub(in crate::master) fn may_claim(&self, rights: &Rights, client_id: &str) -> Result<(), Refusal> {
        let from_first = self.names.subscriptions.range((client_id.to_owned(), String::new())..);
        let mut under_it = from_first.take_while(|((id, _), _)| id == client_id);
        under_it.try_for_each(|(_, &id)| self.may_stand_in(rights, client_id, id))
    }

    /// To resume, replace or delete it.
    pub(super) fn may_use_subscription(
        &self,
        from: ConnectionId,
        rights: &Rights,
        name: &str,
    ) -> Result<(), Refusal> {
        let key = (self.client_id(from)?, name.to_owned());
        match self.names.subscriptions.get(&key) {
            Some(&id) if self.subscription_owner(id) != rights.user => {
                self.may_stand_in(rights, &key.0, id)?;
                self.need_on_topics(rights, Right::Read, id)
            }
            _ => Ok(()),
        }
    }

    pub(in crate::master) fn can_see_branch(rights: Option<&Rights>, branch: &Transaction) -> bool {
        rights.is_none_or(|rights| branch.owner.is_empty() || branch.owner == rights.user)
    }

    pub(super) fn may_use_branch(&self, rights: &Rights, id: &TransactionId) -> Result<(), Refusal> {
        let TransactionId::Xa(xid) = id else { return Ok(()) };
        match self.transactions.get(&TransactionKey::Xa(xid.clone())) {
            Some(branch) if !Self::can_see_branch(Some(rights), branch) => {
                Err(rights.denied("may not use another user's XA branch"))
            }
            _ => Ok(()),
        }
    }
}
