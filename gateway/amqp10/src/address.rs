//! What a link's source or target asks for, in Classic's terms.

use fe2o3_amqp_types::definitions::AmqpError;
use fe2o3_amqp_types::messaging::{
    DistributionMode, FilterSet, Source, TerminusDurability, TerminusExpiryPolicy,
};
use ferrymq_core::command::Subscription;
use ferrymq_core::{Destination, DestinationKind};
use serde_amqp::Value;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::{Array, Symbol};

use crate::Fault;
use crate::value::check_name;

/// In the order of their numbers in the annotations of JMS clients, each with its capability.
pub(crate) const KINDS: [(DestinationKind, &str); 4] = [
    (DestinationKind::Queue, "queue"),
    (DestinationKind::Topic, "topic"),
    (DestinationKind::TemporaryQueue, "temporary-queue"),
    (DestinationKind::TemporaryTopic, "temporary-topic"),
];
const SELECTOR: (u64, &str) = (0x0000_468c_0000_0004, "apache.org:selector-filter:string");
const NO_LOCAL: (u64, &str) = (0x0000_468c_0000_0003, "apache.org:no-local-filter:list");

pub(crate) type Capabilities = Option<Array<Symbol>>;

pub(crate) fn symbols(names: &[&str]) -> Array<Symbol> {
    names.iter().copied().map(Symbol::from).collect()
}

pub(crate) fn has(capabilities: &Capabilities, name: &str) -> bool {
    capabilities.iter().flatten().any(|capability| capability.as_str() == name)
}

/// The kind of an address that has no prefix.
pub(crate) fn kind(capabilities: &Capabilities) -> DestinationKind {
    KINDS
        .into_iter()
        .find(|(_, name)| has(capabilities, name))
        .map_or(DestinationKind::Queue, |(kind, _)| kind)
}

/// Options after a `?` are no part of the name.
pub(crate) fn destination(address: &str, kind: DestinationKind) -> Destination {
    Destination::parse(address.split_once('?').map_or(address, |(name, _)| name), kind)
}

/// Takes the filters that the broker does not apply out of the source, which is how the client learns of them.
pub(crate) fn subscription(link_name: &str, source: &mut Source) -> Result<Subscription, Fault> {
    if has(&source.capabilities, "shared") {
        let text = "subscriptions cannot be shared; consume from a queue of a virtual topic instead";
        return Err(Fault::new(AmqpError::NotImplemented, text));
    }
    check_name("the name of the link", link_name)?;
    let address = source.address.as_deref().unwrap_or_default();
    let destination = destination(address, kind(&source.capabilities));
    let is_durable = source.durable != TerminusDurability::None && destination.kind == DestinationKind::Topic;
    let mut subscription = Subscription {
        durable: is_durable.then(|| link_name.to_owned()),
        browser: destination.kind.is_queue() && source.distribution_mode == Some(DistributionMode::Copy),
        destination,
        ..Subscription::default()
    };
    let copies = subscription.browser || !subscription.destination.kind.is_queue();
    source.distribution_mode = Some(if copies { DistributionMode::Copy } else { DistributionMode::Move });
    for option in address.split_once('?').into_iter().flat_map(|(_, options)| options.split('&')) {
        let is_taken = match option.split_once('=') {
            Some(("consumer.exclusive", text)) => text.parse().map(|it| subscription.exclusive = it).is_ok(),
            Some(("consumer.priority", text)) => text.parse().map(|it| subscription.priority = it).is_ok(),
            _ => false,
        };
        if !is_taken {
            let text = format!("{option:?} is neither consumer.exclusive=true nor consumer.priority=NUMBER");
            return Err(Fault::new(AmqpError::InvalidField, text));
        }
    }
    let parts = subscription.destination.parts().unwrap_or_default();
    let has_topic = parts.iter().any(|part| !part.kind.is_queue());
    let mut applied = FilterSet::new();
    for (key, mut filter) in source.filter.take().into_iter().flatten() {
        let Value::Described(described) = &mut filter else { continue };
        let is = |(code, name)| match &described.descriptor {
            Descriptor::Code(own) => *own == code,
            Descriptor::Name(own) => own.as_str() == name,
        };
        match &described.value {
            Value::String(text) if is(SELECTOR) && subscription.selector.is_none() => {
                subscription.selector = Some(text.clone());
            }
            _ if is(SELECTOR) => {
                return Err(Fault::new(
                    AmqpError::InvalidField,
                    "a source takes one selector, which is a string",
                ));
            }
            _ if is(NO_LOCAL) && has_topic => {
                subscription.no_local = true;
                described.value = Value::List(Vec::new());
            }
            _ => continue,
        }
        applied.insert(key, filter);
    }
    source.filter = Some(applied).filter(|applied| !applied.is_empty());
    Ok(subscription)
}

/// The source of a durable subscription that the client has named and no more.
pub(crate) fn durable_source(topic: &Destination, selector: Option<String>, no_local: bool) -> Source {
    let filter = |key: &str, code, value| {
        (
            Symbol::from(key),
            Value::Described(Box::new(Described { descriptor: Descriptor::Code(code), value })),
        )
    };
    let selector = selector.map(|text| filter("jms-selector", SELECTOR.0, Value::String(text)));
    let no_local = no_local.then(|| filter("no-local", NO_LOCAL.0, Value::List(Vec::new())));
    Source {
        address: Some(topic.to_string()),
        durable: TerminusDurability::UnsettledState,
        expiry_policy: TerminusExpiryPolicy::Never,
        filter: Some(selector.into_iter().chain(no_local).collect()),
        capabilities: Some(symbols(&["topic"])),
        ..Source::default()
    }
}
