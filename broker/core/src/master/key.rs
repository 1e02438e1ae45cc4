//! The names of a consumer and of a lane within the whole broker.

use crate::command::{ConnectionId, ConsumerId, LaneId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerKey(pub ConnectionId, pub ConsumerId);

pub type LaneKey = (ConnectionId, LaneId);
