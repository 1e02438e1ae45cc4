//! The gateway from outside: against frames from the Java client, and against a real broker.

/// A structure with the given fields, each converted with `into`, and defaults for the rest.
macro_rules! with {
    ($type:ident { $($field:ident: $value:expr),* $(,)? }) => {
        $type { $($field: $value.into(),)* ..Default::default() }
    };
}

mod client;
mod golden;
mod lifetime;
mod support;
mod translation;
