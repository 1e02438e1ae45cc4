//! What an advisory message is about, in terms that every gateway can translate.

use super::Head;
use crate::Destination;

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub subject: Subject,
    /// The subject has gone, rather than come.
    pub removed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Connection(ConnectionNotice),
    Producer(ProducerNotice),
    Consumer(ConsumerNotice),
    Destination(Destination),
    /// A message that expired or was dead-lettered, without its body.
    Message(Box<Head>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConnectionNotice {
    pub id: String,
    pub client_id: Option<String>,
    pub user: Option<String>,
    pub address: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducerNotice {
    pub id: String,
    pub destination: Destination,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerNotice {
    pub id: String,
    pub destination: Destination,
    pub selector: Option<String>,
    pub subscription: Option<String>,
    pub prefetch: u32,
    pub priority: i8,
    pub exclusive: bool,
    pub no_local: bool,
    pub browser: bool,
}
