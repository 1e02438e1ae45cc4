//! Which topic messages a subscription takes.

use ferrymq_proto::record as pb;

use crate::Destination;
use crate::master::parts::network::coverage::Coverage;
use crate::message::Head;
use crate::selector::Selector;
use crate::session::SESSION;

/// The client id and the name of a durable subscription.
pub type SubscriptionName = (String, String);

pub fn name_of(definition: &pb::DurableSubscription) -> SubscriptionName {
    (definition.client_id.clone(), definition.name.clone())
}

#[derive(Default)]
pub struct Filter {
    pub topics: Vec<Destination>,
    pub selector: Option<Selector>,
    /// For `noLocal`: the subscriber's own name as a sender.
    pub except_from: Option<String>,
    /// Set on durable subscriptions.
    pub definition: Option<pb::DurableSubscription>,
    /// The bridges by which a durable subscription came here.
    pub reach: Vec<Coverage>,
}

impl Filter {
    /// The name and the selector were checked when the subscription was made.
    pub fn durable(topic: &Destination, durable: &pb::DurableSubscription) -> Self {
        Self {
            // A session's topics come with its filters.
            topics: if durable.name == SESSION { Vec::new() } else { topic.parts().unwrap_or_default() },
            selector: durable.selector.as_deref().and_then(|text| Selector::parse(text).ok()),
            except_from: durable.no_local.then(|| durable.client_id.clone()),
            definition: Some(durable.clone()),
            reach: durable.reach.iter().map(Coverage::from).collect(),
        }
    }

    pub fn accepts(&self, topic: &Destination, head: &Head, sender: Option<&str>) -> bool {
        // A durable subscription collects each message once, at the broker where it is published.
        (self.definition.is_none() || head.path.is_empty())
            && self.reach.iter().all(|bridge| bridge.carries(topic))
            && (sender.is_none() || self.except_from.as_deref() != sender)
            && self.selects(topic, head)
    }

    /// By topic and selector alone.
    pub fn selects(&self, topic: &Destination, head: &Head) -> bool {
        self.topics.iter().any(|pattern| pattern.matches(topic))
            && self.selector.as_ref().is_none_or(|selector| selector.matches(head, 0))
    }
}
