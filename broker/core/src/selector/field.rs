//! What a name in a selector stands for: a JMS header, or else a property.

use super::operand::{Number, Operand};
use crate::message::Head;
use crate::{Destination, Timestamp};

pub enum Field {
    Header(fn(&Head, u32) -> Operand<'_>),
    Property(String),
}

impl Field {
    pub fn named(name: &str) -> Self {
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

    pub fn read<'a>(&self, head: &'a Head, redeliveries: u32) -> Operand<'a> {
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
