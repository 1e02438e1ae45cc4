//! What a connection remembers in order to translate: its consumers, its producers and its unanswered requests.
//!
//! All three are bounded by the core, which limits the first two and stops taking commands when replies pile up.

use std::collections::BTreeMap;

use ferrymq_core::Destination;
use ferrymq_core::command::RequestId;
use rustc_hash::FxHashMap;
use tokio::sync::oneshot;

use super::exception::JmsPackage;
use super::excuse::Excuses;
use super::replay::Replay;
use super::window::Window;
use crate::codec::{ConsumerId, Offer, ProducerAck, ProducerId};

/// What the Java client calls itself in its greeting.
const JAVA_CLIENT: &str = "ActiveMQ";

pub(super) struct State {
    pub address: String,
    pub jms: JmsPackage,
    pub is_java: bool,
    /// The client has reconnected, and has sent no message yet. It restores its producers before it sends one.
    pub is_restoring: bool,
    /// Some producer's window may need [`Window::tick`].
    pub needs_ticks: bool,
    pub excuses: Excuses,
    pub consumers: Members<Consumer>,
    pub producers: Members<Producer>,
    pub requests: Requests,
    /// Set if the client has reconnected.
    pub replay: Option<Replay>,
}

impl State {
    pub fn new(address: String, client: &Offer) -> Self {
        Self {
            address,
            jms: JmsPackage::of(client),
            is_java: client.provider_name.as_deref() == Some(JAVA_CLIENT),
            is_restoring: false,
            needs_ticks: false,
            excuses: Excuses::default(),
            consumers: Members::new(),
            producers: Members::new(),
            requests: Requests::default(),
            replay: None,
        }
    }
}

pub(super) struct Consumer {
    pub id: ConsumerId,
    pub destination: Destination,
    /// The one that a client opens by itself, to learn of temporary destinations.
    pub is_built_in: bool,
    /// The number of the command that opened it.
    pub opened_by: i32,
}

pub(super) struct Producer {
    pub id: ProducerId,
    /// Set if it waits for a `ProducerAck` for each one-way send.
    pub window: Option<Window>,
}

impl Producer {
    pub fn acknowledgement(&self, size: i32) -> ProducerAck {
        ProducerAck { producer: self.id.clone(), size, ..Default::default() }
    }
}

/// A consumer's or producer's session, and its number there.
pub(super) type Place = (i64, i64);

/// Consumers or producers, found by their place or by the number that the core knows them by.
pub(super) struct Members<T> {
    numbers: BTreeMap<Place, u64>,
    entries: FxHashMap<u64, Entry<T>>,
    last_number: u64,
}

struct Entry<T> {
    place: Place,
    member: T,
    /// The requests to add it that have not been refused. A replay can add it twice.
    adds: u64,
}

impl<T> Members<T> {
    fn new() -> Self {
        Self { numbers: BTreeMap::new(), entries: FxHashMap::default(), last_number: 0 }
    }

    /// A repeat gets the same number.
    pub fn add(&mut self, place: Place, member: T) -> u64 {
        let number = *self.numbers.entry(place).or_insert_with(|| {
            self.last_number += 1;
            self.last_number
        });
        self.entries.entry(number).or_insert(Entry { place, member, adds: 0 }).adds += 1;
        number
    }

    /// Undoes one [`Self::add`].
    pub fn refuse(&mut self, number: u64) {
        let Some(entry) = self.entries.get_mut(&number) else { return };
        entry.adds -= 1;
        if entry.adds == 0 {
            let place = entry.place;
            self.remove(place);
        }
    }

    pub fn get(&self, number: u64) -> Option<&T> {
        self.entries.get(&number).map(|entry| &entry.member)
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.values().map(|entry| &entry.member)
    }

    pub fn find(&self, place: Place) -> Option<(u64, &T)> {
        let number = *self.numbers.get(&place)?;
        Some((number, self.get(number)?))
    }

    pub fn find_mut(&mut self, place: Place) -> Option<&mut T> {
        self.entries.get_mut(self.numbers.get(&place)?).map(|entry| &mut entry.member)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.values_mut().map(|entry| &mut entry.member)
    }

    pub fn remove(&mut self, place: Place) -> Option<u64> {
        let number = self.numbers.remove(&place)?;
        self.entries.remove(&number);
        Some(number)
    }

    pub fn remove_session(&mut self, session: i64) -> Vec<u64> {
        let members = self.numbers.range((session, i64::MIN)..=(session, i64::MAX));
        let places: Vec<_> = members.map(|(&place, _)| place).collect();
        places.into_iter().filter_map(|place| self.remove(place)).collect()
    }

    pub fn clear(&mut self) {
        self.numbers.clear();
        self.entries.clear();
    }
}

/// A command that the core has yet to answer.
pub(super) struct Request {
    /// The client's id for the command, if it wants a response.
    pub command_id: Option<i32>,
    pub purpose: Purpose,
}

/// What else the answer is needed for.
pub(super) enum Purpose {
    Plain,
    /// Told whether the login was accepted.
    Login(oneshot::Sender<bool>),
    /// A refusal must be an `XAException`.
    Xa,
    AddConsumer(u64),
    AddProducer(u64),
    /// Sent whatever the answer, or the producer's window would shrink for good.
    Window(ProducerAck),
}

#[derive(Default)]
pub(super) struct Requests {
    open: FxHashMap<RequestId, Request>,
    last_id: u64,
}

impl Requests {
    /// `None` if nobody needs the answer.
    pub fn open(&mut self, command_id: Option<i32>, purpose: Purpose) -> Option<RequestId> {
        if command_id.is_none() && matches!(purpose, Purpose::Plain | Purpose::Xa) {
            return None;
        }
        self.last_id += 1;
        let id = RequestId(self.last_id);
        self.open.insert(id, Request { command_id, purpose });
        Some(id)
    }

    pub fn close(&mut self, id: RequestId) -> Option<Request> {
        self.open.remove(&id)
    }
}
