//! Whole nodes on loopback, each on a thread of its own, with a toy broker behind the log seam.

mod catch_up;
mod disk;
mod failover;
mod founding;
mod harness;
#[path = "../../shared/tests/server/mod.rs"]
mod postgres;
mod relay;
mod seam;
mod toy;
