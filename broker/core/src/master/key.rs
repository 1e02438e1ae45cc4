//! The name of a consumer within the whole broker.

use crate::command::{ConnectionId, ConsumerId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerKey(pub ConnectionId, pub ConsumerId);
