//! A short run of `tests/compare`, which is otherwise run on request, so that it keeps working.

use std::fs;
use std::process::Command;
use std::time::Duration;

use ferrymq_tests::{Process, ferrymq, java};

const RUN_LIMIT: Duration = Duration::from_secs(300);

/// Classic hands a group to another consumer at sequence number 1, and FerryMQ does not.
const RESTARTED_GROUP: &str = "
c1 connect
c2 connect
c1 consume consumer=k1 from=a
c2 consume consumer=k2 from=a
c1 send n=1 to=a group=g
c1 send n=2 to=a group=g seq=1
";

#[test]
#[ignore = "needs Java and Classic; run tests/run"]
fn generated_programs_see_the_same_as_on_classic() {
    let (code, output) = compare(&["--seed", "2", "--programs", "2", "--shrink", "0"]);
    assert_eq!(code, Some(0), "{output}");
    assert!(output.ends_with(" 2 the same\n"), "{output}");
}

#[test]
#[ignore = "needs Java and Classic; run tests/run"]
fn a_known_difference_is_reported_when_it_is_not_avoided() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("program");
    fs::write(&program, RESTARTED_GROUP).unwrap();
    let (code, output) = compare(&["--replay", program.to_str().unwrap(), "--allow", "group-sequence"]);
    assert_eq!(code, Some(1), "{output}");
    assert!(output.contains("Classic: k2 gets m2\n#   FerryMQ: k1 gets m2\n"), "{output}");
}

fn compare(arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::new(java::tests_dir().join("compare/run"));
    // Other tests share the machine, so FerryMQ may be slow to catch up.
    command.args(["--lag-ms", "20000"]).args(arguments).env("FERRYMQ_BIN", ferrymq().get_program());
    let mut process = Process::spawn(&mut command);
    let status = process.wait(RUN_LIMIT);
    (status.code(), process.stdout())
}
