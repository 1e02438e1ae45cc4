//! Types generated from the `.proto` files in `ferrymq/`, one module a file.

/// A stored message: its head, and the amendments that a copy of it may carry.
pub mod message {
    include!(concat!(env!("OUT_DIR"), "/ferrymq.message.rs"));
}

/// The records that change durable state, and the checkpoint of that state.
pub mod record {
    include!(concat!(env!("OUT_DIR"), "/ferrymq.record.rs"));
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
