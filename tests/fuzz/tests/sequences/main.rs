//! Clients of all six protocols send one broker well-framed commands that make little sense together. They share its
//! few destinations, so each also gets what the others sent. Nothing may panic.
//!
//! `FERRYMQ_SEEDS` sets the number of runs, and `FERRYMQ_FIRST_SEED` the first.

mod amqp091;
mod amqp10;
mod dice;
mod grpc;
mod mqtt;
mod node;
mod openwire;
mod stomp;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use dice::{BODY, Dice};
use node::{Node, Protocol};

const COMMANDS: usize = 500;
/// How long a client waits for an answer that may never come.
const PAUSE: Duration = Duration::from_millis(1);

/// The client's side of one connection.
trait Script: Default {
    const PROTOCOL: Protocol;

    fn greeting(&mut self, dice: &mut Dice) -> Vec<u8>;

    fn command(&mut self, dice: &mut Dice) -> Vec<u8>;

    /// Takes what it needs from the front of the broker's answers.
    fn hear(&mut self, input: &mut BytesMut) {
        input.clear();
    }
}

/// Connects again whenever the broker hangs up. Returns how often a message was seen to arrive.
async fn converse<S: Script>(node: &Node, seed: u64) -> usize {
    let mut dice = Dice::new(seed);
    let mut commands = 0;
    let mut arrivals = 0;
    while commands < COMMANDS {
        let mut stream = node.connect(S::PROTOCOL);
        let mut script = S::default();
        let mut input = BytesMut::new();
        let mut output = script.greeting(&mut dice);
        while commands < COMMANDS && !dice.one_in(150) {
            commands += 1;
            output.extend(script.command(&mut dice));
            if dice.one_in(200) {
                dice.damage(&mut output);
            }
            if dice.one_in(2) {
                continue;
            }
            if !matches!(
                timeout(PAUSE * 100, stream.write_all(&std::mem::take(&mut output))).await,
                Ok(Ok(()))
            ) {
                break;
            }
            let known = input.len();
            input.reserve(1 << 20);
            if let Ok(Ok(0) | Err(_)) = timeout(PAUSE, stream.read_buf(&mut input)).await {
                break;
            }
            let start = &input[known..input.len().min(known + 4096)];
            arrivals += usize::from(start.windows(BODY.len()).any(|bytes| bytes == BODY.as_bytes()));
            script.hear(&mut input);
        }
    }
    arrivals
}

async fn play(seed: u64) -> [usize; 6] {
    let node = Node::start().await;
    let own = |client| seed * 6 + client;
    let arrivals = tokio::join!(
        converse::<openwire::Client>(&node, own(0)),
        converse::<amqp091::Client>(&node, own(1)),
        converse::<amqp10::Client>(&node, own(2)),
        converse::<stomp::Client>(&node, own(3)),
        converse::<mqtt::Client>(&node, own(4)),
        converse::<grpc::Client>(&node, own(5)),
    );
    assert!(node.stop().await, "seed {seed}: the broker has ended");
    arrivals.into()
}

#[tokio::test]
async fn no_sequence_of_commands_panics() {
    // A panic in a task of the broker would otherwise end only that task.
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        PANICS.fetch_add(1, Relaxed);
        report(panic);
    }));

    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("FERRYMQ_FIRST_SEED", 0);
    let mut totals = [0; 6];
    for seed in first..first + number("FERRYMQ_SEEDS", 6) {
        for (total, arrivals) in totals.iter_mut().zip(play(seed).await) {
            *total += arrivals;
        }
        assert_eq!(PANICS.load(Relaxed), 0, "seed {seed}");
    }
    println!("arrivals: {totals:?}");
    assert!(!totals.contains(&0), "a client never got as far as a delivery: {totals:?}");
}
