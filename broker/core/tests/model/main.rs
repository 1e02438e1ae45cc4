//! Runs generated client programs on the core, and has a second, naive broker judge all that the core does.
//!
//! `FERRYMQ_MODEL_PROGRAMS` says how many to run, and `FERRYMQ_MODEL_SEED` the first one's seed.

mod broker;
mod census;
mod clients;
mod generator;
mod judge;
mod program;
#[allow(dead_code, reason = "the scenarios use the rest")]
#[path = "../scenarios/rig.rs"]
mod rig;
mod situations;
mod stage;
mod trace;
mod wire;

use std::cell::Cell;
use std::fmt::Write;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use generator::Themes;
use program::Program;
use situations::{Reached, SITUATIONS};
use trace::Item;

const PROGRAMS: u64 = 1800;
/// Each situation must occur in so many of those programs.
const OCCURRENCES_MIN: usize = 3;

#[test]
fn the_core_does_only_what_the_model_allows() {
    let setting = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let first = setting("FERRYMQ_MODEL_SEED").unwrap_or(0);
    let programs = setting("FERRYMQ_MODEL_PROGRAMS").unwrap_or(PROGRAMS);
    let reached = run_all(first..first + programs);

    let mut rare = Vec::new();
    for &situation in SITUATIONS {
        let count = reached.iter().filter(|reached| reached.has(situation)).count();
        println!("{count:7} {situation:?}");
        rare.extend((count < OCCURRENCES_MIN).then_some(situation));
    }
    assert!(rare.is_empty() || programs < PROGRAMS, "too few programs get into {rare:?}");
}

/// On all cores, until the first failure.
fn run_all(seeds: Range<u64>) -> Vec<Reached> {
    let seeds = Mutex::new(seeds);
    let next = || seeds.lock().unwrap().next();
    let work = || {
        std::iter::from_fn(next)
            .map(|seed| run(seed).inspect_err(|_| *seeds.lock().unwrap() = 0..0))
            .collect()
    };
    let results: Vec<Result<Vec<Reached>, String>> = thread::scope(|scope| {
        let workers =
            Vec::from_iter((0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)));
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    results.into_iter().flat_map(|result| result.unwrap_or_else(|report| panic!("{report}"))).collect()
}

fn run(seed: u64) -> Result<Reached, String> {
    let config = Config {
        cases: 1,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 3000,
        max_shrink_time: 30_000,
        ..Config::default()
    };
    let reached = Cell::default();
    let result = TestRunner::new(config).run(&Themes::of_seed(seed).programs(), |program| {
        reached.set(check(&program).map_err(TestCaseError::fail)?);
        Ok(())
    });
    match result {
        Ok(()) => Ok(reached.get()),
        Err(TestError::Abort(why)) => panic!("seed {seed} gives no program: {why}"),
        Err(TestError::Fail(why, Program { policy, steps })) => {
            let steps: String = steps.iter().map(|(op, pace)| format!("  {op:?}, then {pace:?}\n")).collect();
            Err(format!(
                "{why}\n\nThe shrunk program, with {policy:?}:\n{steps}\nTo replay: FERRYMQ_MODEL_SEED={seed} \
                 FERRYMQ_MODEL_PROGRAMS=1 cargo test -p ferrymq-core --test model"
            ))
        }
    }
}

fn check(program: &Program) -> Result<Reached, String> {
    let trace = clients::play(program);
    judge::judge(program.policy, &trace).map_err(|disagreement| {
        let mut text = String::from("The trace, after the queues were set up:\n");
        for item in trace[..=disagreement.at].iter().skip_while(|item| !matches!(item, Item::Rested(_))) {
            match item {
                Item::Rested(_) => writeln!(text, "  Rested"),
                _ => writeln!(text, "  {item:?}"),
            }
            .unwrap();
        }
        format!("{text}The model does not allow the last of these: {}", disagreement.why)
    })
}
