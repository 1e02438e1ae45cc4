//! Seeded random values of every structure, for tests.

use std::sync::Arc;

use bytes::Bytes;
use ferrymq_core::message::{BodyKind, Properties, Value};
use ferrymq_core::{Destination, DestinationKind};

use super::commands::MESSAGE_CODES;
use super::{Blob, Command, Message};

pub(crate) struct Source {
    pub rng: fastrand::Rng,
    /// Optional values are left out below a few levels.
    depth: usize,
}

impl Source {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), depth: 0 }
    }

    pub fn sample<T: Sample>(&mut self) -> T {
        T::sample(self)
    }

    pub fn choose<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }
}

pub(crate) trait Sample {
    fn sample(source: &mut Source) -> Self;
}

macro_rules! samples {
    ($($type:ty: |$source:ident| $sample:expr;)+) => {$(
        impl Sample for $type {
            fn sample($source: &mut Source) -> Self {
                $sample
            }
        }
    )+};
}

samples! {
    bool: |source| source.rng.bool();
    i8: |source| source.rng.i8(..);
    i32: |source| source.rng.i32(..);
    // Every boundary between the widths of tight encoding.
    i64: |source| source.choose(&[0, 1, 0xFFFF, 0x1_0000, 0xFFFF_FFFF, 0x1_0000_0000, -1, i64::MIN, i64::MAX]);
    [u8; 8]: |source| source.rng.u64(..).to_be_bytes();
    String: |source| (0..source.rng.usize(..6)).map(|_| source.choose(&['a', ':', '\0', 'é', '订', '🚢'])).collect();
    // Few names, so that the cache is hit; one is too long to be cached.
    Arc<str>: |source| match source.rng.u8(..40) {
        0 => "n".repeat(2000).into(),
        _ => source.choose(&["a", "ID:host-1:1", "订单"]).into(),
    };
    // Some are long enough to be shared instead of copied.
    Bytes: |source| {
        let length = if source.rng.u8(..40) == 0 { 9000 } else { source.rng.usize(..4) };
        (0..length).map(|_| source.rng.u8(..)).collect()
    };
    BodyKind: |source| source.choose(&MESSAGE_CODES).1;
    Destination: |source| {
        use DestinationKind::*;
        Destination { kind: source.choose(&[Queue, Topic, TemporaryQueue, TemporaryTopic]), name: source.sample() }
    };
    Box<Command>: |source| Box::new(source.sample());
    Box<Message>: |source| {
        let message: Message = source.sample();
        Box::new(if message.kind == BodyKind::Blob { message } else { Message { blob: Blob::default(), ..message } })
    };
    Properties: |source| Properties(source.sample::<Option<_>>().unwrap_or_default());
    (String, Value): |source| (source.sample(), source.sample());
    Value: |source| match source.rng.u8(..14) {
        0 => Value::Null,
        1 => Value::Bool(source.sample()),
        2 => Value::Byte(source.sample()),
        3 => Value::Short(source.rng.i16(..)),
        4 => Value::Int(source.sample()),
        5 => Value::Long(source.sample()),
        6 => Value::Float(source.rng.f32()),
        7 => Value::Double(source.rng.f64()),
        8 => Value::Char(source.rng.u16(..)),
        9 => Value::Text(source.sample()),
        10 => Value::Text("é".repeat(source.choose(&[4095, 4096, 40_000]))),
        11 => Value::Bytes(source.sample()),
        12 => Value::List(source.sample::<Option<_>>().unwrap_or_default()),
        _ => Value::Map(source.sample()),
    };
}

impl<T: Sample> Sample for Option<T> {
    fn sample(source: &mut Source) -> Self {
        source.depth += 1;
        let value = (source.depth < 5 && source.rng.u8(..3) > 0).then(|| source.sample());
        source.depth -= 1;
        value
    }
}

impl<T: Sample> Sample for Vec<T> {
    fn sample(source: &mut Source) -> Self {
        (0..source.rng.usize(..4)).map(|_| source.sample()).collect()
    }
}
