//! Mastership around a shared store.
