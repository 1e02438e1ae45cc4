//! `ferrymq producer`. It sends in batches and counts only what the broker has confirmed.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use clap::{ArgAction, value_parser};
use ferrymq_client::{Body, Message, tls};
use futures_util::future::join_all;
use percent_encoding::percent_decode_str;
use ureq::tls::TlsConfig;

use super::{Common, Wire};
use crate::cli::Failure;
use crate::cli::output::say;

/// The most that `limits.message_bytes` can be.
const BODY_BYTES_MAX: u64 = 1 << 30;
/// What is sent before waiting for confirms.
const BATCH_MESSAGES: usize = 1000;
const BATCH_BYTES: usize = 8 << 20;
const FILLER: &str = "Lorem ipsum dolor sit amet. ";

#[derive(clap::Args)]
pub struct Producer {
    #[command(flatten)]
    pub(super) common: Common,
    /// The text of every message [default: "test message: NUMBER"].
    #[arg(long, group = "body", value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<String>,
    /// Send bytes messages of this size.
    #[arg(long, visible_alias = "messageSize", group = "body", value_name = "BYTES")]
    #[arg(value_parser = value_parser!(u64).range(..=BODY_BYTES_MAX))]
    message_size: Option<u64>,
    /// Send text messages of this size.
    #[arg(long, visible_alias = "textMessageSize", group = "body", value_name = "BYTES")]
    #[arg(value_parser = value_parser!(u64).range(..=BODY_BYTES_MAX))]
    text_message_size: Option<u64>,
    /// Send the UTF-8 text at this file: or http: URL.
    #[arg(long, visible_alias = "payloadUrl", group = "body", value_name = "URL")]
    payload_url: Option<String>,
    #[arg(long, value_name = "BOOL", default_value_t = true)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    persistent: bool,
    /// Commit after this many messages, and after the last. With 0, no transactions.
    #[arg(long, visible_alias = "transactionBatchSize", value_name = "N", default_value_t = 0)]
    transaction_batch_size: usize,
    /// How long a message lives. With 0, for ever.
    #[arg(long, visible_alias = "msgTTL", value_name = "MILLISECONDS", default_value_t = 0)]
    msg_ttl: u64,
    /// JMSXGroupID.
    #[arg(long, visible_alias = "msgGroupID", value_name = "GROUP")]
    msg_group_id: Option<String>,
    #[arg(
        long,
        visible_alias = "messagePriority",
        alias = "priority",
        value_name = "0-9",
        default_value_t = 4
    )]
    #[arg(value_parser = value_parser!(u8).range(..=9))]
    message_priority: u8,
    #[arg(long, visible_alias = "disableMessageTimestamp", value_name = "BOOL", default_value_t = false)]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    disable_message_timestamp: bool,
}

impl Producer {
    pub(super) async fn run<W: Wire>(&self) -> Result<(), Failure> {
        let (body, confirmed, started) = (self.body()?, Cell::new(0), Instant::now());
        let threads = (0..self.common.parallel_threads).map(|_| self.produce::<W>(body.as_ref(), &confirmed));
        let results = join_all(threads).await;
        say(format!("Produced {} messages in {:.3} s", confirmed.get(), started.elapsed().as_secs_f64()))?;
        results.into_iter().collect()
    }

    async fn produce<W: Wire>(&self, body: Option<&Body>, confirmed: &Cell<usize>) -> Result<(), Failure> {
        let mut wire = self.common.connect::<W>(None).await?;
        let size = body.and_then(Body::as_bytes).map_or(0, <[u8]>::len);
        let batch_size = match self.transaction_batch_size {
            0 if self.common.sleep > 0 => 1,
            0 => (BATCH_BYTES / (size + 1)).clamp(1, BATCH_MESSAGES),
            size => size,
        };
        let mut batch = Vec::new();
        for number in 0..self.common.message_count {
            batch.push(
                self.message(body.cloned().unwrap_or_else(|| format!("test message: {number}").into())),
            );
            if batch.len() == batch_size || number + 1 == self.common.message_count {
                let mut count = 0;
                let result =
                    wire.send(std::mem::take(&mut batch), self.transaction_batch_size > 0, &mut count).await;
                confirmed.set(confirmed.get() + count);
                result?;
            }
            self.common.pause().await;
        }
        // Everything is confirmed, whatever becomes of the connection now.
        let _ = wire.close().await;
        Ok(())
    }

    fn message(&self, body: Body) -> Message {
        let mut message = Message::new(&self.common.destination, body);
        message.persistent = self.persistent;
        message.priority = self.message_priority;
        message.group = self.msg_group_id.clone().filter(|group| !group.is_empty());
        message.timestamp = message.timestamp.filter(|_| !self.disable_message_timestamp);
        if self.msg_ttl > 0 { message.with_ttl(Duration::from_millis(self.msg_ttl)) } else { message }
    }

    /// `None` for the numbered default, which a size of 0 also means, as in Classic.
    fn body(&self) -> Result<Option<Body>, Failure> {
        let size = |size: Option<u64>| size.filter(|size| *size > 0).map(|size| size as usize);
        Ok(if let Some(size) = size(self.message_size) {
            Some(vec![b'.'; size].into())
        } else if let Some(size) = size(self.text_message_size) {
            Some(FILLER.repeat(size.div_ceil(FILLER.len()))[..size].into())
        } else if let Some(url) = &self.payload_url {
            Some(
                fetch(url).map_err(|error| Failure::mistake(format!("cannot read {url:?}: {error}")))?.into(),
            )
        } else {
            self.message.as_deref().map(Body::from)
        })
    }
}

fn fetch(url: &str) -> io::Result<String> {
    let source: Box<dyn Read> = if let Some(path) = url.strip_prefix("file:") {
        let path = percent_decode_str(path.strip_prefix("//").unwrap_or(path)).decode_utf8_lossy();
        Box::new(File::open(&*path)?)
    } else if url.starts_with("http://") || url.starts_with("https://") {
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(tls::provider()).build();
        Box::new(
            ureq::get(url)
                .config()
                .tls_config(tls)
                .build()
                .call()
                .map_err(io::Error::other)?
                .into_body()
                .into_reader(),
        )
    } else {
        return Err(io::Error::other("write file:PATH, http://HOST/PATH or https://HOST/PATH"));
    };
    let text = io::read_to_string(source.take(BODY_BYTES_MAX + 1))?;
    if text.len() as u64 > BODY_BYTES_MAX {
        Err(io::Error::other("it is larger than 1 GiB"))
    } else {
        Ok(text)
    }
}
