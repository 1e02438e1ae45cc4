//! What an operator can look at and order, beside what [clients](crate::command) can.
//!
//! The core does one bounded step at a time. For long work the runtime takes a slice of a [`Walk`], reads those
//! messages, has a [`Sweep`] pack them, and orders them treated. Each order is answered with its [`Action`] in the
//! audit trail, once that is durable. The count there changes in the same unit of records as what it counts.

mod death;
mod listing;
mod order;
mod sweep;
mod terms;

pub use death::Death;
pub(crate) use death::obituary;
pub use ferrymq_proto::record::Action;
pub use ferrymq_proto::record::action::State;
pub(crate) use listing::{Extent, Spot};
pub use listing::{Filter, Holder, Listed, Place, Scope, Walk, Whereabouts};
pub use order::{Actor, Deed, Import, Order, OrderId, Prepared, Tally};
pub(crate) use sweep::{Cargo, Fate};
pub use sweep::{Parcel, Sweep, Treatment};
pub use terms::{Label, Objection, QueueName, TEXT_BYTES_MAX};
