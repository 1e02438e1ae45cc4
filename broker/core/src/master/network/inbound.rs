//! Taking in what a bridge brings: each transfer once, and each topic message once however many routes it takes.
//!
//! A transfer goes straight to its queue. The audit of message ids does not apply, so a message that comes back
//! because its consumer has moved is welcome.

use ferrymq_proto::record::{self as pb, record::Kind};

use super::{Addressee, Link};
use crate::audit::Stamp;
use crate::bridge::{LinkStats, Transfer};
use crate::command::ConnectionId;
use crate::entry::{Body, Entry, Position};
use crate::master::Master;
use crate::master::routing::Target;
use crate::message::Head;
use crate::{DestinationKind, Refusal};

fn is_topic_copy(transfer: &Transfer, head: &Head) -> bool {
    transfer.subscription.is_none() && !head.destination.kind.is_queue()
}

impl Master {
    fn count(&mut self, from: ConnectionId, counter: fn(&mut LinkStats) -> &mut u64) {
        if let Some(ledger) = self.network.ledgers.get_mut(&self.network.links[&from].key) {
            *counter(&mut ledger.stats) += 1;
        }
    }

    /// `None` for a duplicate. With no targets, whoever asked for it has gone for good.
    pub(in crate::master) fn plan_transfer(
        &mut self,
        from: ConnectionId,
        transfer: &Transfer,
        head: &Head,
    ) -> Result<Option<Vec<Target>>, Refusal> {
        let link = self.network.link(from, Link::receives)?;
        head.destination.parts()?;
        if self.network.received.contains(link.source, transfer.number) {
            self.count(from, |stats| &mut stats.duplicates_dropped);
            self.totals.duplicates_dropped += 1;
            return Ok(None);
        }
        self.may_transfer(from, &head.destination, None)?;
        // On a duplex link the news of a temporary destination comes first. By a second bridge it may not.
        let has_way_back =
            self.network.links.values().any(|back| back.peering.peer == link.peering.peer && back.sends());
        if let Some(reply_to) =
            head.reply_to.as_ref().filter(|to| to.kind.is_temporary() && has_way_back && !link.sends())
        {
            let _ = self.expect_temporary(reply_to);
        }
        let queue = match (&transfer.subscription, head.destination.kind) {
            (Some(named), _) => {
                let name = (named.client_id.clone(), named.name.clone());
                let subscription = self.subscription_for(&name, transfer.subscription_version, head)?;
                self.may_transfer(from, &head.destination, subscription)?;
                subscription
            }
            (None, DestinationKind::Queue) => Some(self.checked_queue(&head.destination)?),
            (None, DestinationKind::TemporaryQueue) => self.names.queue(&head.destination),
            (None, DestinationKind::Topic | DestinationKind::TemporaryTopic) => {
                return Ok(self.plan_topic_copy(from, head));
            }
        };
        Ok(Some(queue.into_iter().map(Target::whole).collect()))
    }

    fn plan_topic_copy(&mut self, from: ConnectionId, head: &Head) -> Option<Vec<Target>> {
        let topic = &head.destination;
        let has_come = |hops| Stamp::of_forwarded(head, hops).is_some_and(|stamp| self.is_audited(stamp));
        // A repeat that has come by a shorter route may reach further than the first copy did.
        let (is_new, goes_on) = (!has_come(0), !(1..=head.path.len()).any(has_come));
        let mut targets = Vec::new();
        if is_new {
            targets.extend(self.subscribers(topic, head, None));
            // A queue that the bridge carries was fed at the other end.
            let mut queues = self.virtual_queues(topic);
            queues.retain(|id| !self.network.carries(from, &self.queues[id].destination));
            targets.extend(queues.into_iter().map(Target::whole));
        } else {
            self.count(from, |stats| &mut stats.duplicates_dropped);
            self.totals.duplicates_dropped += 1;
        }
        if goes_on {
            targets.extend(self.outboxes(topic, head));
        }
        (is_new || goes_on).then_some(targets)
    }

    pub(in crate::master) fn audit_transfer(
        &mut self,
        from: ConnectionId,
        transfer: &Transfer,
        head: &Head,
        durable: bool,
    ) {
        let source = self.network.links[&from].source;
        let received = pb::Received {
            source,
            first: transfer.number,
            more: 0,
            floor: transfer.floor.min(transfer.number),
        };
        self.network.received.add(&received);
        if durable {
            self.journal.write(Kind::Received(received));
        }
        for (hops, durable) in [(0, durable), (head.path.len(), false)] {
            if let Some(stamp) = Stamp::of_forwarded(head, hops).filter(|_| is_topic_copy(transfer, head)) {
                self.audit_stamp(stamp, durable);
            }
        }
        self.count(from, |stats| &mut stats.received);
    }

    pub(in crate::master) fn publish_transfer(
        &mut self,
        transfer: &Transfer,
        head: &Head,
        body: Body,
        targets: Vec<Target>,
    ) {
        let mut entry = Entry::new(head, body, self.now);
        entry.failures = transfer.failures.try_into().unwrap_or(u16::MAX);
        if transfer.suspect {
            entry = entry.as_suspect();
        }
        let own_name = &self.settings.broker_name;
        // What comes unasked is as free as a message sent here, unless it has come full circle.
        if is_topic_copy(transfer, head) || (transfer.addressee.is_empty() && !head.path.contains(own_name)) {
            return self.publish(head, entry, targets, None);
        }
        let in_transit = !transfer.addressee.is_empty() && transfer.addressee != *own_name;
        let target = targets.first().map(|target| target.queue).filter(|_| in_transit);
        self.publish(head, entry.as_forwarded(), targets, None);
        if let Some(queue) = target.and_then(|id| self.queues.get_mut(&id)) {
            let newest = queue.stock.last.positions().map(Position::sequence).max().unwrap_or_default();
            queue.forwarding.address(newest, Addressee::named(&transfer.addressee));
        }
    }
}
