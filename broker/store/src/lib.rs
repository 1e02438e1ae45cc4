//! Segments, checkpoints and message bodies on a local disk.
