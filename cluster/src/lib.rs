//! Raft mastership, replication and relay.
