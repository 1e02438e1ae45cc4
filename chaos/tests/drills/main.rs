//! The `ferrymq-chaos` command as users run it, and a short selection of its drills.
//!
//! The nodes are the harness's, so build the workspace with these tests.

mod local;
mod target;

use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use ferrymq_tests::Process;
use serde_json::Value;
use tempfile::TempDir;

/// For a whole invocation, in which the tool itself waits up to a minute for each step.
const PATIENCE: Duration = Duration::from_secs(300);

/// An invocation with a working directory of its own, which also holds its temporary files.
struct Chaos {
    process: Process,
    dir: TempDir,
}

impl Chaos {
    fn start(words: &str, finish: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let program = env::current_exe().unwrap().ancestors().nth(2).unwrap().join("ferrymq-chaos");
        let (dir, mut command) = (TempDir::new().unwrap(), Command::new(program));
        fs::create_dir(dir.path().join("tmp")).unwrap();
        command.args(words.split(' ')).current_dir(&dir).env("TMPDIR", dir.path().join("tmp"));
        Self { process: Process::spawn(finish(&mut command)), dir }
    }

    /// Waits for this exit code, and returns all that it printed. It must have left nothing behind.
    #[track_caller]
    fn exits(&mut self, code: i32) -> String {
        assert_eq!(self.process.wait(PATIENCE).code(), Some(code));
        assert_eq!(fs::read_dir(self.dir.path().join("tmp")).unwrap().count(), 0, "temporary files are left");
        self.process.stderr() + &self.process.stdout()
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.dir.path().join("chaos-report").join(name)).unwrap()
    }

    fn report(&self) -> Value {
        serde_json::from_str(&self.file("report.json")).unwrap()
    }
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[test]
fn the_manual_describes_every_drill() {
    let listed: Vec<Value> = serde_json::from_str(&Chaos::start("list --json", |it| it).exits(0)).unwrap();
    let table = Chaos::start("list", |it| it).exits(0);
    assert_eq!(listed.len(), 19);
    for name in listed.iter().map(|drill| drill["name"].as_str().unwrap()) {
        assert_mentions(&table, &[name]);
        assert_mentions(include_str!("../../../docs/drills.md"), &[&format!("| `{name}` |")]);
    }
}

#[test]
fn a_mistake_is_named_before_anything_starts() {
    for (words, expected) in [
        ("run kill-mastr", "a similar value exists: 'kill-master'"),
        ("run all --duration 20", "time unit needed"),
        ("run all --rate 0", "50..=5000"),
        ("run all --ferrymq ./missing", "name it with --ferrymq"),
        ("run all --ferrymq true", "is not the ferrymq program"),
        ("run all --target missing.toml", "cannot read missing.toml"),
        ("run kill-all --without kill-all", "--without names it"),
    ] {
        assert_mentions(&Chaos::start(words, |it| it).exits(2), &[expected]);
    }
}
