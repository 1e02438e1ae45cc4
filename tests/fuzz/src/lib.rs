//! What `tests/fuzz/run` feeds to the parsers. A target panics if a parser does, or if it reads something wrong.

mod amqp10;
mod mqtt;
mod openwire;
mod stomp;
mod store;
mod text;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]),
    /// Sound inputs to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 7] = [
    Target { name: "openwire", run: openwire::run, seeds: openwire::seeds },
    Target { name: "amqp10", run: amqp10::run, seeds: amqp10::seeds },
    Target { name: "stomp", run: stomp::run, seeds: stomp::seeds },
    Target { name: "mqtt", run: mqtt::run, seeds: mqtt::seeds },
    Target { name: "selector", run: text::selector, seeds: text::selectors },
    Target { name: "url", run: text::url, seeds: text::urls },
    Target { name: "store", run: store::run, seeds: store::seeds },
];

#[test]
fn every_target_takes_its_seeds_whole_and_cut_short() {
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{}", target.name);
        for seed in seeds {
            (target.run)(&seed);
            (target.run)(&seed[..seed.len() / 2]);
        }
    }
}
