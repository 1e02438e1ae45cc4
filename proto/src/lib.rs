//! Types generated from the `.proto` files in `ferrymq/`, one module a file, and the levels of those formats.

mod level;

pub use level::{FormatLevel, UnknownLevel};

/// A stored message: its head, and the amendments that a copy of it may carry.
pub mod message {
    include!(concat!(env!("OUT_DIR"), "/ferrymq.message.rs"));
}

/// The records that change durable state, and the checkpoint of that state.
#[allow(clippy::module_inception, reason = "generated from the message `Record`")]
pub mod record {
    include!(concat!(env!("OUT_DIR"), "/ferrymq.record.rs"));
}

/// What the masters at the two ends of a bridge tell each other.
pub mod network {
    include!(concat!(env!("OUT_DIR"), "/ferrymq.network.rs"));
}

/// What the store keeps about itself: identity, votes, log entries and checkpoint headers.
pub mod store {
    include!(concat!(env!("OUT_DIR"), "/ferrymq.store.rs"));
}

/// What the nodes of one broker say to each other.
#[cfg(feature = "grpc")]
pub mod peer {
    include!(concat!(env!("OUT_DIR"), "/ferrymq.peer.rs"));
}

/// The stream that carries a bridge.
#[cfg(feature = "grpc")]
pub mod bridge {
    include!(concat!(env!("OUT_DIR"), "/ferrymq.bridge.rs"));
}

/// The native API.
#[cfg(feature = "grpc")]
#[allow(clippy::large_enum_variant, reason = "the large variants carry messages, and are the common ones")]
pub mod client {
    include!(concat!(env!("OUT_DIR"), "/ferrymq.client.rs"));

    /// An encoded `FileDescriptorSet` of `client.proto`, for reflection.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/client.bin"));
}
