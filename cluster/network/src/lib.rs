//! Bridges between brokers.
