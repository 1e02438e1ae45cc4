//! Selectors, and the URLs of brokers and destinations.

use ferrymq_client::url::BrokerUrl;
use ferrymq_core::Destination;
use ferrymq_core::message::{Head, Value};
use ferrymq_core::selector::Selector;

pub fn selectors() -> Vec<Vec<u8>> {
    [
        "s LIKE 'é_%\\%' ESCAPE '\\' AND NOT (i BETWEEN -1 AND 0x7F) OR b = TRUE",
        "l / i * -d + 1.5e3 % 017 >= JMSPriority AND s NOT IN ('a', 'it''s') AND x IS NOT NULL",
        "convert_string_expressions:s > 3 OR JMSDeliveryMode <> 'PERSISTENT' OR JMSXDeliveryCount < 2L",
    ]
    .map(Vec::from)
    .into()
}

pub fn selector(input: &[u8]) {
    let Ok(selector) = Selector::parse(&String::from_utf8_lossy(input)) else { return };
    let mut head = Head::default();
    for (name, value) in [
        ("b", Value::Bool(true)),
        ("i", Value::Int(-1)),
        ("l", Value::Long(i64::MIN)),
        ("d", Value::Double(f64::NAN)),
        ("s", "é🚢%".into()),
    ] {
        head.properties.set(name, value);
    }
    selector.matches(&head, u32::MAX);
}

pub fn urls() -> Vec<Vec<u8>> {
    [
        "failover:(grpc://a:1,grpc://[::1]:2)?randomize=false&initialReconnectDelay=5&maxReconnectDelay=9",
        "failover://tcp://a,ssl://b?maxReconnectAttempts=-1&startupMaxReconnectAttempts=2&timeout=3",
        "static:(grpc://a:61620,failover:(grpc://b,grpc://c))",
        "queue://a.*.>,topic://b",
    ]
    .map(Vec::from)
    .into()
}

pub fn url(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    for url in BrokerUrl::parse_list(&text).unwrap_or_default() {
        assert!(!url.round().is_empty());
        assert!(url.delay(u32::MAX) <= url.max_reconnect_delay);
    }
    for part in Destination::typed(&text).and_then(|destination| destination.parts()).unwrap_or_default() {
        part.matches(&Destination::queue("a.b.c"));
    }
}
