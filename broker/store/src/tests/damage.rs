//! The damage table of `docs/storage.md`, row by row.

use std::collections::BTreeMap;

use super::toy::Member;
use super::*;
use crate::entry::Detail;
use crate::format::{FileId, PREAMBLE_BYTES};

/// The files of a closed store, to be put back after each experiment.
#[derive(PartialEq)]
pub struct Image(pub BTreeMap<PathBuf, Vec<u8>>);

impl Image {
    pub fn of(dir: &TempDir) -> Self {
        Self(files(dir, "").into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect())
    }

    pub fn restore(&self, dir: &TempDir) {
        files(dir, "").iter().for_each(|path| fs::remove_file(path).unwrap());
        self.0.iter().for_each(|(path, content)| fs::write(path, content).unwrap());
    }
}

fn segment(dir: &TempDir, number: u64) -> PathBuf {
    dir.path().join(FileId::segment(number).name())
}

/// Where a durable entry lies in its segment.
fn span(store: &Store, index: u64) -> Range<usize> {
    let span = store.shared.tail.lock().durable.get(index).unwrap().span(Detail::Whole);
    span.start as usize..span.end as usize
}

/// Writes entries into the first segment, in the given groups, and says where each lies.
async fn write_groups(dir: &TempDir, groups: &[Range<u64>]) -> Vec<Range<usize>> {
    let store = open(dir).await;
    for group in groups {
        append(&store, &entries(0, group.clone())).await;
    }
    store.close().await.unwrap();
    store.indexes().map(|index| span(&store, index)).collect()
}

async fn refusal(dir: &TempDir) -> Error {
    let before = Image::of(dir);
    let error = Store::open(config(dir)).await.err().expect("the damage is noticed");
    assert!(Image::of(dir) == before, "a refused directory is left as it was");
    error
}

/// The log holds the first `count` entries, and what is appended now is all that ever follows them.
async fn assert_recovers(dir: &TempDir, count: usize) {
    let count = count as u64;
    let store = open(dir).await;
    assert_eq!(whole_log(&store).await, entries(0, 0..count));
    append(&store, &entries(0, count..count + 1)).await;
    let store = reopen(store, dir).await;
    assert_eq!(whole_log(&store).await, entries(0, 0..count + 1));
    store.close().await.unwrap();
}

#[tokio::test]
async fn a_log_that_breaks_off_at_any_byte_keeps_the_entries_before_it() {
    let dir = tempdir().unwrap();
    let store = open(&dir).await;
    let small = |index| {
        let batch = Batch { bodies: vec![(BodyId(index), "body".into())], ..toy::batch(1, index, 0..0, []) };
        entry_with(index, Payload::Batch(batch))
    };
    let written: Vec<_> = (0..3).map(small).collect();
    append(&store, &written[..1]).await;
    append(&store, &written[1..]).await;
    store.close().await.unwrap();
    let ends: Vec<_> = (0..3).map(|index| span(&store, index).end).collect();

    let image = Image::of(&dir);
    let content = &image.0[&segment(&dir, 1)];
    for cut in PREAMBLE_BYTES as usize..ends[2] + 30 {
        // The file ends there, or goes on with zeros, or with rubbish.
        for rest in [&[][..], &[0; 1000], &[0xEE; 1000]] {
            image.restore(&dir);
            fs::write(segment(&dir, 1), [&content[..cut], rest].concat()).unwrap();
            let store = open(&dir).await;
            let whole = ends.iter().filter(|&&end| end <= cut).count();
            assert_eq!(whole_log(&store).await, written[..whole], "cut at {cut}");
            store.close().await.unwrap();
        }
    }
}

#[tokio::test]
async fn any_sectors_of_the_last_group_may_be_lost_and_the_others_never_come_back() {
    let dir = tempdir().unwrap();
    let spans = write_groups(&dir, &[0..1, 1..5]).await;
    let group = spans[1].start..spans[4].end;
    let sectors: Vec<_> = (group.start / 512..group.end.div_ceil(512)).collect();
    assert!(sectors.len() >= 4);
    let image = Image::of(&dir);
    for lost in 1..1u32 << sectors.len() {
        image.restore(&dir);
        let mut content = image.0[&segment(&dir, 1)].clone();
        content[group.end..].fill(0);
        let mut first_lost = usize::MAX;
        for (_, sector) in sectors.iter().enumerate().filter(|(nth, _)| lost & (1 << nth) != 0) {
            let start = group.start.max(sector * 512);
            content[start..sector * 512 + 512].fill(0);
            first_lost = first_lost.min(start);
        }
        fs::write(segment(&dir, 1), content).unwrap();
        assert_recovers(&dir, spans.iter().filter(|span| span.end <= first_lost).count()).await;
    }
}

#[tokio::test]
async fn a_body_that_holds_real_records_does_not_turn_a_torn_tail_into_damage() {
    let dir = tempdir().unwrap();
    write_groups(&dir, &[0..1, 1..2]).await;
    let other = tempdir().unwrap();
    write_groups(&other, &[0..3, 3..4, 4..5]).await;
    let bodies = vec![(BodyId(99), Bytes::from(fs::read(segment(&other, 1)).unwrap()).slice(..5000))];
    let store = open(&dir).await;
    append(&store, &[entry_with(2, Payload::Batch(Batch { bodies, ..toy::batch(0, 2, 0..0, []) }))]).await;
    store.close().await.unwrap();

    let mut content = fs::read(segment(&dir, 1)).unwrap();
    content.truncate(span(&store, 2).end - 1);
    fs::write(segment(&dir, 1), content).unwrap();
    assert_recovers(&dir, 2).await;
}

#[tokio::test]
async fn a_flipped_bit_anywhere_in_synced_entries_is_named_even_in_the_last() {
    let dir = tempdir().unwrap();
    let spans = write_groups(&dir, &[0..1, 1..3]).await;
    for span in spans {
        for offset in span.clone() {
            flip_bit(&segment(&dir, 1), offset);
            let wanted = (segment(&dir, 1), span.start as u64);
            let error = refusal(&dir).await;
            assert!(
                matches!(&error, Error::Damaged { file, offset, .. } if (file.clone(), *offset) == wanted),
                "{error}"
            );
            flip_bit(&segment(&dir, 1), offset);
        }
    }
}

/// A closed store with a vote, a checkpoint, a pack, indexed segments and an open one.
pub async fn store_with_every_kind_of_file(dir: &TempDir) -> Vec<u64> {
    let mut member = Member::leading(open(dir).await).await;
    member.store.save_vote("vote".into()).await.unwrap();
    member.fill(0..40).await;
    member.commit(0..0, 2..40).await.unwrap();
    member.checkpoint_and_purge().await.unwrap();
    wait_until("the first segment is compacted", || !segment(dir, 1).exists()).await;
    member.fill(40..80).await;
    member.store.flush().await.unwrap();
    let shared = &member.store.shared;
    let open_segment = shared.tail.lock().synced.0;
    wait_until("segments are indexed", || shared.manifest.lock().scan_start == open_segment).await;
    member.store.close().await.unwrap();
    // Nothing can happen to the spare, or to a file that only waits to be deleted.
    for path in [files(dir, ".segment"), files(dir, ".pack")].concat() {
        if !shared.catalog.lock().shelves.keys().any(|id| path.ends_with(id.name())) {
            fs::remove_file(path).unwrap();
        }
    }
    fs::remove_file(dir.path().join("lock")).unwrap();
    assert_eq!((files(dir, ".pack").len(), files(dir, ".checkpoint").len()), (1, 1));
    member.kept().await
}

#[tokio::test]
async fn a_flipped_bit_in_any_file_is_named_or_harmless() {
    let dir = tempdir().unwrap();
    let kept = store_with_every_kind_of_file(&dir).await;
    let image = Image::of(&dir);
    let mut rng = fastrand::Rng::with_seed(1);
    for (path, content) in &image.0 {
        let written = content.iter().rposition(|&byte| byte != 0).unwrap();
        let mut named = 0;
        for offset in (0..written).step_by(written / 40).map(|start| rng.usize(start..written.min(start + 5)))
        {
            image.restore(&dir);
            flip_bit(path, offset);
            let error = match Store::open(config(&dir)).await {
                Err(error) => Some(error),
                Ok(store) => {
                    assert_eq!(store.vote(), Some("vote".into()));
                    if let Ok(member) = Member::start(store.clone()).await {
                        assert_eq!(member.kept().await, kept);
                    }
                    if store.read(kept.iter().copied().map(BodyId).collect()).await.is_ok() {
                        assert_holds(&store, kept.iter().copied()).await;
                    }
                    store.close().await.err()
                }
            };
            if let Some(error) = error {
                assert!(matches!(&error, Error::Damaged { file, .. } if file == path), "{path:?}: {error}");
                named += 1;
            }
        }
        assert!(named > 0, "{path:?}");
    }
}

#[tokio::test]
async fn any_missing_emptied_or_foreign_file_is_named() {
    let (dir, other) = (tempdir().unwrap(), tempdir().unwrap());
    store_with_every_kind_of_file(&dir).await;
    store_with_every_kind_of_file(&other).await;
    fs::write(dir.path().join("lock"), "").unwrap();
    let image = Image::of(&dir);
    for path in image.0.keys().filter(|path| !path.ends_with("lock")) {
        fs::remove_file(path).unwrap();
        assert!(matches!(refusal(&dir).await, Error::Missing { file } if file == *path), "{path:?}");
        fs::write(path, "").unwrap();
        assert!(matches!(refusal(&dir).await, Error::Damaged { file, .. } if file == *path), "{path:?}");
        fs::copy(other.path().join("vote"), path).unwrap();
        assert!(matches!(refusal(&dir).await, Error::Damaged { file, .. } if file == *path), "{path:?}");
        image.restore(&dir);
    }
}

#[tokio::test]
async fn a_file_of_an_unknown_format_is_refused_but_is_no_damage() {
    let dir = tempdir().unwrap();
    store_with_every_kind_of_file(&dir).await;
    let image = Image::of(&dir);
    for (path, content) in &image.0 {
        let mut content = content.clone();
        content[8] = 99;
        let crc = crc32fast::hash(&content[..28]);
        content[28..32].copy_from_slice(&crc.to_le_bytes());
        fs::write(path, content).unwrap();
        let error = Store::open(config(&dir)).await.err().unwrap();
        match &error {
            Error::UnknownLevel { file, level } => assert!(file.ends_with("manifest") && level.0 == 99),
            Error::UnknownFormat { file, version: 99 } => assert_eq!(file, path),
            _ => panic!("{error}"),
        }
        assert!(!error.is_damage());
        image.restore(&dir);
    }
}

/// A closed store whose log has gone on into a second segment, of which the manifest knows nothing yet.
async fn store_with_two_unindexed_segments(dir: &TempDir) -> (Store, u64) {
    let store = open(dir).await;
    let manifest = fs::read(dir.path().join("manifest")).unwrap();
    let mut count = 0;
    while store.shared.tail.lock().synced.0 == 1 {
        append(&store, &entries(0, count..count + 1)).await;
        count += 1;
    }
    store.close().await.unwrap();
    fs::write(dir.path().join("manifest"), manifest).unwrap();
    let _ = fs::remove_file(segment(dir, 3));
    (store, count - 1)
}

#[tokio::test]
async fn an_empty_last_segment_is_fine_but_a_missing_one_is_not() {
    let dir = tempdir().unwrap();
    let (_, in_first) = store_with_two_unindexed_segments(&dir).await;
    let content = fs::read(segment(&dir, 2)).unwrap();
    fs::remove_file(segment(&dir, 2)).unwrap();
    assert!(matches!(refusal(&dir).await, Error::Missing { file } if file == segment(&dir, 2)));
    fs::write(segment(&dir, 2), &content[..PREAMBLE_BYTES as usize]).unwrap();
    assert_recovers(&dir, in_first as usize).await;
}

#[tokio::test]
async fn a_shortened_segment_is_no_torn_tail_if_the_next_segment_has_records() {
    let dir = tempdir().unwrap();
    let (store, in_first) = store_with_two_unindexed_segments(&dir).await;
    let last = span(&store, in_first - 1);
    fs::File::options().write(true).open(segment(&dir, 1)).unwrap().set_len(last.end as u64 - 1).unwrap();
    assert!(matches!(refusal(&dir).await, Error::Damaged { offset, .. } if offset == last.start as u64));
}

#[tokio::test]
async fn a_shortened_segment_is_no_torn_tail_if_a_checkpoint_came_after() {
    let dir = tempdir().unwrap();
    let mut member = Member::leading(open(&dir).await).await;
    member.fill(0..5).await;
    member.checkpoint().await.unwrap();
    member.store.close().await.unwrap();
    let end = span(&member.store, 1).end as u64;
    fs::File::options().write(true).open(segment(&dir, 1)).unwrap().set_len(end - 1).unwrap();
    assert!(refusal(&dir).await.is_damage());
}

#[tokio::test]
async fn an_old_body_is_checked_when_it_is_read_and_then_stops_the_store() {
    let dir = tempdir().unwrap();
    let store = open(&dir).await;
    append(&store, &entries(0, 0..40)).await;
    wait_until("the first segment is indexed", || store.shared.manifest.lock().scan_start > 1).await;
    store.close().await.unwrap();
    flip_bit(&segment(&dir, 1), span(&store, 0).end - 1);

    let store = open(&dir).await;
    assert_holds(&store, [0, 2]).await;
    let error = store.read(vec![BodyId(1)]).await.unwrap_err().to_string();
    let offset = span(&store, 0).end - body(1).len() - 4;
    assert!(error.contains(&format!("1.segment\" is damaged at offset {offset}")), "{error}");
    assert!(store.failed().await.is_damage());
}
