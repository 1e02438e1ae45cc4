use std::process::Command;

/// What the command printed, once it has succeeded.
fn simulate(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_simulate")).args(arguments).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success(),
        "{printed}{}\nsee docs/simulation.md",
        String::from_utf8_lossy(&output.stderr)
    );
    printed
}

#[test]
fn no_seed_breaks_a_promise() {
    let summary = simulate(&["run", "0..200"]);
    let never = summary.lines().find(|line| line.starts_with("        0 "));
    assert_eq!(never, None, "the seeds no longer reach everything:\n{summary}");
}

#[test]
fn a_seed_gives_the_same_history_twice_and_no_other_seed_does() {
    let mut histories = Vec::new();
    for seed in (0..6).map(|seed| seed.to_string()) {
        let [first, second] = [(); 2].map(|()| simulate(&["replay", &seed]));
        assert_eq!(first.lines().zip(second.lines()).find(|(a, b)| a != b), None, "seed {seed}");
        assert!(first.contains("Confirmed") && !histories.contains(&first), "seed {seed}");
        histories.push(first);
    }
}
