//! One consumer: what it has asked for, and of which kind it is.

use super::credit::{Credit, Window};
use crate::Destination;
use crate::command::{LaneId, Subscription};
use crate::master::parts::network::window;
use crate::selector::Selector;

pub enum Role {
    /// Of any destinations, as JMS has it.
    Subscriber,
    /// Is shown what its queues held when it came, unsettled messages too, and takes nothing.
    Browser,
    /// Of one queue that must exist, as AMQP 0-9-1 has it. It shares a window with the others of its lane.
    InLane(LaneId),
    /// Takes single messages on request, and does not count as its queue's.
    Getter,
    /// Of an MQTT session's queue and its shares.
    Session,
    /// Stands for another broker's consumers.
    Proxy(Proxy),
}

pub struct Proxy {
    /// The broker whose consumers it stands for; empty if it forwards unasked.
    pub origin: String,
    /// It has no window of its own, but this one of each queue.
    pub window: window::Window,
    pub prefetch: u32,
}

/// Only [`Consumers`](super::Consumers) can change one.
pub struct Consumer {
    pub role: Role,
    pub subscription: Subscription,
    /// The single destinations or patterns that the subscription names.
    pub names: Vec<Destination>,
    pub selector: Option<Selector>,
    pub credit: Credit,
    /// Advisories tell of it, and it counts as a consumer of its destinations.
    pub announced: bool,
    /// The ids under which the network knows of it.
    pub interests: Vec<u64>,
    /// It has been taken off its queues, and must not become active if its addition is answered only now.
    pub(super) is_retired: bool,
    /// A timer will look at whether it is stuck at its cap.
    pub(super) nudging: bool,
    /// How many consumers were added before it.
    pub(super) elders: u64,
}

impl Consumer {
    /// One that is not active and has no prefetch yet.
    pub fn new(
        role: Role,
        subscription: Subscription,
        names: Vec<Destination>,
        selector: Option<Selector>,
    ) -> Self {
        let cap_is_strict = matches!(role, Role::InLane(_));
        Self {
            announced: matches!(role, Role::Subscriber | Role::Browser | Role::InLane(_)),
            credit: Credit::new(Window { cap: u32::MAX, cap_is_strict, ..Window::default() }),
            role,
            subscription,
            names,
            selector,
            interests: Vec::new(),
            is_retired: false,
            nudging: false,
            elders: 0,
        }
    }

    pub fn is_browser(&self) -> bool {
        matches!(self.role, Role::Browser)
    }

    pub fn lane(&self) -> Option<LaneId> {
        if let Role::InLane(lane) = self.role { Some(lane) } else { None }
    }

    pub fn proxy(&self) -> Option<&Proxy> {
        if let Role::Proxy(proxy) = &self.role { Some(proxy) } else { None }
    }

    /// Whether it may take from several queues, each of which waits for its room.
    pub(super) fn is_wide(&self) -> bool {
        match self.role {
            Role::Subscriber => self.names.len() > 1 || self.watches().next().is_some(),
            Role::Session => true,
            _ => false,
        }
    }

    /// Whether it gets less than it has asked for, and may need prompting to acknowledge.
    pub(super) fn is_capped(&self) -> bool {
        self.credit.asked > self.credit.cap && self.lane().is_none()
    }

    /// What it adds to the window of each of its queues.
    pub(super) fn share_of_window(&self) -> u64 {
        match self.role {
            Role::Browser | Role::Proxy(_) => 0,
            _ => self.credit.prefetch().max(1).into(),
        }
    }

    /// The queue names and patterns for which it is attached to queues that are made later.
    pub(super) fn watches(&self) -> impl Iterator<Item = &Destination> {
        self.names.iter().filter(|name| match self.role {
            Role::Subscriber => name.kind.is_queue() && name.is_pattern(),
            Role::Proxy(_) => name.kind.is_queue(),
            _ => false,
        })
    }
}
