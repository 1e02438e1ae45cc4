//! Backups, seeds, surveys and the scrub.

use std::collections::BTreeSet;
use std::time::SystemTime;

use ferrymq_proto::store as pb;
use futures_util::{StreamExt, stream};

use super::damage::{Image, store_with_every_kind_of_file};
use super::toy::{Member, Standalone, View, toggle};
use super::*;
use crate::Seeder;
use crate::backup::{self, Contents, Piece, ReadError, Reader, Source, Verified};
use crate::parity::{self, Parity};
use crate::survey::{Event, Hole, Survey};

async fn encoded(contents: Contents) -> Vec<Bytes> {
    backup::encode("orders".into(), SystemTime::UNIX_EPOCH, contents).collect().await
}

fn verify(bytes: &[u8]) -> Result<Verified, ReadError> {
    Reader::open(bytes)?.verify(|_, _| Ok::<_, ()>(())).map(Result::unwrap)
}

fn small_backup(pieces: Vec<std::io::Result<Piece>>) -> Contents {
    Contents { bytes: 0, pieces: stream::iter(pieces).boxed() }
}

#[tokio::test]
async fn a_backup_keeps_what_is_consumed_and_compacted_while_it_is_read() {
    let dir = tempdir().unwrap();
    let mut broker = Standalone::open(config(&dir)).await;
    for first in (0..200).step_by(5) {
        assert!(broker.commit(first..first + 5, []).await);
    }
    let contents = broker.log.store().contents().await.unwrap();
    assert!(broker.commit(0..0, 0..200).await);
    drop(broker.log.store().contents().await.unwrap());
    let shared = &broker.log.store().shared;
    wait_until("the bodies are dropped", || {
        shared.catalog.lock().locate([BodyId(0)].into_iter())[0].is_none()
    })
    .await;

    let (promised, bytes) = (contents.bytes, encoded(contents).await.concat());
    let target = tempdir().unwrap();
    let (mut seeder, mut told) = (Seeder::create(target.path(), "another name").unwrap(), 0);
    let each = |bytes, bodies: &[_]| {
        told += bytes;
        seeder.push(bodies)
    };
    let verified = Reader::open(&bytes[..]).unwrap().verify(each).unwrap().unwrap();
    assert!(told == promised && verified.bodies.covers(0..200) && !verified.bodies.covers(0..201));
    let mut kept = BTreeSet::new();
    toggle(&mut kept, &verified.state);
    seeder.finish(&View(kept)).unwrap();

    let mut ids = vec![broker.master.broker_id.clone()];
    for _ in 0..2 {
        let restored = Standalone::open(config(&target)).await;
        assert_eq!(restored.kept(), Vec::from_iter(0..200));
        assert_holds(restored.log.store(), 0..200).await;
        ids.push(restored.master.broker_id.clone());
        restored.log.shutdown().await.unwrap();
    }
    assert!(ids[0] != ids[1] && ids[1] == ids[2], "{ids:?}");
}

#[tokio::test]
async fn no_bit_byte_or_chunk_of_a_backup_can_change_unnoticed() {
    let pieces = [Piece::State("state".into()), Piece::Bodies(bodies([1, 2])), Piece::Bodies(bodies([3]))];
    let chunks = encoded(small_backup(pieces.map(Ok).into())).await;
    let whole = chunks.concat();
    assert_eq!(verify(&whole).unwrap().state, b"state");
    for offset in 0..whole.len() {
        assert!(matches!(verify(&whole[..offset]), Err(ReadError::Truncated { .. })), "{offset}");
        let mut flipped = whole.clone();
        flipped[offset] ^= 1 << (offset % 8);
        assert!(verify(&flipped).is_err(), "{offset}");
    }
    for order in [&[0, 1, 2, 4][..], &[0, 1, 3, 2, 4], &[0, 1, 2, 2, 3, 4], &[0, 1, 2, 3, 4, 4]] {
        let bytes: Vec<u8> = order.iter().flat_map(|&nth| chunks[nth].clone()).collect();
        assert!(matches!(verify(&bytes), Err(ReadError::Altered { .. })), "{order:?}");
    }
}

#[tokio::test]
async fn a_source_that_fails_says_why_in_place_of_the_hash() {
    let bytes = encoded(small_backup(vec![Err(std::io::Error::other("deposed"))])).await.concat();
    assert!(matches!(verify(&bytes), Err(ReadError::Failed(reason)) if reason == "deposed"));
}

#[tokio::test]
async fn a_crash_at_any_step_of_planting_leaves_a_seed_or_a_planted_store() {
    for changes in 0.. {
        let dir = tempdir().unwrap();
        let mut seeder = Seeder::create(dir.path(), "orders").unwrap();
        seeder.push(&bodies(0..9)).unwrap();
        seeder.finish(&View((0..9).collect())).unwrap();
        let faults = Faults::failing_after(u64::MAX);
        faults.adopt(files(&dir, ""));
        let store = open_with(&faults, config(&dir)).unwrap();
        faults.fail_after(changes);
        let planted = store.plant(point(1), "meta".into()).await;
        let _ = store.close().await;
        faults.cut_power(&mut fastrand::Rng::with_seed(changes));

        let store = open(&dir).await;
        assert_eq!(store.purged(), store.broker_id().map(|_| point(1)));
        assert_eq!(store.is_seed(), store.broker_id().is_none());
        Member::start(store.clone()).await.unwrap().assert_keeps(0..9).await;
        if planted.is_ok() {
            return assert!(!store.is_seed());
        }
    }
}

#[test]
fn parity_rebuilds_any_one_block_and_names_two() {
    let mut rng = fastrand::Rng::with_seed(1);
    for length in [100, 64 << 10, 150_000] {
        let content: Vec<u8> = (0..length).map(|_| rng.u8(..)).collect();
        let mut parity = Parity::default();
        content.chunks(50_001).for_each(|piece| parity.update(piece));
        let file =
            [&content[..], &parity.trailer(pb::Digest { length: length as u64 - 32, crc: 0 })].concat();
        let parity = parity::read(&file).unwrap();
        for offset in [0, length / 2, length - 10] {
            let mut damaged = content.clone();
            damaged[offset..offset + 10].fill(0);
            assert_eq!(parity::repair(&mut damaged, &parity), [(offset >> 16 << 16) as u64]);
            assert!(damaged == content);
        }
        let mut damaged = content.clone();
        (damaged[0], damaged[length - 1]) = (!damaged[0], !damaged[length - 1]);
        assert_eq!(parity::repair(&mut damaged, &parity).len(), if length > 64 << 10 { 2 } else { 1 });
    }
}

/// What the toy keeps by a survey's history, and the holes in that.
fn surveyed(survey: &Survey) -> (Vec<u64>, Vec<Hole>) {
    let (mut kept, mut holes) = (BTreeSet::new(), Vec::new());
    let tell = |event: Event| {
        match event {
            Event::Checkpoint(state) => {
                let mut ids = Vec::new();
                state.read_to_end(&mut ids).unwrap();
                toggle(&mut kept, &ids);
            }
            Event::EpochBegan => {}
            Event::Batch(records) => toggle(&mut kept, &records),
            Event::Hole(hole) => holes.push(hole),
        }
        Ok::<_, Error>(())
    };
    survey.replay(tell).unwrap();
    (kept.into_iter().collect(), holes)
}

#[tokio::test]
async fn a_survey_names_a_flipped_bit_anywhere_and_loses_at_most_one_body_or_one_entry() {
    let dir = tempdir().unwrap();
    let kept = store_with_every_kind_of_file(&dir).await;
    let survey = Survey::take(dir.path(), |_, _| {}).unwrap();
    assert!(survey.damage.is_empty() && surveyed(&survey) == (kept.clone(), vec![]));

    let image = Image::of(&dir);
    for (path, content) in &image.0 {
        let written = content.iter().rposition(|&byte| byte != 0).unwrap();
        for offset in (0..=written).rev().step_by(written / 150 + 1) {
            flip_bit(path, offset);
            let survey = Survey::take(dir.path(), |_, _| {}).unwrap();
            let named = survey.damage.iter().all(|damage| damage.place().unwrap().0 == path);
            assert!(named && (!survey.damage.is_empty() || survey.torn_tail.is_some()), "{path:?} {offset}");

            let ((found, holes), mut copied) = (surveyed(&survey), BTreeSet::new());
            let take = |bodies: &[(BodyId, Bytes)]| {
                assert!(bodies.iter().all(|(id, found)| *found == body(id.0)));
                copied.extend(bodies.iter().map(|(id, _)| id.0));
                Ok::<_, Error>(())
            };
            survey.copy_bodies(found.iter().map(|&id| id..id + 1).collect(), take).unwrap();
            assert!(found == kept || !holes.is_empty() && found.len() + 5 == kept.len(), "{path:?} {offset}");
            assert!(found.len() - copied.len() <= 1, "{path:?} {offset}");
            flip_bit(path, offset);
        }
    }
    assert!(Image::of(&dir) == image);
}

#[tokio::test]
async fn a_survey_names_any_missing_or_emptied_file_and_never_loses_anything_in_silence() {
    let dir = tempdir().unwrap();
    let kept = store_with_every_kind_of_file(&dir).await;
    let image = Image::of(&dir);
    for path in image.0.keys() {
        for spoil in [|path| fs::remove_file(path), |path| fs::write(path, "")] {
            spoil(path).unwrap();
            let survey = Survey::take(dir.path(), |_, _| {}).unwrap();
            assert!(survey.damage.iter().any(|damage| damage.place().unwrap().0 == path), "{path:?}");
            let (found, holes) = surveyed(&survey);
            assert!(found == kept || !holes.is_empty(), "{path:?}");
            image.restore(&dir);
        }
    }
}

#[tokio::test]
async fn the_scrub_stops_the_store_for_a_live_body_but_not_for_a_dead_one() {
    let dir = tempdir().unwrap();
    let mut member = Member::leading(open(&dir).await).await;
    member.fill(0..100).await;
    member.commit(0..0, [3]).await.unwrap();
    member.checkpoint_and_purge().await.unwrap();
    let shared = &member.store.shared;
    wait_until("the first segment is purged", || {
        let manifest = shared.manifest.lock();
        manifest.log_start.min(manifest.scan_start) > 1
    })
    .await;
    member.store.close().await.unwrap();
    let flip = |id| {
        let (file, slot) = shared.catalog.lock().locate([BodyId(id)].into_iter()).remove(0).unwrap();
        flip_bit(&dir.path().join(file.id.name()), slot.offset as usize);
    };
    let scrubbing = StoreConfig { scrub_bytes_per_second: 1 << 30, ..config(&dir) };
    flip(3);
    Store::open(scrubbing.clone()).await.unwrap().close().await.unwrap();
    flip(4);
    assert!(Store::open(scrubbing).await.err().unwrap().is_damage());

    // What the thread finds leaves a note, which even a start that does not scrub heeds until the file is mended.
    let store = open(&dir).await;
    store.shared.run(|shared| crate::scrub::run(shared, crate::scrub::pass(shared))).await.unwrap_err();
    assert!(store.close().await.unwrap_err().is_damage());
    assert!(Store::open(config(&dir)).await.err().unwrap().is_damage());
    flip(4);
    assert_holds(&open(&dir).await, [4]).await;
    assert!(files(&dir, ".suspect").is_empty());
}
