//! libFuzzer's program for the target in `FUZZ_TARGET`. It first writes that target's seeds to `FUZZ_CORPUS`.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use ferrymq_fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET");
    TARGETS.into_iter().find(|target| target.name == name).expect("a known target")
});

fn plant_seeds() {
    let corpus = env::var("FUZZ_CORPUS").expect("FUZZ_CORPUS");
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("{corpus}/seed-{number}"), seed).expect("a writable corpus");
    }
}

libfuzzer_sys::fuzz_target!(init: plant_seeds(), |input: &[u8]| (TARGET.run)(input));
