//! What the clients did and saw, in the order it happened.

use parking_lot::{Mutex, MutexGuard};
use tracing::info;

/// Where copies of messages wait for consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// Its consumers compete, reject some messages, and move between brokers.
    Orders,
    DeadLetters,
    /// Consumed in transactions that send to `Results`.
    Jobs,
    Results,
    Near,
    /// Consumed beyond the bridge, if there is one.
    Far,
    Debits,
    /// Like `Far`.
    Credits,
    /// A durable subscription.
    Resident,
    /// A durable subscription whose subscriber moves between brokers.
    Traveller,
}

impl Place {
    /// Whether its consumers move between brokers, and its messages after them. Any other place has one consumer.
    pub fn moves(self) -> bool {
        matches!(self, Self::Orders | Self::DeadLetters | Self::Traveller)
    }
}

/// One copy of one message. Only one attempt makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub place: Place,
    pub producer: u64,
    pub number: u64,
}

/// Names an attempt by its position in the history.
pub type AttemptId = usize;

/// Who answered a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Master {
    pub broker: usize,
    pub machine: usize,
    pub epoch: u64,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// A client asks for something that must happen wholly or not at all: a send, an acknowledgement, a rejection or a
    /// transaction. A resend belongs to the same attempt. Without one of the next two, the outcome is unknown.
    Attempted {
        makes: Vec<Item>,
        takes: Option<Item>,
    },
    Confirmed(AttemptId, Master),
    /// It was rolled back, or its commit was never asked for.
    Abandoned(AttemptId),
    Delivered {
        item: Item,
        sequence: u64,
        flagged: bool,
        intact: bool,
    },
}

#[derive(Default)]
pub struct History(Mutex<Vec<Event>>);

impl History {
    pub fn record(&self, event: Event) -> usize {
        let mut events = self.0.lock();
        info!("#{} {event:?}", events.len());
        events.push(event);
        events.len() - 1
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub fn events(&self) -> MutexGuard<'_, Vec<Event>> {
        self.0.lock()
    }
}
