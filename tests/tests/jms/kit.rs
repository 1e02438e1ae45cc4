//! Runs the JMS kit and turns its verdict into the test's.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use ferrymq_tests::{Process, java, wait_for};

/// What the kit prints when a case wants the broker killed.
const CRASH_REQUEST: &str = "> crash";
const RUN_LIMIT: Duration = Duration::from_secs(300);

/// Runs every case in this directory of the kit.
pub fn passes(cases: &str, client: &str, url: &str) {
    judge(Process::spawn(command(cases, client, url).env("JMS_JOBS", "12")));
}

/// Runs the cases one at a time, calling `crash` whenever one asks. It must leave the broker serving.
pub fn passes_through_crashes(cases: &str, client: &str, url: &str, crash: impl Fn()) {
    let mut kit = Process::spawn(command(cases, client, url).env("JMS_JOBS", "1").env("JMS_SECONDS", "280"));
    for answered in 0.. {
        let asked = wait_for("the kit to ask for a crash or to finish", || {
            let output = kit.stdout();
            let asked = output.matches(CRASH_REQUEST).count() > answered;
            (asked || output.contains(" passed, ")).then_some(asked)
        });
        if !asked {
            break;
        }
        crash();
        writeln!(kit.stdin(), "done").expect("the kit is waiting for an answer");
    }
    judge(kit);
}

fn command(cases: &str, client: &str, url: &str) -> Command {
    let mut command = Command::new(java::tests_dir().join("java/jms/run"));
    command.arg(url).env("JMS_CASES", cases).env("JMS_CLASSPATH", java::classpath(client));
    command
}

fn judge(mut kit: Process) {
    let status = kit.wait(RUN_LIMIT);
    let output = kit.stdout();
    let failures: Vec<_> = output.lines().filter(|line| line.contains(" FAIL ")).collect();
    assert!(status.success(), "the kit ended with {status}:\n{}", failures.join("\n"));
    assert!(output.contains(" ok\n"), "the kit ran no case");
}
