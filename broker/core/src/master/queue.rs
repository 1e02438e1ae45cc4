//! The one kind of queue. A named queue, a temporary one and a subscription differ only in their way in.

use ferrymq_proto::record as pb;
use rustc_hash::FxHashMap;

use super::class::{Class, Member};
use super::consumer::ConsumerKey;
use super::cursor::Cursor;
use super::marks::Lookahead;
use super::network::Forwarding;
use super::routing::Filter;
use super::session::Session;
use super::stock::{Amount, Stock, View};
use super::tally::Tally;
use super::topology::Declared;
use crate::entry::{Entry, Position};
use crate::selector::Selector;
use crate::settings::{Policy, WhenFull};
use crate::{Destination, Timestamp};

/// Beyond this many, groups with nothing left in the queue lose their owners.
const GROUPS_KEPT: usize = 65_536;

pub(super) struct Queue {
    /// For a subscription, its topic.
    pub destination: Destination,
    /// Set on subscriptions.
    pub filter: Option<Filter>,
    /// Whether it exists in durable state.
    pub durable: bool,
    pub policy: Policy,
    pub declared: Option<Box<Declared>>,
    pub session: Option<Box<Session>>,
    pub stock: Stock,
    pub lookahead: Lookahead,
    pub classes: Vec<Class>,
    /// Each has one member.
    pub browsers: Vec<Class>,
    /// Consumers that asked to be the only one, by priority and then by age. The first is.
    pub exclusives: Vec<Member>,
    pub last_served: Option<ConsumerKey>,
    pub turns: u64,
    pub groups: Groups,
    pub forwarding: Forwarding,
    /// Finds what a `drop-oldest` policy drops.
    pub sweeper: Cursor,
    /// The sum of its consumers' prefetches, each at least 1.
    pub window: u64,
    pub deliveries: u64,
    pub tally: Tally,
    pub expiry_timer: Option<Timestamp>,
    pub last_used: Timestamp,
    pub awake: bool,
    /// Dispatch has stopped at a mark that is not durable yet.
    pub awaits_mark: bool,
    /// Dispatch has passed over a bridge because too much is on its way.
    pub choked: bool,
    pub holds_producers: bool,
    /// By an operator. It gives nothing to consumers or bridges.
    pub paused: bool,
}

impl Queue {
    pub fn new(
        destination: Destination,
        filter: Option<Filter>,
        durable: bool,
        policy: Policy,
        now: Timestamp,
    ) -> Self {
        Self {
            destination,
            filter,
            durable,
            policy,
            declared: None,
            session: None,
            stock: Stock::default(),
            lookahead: Lookahead::default(),
            classes: Vec::new(),
            browsers: Vec::new(),
            exclusives: Vec::new(),
            last_served: None,
            turns: 0,
            groups: Groups::default(),
            forwarding: Forwarding::default(),
            sweeper: Cursor::default(),
            window: 0,
            deliveries: 0,
            tally: Tally::default(),
            expiry_timer: None,
            last_used: now,
            awake: false,
            awaits_mark: false,
            choked: false,
            holds_producers: false,
            paused: false,
        }
    }

    /// Whether this is a subscription that ends with its consumer.
    pub fn is_fleeting_subscription(&self) -> bool {
        self.filter.is_some() && !self.durable
    }

    pub fn limit(&self) -> (Amount, WhenFull) {
        let policy = &self.policy;
        if self.is_fleeting_subscription() {
            let limit =
                Amount { messages: policy.subscriber_max_messages, bytes: policy.subscriber_max_bytes };
            (limit, policy.slow_subscriber)
        } else {
            (Amount { messages: policy.max_messages, bytes: policy.max_bytes }, policy.when_full)
        }
    }

    pub fn consumers(&self) -> impl Iterator<Item = ConsumerKey> {
        self.classes.iter().chain(&self.browsers).flat_map(|class| &class.members).map(|member| member.key)
    }

    pub fn consumer_count(&self) -> usize {
        self.classes.iter().chain(&self.browsers).map(|class| class.members.len()).sum()
    }

    /// Whether it has consumers other than bridges.
    pub fn is_attended(&self) -> bool {
        self.classes.iter().chain(&self.browsers).any(|class| class.bound_for.is_none())
    }

    /// What defines it, if it is a durable subscription.
    pub fn definition(&self) -> Option<&pb::DurableSubscription> {
        self.filter.as_ref()?.definition.as_ref()
    }

    /// Whether messages that are already confirmed may yet turn out to be deliverable.
    pub fn is_searching(&self) -> bool {
        self.awake
            || self.awaits_mark
            || self.classes.iter().chain(&self.browsers).any(|class| class.scanning)
    }

    /// The member joins a class like `class` if the queue has one, and else `class` itself.
    pub fn attach(&mut self, member: Member, class: Class, exclusive: bool) {
        let is_like = |other: &Class| {
            other.bound_for == class.bound_for
                && other.selector.as_ref().map(Selector::text) == class.selector.as_ref().map(Selector::text)
        };
        let at = self.classes.iter().position(is_like).unwrap_or_else(|| {
            self.classes.push(class);
            self.classes.len() - 1
        });
        self.classes[at].join(member);
        if exclusive {
            self.exclusives.push(member);
            self.exclusives.sort_by_key(Member::seniority);
            self.reconsider_groups();
        }
    }

    pub fn detach(&mut self, key: ConsumerKey) {
        for classes in [&mut self.classes, &mut self.browsers] {
            classes.retain_mut(|class| {
                class.members.retain(|member| member.key != key);
                !class.members.is_empty()
            });
        }
        self.exclusives.retain(|member| member.key != key);
        self.groups.owners.retain(|_, (owner, _)| *owner != key);
        self.groups.counts.remove(&key);
        self.reconsider_groups();
    }

    /// Some group has lost its owner, so what was left to that owner is anybody's again.
    pub fn reconsider_groups(&mut self) {
        if std::mem::take(&mut self.groups.left_to_owner) {
            self.classes.iter_mut().for_each(Class::restart);
        }
    }
}

/// Which consumer each message group is tied to.
#[derive(Default)]
pub(super) struct Groups {
    /// With the last entry given to each.
    owners: FxHashMap<u32, (ConsumerKey, Position)>,
    /// How many each consumer owns.
    counts: FxHashMap<ConsumerKey, usize>,
    /// Twice the number of owners that the last sweep kept.
    sweep_at: usize,
    /// A class has passed over an entry whose group's owner has another selector, or no room.
    pub left_to_owner: bool,
}

impl Groups {
    pub fn owner(&self, entry: &Entry) -> Option<ConsumerKey> {
        self.owners.get(&entry.group()?).map(|&(owner, _)| owner)
    }

    pub fn owned_by(&self, consumer: ConsumerKey) -> usize {
        self.counts.get(&consumer).copied().unwrap_or(0)
    }

    /// Notes who gets the entry, and says whether that makes it the group's owner.
    pub fn assign(&mut self, entry: &Entry, consumer: ConsumerKey, view: View) -> bool {
        let Some(group) = entry.group() else { return false };
        if self.owners.len() >= self.sweep_at.max(GROUPS_KEPT) {
            for (_, (owner, _)) in self.owners.extract_if(|_, &mut (_, last)| view.get(last).is_none()) {
                *self.counts.entry(owner).or_insert(1) -= 1;
            }
            self.sweep_at = 2 * self.owners.len();
        }
        let before = if entry.closes_group() {
            self.owners.remove(&group)
        } else {
            *self.counts.entry(consumer).or_default() += 1;
            self.owners.insert(group, (consumer, entry.position))
        };
        if let Some((owner, _)) = before {
            *self.counts.entry(owner).or_insert(1) -= 1;
        }
        before.is_none_or(|(owner, _)| owner != consumer)
    }
}
