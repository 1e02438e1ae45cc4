//! The messaging rules that span several [parts](super::parts). They have no state of their own.
//!
//! Each module uses only those before it in this list:
//!
//! | Module | Rule |
//! | --- | --- |
//! | [`routing`] | Which queues a message goes to |
//! | [`access`] | Who may do what |
//! | [`publishing`] | How a message enters its queues |
//! | [`advisories`] | What the broker says about itself |
//! | [`destinations`], [`temporaries`] | How queues and topics come and go |
//! | [`admission`] | Targets, durability and room, for every source of messages |
//! | [`removal`], [`dead_letters`], [`settlement`], [`stale_batches`] | How a message leaves its queue, or comes back to it |
//! | [`subscriptions`], [`naming`], [`consuming`] | How subscriptions, producers and consumers come and go |
//! | [`declarations`], [`wills`], [`sessions`], [`network`] | What AMQP 0-9-1, MQTT and bridges add |
//! | [`dispatch`] | Moving ready messages on |

pub mod access;
pub mod admission;
pub mod advisories;
pub mod consuming;
pub mod dead_letters;
pub mod declarations;
pub mod destinations;
pub mod dispatch;
pub mod naming;
pub mod network;
pub mod publishing;
pub mod removal;
pub mod routing;
pub mod sessions;
pub mod settlement;
pub mod shedding;
pub mod stale_batches;
pub mod subscriptions;
pub mod temporaries;
pub mod wills;
