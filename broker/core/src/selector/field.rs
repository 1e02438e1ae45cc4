//! What a name in a selector stands for: a JMS header, or else a property.

use std::collections::HashMap;

use super::operand::{Number, Operand};
use crate::message::Head;
use crate::{Destination, Timestamp};

/// The names in one selector, numbered in the order of their first use.
#[derive(Default)]
pub struct Fields {
    all: Vec<Field>,
    numbers: HashMap<String, usize>,
    uses: usize,
}

impl Fields {
    /// Up to this many uses, it is cheaper to look a name up at each.
    const FEW_USES: usize = 8;

    pub fn number(&mut self, name: &str) -> usize {
        self.uses += 1;
        *self.numbers.entry(name.to_owned()).or_insert_with(|| {
            self.all.push(Field::named(name));
            self.all.len() - 1
        })
    }

    pub fn of<'a>(&'a self, head: &'a Head, redeliveries: u32) -> Values<'a> {
        let mut read = Vec::new();
        if self.uses > Self::FEW_USES {
            read.extend(self.all.iter().map(|field| match field {
                Field::Header(read) => read(head, redeliveries),
                Field::Property(_) => Operand::Null,
            }));
            // Backwards, since the first property of a name is the one that counts.
            for (name, value) in head.properties.0.iter().rev() {
                if let Some(&number) = self.numbers.get(name)
                    && matches!(self.all[number], Field::Property(_))
                {
                    read[number] = value.into();
                }
            }
        }
        Values { fields: &self.all, head, redeliveries, read }
    }
}

/// What the names stand for in one message. However often they are used, that takes a few passes over its head.
pub struct Values<'a> {
    fields: &'a [Field],
    head: &'a Head,
    redeliveries: u32,
    /// Empty unless all have been read at once.
    read: Vec<Operand<'a>>,
}

impl Values<'_> {
    pub fn get(&self, number: usize) -> Operand<'_> {
        match self.read.get(number) {
            Some(value) => value.borrowed(),
            None => self.fields[number].read(self.head, self.redeliveries),
        }
    }
}

enum Field {
    Header(fn(&Head, u32) -> Operand<'_>),
    Property(String),
}

impl Field {
    fn named(name: &str) -> Self {
        Self::Header(match name {
            "JMSCorrelationID" => |head, _| head.correlation_id.as_deref().into(),
            "JMSDeliveryMode" => {
                |head, _| if head.persistent { "PERSISTENT" } else { "NON_PERSISTENT" }.into()
            }
            "JMSDestination" => {
                |head, _| address(head.original_destination.as_ref().unwrap_or(&head.destination))
            }
            "JMSExpiration" => |head, _| millis(head.expires),
            "JMSMessageID" => |head, _| Operand::Text(head.id.to_string().into()),
            "JMSPriority" => |head, _| int(head.priority.into()),
            "JMSRedelivered" => |_, redeliveries| (redeliveries > 0).into(),
            "JMSReplyTo" => |head, _| head.reply_to.as_ref().map(address).into(),
            "JMSTimestamp" => |head, _| millis(head.timestamp),
            "JMSType" => |head, _| head.type_name.as_deref().into(),
            "JMSXDeliveryCount" => {
                |_, redeliveries| int(i32::try_from(redeliveries).unwrap_or(i32::MAX).saturating_add(1))
            }
            // A group gets its owner only after a selector has matched.
            "JMSXGroupFirstForConsumer" => |_, _| false.into(),
            "JMSXGroupID" => |head, _| head.group.as_deref().into(),
            "JMSXGroupSeq" => |head, _| int(head.group_sequence),
            "JMSXUserID" => |head, _| {
                head.user.as_deref().map_or_else(|| head.properties.get("JMSXUserID").into(), Operand::from)
            },
            _ => return Self::Property(name.to_owned()),
        })
    }

    fn read<'a>(&self, head: &'a Head, redeliveries: u32) -> Operand<'a> {
        match self {
            Self::Header(read) => read(head, redeliveries),
            Self::Property(name) => head.properties.get(name).into(),
        }
    }
}

fn int(value: i32) -> Operand<'static> {
    Operand::Number(Number::Int(value))
}

fn millis(time: Option<Timestamp>) -> Operand<'static> {
    Operand::Number(Number::Long(time.map_or(0, |time| time.0.cast_signed())))
}

/// As a Java client prints a destination: a composite has no prefix.
fn address(destination: &Destination) -> Operand<'_> {
    if destination.name.contains(',') {
        Operand::from(&*destination.name)
    } else {
        Operand::Text(destination.to_string().into())
    }
}
