//! Unmodified Java clients against real nodes: the kit in `tests/java/jms` and the application in
//! `tests/java/spring`.

mod adapter;
mod compare;
mod crashes;
mod kit;
mod messaging;
mod migration;
mod spring;
