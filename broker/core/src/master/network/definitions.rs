//! Durable subscriptions across a network.
//!
//! Every broker in reach keeps its own copy of a subscription, which collects what is published there, whether or
//! not any link is up. The copies' backlogs follow the subscriber as a queue's would. So each message is collected
//! once, and is found wherever the subscriber returns.
//!
//! Definitions travel as interests do. Of two for one name the higher version wins, and so does an ending.

use ferrymq_proto::record::{self as pb, record::Kind};

use super::signal_to;
use crate::access::Right;
use crate::bridge::signal;
use crate::command::ConnectionId;
use crate::entry::QueueId;
use crate::master::Master;
use crate::master::routing::Filter;
use crate::master::subscriptions::{SubscriptionName, name_of};
use crate::message::Head;
use crate::selector::Selector;
use crate::session::is_reserved;
use crate::{Destination, Refusal};

impl Master {
    /// `None` for a session or a share, which stay at their broker.
    fn definition(&self, id: QueueId) -> Option<pb::DurableSubscription> {
        self.queues.get(&id)?.definition().filter(|own| !is_reserved(&own.client_id, &own.name)).cloned()
    }

    fn version(&self, name: &SubscriptionName) -> u64 {
        let current = self.names.subscriptions.get(name).and_then(|id| self.queues[id].definition());
        current.map_or(0, |definition| definition.version).max(self.network.ended.version(name))
    }

    pub(in crate::master) fn next_version(&self, name: &SubscriptionName) -> u64 {
        self.now.0.max(self.version(name).saturating_add(1))
    }

    /// Where a message goes that a peer has collected under `version`. `None` if that subscription has since been
    /// ended or replaced. Refused if the news of it has not come yet, so that the peer keeps the message.
    pub(super) fn subscription_for(
        &self,
        name: &SubscriptionName,
        version: u64,
        head: &Head,
    ) -> Result<Option<QueueId>, Refusal> {
        let fits = |id: &QueueId| {
            let queue = &self.queues[id];
            queue.definition().is_some_and(|own| own.version == version)
                || (self.network.ended.version(name) <= version
                    && queue.filter.as_ref().is_some_and(|filter| filter.selects(&head.destination, head)))
        };
        match self.names.subscriptions.get(name).copied().filter(fits) {
            None if self.version(name) <= version => Err(Refusal::InvalidDestination(format!(
                "the durable subscription {:?} of client {:?} is not known here yet",
                name.1, name.0
            ))),
            found => Ok(found),
        }
    }

    /// Tells `only`, or every peer, of a subscription to `topic`, or with no topic of an ending.
    fn spread(
        &mut self,
        only: Option<ConnectionId>,
        topic: Option<&Destination>,
        definition: &pb::DurableSubscription,
    ) {
        for (&id, link) in self
            .network
            .links
            .iter()
            .filter(|(id, link)| link.receives() && only.is_none_or(|only| only == **id))
        {
            let rules = &link.peering.rules;
            if topic.is_none() || definition.reach.len() < rules.consumer_ttl.min(rules.message_ttl) as usize
            {
                let (destination, subscription) = (topic.cloned().map(Into::into), Some(definition.clone()));
                self.effects.push(signal_to(
                    id,
                    signal::Kind::Definition(pb::CreateQueue { queue: 0, destination, subscription }),
                ));
            }
        }
    }

    pub(super) fn announce_definitions(&mut self, to: ConnectionId) {
        let ended = self.network.ended.records().map(|ended| (None, ended));
        let queues = self.names.subscriptions.values();
        let current =
            queues.filter_map(|id| Some((Some(self.queues[id].destination.clone()), self.definition(*id)?)));
        for (topic, definition) in ended.chain(current).collect::<Vec<_>>() {
            self.spread(Some(to), topic.as_ref(), &definition);
        }
    }

    /// Drops the subscription of this name, if there is one, and starts it afresh.
    pub(in crate::master) fn replace_subscription(
        &mut self,
        topic: &Destination,
        definition: pb::DurableSubscription,
    ) -> QueueId {
        let name = name_of(&definition);
        if let Some(&old) = self.names.subscriptions.get(&name) {
            self.delete_queue(old);
        }
        self.spread(None, Some(topic), &definition);
        let id = self.create_durable_queue(topic, Some(definition));
        let waiting: Vec<_> = self.subscriber_proxies(name).into_iter().map(|(_, key)| key).collect();
        waiting.into_iter().for_each(|key| self.attach(key, id));
        id
    }

    /// Changes a subscription's version or reach.
    fn redefine(&mut self, id: QueueId, definition: pb::DurableSubscription) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let topic = queue.destination.clone();
        queue.filter = Some(Filter::durable(&topic, &definition));
        self.spread(None, Some(&topic), &definition);
        self.journal.write(Kind::Redefine(pb::CreateQueue {
            queue: id.0,
            destination: None,
            subscription: Some(definition),
        }));
    }

    /// The subscriber is here, so the subscription reaches out from here.
    pub(in crate::master) fn bring_home(&mut self, id: QueueId) {
        self.outbid(id);
        if let Some(definition) = self.definition(id).filter(|definition| !definition.reach.is_empty()) {
            self.redefine(id, pb::DurableSubscription { reach: Vec::new(), ..definition });
        }
    }

    pub(in crate::master) fn hand_subscription(&mut self, id: QueueId, owner: String) {
        if let Some(own) = self.definition(id).filter(|own| own.owner != owner) {
            let version = self.next_version(&name_of(&own));
            self.redefine(id, pb::DurableSubscription { owner, version, ..own });
        }
    }

    /// A subscriber that is connected has the last word. Of two that are, the one at the broker of the greater name
    /// has it until it leaves.
    pub(super) fn outbid(&mut self, id: QueueId) {
        let Some(own) = self.definition(id) else { return };
        let name = name_of(&own);
        if self.subscriber_proxies(name).iter().any(|&(origin, _)| *origin > *self.settings.broker_name) {
            return;
        }
        if let Some(rival) = self.queues.get_mut(&id).and_then(|queue| queue.forwarding.rival_version.take())
        {
            let version = rival.saturating_add(1).max(own.version);
            self.redefine(id, pb::DurableSubscription { version, ..own });
        }
    }

    /// Tells the network that the queue, if it is a durable subscription, is about to be deleted for good.
    pub(in crate::master) fn end_subscription(&mut self, id: QueueId) {
        if let Some(definition) = self.definition(id).filter(|_| !self.network.ledgers.is_empty()) {
            self.note_ending(pb::DurableSubscription {
                version: self.next_version(&name_of(&definition)),
                ..definition
            });
        }
    }

    fn note_ending(
        &mut self,
        pb::DurableSubscription { client_id, name, version, .. }: pb::DurableSubscription,
    ) {
        let ended = pb::DurableSubscription { client_id, name, version, ..Default::default() };
        self.network.ended.add(&ended);
        // One that is too old to be kept would be news again each time it came round.
        if self.network.ended.version(&name_of(&ended)) == version {
            self.spread(None, None, &ended);
        }
        self.journal.write(Kind::EndSubscription(ended));
    }

    pub(super) fn merge_definition(
        &mut self,
        from: ConnectionId,
        news: pb::CreateQueue,
    ) -> Result<(), Refusal> {
        let mut heard = news.subscription.unwrap_or_default();
        if is_reserved(&heard.client_id, &heard.name) {
            return Ok(());
        }
        let topic = news.destination.map(|topic| Destination::try_from(topic).unwrap_or_default());
        let link = &self.network.links[&from];
        if let Some(topic) = &topic {
            heard.selector.as_deref().map(Selector::parse).transpose()?;
            let parts = topic.parts()?;
            if !parts.iter().any(|part| link.coverage.may_serve(part))
                || !parts.iter().all(|part| self.can(from, Right::Read, part))
            {
                return Ok(());
            }
        }
        heard.reach.push(link.peering.rules.scope.clone().unwrap_or_default());
        let name = name_of(&heard);
        let is_newer = heard.version > self.version(&name);
        let own = self.names.subscriptions.get(&name).and_then(|&id| Some((id, self.definition(id)?)));
        match (own, topic) {
            (Some((id, _)), _) if !self.can_take_from(from, id) => {}
            (Some((id, own)), Some(topic)) if self.is_defined_as(id, &topic, &heard) => {
                let reach = if heard.reach.len() < own.reach.len() { heard.reach } else { own.reach.clone() };
                let owner = if heard.version > own.version { heard.owner } else { own.owner.clone() };
                let merged = pb::DurableSubscription {
                    version: heard.version.max(own.version),
                    reach,
                    owner,
                    ..heard
                };
                if merged != own {
                    self.redefine(id, merged);
                }
            }
            _ if !is_newer => {}
            (Some((id, _)), _) if self.queues[&id].is_attended() => {
                self.with_queue(id, |queue| {
                    queue.forwarding.rival_version = queue.forwarding.rival_version.max(Some(heard.version))
                });
                self.outbid(id);
            }
            (own, Some(topic)) => {
                if own.is_none() {
                    self.check_room_for_destination()?;
                }
                self.replace_subscription(&topic, heard);
            }
            (own, None) => {
                self.note_ending(heard);
                own.into_iter().for_each(|(id, _)| self.delete_queue(id));
            }
        }
        Ok(())
    }
}
