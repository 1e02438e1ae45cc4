//! Counts what a queue or a subscription holds by looking at its messages, since OpenWire has no way to ask.

use ferrymq_core::command::Subscription;
use ferrymq_openwire::client::{Client, ClientError};

use super::Stop;
use super::classic::{Classic, Place};

const WINDOW: u16 = 1000;
/// What Classic shows a browser of a queue that has a policy entry, unless that says otherwise.
const BROWSE_PAGE: u64 = 400;
/// What is looked at stays in Classic's memory, at its size and about a KiB more. Past this much, counting stops.
const LOOKED_BYTES_MAX: usize = 256 << 20;

#[derive(Clone, Copy)]
pub struct Size {
    pub messages: u64,
    /// Otherwise there may be more.
    pub exact: bool,
}

#[derive(Default)]
pub struct Peek {
    looked_bytes: usize,
}

impl Peek {
    pub async fn count(&mut self, classic: &mut Classic<'_>, place: &Place) -> Result<Size, Stop> {
        classic.at(place, async |client| Ok(self.look(client, place).await?)).await
    }

    /// A subscription cannot be browsed, so its messages are taken and given back.
    async fn look(&mut self, client: &Client, place: &Place) -> Result<Size, ClientError> {
        let browser = place.is_queue();
        let mut consumer = client.consume_in_step(Subscription { browser, ..place.consumer(WINDOW) }).await?;
        let mut messages = 0;
        let is_through = loop {
            let next = if browser { consumer.next().await? } else { consumer.try_next()? };
            let Some(received) = next else { break true };
            messages += 1;
            self.looked_bytes += received.message.body.len() + 1024;
            if self.looked_bytes > LOOKED_BYTES_MAX {
                break false;
            } else if browser {
                consumer.ack(&received, None).await?;
            } else if messages % u64::from(WINDOW) == 0 {
                consumer.hold(&received, WINDOW).await?;
                client.round_trip().await?;
            }
        };
        consumer.give_back().await?;
        Ok(Size { messages, exact: is_through && !(browser && messages == BROWSE_PAGE) })
    }
}

/// Of a queue. What this client holds counts too.
pub async fn is_empty(client: &Client, place: &Place) -> Result<bool, ClientError> {
    let mut browser = client.consume(Subscription { browser: true, ..place.consumer(1) }).await?;
    let first = browser.next().await?;
    browser.give_back().await?;
    Ok(first.is_none())
}
