//! Drives the core from client connections and a log.
