//! Whole nodes on loopback, each on a thread of its own, with a toy broker behind the log seam.

mod catch_up;
mod disk;
mod failover;
mod founding;
mod harness;
mod relay;
mod seam;
mod toy;
