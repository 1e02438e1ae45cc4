//! What an operator can configure about messaging. Only the master reads it: records carry outcomes.

use std::time::Duration;

use crate::access::Access;
use crate::destination::pattern_matches;
use crate::selector::Selector;
use crate::{Destination, DestinationKind, Refusal};

/// Where dead letters go, unless a policy says otherwise.
pub(crate) const DEAD_LETTER_QUEUE: &str = "ActiveMQ.DLQ";

#[derive(Clone, Debug)]
pub struct Settings {
    pub broker_name: String,
    pub limits: Limits,
    pub policies: Vec<PolicyRule>,
    pub virtual_topics: Vec<VirtualTopic>,
    pub composites: Vec<Composite>,
    pub access: Access,
}

impl Settings {
    /// The defaults, which include Classic's virtual topics.
    pub fn new(broker_name: impl Into<String>) -> Self {
        Self {
            broker_name: broker_name.into(),
            limits: Limits::default(),
            policies: Vec::new(),
            virtual_topics: vec![VirtualTopic::default()],
            composites: Vec::new(),
            access: Access::default(),
        }
    }

    /// Takes each key from the most specific matching rule that sets it; between equals, from the later one.
    pub(crate) fn policy_for(&self, destination: &Destination) -> Policy {
        let mut rules: Vec<_> = self.policies.iter().filter(|rule| rule.covers(destination)).collect();
        rules.sort_by_cached_key(|rule| rule.specificity());
        let mut policy = Policy::default();
        rules.into_iter().for_each(|rule| rule.overlay(&mut policy));
        policy
    }

    /// Whether some policy, or the default, sends dead letters to a queue of this name.
    pub(crate) fn is_dead_letter_queue(&self, queue: &Destination) -> bool {
        let default = Policy::default().dead_letter;
        let mut targets = self.policies.iter().filter_map(|rule| rule.dead_letter.as_ref()).chain([&default]);
        queue.kind.is_queue()
            && targets.any(|target| match target {
                DeadLetterTarget::Shared(name) => *queue.name == **name,
                DeadLetterTarget::Individual(prefix) => queue.name.starts_with(prefix.as_str()),
                _ => false,
            })
    }

    /// The rule that forwards what is sent to this destination.
    pub(crate) fn composite_for(&self, destination: &Destination) -> Option<&Composite> {
        self.composites.iter().find(|rule| rule.from.matches(destination))
    }

    /// The virtual topics, or patterns of them, that a queue of this name collects.
    pub(crate) fn feeds<'a>(&'a self, queue: &'a Destination) -> impl Iterator<Item = &'a str> {
        let rules = self.virtual_topics.iter().filter(|_| queue.kind == DestinationKind::Queue);
        rules.filter_map(|rule| rule.feed_of(&queue.name))
    }

    /// Whether a rule says where this queue's dead letters go.
    pub(crate) fn names_dead_letter_queue(&self, queue: &Destination) -> bool {
        self.policies.iter().any(|rule| rule.covers(queue) && rule.dead_letter.is_some())
    }
}

#[derive(Clone, Debug)]
pub struct Limits {
    /// One message, head and body. At most 1 GiB.
    pub message_bytes: u64,
    /// The messages sent in one transaction.
    pub transaction_bytes: u64,
    /// Sends, and likewise settlements, in one transaction.
    pub transaction_messages: u64,
    /// Memory for the index of all waiting messages, at [`Self::INDEX_BYTES_PER_MESSAGE`]. Producers wait beyond it.
    pub index_bytes: u64,
    /// Memory for messages on their way: held sends, open transactions, and bodies being converted or delivered.
    pub transit_bytes: u64,
    /// Runs of consecutive sequence numbers that the duplicate audit keeps: one for each producer without gaps.
    pub audit_ranges: u64,
    /// Queues, durable subscriptions and temporary destinations together. Likewise exchanges, and bindings.
    pub destinations: u64,
    /// Consumers, and likewise producers and open transactions, of one connection.
    pub per_connection: u64,
    /// How long a temporary destination waits for its owner to reconnect.
    pub temporary_grace: Duration,
}

impl Limits {
    pub const INDEX_BYTES_PER_MESSAGE: u64 = 64;

    /// How many messages and schedules the index has room for.
    pub(crate) fn index_entries(&self) -> u64 {
        self.index_bytes / Self::INDEX_BYTES_PER_MESSAGE
    }

    /// Refuses one more of something that a connection has `count` of.
    pub(crate) fn check_per_connection(&self, what: &str, count: usize) -> Result<(), Refusal> {
        let limit = self.per_connection;
        if count as u64 >= limit {
            return Err(Refusal::OverLimit(format!(
                "a connection may have at most {limit} {what}; close some"
            )));
        }
        Ok(())
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            message_bytes: 100 << 20,
            transaction_bytes: 2 << 30,
            transaction_messages: 250_000,
            index_bytes: 1 << 30,
            transit_bytes: 256 << 20,
            audit_ranges: 200_000,
            destinations: 100_000,
            per_connection: 20_000,
            temporary_grace: Duration::from_secs(30),
        }
    }
}

/// Declares each policy key once, with its type and default, for both the rule and the resolved policy.
macro_rules! policy_keys {
    ($($(#[$doc:meta])* $key:ident: $type:ty = $default:expr,)+) => {
        /// One `[[policy]]` table. A key that is `None` is left to less specific rules.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct PolicyRule {
            /// A queue pattern, which covers temporary queues too, or a topic pattern, whose keys apply to each
            /// subscription on its own.
            pub pattern: Destination,
            $($(#[$doc])* pub $key: Option<$type>,)+
        }

        #[derive(Clone, Debug)]
        pub(crate) struct Policy {
            $(pub $key: $type,)+
        }

        impl Default for Policy {
            fn default() -> Self {
                Self { $($key: $default,)+ }
            }
        }

        impl PolicyRule {
            fn overlay(&self, policy: &mut Policy) {
                $(if let Some(value) = &self.$key {
                    policy.$key.clone_from(value);
                })+
            }
        }
    };
}

policy_keys! {
    dead_letter: DeadLetterTarget = DeadLetterTarget::Shared(DEAD_LETTER_QUEUE.to_owned()),
    /// Whether expired messages are dead-lettered, rather than dropped.
    process_expired: bool = true,
    /// Whether non-persistent messages are dead-lettered, rather than dropped.
    process_non_persistent: bool = false,
    /// A message is dead-lettered after this many failed deliveries. At least 1; unlimited by default.
    max_deliveries: u32 = u32::MAX,
    /// The pause after a first failed delivery.
    redelivery_delay: Duration = Duration::ZERO,
    /// What each further failure multiplies the pause by. At least 1.
    redelivery_backoff: f64 = 1.0,
    max_redelivery_delay: Duration = Duration::from_secs(3600),
    /// For a queue or a durable subscription. At least 1; unlimited by default.
    max_messages: u64 = u64::MAX,
    max_bytes: u64 = u64::MAX,
    when_full: WhenFull = WhenFull::Block,
    /// For a subscriber that is not durable (topics only). At least 1.
    subscriber_max_messages: u64 = 1_000_000,
    subscriber_max_bytes: u64 = 1 << 30,
    slow_subscriber: WhenFull = WhenFull::DropOldest,
    /// At least 1.
    max_prefetch: u32 = u32::MAX,
    /// Whether messages of higher priority overtake.
    prioritized: bool = false,
    /// Removes a destination that has been empty and unused for this long. Never, by default.
    idle_timeout: Duration = Duration::MAX,
}

impl PolicyRule {
    fn covers(&self, destination: &Destination) -> bool {
        self.pattern.kind.is_queue() == destination.kind.is_queue()
            && pattern_matches(&self.pattern.name, &destination.name)
    }

    /// Compared from the left: a plain segment or the end of the name beats `*`, which beats `>`.
    fn specificity(&self) -> Vec<u8> {
        let rank = |segment| match segment {
            ">" => 0,
            "*" => 1,
            _ => 2,
        };
        self.pattern.name.split('.').map(rank).chain([2]).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeadLetterTarget {
    /// The queue of this name.
    Shared(String),
    /// The queue named by this prefix and the destination's own name.
    Individual(String),
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WhenFull {
    /// Its producers wait.
    Block,
    /// The send fails.
    Refuse,
    /// The oldest message that no consumer holds is dropped.
    DropOldest,
}

/// Copies what is sent to a topic into every existing queue named `prefix` + the topic's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VirtualTopic {
    /// A topic pattern.
    pub topic: String,
    /// Whole segments, each followed by a dot; `*` stands for any one.
    pub prefix: String,
}

impl VirtualTopic {
    /// The topic, or topic pattern, that a queue of this name collects under this rule.
    pub(crate) fn feed_of<'a>(&self, queue: &'a str) -> Option<&'a str> {
        let mut rest = queue;
        for wanted in self.prefix.split_terminator('.') {
            let (segment, after) = rest.split_once('.')?;
            if matches!(segment, "*" | ">") || (wanted != "*" && wanted != segment) {
                return None;
            }
            rest = after;
        }
        pattern_matches(&self.topic, rest).then_some(rest)
    }
}

impl Default for VirtualTopic {
    fn default() -> Self {
        Self { topic: "VirtualTopic.>".to_owned(), prefix: "Consumer.*.".to_owned() }
    }
}

/// Forwards what is sent to one destination to others. Forwards may chain; a cycle is cut where it closes.
#[derive(Clone, Debug)]
pub struct Composite {
    /// A queue or topic, or a pattern.
    pub from: Destination,
    pub forward_to: Vec<Forward>,
    /// Whether `from` itself gets no copy.
    pub forward_only: bool,
}

#[derive(Clone, Debug)]
pub struct Forward {
    /// One plain queue or topic.
    pub to: Destination,
    pub selector: Option<Selector>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_rule_wins_key_by_key() {
        let rule = |pattern| PolicyRule { pattern: Destination::queue(pattern), ..PolicyRule::default() };
        let mut settings = Settings::new("test");
        settings.policies = vec![
            PolicyRule { max_messages: Some(1), ..rule("a.b") },
            PolicyRule { max_messages: Some(2), max_bytes: Some(2), ..rule("a.b.>") },
            PolicyRule { max_bytes: Some(3), max_prefetch: Some(3), ..rule("a.*") },
            PolicyRule { max_prefetch: Some(4), max_deliveries: Some(4), ..rule(">") },
            PolicyRule { pattern: Destination::topic(">"), max_deliveries: Some(5), ..PolicyRule::default() },
        ];
        let policy = settings.policy_for(&Destination::queue("a.b"));
        assert_eq!(
            (policy.max_messages, policy.max_bytes, policy.max_prefetch, policy.max_deliveries),
            (1, 2, 3, 4)
        );
    }
}
