//! The versions of durable subscriptions that are known here but not in force: endings, and rivals from other brokers.

use ferrymq_proto::record::{self as pb, record::Kind};
use rustc_hash::FxHashMap;

use crate::durable::Ended;
use crate::entry::QueueId;
use crate::master::epoch::{Epoch, Unit};

pub struct Definitions {
    /// With what is pending.
    ended: Ended,
    /// The highest version of another definition that a subscription's subscriber has yet to outbid.
    rivals: FxHashMap<QueueId, u64>,
}

impl Definitions {
    pub fn adopt(epoch: &Epoch) -> Self {
        Self { ended: epoch.durable().network().ended.clone(), rivals: FxHashMap::default() }
    }

    pub fn ended(&self) -> &Ended {
        &self.ended
    }

    pub fn end(&mut self, unit: &mut Unit, ending: &pb::DurableSubscription) {
        self.ended.add(ending);
        unit.write(Kind::EndSubscription(ending.clone()));
    }

    pub fn add_rival(&mut self, subscription: QueueId, version: u64) {
        let rival = self.rivals.entry(subscription).or_default();
        *rival = version.max(*rival);
    }

    pub fn take_rival(&mut self, subscription: QueueId) -> Option<u64> {
        self.rivals.remove(&subscription)
    }
}
