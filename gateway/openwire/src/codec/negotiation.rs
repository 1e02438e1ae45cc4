//! The greeting that each side sends first, and what follows from the two.
//!
//! Stack traces and frames without a size need both sides' consent, and never get ours.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ferrymq_core::message::{Properties, Value};

use super::{CodecError, Decoder, Format, WireFormatInfo, encode_alone, properties};

const MAGIC: [u8; 8] = *b"ActiveMQ";
const VERSION_MIN: i32 = 10;
const VERSION_MAX: i32 = 12;
const GREETING_BYTES_MAX: usize = 8 * 1024;
/// What a cache size of 0 stands for.
const CACHE_SLOTS_MAX: usize = 16_383;
const KEEP_ALIVE_PERIOD_MIN: Duration = Duration::from_millis(10);
/// A longer inactivity duration counts as this, which a clock can still add.
const DURATION_MAX: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Java's spelling, then .NET's.
const INITIAL_DELAY_KEYS: [&str; 2] =
    ["MaxInactivityDurationInitalDelay", "MaxInactivityDurationInitialDelay"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub version: i32,
    pub tight: bool,
    pub cache: bool,
    pub cache_slots: usize,
    /// How long a silence means that the other side has gone. Zero turns keep-alives off.
    pub inactivity: Duration,
    /// How long after the greeting keep-alives begin.
    pub initial_delay: Duration,
    /// Zero sets no limit.
    pub frame_bytes_max: usize,
    pub provider_name: Option<String>,
    pub provider_version: Option<String>,
}

/// What the Java client offers, but for the provider.
impl Default for Offer {
    fn default() -> Self {
        Self {
            version: VERSION_MAX,
            tight: true,
            cache: true,
            cache_slots: 1024,
            inactivity: Duration::from_secs(30),
            initial_delay: Duration::from_secs(10),
            frame_bytes_max: 0,
            provider_name: Some("FerryMQ".to_owned()),
            provider_version: Some(env!("CARGO_PKG_VERSION").to_owned()),
        }
    }
}

/// What both sides work out alike from the two offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    pub format: Format,
    /// `None` if either side turned keep-alives off.
    pub inactivity: Option<Duration>,
    pub initial_delay: Duration,
}

impl Agreement {
    /// How often to check whether anything was written, and to send a keep-alive if not.
    /// A silence then lasts two periods at most: a third of what the other side bears.
    pub fn keep_alive_period(&self) -> Option<Duration> {
        self.inactivity.map(|inactivity| (inactivity / 6).max(KEEP_ALIVE_PERIOD_MIN))
    }
}

impl Offer {
    pub fn agree(&self, other: &Self) -> Result<Agreement, CodecError> {
        let version = self.version.min(other.version);
        if version < VERSION_MIN {
            return Err(CodecError::OldVersion(version));
        }
        let slots = match self.cache_slots.min(other.cache_slots) {
            0 => CACHE_SLOTS_MAX,
            slots => slots.min(CACHE_SLOTS_MAX),
        };
        Ok(Agreement {
            format: Format {
                tight: self.tight && other.tight,
                cache_slots: (self.cache && other.cache).then_some(slots),
            },
            inactivity: Some(self.inactivity.min(other.inactivity)).filter(|shorter| !shorter.is_zero()),
            initial_delay: self.initial_delay.min(other.initial_delay),
        })
    }

    /// The whole frame.
    pub fn encode(&self) -> Bytes {
        let millis = |duration: Duration| Value::Long(duration.min(DURATION_MAX).as_millis() as i64);
        let text = |text: &Option<String>| text.clone().map_or(Value::Null, Value::Text);
        let options = [
            ("TightEncodingEnabled", Value::Bool(self.tight)),
            ("CacheEnabled", Value::Bool(self.cache)),
            ("CacheSize", Value::Int(self.cache_slots.min(CACHE_SLOTS_MAX) as i32)),
            ("StackTraceEnabled", Value::Bool(false)),
            ("SizePrefixDisabled", Value::Bool(false)),
            ("TcpNoDelayEnabled", Value::Bool(true)),
            ("MaxInactivityDuration", millis(self.inactivity)),
            (INITIAL_DELAY_KEYS[0], millis(self.initial_delay)),
            (INITIAL_DELAY_KEYS[1], millis(self.initial_delay)),
            ("MaxFrameSize", Value::Long(self.frame_bytes_max.try_into().unwrap_or(i64::MAX))),
            ("ProviderName", text(&self.provider_name)),
            ("ProviderVersion", text(&self.provider_version)),
        ];
        let options = Properties(options.into_iter().map(|(name, value)| (name.to_owned(), value)).collect());
        let properties = Some(properties::encode(&options));
        encode_alone(&WireFormatInfo { magic: MAGIC, version: self.version, properties })
    }

    /// Takes the greeting off the front of `input`, once it is all there.
    pub fn decode(input: &mut BytesMut) -> Result<Option<Self>, CodecError> {
        if let Some(protocol) = other_protocol(input) {
            return Err(CodecError::WrongProtocol(protocol));
        }
        let info = match Decoder::new(Format::default(), GREETING_BYTES_MAX).decode_object(input) {
            Ok(None) => return Ok(None),
            Ok(Some(info @ WireFormatInfo { magic: MAGIC, .. })) => info,
            Err(error @ CodecError::FrameTooLarge { .. }) => return Err(error),
            _ => return Err(CodecError::NoGreeting),
        };
        let options = properties::decode(&info.properties.unwrap_or_default())?;
        let flag = |name| options.get(name) == Some(&Value::Bool(true));
        let number = |name| match options.get(name) {
            Some(&Value::Long(number)) => u64::try_from(number).ok(),
            Some(&Value::Int(number)) => u64::try_from(number).ok(),
            _ => None,
        };
        let size = |name| number(name).map_or(0, |size| size.try_into().unwrap_or(usize::MAX));
        let duration = |millis: Option<u64>| Duration::from_millis(millis.unwrap_or(0)).min(DURATION_MAX);
        let text = |name| match options.get(name) {
            Some(Value::Text(text)) => Some(text.clone()),
            _ => None,
        };
        Ok(Some(Self {
            version: info.version,
            tight: flag("TightEncodingEnabled"),
            cache: flag("CacheEnabled"),
            cache_slots: size("CacheSize"),
            inactivity: duration(number("MaxInactivityDuration")),
            initial_delay: duration(INITIAL_DELAY_KEYS.into_iter().find_map(number)),
            frame_bytes_max: size("MaxFrameSize"),
            provider_name: text("ProviderName"),
            provider_version: text("ProviderVersion"),
        }))
    }
}

/// Names what is commonly sent to the wrong port. A greeting begins with a zero.
fn other_protocol(input: &[u8]) -> Option<&'static str> {
    match input.first_chunk()? {
        b"GET " | b"HEAD" | b"POST" | b"PUT " | b"DELE" | b"OPTI" | b"PATC" | b"PRI " => Some("HTTP"),
        [0x16, 0x03, ..] | [0x15, 0x03, ..] => Some("TLS"),
        b"AMQP" => Some("AMQP"),
        b"CONN" | b"STOM" => Some("STOMP"),
        [0x10, ..] => Some("MQTT"),
        _ => None,
    }
}
