//! The native gRPC API.
