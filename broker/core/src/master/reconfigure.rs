//! New settings on a running master: they apply to the queues, consumers and connections that exist already.

use std::sync::Arc;

use super::Master;
use super::timers::Timer;
use crate::Refusal;
use crate::command::ConnectionId;
use crate::entry::QueueId;
use crate::settings::Settings;

impl Master {
    pub fn reconfigure(&mut self, settings: Arc<Settings>) {
        let mut queues: Vec<_> = self.queues.keys().copied().collect();
        queues.sort_unstable();
        let reroutes = settings.virtual_topics != self.settings.virtual_topics;
        let rerouted = if reroutes { queues.as_slice() } else { &[] };
        rerouted.iter().for_each(|&id| self.set_routes(id, false));
        let old = std::mem::replace(&mut self.settings, settings);
        rerouted.iter().for_each(|&id| self.set_routes(id, true));

        if old.policies != self.settings.policies {
            queues.into_iter().for_each(|id| self.apply_policy(id));
            for topic in self.names.topics.keys() {
                if old.policy_for(topic).idle_timeout != self.settings.policy_for(topic).idle_timeout {
                    self.timers.set(self.now, Timer::RemoveIdleTopic(topic.clone()));
                }
            }
            self.apply_prefetch_caps();
        }
        for id in Vec::from_iter(self.connections.keys().copied()) {
            if let Err(refusal) = self.review_rights(id) {
                self.evict(id, refusal.to_string());
            }
        }
        self.reconsider_held();
        self.journal.seal();
    }

    pub(super) fn apply_policy(&mut self, id: QueueId) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let governing = queue.filter.as_ref().and_then(|filter| filter.topics.first());
        let mut policy = self.settings.policy_for(governing.unwrap_or(&queue.destination));
        if let Some(declared) = &mut queue.declared {
            policy.max_deliveries = declared.options.deliveries_within(policy.max_deliveries);
            declared.drops_dead_letters = !self.settings.names_dead_letter_queue(&queue.destination);
        }
        if policy.idle_timeout != queue.policy.idle_timeout && queue.durable && queue.filter.is_none() {
            self.timers.set(self.now, Timer::RemoveIdleQueue(id));
        }
        queue.policy = policy;
        self.wake(id);
    }

    /// An error ends the connection: most protocols have no other way to end a consumer.
    fn review_rights(&mut self, id: ConnectionId) -> Result<(), Refusal> {
        let Some(connection) = self.connections.get(&id) else { return Ok(()) };
        let rights = self.rights_for(&connection.client)?;
        let before = std::mem::replace(&mut self.connection_mut(id).rights, rights.clone());
        if before != rights && self.network.is_link(id) {
            let reason = "the permissions of its user have changed, so the bridge starts afresh";
            return Err(Refusal::Denied(reason.to_owned()));
        }
        self.may_go_on_consuming(id)?;
        for key in self.connection(id).transactions.clone().into_iter().filter(|_| before != rights) {
            let mut sends = self.transactions.get(&key).into_iter().flat_map(|open| &open.sends);
            if let Err(refusal) = sends.try_for_each(|(_, head, _)| self.may_still_send(id, head)) {
                self.doom(&key, refusal.to_string());
            }
        }
        Ok(())
    }
}
