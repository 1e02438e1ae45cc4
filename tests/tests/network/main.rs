//! Networks of real brokers.

mod client;
mod drills;
mod links;
mod operating;
mod rig;
mod topologies;
mod traffic;
