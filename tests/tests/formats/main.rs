//! What the last commit of format level 1 stored opens whole, and `ferrymq cluster upgrade` raises it to the highest.

#[allow(dead_code, reason = "the program that writes the samples uses the rest")]
mod clients;
mod contents;
mod opening;
mod records;
mod sample;
mod upgrading;

use std::path::{Path, PathBuf};

use ferrymq_core::FormatLevel;
use ferrymq_tests::Node;

const HIGHEST: u32 = FormatLevel::HIGHEST.number();

fn samples() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("samples/level-1")
}

/// Runs a command that must exit with `code`, and returns all that it printed.
#[track_caller]
fn run(node: &Node, code: i32, words: &str) -> String {
    let (found, process) = node.command(&Vec::from_iter(words.split(' ')));
    assert_eq!(found, Some(code));
    process.stdout() + &process.stderr()
}
