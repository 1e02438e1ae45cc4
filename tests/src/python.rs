//! The Python that has the packages of `tests/requirements.txt`.

use std::process::Command;

use crate::java::tests_dir;

/// Its interpreter, which leaves no caches in the checkout.
pub fn python() -> Command {
    let interpreter = tests_dir().join(".cache/venv/bin/python");
    assert!(interpreter.exists(), "{interpreter:?} is missing; run tests/clients");
    let mut command = Command::new(interpreter);
    command.env("PYTHONDONTWRITEBYTECODE", "1").env("PYTEST_ADDOPTS", "-p no:cacheprovider");
    command
}
