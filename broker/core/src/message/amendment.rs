//! How one copy of a message differs from the stored original.

use super::{Head, MessageId, Properties};
use crate::{Destination, Timestamp};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Amendment {
    /// Takes the place of the whole head, before the rest applies.
    pub head: Option<Box<Head>>,
    pub id: Option<MessageId>,
    pub destination: Option<Destination>,
    pub original_destination: Option<Destination>,
    pub timestamp: Option<Timestamp>,
    /// `Some(None)` stops the copy from expiring.
    pub expires: Option<Option<Timestamp>>,
    pub remove_properties: Vec<String>,
    pub set_properties: Properties,
}

impl Amendment {
    pub fn apply(self, head: &mut Head) {
        if let Some(replacement) = self.head {
            *head = *replacement;
        }
        if let Some(id) = self.id {
            head.id = id;
        }
        if let Some(destination) = self.destination {
            head.arrive_at(destination);
        }
        head.original_destination = self.original_destination.or(head.original_destination.take());
        head.timestamp = self.timestamp.or(head.timestamp);
        head.expires = self.expires.unwrap_or(head.expires);
        for name in &self.remove_properties {
            head.properties.remove(name);
        }
        for (name, value) in self.set_properties.0 {
            head.properties.set(&name, value);
        }
    }
}

impl Head {
    /// Names the destination that this copy went to, and remembers the one it was sent to if that differs.
    pub(crate) fn arrive_at(&mut self, destination: Destination) {
        if self.destination != destination {
            let sent_to = std::mem::replace(&mut self.destination, destination);
            self.original_destination.get_or_insert(sent_to);
        }
    }
}
