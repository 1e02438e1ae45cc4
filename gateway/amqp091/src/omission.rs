//! Fits a message's properties into one frame, which is all that the protocol gives them.
//!
//! A larger frame would end the client's connection at each attempt, and so block the queue. The largest headers are
//! left out of the delivery instead, and counted in a header. The other properties fit the smallest frame.

use std::cmp::Reverse;

use amq_protocol::frame::WriteContext;
use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::generation::gen_value;
use amq_protocol::types::{AMQPValue, FieldTable};

const OMITTED: &str = "x-omitted-headers";

/// What one entry of a table takes on the wire.
fn size(name: &str, value: &AMQPValue) -> usize {
    let written = gen_value(value)(WriteContext::from(Vec::new())).expect("a Vec grows as needed");
    1 + name.len() + written.write.len()
}

/// The properties in at least `excess` fewer bytes.
pub(crate) fn shorten(properties: BasicProperties, excess: usize) -> BasicProperties {
    let mut headers: Vec<_> = properties.headers().iter().flatten().collect();
    headers.sort_by_cached_key(|(name, value)| Reverse(size(name.as_str(), value)));
    let mut to_save = excess + size(OMITTED, &AMQPValue::LongLongInt(0));
    let mut kept = FieldTable::default();
    let mut omitted = 0;
    for (name, value) in headers {
        if to_save == 0 {
            kept.insert(name.clone(), value.clone());
        } else {
            to_save = to_save.saturating_sub(size(name.as_str(), value));
            omitted += 1;
        }
    }
    kept.insert(OMITTED.into(), AMQPValue::LongLongInt(omitted));
    properties.with_headers(kept)
}
