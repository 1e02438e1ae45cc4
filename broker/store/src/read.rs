//! Reads entries and bodies from disk, checking each against its checksum. Neighbours share one read.

use std::ops::Range;

use bytes::Bytes;
use ferrymq_log::BodyId;

use crate::catalog::Slot;
use crate::disk::{Disk, File};
use crate::entry::{Detail, Entry};
use crate::error::Result;
use crate::format::{FileId, parse_body};
use crate::record::{Header, Record, Site};
use crate::shared::Shared;
use crate::tail::Source;

pub(crate) const BAD_BODY: &str = "a message body has a bad checksum";
/// Reading this much that nobody wants is cheaper than a second call.
const GAP_BYTES_MAX: u64 = 4 << 10;
/// What is returned shares the buffer that it was read into, so this is also the most that one body can pin.
const RUN_BYTES_MAX: u64 = 256 << 10;

/// The bytes of each span, in the order given.
pub(crate) fn read_spans(file: &File, spans: &[Range<u64>]) -> Result<Vec<Bytes>> {
    let mut order: Vec<usize> = (0..spans.len()).collect();
    order.sort_by_key(|&nth| spans[nth].start);
    let mut found = vec![Bytes::new(); spans.len()];
    let mut rest = order.as_slice();
    while let Some(&first) = rest.first() {
        let mut run = spans[first].clone();
        let mut count = 1;
        while let Some(span) = rest.get(count).map(|&nth| &spans[nth])
            && span.start <= run.end + GAP_BYTES_MAX
            && span.end - run.start <= RUN_BYTES_MAX
        {
            run.end = run.end.max(span.end);
            count += 1;
        }
        let buffer = Bytes::from(file.read(run.start, run.end - run.start)?);
        for &nth in &rest[..count] {
            found[nth] =
                buffer.slice((spans[nth].start - run.start) as usize..(spans[nth].end - run.start) as usize);
        }
        rest = &rest[count..];
    }
    Ok(found)
}

pub(crate) fn read_slots(disk: &Disk, id: FileId, slots: &[Slot]) -> Result<Vec<(BodyId, Bytes)>> {
    let file = disk.open(&id.name())?;
    let stored = read_spans(&file, &slots.iter().map(Slot::span).collect::<Vec<_>>())?;
    let check = |(slot, stored): (&Slot, Bytes)| match parse_body(slot.id, stored) {
        Some(body) => Ok((slot.id, body)),
        None => Err(file.damaged(slot.offset.into(), BAD_BODY)),
    };
    slots.iter().zip(stored).map(check).collect()
}

/// How many of the first slots make up about `bytes`; at least one if there is any.
pub(crate) fn slots_within(slots: &[Slot], bytes: u64) -> usize {
    let mut sum = 0;
    let fit = slots.iter().take_while(|slot| {
        sum += slot.stored_bytes() + size_of::<Slot>() as u64;
        sum <= bytes
    });
    fit.count().max(1).min(slots.len())
}

/// Fills in the bodies that are still `None`, where the store has them.
pub(crate) fn read_bodies(shared: &Shared, ids: &[BodyId], bodies: &mut [Option<Bytes>]) -> Result<()> {
    let cold: Vec<usize> = (0..ids.len()).filter(|&nth| bodies[nth].is_none()).collect();
    let places = shared.catalog.lock().locate(cold.iter().map(|&nth| ids[nth]));
    let mut wanted: Vec<_> =
        cold.into_iter().zip(places).filter_map(|(nth, place)| Some((nth, place?))).collect();
    wanted.sort_by_key(|(_, (data, _))| data.id);
    for same_file in wanted.chunk_by(|(_, (a, _)), (_, (b, _))| a.id == b.id) {
        let (_, (data, _)) = &same_file[0];
        let slots: Vec<Slot> = same_file.iter().map(|(_, (_, slot))| *slot).collect();
        for ((nth, _), (_, body)) in same_file.iter().zip(read_slots(&shared.disk, data.id, &slots)?) {
            bodies[*nth] = Some(body);
        }
    }
    Ok(())
}

/// Blocks only if some source is on disk.
pub(crate) fn read_entries(shared: &Shared, sources: &[Source], detail: Detail) -> Result<Vec<Entry>> {
    // Memory holds a suffix of the log, so the entries on disk come first.
    let mut positions = Vec::new();
    let mut recent = Vec::new();
    for source in sources {
        match source {
            Source::Disk(position) => positions.push(position),
            Source::Memory(entry) => recent.push(entry.copy(detail)),
        }
    }
    let mut entries = Vec::with_capacity(sources.len());
    for same_file in positions.chunk_by(|a, b| a.file.id == b.file.id) {
        let id = same_file[0].file.id;
        let file = shared.disk.open(&id.name())?;
        let spans: Vec<_> = same_file.iter().map(|position| position.span(detail)).collect();
        for (span, bytes) in spans.iter().zip(read_spans(&file, &spans)?) {
            let entry = parse_entry(
                Site { salt: shared.salt, segment: id.number, offset: span.start },
                &bytes,
                detail,
            );
            entries.push(entry.ok_or_else(|| file.damaged(span.start, "a log entry has a bad checksum"))?);
        }
    }
    entries.append(&mut recent);
    Ok(entries)
}

pub(crate) fn parse_entry(site: Site, bytes: &Bytes, detail: Detail) -> Option<Entry> {
    let header = Header::parse(site, bytes)?;
    let Record::Entry(head) = header.record(bytes)? else { return None };
    header.entry(head, bytes, detail)
}
