//! The format level: where it starts, what raises it, and what is refused.

use ferrymq_core::admin::Deed;
use ferrymq_core::settings::Settings;
use ferrymq_core::{Core, FormatLevel};
use ferrymq_proto::record::{self as pb, record::Kind};
use prost::Message as _;

use crate::rig::*;

/// The levels that a checkpoint of the master names.
fn levels_in_checkpoint(rig: &mut Rig) -> Vec<u32> {
    let mut bytes = Vec::new();
    rig.core().checkpoint().write_to(&mut bytes).unwrap();
    let (mut rest, mut levels) = (bytes.as_slice(), Vec::new());
    while let Some((length, after)) = rest.split_first_chunk() {
        let (frame, after) = after.split_at(u32::from_le_bytes(*length) as usize);
        for record in pb::Records::decode(frame).unwrap().records {
            if let Some(Kind::Level(level)) = record.kind {
                levels.push(level);
            }
        }
        rest = after;
    }
    levels
}

#[test]
fn a_new_broker_starts_at_the_highest_level() {
    let mut rig = Rig::new();
    assert_eq!(rig.core().level(), FormatLevel::HIGHEST);
    rig.fail_over();
    assert_eq!(levels_in_checkpoint(&mut rig), [FormatLevel::HIGHEST.number()]);
}

#[test]
fn an_empty_broker_of_the_first_level_stays_there_through_failover_and_restore() {
    let mut rig = Rig::at_level(FormatLevel::FIRST, |_| {});
    rig.founding_level = FormatLevel::HIGHEST;
    rig.fail_over();
    rig.broker_id = "restored".into();
    rig.fail_over();
    assert_eq!(rig.core().level(), FormatLevel::FIRST);
    assert_eq!(levels_in_checkpoint(&mut rig), [0; 0], "a release that knows no levels must read it");
}

#[test]
fn an_operator_raises_the_level_for_good_and_enters_the_audit_trail() {
    let mut rig = Rig::at_level(FormatLevel::FIRST, |_| {});
    let action = rig.perform(Deed::RaiseLevel(FormatLevel::SECOND)).unwrap();
    assert_eq!((&*action.action, &*action.detail), ("upgrade", "from format level 1 to 2"));
    rig.fail_over();
    rig.perform(Deed::RaiseLevel(FormatLevel::FIRST)).unwrap();
    assert_eq!(rig.core().level(), FormatLevel::SECOND);
}

#[test]
fn a_level_that_this_release_does_not_know_is_refused_by_name() {
    let unknown = FormatLevel::HIGHEST.number() + 1;
    // The level is named even where a record of that level follows it.
    let records = vec![pb::Record { kind: Some(Kind::Level(unknown)) }, pb::Record { kind: None }];
    let batch = pb::Records { records, continues: false }.encode_to_vec();
    let refusal = Core::new(Settings::new("test")).apply(batch.into()).unwrap_err().to_string();
    assert!(refusal.contains(&format!("format level {unknown}, but this release knows only")), "{refusal}");
}
