//! Gets what is sound out of one file of each kind, and lists what is not.

use bytes::{Buf, Bytes};
use ferrymq_log::BodyId;
use ferrymq_proto::store as pb;
use ferrymq_proto::store::entry_head::Payload;
use prost::Message;

use super::Survey;
use crate::catalog::Slot;
use crate::disk::File;
use crate::error::Result;
use crate::format::{FRAME_HEADER_BYTES, FileId, Kind, PREAMBLE_BYTES, parse_body, parse_frame, read_frame};
use crate::read::BAD_BODY;
use crate::record::{Header, Record, Site, find_headers};
use crate::recovery::written_length;
use crate::{manifest, parity};

fn is_sound(content: &Bytes, slot: &Slot) -> bool {
    let span = slot.span();
    span.end <= content.len() as u64
        && parse_body(slot.id, content.slice(span.start as usize..span.end as usize)).is_some()
}

/// Splits the first frame off.
fn take_frame<M: Message + Default>(bytes: &mut Bytes) -> Option<M> {
    let length = FRAME_HEADER_BYTES + bytes.get(4..FRAME_HEADER_BYTES)?.get_u32_le() as usize;
    (length <= bytes.len()).then(|| parse_frame(bytes.split_to(length)))?
}

impl Survey {
    /// Returns the file's sound bodies, sorted by id.
    pub(super) fn read_file(
        &mut self,
        id: FileId,
        manifest: Option<&pb::Manifest>,
        log_end: Option<(u64, u64)>,
    ) -> Result<Vec<Slot>> {
        if id == FileId::MANIFEST {
            return Ok(Vec::new());
        }
        let index_offset =
            manifest.and_then(|manifest| manifest::indexed(manifest).find(|file| file.0 == id));
        let index_offset = index_offset.map(|(_, offset)| offset);
        self.checkpoint_is_lost |= id.kind == Kind::Checkpoint;
        let Some(file) = self.note(self.disk.open(&id.name()))? else {
            self.last_break = self.last_break.max((id.kind == Kind::Segment).then_some((id.number, 0)));
            return Ok(Vec::new());
        };
        let content = file.read(0, file.len()?)?;
        // A crash may leave the spare without even a preamble. If a start needs this file, its refusal says so.
        if id.kind == Kind::Segment && index_offset.is_none() && written_length(&content) == 0 {
            return Ok(Vec::new());
        }
        self.note(id.check_preamble(&file, self.salt))?;
        let mut slots = match id.kind {
            Kind::Manifest | Kind::Vote => {
                self.note(read_frame::<pb::Vote>(&file, PREAMBLE_BYTES))?;
                Vec::new()
            }
            Kind::Checkpoint => {
                self.read_checkpoint(
                    &file,
                    content,
                    manifest.and_then(|manifest| manifest.checkpoint?.digest),
                );
                Vec::new()
            }
            Kind::Pack => self.read_pack(&file, &content.into(), index_offset)?,
            Kind::Segment => {
                let end = log_end.filter(|&(last, _)| last == id.number).map(|(_, end)| end as usize);
                let content = Bytes::from(content).slice(..end.unwrap_or(file.len()? as usize));
                self.read_segment(&file, id.number, &content, index_offset)?
            }
        };
        slots.sort_by_key(|slot| slot.id);
        Ok(slots)
    }

    /// Without a manifest, the last complete checkpoint counts.
    fn read_checkpoint(&mut self, file: &File, mut content: Vec<u8>, digest: Option<pb::Digest>) {
        let parity = parity::read(&content);
        let Some(digest) = digest.or(parity.as_ref().and_then(|parity| parity.digest)) else {
            return self.damage.push(file.damaged(PREAMBLE_BYTES, "the checkpoint is incomplete"));
        };
        let end = PREAMBLE_BYTES + digest.length;
        content.truncate(end as usize);
        let bad_blocks = parity.as_ref().map(|parity| parity::repair(&mut content, parity));
        let mut rest = Bytes::from(content);
        rest.advance(rest.len().min(PREAMBLE_BYTES as usize));
        let is_whole = rest.len() as u64 == digest.length && crc32fast::hash(&rest) == digest.crc;
        let (offsets, what) = match (bad_blocks, is_whole) {
            (Some(offsets), true) => (offsets, "a block has a bad checksum, but salvage can rebuild it"),
            (None, true) => (vec![end], "the checkpoint's parity has a bad checksum"),
            (Some(offsets), false) if !offsets.is_empty() => (offsets, "a block has a bad checksum"),
            (_, false) => (vec![PREAMBLE_BYTES], "the checkpoint has a bad checksum"),
        };
        self.damage.extend(offsets.into_iter().map(|offset| file.damaged(offset, what)));
        if is_whole && let Some((head, pb::Unit {})) = take_frame(&mut rest).zip(take_frame(&mut rest)) {
            self.checkpoint = Some((head, rest));
        }
    }

    /// The index ends the file. A body's checksum covers its id, so each slot of a damaged index speaks for itself.
    fn read_pack(&mut self, file: &File, content: &Bytes, index_offset: Option<u64>) -> Result<Vec<Slot>> {
        let has_index = match index_offset {
            Some(offset) => self.note(read_frame::<pb::BodyIndex>(file, offset))?.is_some(),
            None => false,
        };
        let (mut data_end, mut slots) = (index_offset.unwrap_or(PREAMBLE_BYTES), Vec::new());
        let mut offset = content.len() as u64;
        for bytes in content.rchunks_exact(size_of::<Slot>()) {
            offset -= bytes.len() as u64;
            if offset < data_end + FRAME_HEADER_BYTES as u64 {
                break;
            }
            let slot = Slot::parse(bytes);
            if is_sound(content, &slot) {
                data_end = data_end.max(slot.span().end);
                slots.push(slot);
            } else if has_index {
                self.damage.push(file.damaged(slot.offset.into(), BAD_BODY));
            }
        }
        Ok(slots)
    }

    /// Walks the records, finding the next sound header wherever one is unreadable.
    fn read_segment(
        &mut self,
        file: &File,
        segment: u64,
        content: &Bytes,
        index_offset: Option<u64>,
    ) -> Result<Vec<Slot>> {
        let mut slots = Vec::new();
        let end = index_offset.map_or(written_length(content), |offset| offset as usize);
        let mut site = Site { salt: self.salt, segment, offset: PREAMBLE_BYTES };
        while site.offset < end as u64 {
            let bytes = content.get(site.offset as usize..).unwrap_or_default();
            let header = Header::parse(site, bytes);
            let Some((record, header)) = header.and_then(|header| Some((header.record(bytes)?, header)))
            else {
                self.damage.push(file.damaged(site.offset, "a record is unreadable"));
                self.last_break = Some((segment, site.offset));
                let after = Site { offset: site.offset + 1, ..site };
                let Some((offset, _)) = find_headers(after, content, end.min(content.len())).next() else {
                    break;
                };
                site.offset = offset;
                continue;
            };
            match record {
                Record::Entry(head) => {
                    let bodies_start = site.offset + header.head_length as u64;
                    self.entries.split_off(&head.index);
                    self.entries.insert(head.index, (segment, site.offset..bodies_start));
                    let Some(Payload::Batch(pb::BatchHead { bodies: Some(list), .. })) = head.payload else {
                        site.offset += header.length as u64;
                        continue;
                    };
                    let (mut id, mut offset) = (0u64, bodies_start);
                    for (step, length) in list.id_steps.into_iter().zip(list.lengths) {
                        id = id.wrapping_add_signed(step);
                        let slot = Slot { id: BodyId(id), offset: offset as u32, length };
                        match is_sound(content, &slot) {
                            true => slots.push(slot),
                            false => self.damage.push(file.damaged(offset, BAD_BODY)),
                        }
                        offset += slot.stored_bytes();
                    }
                }
                Record::Cut(from) => drop(self.entries.split_off(&from)),
                Record::Purge(_) | Record::Mark(_) => {}
                Record::End(_) => break,
            }
            site.offset += header.length as u64;
        }
        if let Some(offset) = index_offset
            && let Some((index, next)) = self.note(read_frame::<pb::BodyIndex>(file, offset))?
        {
            self.note(read_frame::<pb::LogIndex>(file, next))?;
            // The index still knows the bodies of a record whose head is unreadable.
            if self.last_break.is_some_and(|(broken, _)| broken == segment) {
                slots = Slot::read_index(&index).filter(|slot| is_sound(content, slot)).collect();
            }
        }
        Ok(slots)
    }
}
