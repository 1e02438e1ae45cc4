//! The native API, the Rust client, and `ferrymq producer` and `consumer`, against real nodes.

mod bridged;
mod commands;
mod consuming;
mod failover;
mod programs;
mod reconnecting;
mod rig;
mod sending;
mod transactions;
