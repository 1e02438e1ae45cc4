//! Looks at the first messages of a queue or a subscription, since OpenWire has no way to ask how many it holds.

use ferrymq_core::command::Subscription;
use ferrymq_openwire::client::{Client, ClientError};

use super::classic::Place;

/// What Classic loads from its store at a time. It goes on loading while a browser stays, and keeps it all: browsing
/// two long queues to their ends fills its memory, which stops every producer.
const PAGE: u16 = 200;

/// How many messages there are at least. A subscription cannot be browsed, so its messages are taken and given back.
pub async fn count(client: &Client, place: &Place) -> Result<u64, ClientError> {
    let browser = place.is_queue();
    let mut consumer = client.consume_in_step(Subscription { browser, ..place.consumer(PAGE) }).await?;
    let mut messages = 0;
    while messages < PAGE {
        let next = if browser { consumer.next().await? } else { consumer.try_next()? };
        if next.is_none() {
            break;
        }
        messages += 1;
    }
    consumer.give_back().await?;
    Ok(messages.into())
}

/// Of a queue. What this client holds counts too.
pub async fn is_empty(client: &Client, place: &Place) -> Result<bool, ClientError> {
    let mut browser = client.consume(Subscription { browser: true, ..place.consumer(1) }).await?;
    let first = browser.next().await?;
    browser.give_back().await?;
    Ok(first.is_none())
}
