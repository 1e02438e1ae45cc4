//! Fault drills: real nodes, real clients, injected faults, and a verdict. `docs/drills.md` is the manual.
//!
//! A `run` puts `load` on a `site` while it injects a `drill`'s `fault`s. The clients write a `history`, which
//! `check` judges with no access to the broker, and `report` presents.

mod check;
mod cli;
mod drill;
mod error;
mod fault;
mod history;
mod load;
mod progress;
mod report;
mod run;
mod site;
mod wait;

pub use cli::main;
