//! The records of a segment.
//!
//! ```text
//! | "FMQr" | check | synced | head length | bodies length | head CRC | head | CRC, body | CRC, body | ...
//! ```
//! `check` covers the rest of the header together with the directory's salt, the segment's number and the record's
//! offset. So neither stale bytes nor a message that imitates a record can pass for one.

use bytes::{Buf, BufMut, Bytes};
use ferrymq_log::{Batch, BatchNumber, Epoch};
use ferrymq_proto::store as pb;
use ferrymq_proto::store::entry_head::Payload as PayloadHead;
pub(crate) use ferrymq_proto::store::log_record::Kind as Record;
use prost::Message;

use crate::entry::{Detail, Entry, Payload};
use crate::format::{BODY_HEADER_BYTES, body_list, parse_bodies};

const MAGIC: [u8; 4] = *b"FMQr";
const HEADER_BYTES: usize = 24;

/// Where a record lies.
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub salt: u64,
    pub segment: u64,
    pub offset: u64,
}

impl Site {
    fn check(self, fields: &[u8]) -> u32 {
        let mut crc = crc32fast::Hasher::new();
        for word in [self.salt, self.segment, self.offset] {
            crc.update(&word.to_le_bytes());
        }
        crc.update(fields);
        crc.finalize()
    }
}

pub(crate) struct Header {
    /// How much of the segment was durable when the record was written.
    pub synced: u64,
    /// The length of the record without its bodies.
    pub head_length: usize,
    pub length: usize,
    head_crc: u32,
}

impl Header {
    pub fn parse(site: Site, bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.get(..HEADER_BYTES)?.strip_prefix(&MAGIC)?;
        if fields.get_u32_le() != site.check(fields) {
            return None;
        }
        let synced = fields.get_u32_le().into();
        let head_length = HEADER_BYTES + fields.get_u32_le() as usize;
        let length = head_length + fields.get_u32_le() as usize;
        Some(Self { synced, head_length, length, head_crc: fields.get_u32_le() })
    }

    /// Decodes the head from bytes that begin with this header. What it returns shares no memory with them.
    pub fn record(&self, bytes: &[u8]) -> Option<Record> {
        let head = bytes.get(HEADER_BYTES..self.head_length)?;
        (crc32fast::hash(head) == self.head_crc).then(|| pb::LogRecord::decode(head).ok()?.kind)?
    }

    /// Completes an entry from bytes that begin with this header.
    pub fn entry(&self, head: pb::EntryHead, bytes: &Bytes, detail: Detail) -> Option<Entry> {
        let payload = match head.payload {
            None => Payload::Blank,
            Some(PayloadHead::BeginEpoch(_)) => Payload::BeginEpoch,
            Some(PayloadHead::Batch(batch)) => {
                let bodies = match detail {
                    Detail::WithoutBodies => Vec::new(),
                    Detail::Whole if bytes.len() < self.length => return None,
                    Detail::Whole => {
                        parse_bodies(&batch.bodies?, bytes.slice(self.head_length..self.length))?
                    }
                };
                let (epoch, number) = (Epoch(batch.epoch), BatchNumber(batch.number));
                Payload::Batch(Batch { epoch, number, records: batch.records, bodies })
            }
        };
        Some(Entry { index: head.index, tag: head.tag, payload })
    }
}

pub(crate) fn entry_record(entry: &Entry) -> Record {
    let payload = match &entry.payload {
        Payload::Blank => None,
        Payload::BeginEpoch => Some(PayloadHead::BeginEpoch(pb::Unit {})),
        Payload::Batch(batch) => Some(PayloadHead::Batch(pb::BatchHead {
            epoch: batch.epoch.0,
            number: batch.number.0,
            records: batch.records.clone(),
            bodies: Some(body_list(&batch.bodies)),
        })),
    };
    Record::Entry(pb::EntryHead { index: entry.index, tag: entry.tag.clone(), payload })
}

/// The lengths of a record without and with its bodies.
pub(crate) fn lengths(record: &Record) -> (u32, u32) {
    let head = (HEADER_BYTES + record.encoded_len()) as u32;
    let bodies = match record {
        Record::Entry(pb::EntryHead { payload: Some(PayloadHead::Batch(batch)), .. }) => {
            batch.bodies.iter().flat_map(|list| &list.lengths).map(|length| BODY_HEADER_BYTES + length).sum()
        }
        _ => 0,
    };
    (head, head + bodies)
}

/// Appends a record's header and head; the caller follows them with the bodies.
pub(crate) fn put_head(out: &mut Vec<u8>, site: Site, synced: u64, record: &Record) {
    let (head_length, length) = lengths(record);
    let start = out.len();
    out.put_bytes(0, HEADER_BYTES);
    record.encode(out);
    let (header, head) = out[start..].split_at_mut(HEADER_BYTES);
    let mut fields = &mut header[8..];
    for field in [synced as u32, head.len() as u32, length - head_length, crc32fast::hash(head)] {
        fields.put_u32_le(field);
    }
    let check = site.check(&header[8..]);
    header[..4].copy_from_slice(&MAGIC);
    header[4..8].copy_from_slice(&check.to_le_bytes());
}

/// Every sound header in a segment that starts at or after `from.offset` and before `end`, with its offset.
pub(crate) fn find_headers(from: Site, segment: &[u8], end: usize) -> impl Iterator<Item = (u64, Header)> {
    (from.offset as usize..end).filter(|&offset| segment[offset] == MAGIC[0]).filter_map(move |offset| {
        let site = Site { offset: offset as u64, ..from };
        Some((site.offset, Header::parse(site, &segment[offset..])?))
    })
}
