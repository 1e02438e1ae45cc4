//! The state of a broker's place in a network. On each side, a bridge is a consumer and a producer like any other.

pub mod coverage;
pub mod definitions;
pub mod interests;
pub mod links;
pub mod proxies;
pub mod stranding;
pub mod transfers;
pub mod window;
