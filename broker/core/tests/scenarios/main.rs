//! The messaging rules, played out on a master and a standby with a log in memory and a clock that tests move.

mod anything;
mod consuming;
mod dead_letters;
mod declared;
mod exchanges;
mod failover;
mod innocent;
mod levels;
mod limits;
mod net;
mod network;
mod network_edges;
mod operator;
mod orders;
mod permissions;
mod random;
mod rig;
mod routing;
mod schedules;
mod session_walk;
mod sessions;
mod survey;
mod sweeps;
mod transactions;
mod triage;
mod users;
