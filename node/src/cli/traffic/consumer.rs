//! `ferrymq consumer`. It acknowledges a message only after printing it.

use std::cell::Cell;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use clap::{ArgAction, value_parser};
use ferrymq_client::Subscription;
use futures_util::future::try_join_all;
use tokio::time::timeout;

use super::{Common, Received, Wire};
use crate::cli::Failure;
use crate::cli::output::{plain, say};

const CREDIT: u32 = 1000;
/// A batch ends early after this, since the broker may be waiting for it to be acknowledged.
const BATCH_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum AckMode {
    /// Each message.
    #[value(name = "AUTO_ACKNOWLEDGE", aliases = ["auto", "1", "INDIVIDUAL_ACKNOWLEDGE", "4"])]
    Auto,
    /// Each batch.
    #[value(name = "CLIENT_ACKNOWLEDGE", aliases = ["client", "2", "DUPS_OK_ACKNOWLEDGE", "3"])]
    Client,
    /// Each batch, in a transaction.
    #[value(name = "SESSION_TRANSACTED", alias = "0")]
    Transacted,
}

#[derive(clap::Args)]
pub struct Consumer {
    #[command(flatten)]
    pub(super) common: Common,
    /// When to acknowledge.
    #[arg(long, visible_alias = "ackMode", value_name = "MODE", default_value = "auto", ignore_case = true)]
    ack_mode: AckMode,
    /// Acknowledge each batch in a transaction.
    #[arg(long, value_name = "BOOL", default_value_t = false)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    transacted: bool,
    /// For transactions and CLIENT_ACKNOWLEDGE.
    #[arg(long, visible_alias = "batchSize", value_name = "N", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    batch_size: u32,
    /// Use the topic's durable subscription "consumer-1", and so on for further threads.
    #[arg(long, value_name = "BOOL", default_value_t = false, requires_if("true", "client_id"))]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    durable: bool,
    /// Owns durable subscriptions. Further threads add -2, -3 and so on.
    #[arg(long, visible_alias = "clientId", value_name = "ID")]
    client_id: Option<String>,
    /// A JMS selector.
    #[arg(long)]
    selector: Option<String>,
    /// Print a bytes message as UTF-8 text, in place of its id.
    #[arg(long, visible_alias = "bytesAsText", value_name = "BOOL", default_value_t = false)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    bytes_as_text: bool,
    /// Stop early once nothing has come for this long [default: wait for ever].
    #[arg(long, visible_alias = "receiveTimeout", value_name = "MILLISECONDS")]
    receive_timeout: Option<u64>,
}

impl Consumer {
    pub(super) async fn run<W: Wire>(&self) -> Result<(), Failure> {
        let (total, started) = (Cell::new(0), Instant::now());
        let threads = (1..=self.common.parallel_threads).map(|thread| self.consume::<W>(thread, &total));
        let result = try_join_all(threads).await;
        say(format!("Consumed {} messages in {:.3} s", total.get(), started.elapsed().as_secs_f64()))?;
        result.map(drop)
    }

    async fn consume<W: Wire>(&self, thread: u16, total: &Cell<u64>) -> Result<(), Failure> {
        let name = format!("consumer-{thread}");
        let client_id =
            self.client_id.clone().map(|id| if thread == 1 { id } else { format!("{id}-{thread}") });
        let mut wire = self.common.connect::<W>(client_id).await?;
        let transacted = self.transacted || self.ack_mode == AckMode::Transacted;
        let batch_size = if transacted || self.ack_mode == AckMode::Client { self.batch_size } else { 1 };
        let mut left = self.common.message_count;
        wire.subscribe(Subscription {
            selector: self.selector.clone(),
            durable: self.durable.then(|| name.clone()),
            credit: left.min(CREDIT.max(batch_size).into()) as u32,
            ..Subscription::new(&self.common.destination)
        })
        .await?;

        let patience = self.receive_timeout.map_or(Duration::MAX, Duration::from_millis);
        let mut is_dry = false;
        while left > 0 && !is_dry {
            for taken in 0..left.min(batch_size.into()) {
                let wait = if taken == 0 { patience } else { patience.min(BATCH_PAUSE) };
                let Ok(received) = timeout(wait, wire.receive()).await else {
                    is_dry = taken == 0;
                    break;
                };
                self.print(&name, received?)?;
                self.common.pause().await;
            }
            let consumed = wire.acknowledge(transacted).await?;
            left -= consumed;
            total.set(total.get() + consumed);
        }
        wire.close().await
    }

    /// Fails if nobody reads on, so that no message is consumed unseen.
    fn print(&self, name: &str, received: Received) -> Result<(), Failure> {
        let Received { id, text, bytes, is_redelivered } = received;
        let bytes =
            bytes.filter(|_| self.bytes_as_text).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let verb = if is_redelivered { "Redelivered" } else { "Received" };
        writeln!(io::stdout(), "{name} {verb} {}", plain(&text.or(bytes).unwrap_or(id)))
            .map_err(|error| Failure::new(format!("cannot write to standard output: {error}")))
    }
}
