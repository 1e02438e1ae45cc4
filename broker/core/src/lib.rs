//! The message model and every messaging rule, without I/O.
