//! Where the Java programs and their clients are.

use std::fs;
use std::path::PathBuf;

/// The `tests` folder of the checkout.
pub fn tests_dir() -> PathBuf {
    env!("CARGO_MANIFEST_DIR").into()
}

/// The class path that `tests/clients` wrote under this name, such as "6.2.7".
pub fn classpath(name: &str) -> String {
    let file = tests_dir().join(".cache/classpath").join(name);
    let text =
        fs::read_to_string(&file).unwrap_or_else(|error| panic!("{file:?}: {error}; run tests/clients"));
    text.trim().to_owned()
}
