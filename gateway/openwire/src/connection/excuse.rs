//! Keeps the Java client from rejecting, unseen, a message that is flagged through no fault of its own.
//!
//! In a transacted session the client dead-letters a message whose redelivery counter is above its
//! `maximumRedeliveries`, without showing it to the application. It skips that check for a message that has the
//! property `redeliveryDelay`, whatever its value. Its check at a rollback stays in force.

use ferrymq_core::Sequence;
use ferrymq_core::command::Delivery;
use ferrymq_core::message::{Message, Properties, Value};
use rustc_hash::FxHashSet;

const PROPERTY: &str = "redeliveryDelay";
/// Classic's redelivery plug-in writes a long, so a byte is known to be this gateway's.
const EXCUSE: Value = Value::Byte(0);
/// On one connection, of messages that have been blamed.
const SECOND_CHANCES_MAX: usize = 4096;

#[derive(Default)]
pub(super) struct Excuses {
    /// The messages that have been excused despite a failure. `None` unless the client has reconnected.
    second_chances: Option<FxHashSet<Sequence>>,
}

impl Excuses {
    /// The broker took the loss of this client's last socket for a crash, and blamed messages for it. Which ones is
    /// not known here, so each blamed message is excused once.
    pub fn note_reconnect(&mut self) {
        self.second_chances.get_or_insert_default();
    }

    pub fn add_if_due(&mut self, delivery: &mut Delivery<Message>) {
        let properties = &mut delivery.message.head.properties;
        if delivery.redeliveries > 0
            && properties.get(PROPERTY).is_none()
            && (delivery.failures == 0 || self.gives_second_chance(delivery.sequence))
        {
            properties.set(PROPERTY, EXCUSE);
        }
    }

    fn gives_second_chance(&mut self, sequence: Sequence) -> bool {
        let given = self.second_chances.as_mut().filter(|given| given.len() < SECOND_CHANCES_MAX);
        given.is_some_and(|given| given.insert(sequence))
    }
}

/// An excuse is for one delivery. Stored with a message that a client forwards, it would turn the check off for good.
pub(super) fn remove(properties: &mut Properties) {
    if properties.get(PROPERTY) == Some(&EXCUSE) {
        properties.remove(PROPERTY);
    }
}
