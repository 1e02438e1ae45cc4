//! The Rust client, with failover.
