//! The Rust client of FerryMQ: the native gRPC API, with failover. It runs on Tokio.
//!
//! ```no_run
//! use ferrymq_client::{Client, Message, Subscription};
//!
//! # async fn run() -> Result<(), ferrymq_client::Error> {
//! let client = Client::connect("failover:(grpc://a:61620,grpc://b:61620)").await?;
//! client.send(Message::new("queue://orders", "one ferry").with_property("region", "eu")).await?;
//!
//! let mut orders = client.subscribe(Subscription::new("queue://orders")).await?;
//! let delivery = orders.recv().await?;
//! println!("{:?}", delivery.message.body);
//! delivery.ack();
//! client.close().await
//! # }
//! ```
//!
//! # When a connection is lost
//!
//! With a `failover:` [URL](url) the client finds another node, while calls wait. A node that is silent for
//! [`Options::silence_max`] counts as lost.
//!
//! | What was under way | What happens |
//! | --- | --- |
//! | An unconfirmed send | It is sent again, in order, and stored once. |
//! | A subscription or a temporary queue | It is restored. |
//! | An unsettled delivery | It comes again, with [`Delivery::redeliveries`] above 0. |
//! | An ack that was not yet durable | If the message comes to the same [`Consumer`] again, it is acked and not shown. |
//! | An open [`Transaction`] | [`Error::RolledBack`]. |
//! | A commit, or another call that waits for the broker | [`Error::OutcomeUnknown`]. |

mod client;
mod consumer;
mod driver;
mod error;
mod inbox;
mod message;
mod state;
pub mod tls;
mod transaction;
mod transport;
pub mod url;

pub use client::{Client, Confirm, Options};
pub use consumer::{Consumer, Delivery, Subscription};
pub use error::{Error, RefusalCode};
pub use message::{Body, Message, Value};
pub use transaction::Transaction;
