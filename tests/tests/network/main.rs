//! Networks of real brokers. `tests/network-drill` runs the tests in `drills` at full size.

mod client;
mod drills;
mod links;
mod operating;
mod rig;
mod topologies;
mod traffic;
