//! Finds the queues that a message goes to: composites, forwards, subscriptions, virtual topics, exchanges and bridges.
//! It changes nothing.

use crate::access::Right;
use crate::entry::QueueId;
use crate::master::parts::Parts;
use crate::message::{Head, Route};
use crate::session::{Qos, Ticket, covers};
use crate::settings::Settings;
use crate::{Destination, Refusal};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub queue: QueueId,
    /// The topic of a subscription's copy, where the message itself names another destination.
    pub renamed: Option<Destination>,
    /// Set for a session or a share. It has no number yet.
    pub ticket: Option<Ticket>,
}

impl Target {
    pub fn whole(queue: QueueId) -> Self {
        Self { queue, renamed: None, ticket: None }
    }

    fn subscription(queue: QueueId, topic: &Destination, head: &Head) -> Self {
        Self { queue, renamed: (*topic != head.destination).then(|| topic.clone()), ticket: None }
    }
}

/// The plain destinations that a message reaches, after the configured forwards.
pub fn addressees(settings: &Settings, head: &Head) -> Result<Vec<Destination>, Refusal> {
    let parts = head.destination.parts()?;
    if let Some(pattern) = parts.iter().find(|part| part.is_pattern()) {
        let name = pattern.to_string();
        return Err(Refusal::InvalidDestination(format!(
            "cannot send to {name:?}: wildcards are for consumers"
        )));
    }
    if settings.composites.is_empty() {
        return Ok(parts);
    }
    let mut reached = Vec::new();
    for part in parts {
        forward(settings, part, head, &mut Vec::new(), &mut reached);
    }
    Ok(reached)
}

fn forward(
    settings: &Settings,
    to: Destination,
    head: &Head,
    path: &mut Vec<Destination>,
    reached: &mut Vec<Destination>,
) {
    let rule = settings.composite_for(&to).filter(|_| !path.contains(&to));
    if rule.is_none_or(|rule| !rule.forward_only) && !reached.contains(&to) {
        reached.push(to.clone());
    }
    path.push(to);
    for next in rule.iter().flat_map(|rule| &rule.forward_to) {
        if next.selector.as_ref().is_none_or(|selector| selector.matches(head, 0)) {
            forward(settings, next.to.clone(), head, path, reached);
        }
    }
    path.pop();
}

/// The queues that a message for an exchange goes to.
pub fn follow_route(parts: &Parts, route: &Route, head: &Head) -> Vec<Target> {
    parts
        .exchanges
        .follow_route(&parts.queues, route, &head.properties)
        .into_iter()
        .map(Target::whole)
        .collect()
}

/// The subscriptions that take a message on this topic. `sender` is what `noLocal` compares.
pub fn subscribers(parts: &Parts, topic: &Destination, head: &Head, sender: Option<&str>) -> Vec<Target> {
    let target = |id: QueueId| {
        let queue = &parts.queues[id];
        let (best, keeps_flag) = match parts.sessions.get(id) {
            Some(session) => session.filters.offer(topic, sender == Some(&*session.client_id))?,
            None if queue.share_name().is_none() => {
                return queue
                    .filter()?
                    .accepts(topic, head, sender)
                    .then(|| Target::subscription(id, topic, head));
            }
            // Nobody in particular answers for a share, so it could not be held to the rights that advisories need.
            None if topic.is_advisory() || !covers(&queue.destination.name, topic) => return None,
            None => (Qos::AtLeastOnce, true),
        };
        let retained = keeps_flag && head.is_to_be_retained();
        let ticket = Ticket { qos: head.qos().min(best), retained, ..Ticket::default() };
        // What comes at most once is not kept for the absent.
        let is_kept = ticket.qos != Qos::AtMostOnce || parts.consumers.is_attended(id);
        is_kept.then(|| Target { ticket: Some(ticket), ..Target::subscription(id, topic, head) })
    };
    parts.queues.subscriptions_to(topic).into_iter().filter_map(target).collect()
}

/// The links that a topic message goes on by.
pub fn outboxes(parts: &Parts, topic: &Destination, head: &Head) -> Vec<Target> {
    let open = parts.network.links.iter().filter(|&(id, link)| {
        !head.path.contains(&link.peering.peer)
            && link.coverage.carries(topic)
            && parts.connections.allows(id, Right::Read, topic)
    });
    let outboxes = open.filter_map(|(id, link)| {
        let hops_left = (link.peering.rules.message_ttl as usize).saturating_sub(head.path.len());
        parts.network.proxies.outbox_for(id, topic, head, hops_left)
    });
    outboxes.map(|outbox| Target::subscription(outbox, topic, head)).collect()
}
