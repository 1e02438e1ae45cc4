//! How a command says which queue it means, and which messages.

use std::fmt;

use serde_json::Value;

use crate::cli::remote::segment;

/// Of a query or a body.
pub type Fields = Vec<(&'static str, String)>;

pub fn query(fields: impl IntoIterator<Item = (&'static str, String)>) -> String {
    Vec::from_iter(fields.into_iter().map(|(name, value)| format!("{name}={}", segment(&value)))).join("&")
}

pub fn object(fields: Fields) -> Value {
    Value::Object(fields.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect())
}

pub enum Target {
    Queue(String),
    Subscription(SubscriptionName),
}

#[derive(clap::Args)]
pub struct QueueName {
    pub name: String,
}

#[derive(clap::Args)]
pub struct SubscriptionName {
    client_id: String,
    name: String,
}

impl From<QueueName> for Target {
    fn from(QueueName { name }: QueueName) -> Self {
        Self::Queue(name)
    }
}

impl From<SubscriptionName> for Target {
    fn from(name: SubscriptionName) -> Self {
        Self::Subscription(name)
    }
}

/// Tables show a queue as `queue://NAME`, so that may be pasted.
fn bare(name: &str) -> &str {
    name.strip_prefix("queue://").unwrap_or(name)
}

impl Target {
    pub fn fields(&self) -> Fields {
        match self {
            Self::Queue(name) => vec![("queue", bare(name).to_owned())],
            Self::Subscription(SubscriptionName { client_id, name }) => {
                vec![("client_id", client_id.clone()), ("subscription", name.clone())]
            }
        }
    }

    pub fn path(&self) -> String {
        match self {
            Self::Queue(name) => format!("/api/v1/queues/{}", segment(bare(name))),
            Self::Subscription(SubscriptionName { client_id, name }) => {
                format!("/api/v1/subscriptions/{}/{}", segment(client_id), segment(name))
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(name) => write!(f, "the queue {:?}", bare(name)),
            Self::Subscription(SubscriptionName { client_id, name }) => {
                write!(f, "the subscription {name:?} of {client_id:?}")
            }
        }
    }
}

/// An empty value is most likely a shell variable that was not set, and must not select everything.
fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only messages that match this JMS selector.
    #[arg(long, value_parser = not_blank)]
    selector: Option<String>,
    /// Only the message with this id.
    #[arg(long, value_parser = not_blank)]
    id: Option<String>,
    /// Only messages with this property, of any type.
    #[arg(long, value_name = "NAME=VALUE")]
    property: Option<String>,
    /// Only dead letters from there, as `dlq list` shows it.
    #[arg(long)]
    origin: Option<String>,
    /// Only dead letters of this cause, as `dlq list` shows it.
    #[arg(long)]
    cause: Option<String>,
}

impl Filter {
    pub fn or_id(self, id: Option<String>) -> Self {
        Self { id: self.id.or(id), ..self }
    }

    pub fn fields(self) -> Fields {
        let Self { selector, id, property, origin, cause } = self;
        let all = [
            ("selector", selector),
            ("id", id),
            ("property", property),
            ("origin", origin),
            ("cause", cause),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}
