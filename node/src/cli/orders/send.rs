//! Sending one message through the HTTP port.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::audit;
use crate::cli::Failure;
use crate::cli::consent::Why;
use crate::cli::output::Format;
use crate::cli::remote::{Method, Remote};

/// As Base64, this fits a request.
const FILE_BYTES_MAX: u64 = 10 << 20;

#[derive(clap::Args)]
pub struct NewMessage {
    /// The name of a queue, or topic://NAME.
    destination: String,
    /// The body of a text message.
    #[arg(required_unless_present_any = ["file", "no_body"])]
    text: Option<String>,
    /// Send this file as a bytes message; "-" is standard input. At most 10 MiB.
    #[arg(long, conflicts_with = "text")]
    file: Option<PathBuf>,
    /// Send a message without a body, such as one that clears a retained message.
    #[arg(long, conflicts_with_all = ["text", "file"])]
    no_body: bool,
    /// A string. With NAME:=VALUE, a number or a boolean. May be repeated.
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = property)]
    properties: Vec<(String, Value)>,
    /// Do not store it on disk.
    #[arg(long)]
    non_persistent: bool,
    /// From 0 to 9 [default: 4].
    #[arg(long, value_name = "N")]
    priority: Option<u8>,
    /// Let it expire after this long, such as "10m".
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    ttl: Option<Duration>,
    /// Its JMSCorrelationID.
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Its JMSReplyTo.
    #[arg(long, value_name = "DESTINATION")]
    reply_to: Option<String>,
    /// Its JMSType.
    #[arg(long)]
    r#type: Option<String>,
    /// Its JMSXGroupID.
    #[arg(long)]
    group: Option<String>,
    #[command(flatten)]
    why: Why,
}

fn property(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    match name.strip_suffix(':') {
        Some(name) => {
            Ok((name.to_owned(), value.parse().map_err(|_| "after := comes a number, true or false")?))
        }
        None => Ok((name.to_owned(), json!(value))),
    }
}

fn read(file: &PathBuf) -> Result<String, Failure> {
    let unreadable = |error| Failure::mistake(format!("cannot read {file:?}: {error}"));
    let from: Box<dyn Read> = if file.as_os_str() == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file).map_err(unreadable)?)
    };
    let mut bytes = Vec::new();
    if from.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > FILE_BYTES_MAX {
        return Err(Failure::mistake(format!(
            "{file:?} has over {FILE_BYTES_MAX} bytes; send it with a client"
        )));
    }
    Ok(BASE64_STANDARD.encode(bytes))
}

impl NewMessage {
    pub fn send(self, remote: &Remote, format: &Format) -> Result<(), Failure> {
        let body = json!({
            "destination": self.destination,
            "text": self.text,
            "base64": self.file.as_ref().map(read).transpose()?,
            "properties": Map::from_iter(self.properties),
            "persistent": !self.non_persistent,
            "priority": self.priority,
            "ttl_ms": self.ttl.map(|ttl| u64::try_from(ttl.as_millis()).unwrap_or(u64::MAX)),
            "correlation_id": self.correlation_id,
            "reply_to": self.reply_to,
            "type": self.r#type,
            "group": self.group,
        });
        format.show(&remote.send(Method::POST, &self.why.add_to("/api/v1/messages"), &body)?, audit::sentence)
    }
}
