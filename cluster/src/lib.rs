//! Who is master of a broker, how its batches become durable across nodes, and how a client reaches the master
//! through any node. Nothing here looks inside a record or a client's bytes.

mod peer;
pub mod raft;
pub mod relay;

pub use peer::{Guard, PeerStream, PeerTls, Secret};
