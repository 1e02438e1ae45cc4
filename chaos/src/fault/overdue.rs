//! A backlog that falls due while the disks are full: messages that expire into dead letters, and schedules.

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use ferrymq_core::command::Subscription;
use ferrymq_core::message::{BodyKind, Head, Message, Value};
use ferrymq_core::{Destination, Timestamp};
use ferrymq_openwire::client::{Client, ClientError, Login};
use tokio::net::TcpStream;

use super::Stage;
use crate::error::{Doing, Error, Result};
use crate::wait::{self, PATIENCE};

/// Of each kind. Together they are more than a broker with a full disk moves ahead of its consumers.
pub const COUNT: u32 = 1500;
const DUE_AFTER: Duration = Duration::from_secs(3);
const EXPIRING: &str = "drill.expiring";
const SCHEDULED: &str = "drill.scheduled";
const DEAD_LETTERS: &str = "ActiveMQ.DLQ";
/// A property by which a backlog is told from the load and from other backlogs.
const BACKLOG: &str = "ferrymqChaosBacklog";

pub struct Overdue {
    name: String,
    due: Instant,
}

impl Overdue {
    /// Returns once every message is confirmed.
    pub fn send(stage: &mut Stage) -> Result<Self> {
        let name = format!("{:x}", stage.rng.u64(..));
        let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let expires = Timestamp::default() + since_epoch + DUE_AFTER;
        with_master(stage, "a backlog to be confirmed", async |client| {
            let mut confirms = Vec::new();
            for number in 0..COUNT {
                let (mut expiring, mut scheduled) =
                    (message(EXPIRING, &name, number), message(SCHEDULED, &name, number));
                expiring.head.expires = Some(expires);
                scheduled
                    .head
                    .properties
                    .set("AMQ_SCHEDULED_DELAY", Value::Long(DUE_AFTER.as_millis() as i64));
                confirms.extend([client.send(expiring, None).await?, client.send(scheduled, None).await?]);
            }
            for confirm in confirms {
                confirm.await?;
            }
            Ok(())
        })?;
        Ok(Self { name, due: Instant::now() + DUE_AFTER })
    }

    pub fn wait_until_due(&self) -> Result<()> {
        wait::pause(self.due.saturating_duration_since(Instant::now()))
    }

    /// Fails unless every scheduled message arrives, and every expired one as a dead letter.
    pub fn drain(self, stage: &mut Stage) -> Result<()> {
        for queue in [SCHEDULED, DEAD_LETTERS] {
            let mut missing = BTreeSet::from_iter((0..COUNT).map(u32::to_be_bytes));
            with_master(stage, &format!("{queue} to be drained on a full disk"), async |client| {
                let (destination, selector) =
                    (Destination::queue(queue), Some(format!("{BACKLOG} = '{}'", self.name)));
                let subscription =
                    Subscription { destination, selector, prefetch: COUNT, ..Default::default() };
                let mut consumer = client.consume(subscription).await?;
                while !missing.is_empty() {
                    let Some(received) = consumer.next().await? else { continue };
                    missing.remove(&received.message.body[..]);
                    consumer.ack(&received, None).await?;
                }
                consumer.close().await
            })?;
        }
        Ok(())
    }
}

fn message(queue: &str, backlog: &str, number: u32) -> Message {
    let destination = Destination::queue(queue);
    let mut head = Head { destination, persistent: true, body_kind: BodyKind::Bytes, ..Head::default() };
    head.properties.set(BACKLOG, backlog.into());
    Message { head, body: number.to_be_bytes().to_vec().into() }
}

/// Does `work` on a connection to the master, and again on a new one if that breaks.
fn with_master(
    stage: &mut Stage,
    what: &str,
    mut work: impl AsyncFnMut(&Client) -> Result<(), ClientError>,
) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().doing("start a runtime")?;
    let is_in_time = stage.wait_for(what, |stage| {
        let address = stage.site.nodes().iter().find(|node| node.as_master().is_some())?.openwire.clone()?;
        let attempt = async {
            let client = Client::connect(TcpStream::connect(address).await?, Login::default()).await?;
            work(&client).await
        };
        match runtime.block_on(async { tokio::time::timeout(PATIENCE, attempt).await }) {
            Ok(outcome) => outcome.ok().map(|()| true),
            Err(_) => Some(false),
        }
    })?;
    is_in_time
        .then_some(())
        .ok_or_else(|| Error::Stalled { what: what.to_owned(), seconds: PATIENCE.as_secs() })
}
