//! How a request says which queue it means, and which messages.

use ferrymq_core::admin::{Filter, QueueName};
use ferrymq_core::selector::Selector;

use super::{Answer, Error};

const PAGE_MAX: usize = 1000;

pub(super) fn page_size(asked: Option<usize>, default: usize) -> Answer<usize> {
    let size = Some(asked.unwrap_or(default)).filter(|size| (1..=PAGE_MAX).contains(size));
    size.ok_or_else(|| Error::invalid(format!("the limit must be from 1 to {PAGE_MAX}")))
}

/// Declares a query or a body with the fields of a filter, then perhaps those that name a queue, then its own.
/// Serde cannot both flatten a part and refuse unknown fields, and a misspelt filter must never select everything.
macro_rules! selection {
    ($(#[$meta:meta])* struct $name:ident in a queue { $($own:tt)* }) => {
        selection! {
            $(#[$meta])*
            struct $name {
                /// The name of a queue.
                queue: Option<String>,
                /// With `subscription`, names a durable subscription.
                client_id: Option<String>,
                subscription: Option<String>,
                $($own)*
            }
        }

        impl $name {
            fn queue(&self) -> super::Answer<Option<ferrymq_core::admin::QueueName>> {
                super::selection::queue([&self.queue, &self.client_id, &self.subscription])
            }
        }
    };
    ($(#[$meta:meta])* struct $name:ident { $($own:tt)* }) => {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        $(#[$meta])*
        struct $name {
            $($own)*
            /// A JMS selector.
            selector: Option<String>,
            /// A message id.
            id: Option<String>,
            /// `NAME=VALUE`, for a property of any name and type.
            property: Option<String>,
            /// Where a dead letter died, as `/api/v1/dead-letters` gives it.
            origin: Option<String>,
            /// Why it died, as `/api/v1/dead-letters` gives it.
            cause: Option<String>,
        }

        impl $name {
            fn filter(&self) -> super::Answer<ferrymq_core::admin::Filter> {
                super::selection::filter([&self.selector, &self.id, &self.property, &self.origin, &self.cause])
            }
        }
    };
}
pub(super) use selection;

pub(super) fn queue(fields: [&Option<String>; 3]) -> Answer<Option<QueueName>> {
    match fields.map(Option::clone) {
        [None, None, None] => Ok(None),
        [Some(queue), None, None] => Ok(Some(QueueName::queue(&queue))),
        [None, Some(client_id), Some(name)] => Ok(Some(QueueName::Subscription { client_id, name })),
        _ => Err(unnamed()),
    }
}

pub(super) fn unnamed() -> Error {
    Error::invalid("give either `queue`, or both `client_id` and `subscription`")
}

pub(super) fn filter(fields: [&Option<String>; 5]) -> Answer<Filter> {
    let [selector, id, property, origin, cause] = fields.map(Option::clone);
    let split = |text: String| {
        let (name, value) =
            text.split_once('=').ok_or_else(|| Error::invalid("write the property as NAME=VALUE"))?;
        Ok::<_, Error>((name.to_owned(), value.to_owned()))
    };
    let selector = selector.filter(|text| !text.trim().is_empty()).map(|text| Selector::parse(&text));
    Ok(Filter {
        selector: selector.transpose().map_err(Error::invalid)?,
        id: id.map(|id| id.trim().to_owned()),
        property: property.map(split).transpose()?,
        origin,
        cause,
    })
}
