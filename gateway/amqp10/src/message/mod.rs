//! Messages between the wire and the core's model, as `docs/mapping.md` states.
//!
//! [`Extras::Amqp10`](ferrymq_core::message::Extras) holds the sections as they were sent, so another AMQP 1.0
//! client gets the same bytes. Where the model's body is the very bytes of the body section, the extras hold an
//! empty section in its place, and the body is stored once.

mod inbound;
mod outbound;

use fe2o3_amqp_types::messaging::{Header, Properties};

pub use self::inbound::from_wire;
pub use self::outbound::{Payload, to_wire};
use crate::Fault;
use crate::encoded::{Encoded, NULL, Shape};

const HEADER: u8 = 0x70;
const DELIVERY_ANNOTATIONS: u8 = 0x71;
const ANNOTATIONS: u8 = 0x72;
const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;
const SEQUENCE: u8 = 0x76;
const VALUE: u8 = 0x77;
const FOOTER: u8 = 0x78;
/// In the order of their codes, which is their order in a message.
const NAMES: [&str; 9] = [
    "amqp:header:list",
    "amqp:delivery-annotations:map",
    "amqp:message-annotations:map",
    "amqp:properties:list",
    "amqp:application-properties:map",
    "amqp:data:binary",
    "amqp:amqp-sequence:list",
    "amqp:amqp-value:*",
    "amqp:footer:map",
];

/// The first byte of the extras: the body section is whole.
const WHOLE: u8 = 0;
/// It is empty, and the model's body is what it held.
const HOLLOW: u8 = 1;

/// The annotations in which JMS clients say of what kind a destination or a body is.
const TO_KIND: &str = "x-opt-jms-dest";
const REPLY_KIND: &str = "x-opt-jms-reply-to";
const BODY_KIND: &str = "x-opt-jms-msg-type";
const JAVA_OBJECT: &str = "application/x-java-serialized-object";
/// The fields that other protocols see among their properties, by these names.
const CONTENT_TYPE: &str = "content-type";
const CONTENT_ENCODING: &str = "content-encoding";
/// Classic's annotations for a later delivery, and the properties that they stand for.
const SCHEDULE: [(&str, &str); 5] = [
    ("x-opt-delivery-time", "AMQ_SCHEDULED_DELAY"),
    ("x-opt-delivery-delay", "AMQ_SCHEDULED_DELAY"),
    ("x-opt-delivery-period", "AMQ_SCHEDULED_PERIOD"),
    ("x-opt-delivery-repeat", "AMQ_SCHEDULED_REPEAT"),
    ("x-opt-delivery-cron", "AMQ_SCHEDULED_CRON"),
];

/// A message's sections, where they lie. Delivery annotations are for one hop, and are left out.
#[derive(Default)]
pub(crate) struct Sections<'a> {
    header: Option<Encoded<'a>>,
    annotations: Option<Encoded<'a>>,
    properties: Option<Encoded<'a>>,
    application_properties: Option<Encoded<'a>>,
    /// The first section of the body, with its code.
    first: Option<(u8, Encoded<'a>)>,
    /// All sections of the body.
    body: &'a [u8],
    footer: Option<Encoded<'a>>,
}

impl<'a> Sections<'a> {
    pub fn of(bytes: &'a [u8]) -> Result<Self, Fault> {
        let (mut sections, mut rest, mut last, mut body_start) = (Self::default(), bytes, 0, None);
        while !rest.is_empty() {
            let start = bytes.len() - rest.len();
            let section = Encoded::take(&mut rest)?;
            let known =
                (HEADER..=FOOTER).zip(NAMES).find(|&(code, name)| section.is_described_as(code.into(), name));
            let (code, name) =
                known.ok_or_else(|| Fault::undecodable("a message holds what is no section"))?;
            let is_in_order = match code {
                DATA | SEQUENCE => last < DATA || last == code,
                VALUE => last < DATA,
                _ => last < code,
            };
            let is_typed = match code {
                HEADER | PROPERTIES | SEQUENCE => section.shape() == Shape::List,
                DATA => section.is_binary() || section.code == NULL,
                VALUE => true,
                _ => section.shape() == Shape::Map || section.code == NULL,
            };
            if !is_in_order || !is_typed {
                return Err(Fault::undecodable(format!(
                    "the section {name} is out of order, or of another type"
                )));
            }
            last = code;
            match code {
                HEADER => sections.header = Some(section),
                DELIVERY_ANNOTATIONS => {}
                ANNOTATIONS => sections.annotations = Some(section),
                PROPERTIES => sections.properties = Some(section),
                APPLICATION_PROPERTIES => sections.application_properties = Some(section),
                FOOTER => sections.footer = Some(section),
                _ => {
                    sections.first.get_or_insert((code, section));
                    sections.body = &bytes[*body_start.get_or_insert(start)..bytes.len() - rest.len()];
                }
            }
        }
        Ok(sections)
    }

    /// What an `amqp-value` section holds.
    pub fn value(&self) -> Option<Encoded<'a>> {
        self.first.filter(|&(code, _)| code == VALUE).and_then(|(_, section)| section.inner())
    }

    fn header(&self) -> Result<Header, Fault> {
        self.header.map_or(Ok(Header::default()), |section| section.decode())
    }

    fn properties(&self) -> Result<Properties, Fault> {
        self.properties.map_or(Ok(Properties::default()), |section| section.decode())
    }
}

/// Each of the values that lie one after another in `bytes`. Stop at the first fault.
fn each(mut bytes: &[u8]) -> impl Iterator<Item = Result<Encoded<'_>, Fault>> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| Encoded::take(&mut bytes)))
}

fn bytes_of(section: Option<Encoded<'_>>) -> &[u8] {
    section.map_or(&[], |section| section.bytes)
}
