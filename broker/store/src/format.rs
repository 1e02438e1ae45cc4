//! The pieces that all files are made of: names, the preamble, checksummed frames and checksummed bodies.

use bytes::{Buf, BufMut, Bytes};
use ferrymq_log::{BodyId, FormatLevel};
use ferrymq_proto::store as pb;
use prost::Message;

use crate::disk::File;
use crate::error::{Error, Result};

pub(crate) const VERSION: u32 = 1;
pub(crate) const PREAMBLE_BYTES: u64 = 32;
pub(crate) const FRAME_HEADER_BYTES: usize = 8;
/// The checksum in front of each body.
pub(crate) const BODY_HEADER_BYTES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub(crate) enum Kind {
    Checkpoint = b'C',
    Manifest = b'M',
    Pack = b'P',
    Segment = b'S',
    Vote = b'V',
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileId {
    pub kind: Kind,
    pub number: u64,
}

impl FileId {
    pub const MANIFEST: Self = Self { kind: Kind::Manifest, number: 0 };
    pub const VOTE: Self = Self { kind: Kind::Vote, number: 0 };

    pub fn segment(number: u64) -> Self {
        Self { kind: Kind::Segment, number }
    }

    pub fn name(self) -> String {
        let number = self.number;
        match self.kind {
            Kind::Checkpoint => format!("{number:012}.checkpoint"),
            Kind::Manifest => "manifest".into(),
            Kind::Pack => format!("{number:012}.pack"),
            Kind::Segment => format!("{number:012}.segment"),
            Kind::Vote => "vote".into(),
        }
    }

    /// The id of the file with exactly this name; other files in the directory are not the store's.
    pub fn parse(name: &str) -> Option<Self> {
        let number = name.split('.').next()?.parse().unwrap_or(0);
        [Kind::Checkpoint, Kind::Manifest, Kind::Pack, Kind::Segment, Kind::Vote]
            .into_iter()
            .map(|kind| Self { kind, number })
            .find(|id| id.name() == name)
    }

    /// The first bytes of the file. Their layout is the same in every format version.
    pub fn preamble(self, salt: u64) -> Vec<u8> {
        self.preamble_of(VERSION, salt)
    }

    /// The manifest's version is the format level of the store.
    pub fn preamble_of(self, version: u32, salt: u64) -> Vec<u8> {
        let mut bytes = b"FERRYMQ".to_vec();
        bytes.put_u8(self.kind as u8);
        bytes.put_u32_le(version);
        bytes.put_u64_le(self.number);
        bytes.put_u64_le(salt);
        bytes.put_u32_le(crc32fast::hash(&bytes));
        bytes
    }

    pub fn check_preamble(self, file: &File, salt: u64) -> Result<()> {
        let found = file.read(0, PREAMBLE_BYTES)?;
        let (content, mut crc) = found.split_at(found.len() - 4);
        let version = (&content[8..]).get_u32_le();
        if crc32fast::hash(content) != crc.get_u32_le() {
            Err(file.damaged(0, "the preamble has a bad checksum"))
        } else if self == Self::MANIFEST
            && let Err(level) = FormatLevel::new(version)
        {
            Err(Error::UnknownLevel { file: file.path().to_owned(), level })
        } else if self != Self::MANIFEST && version != VERSION {
            Err(Error::UnknownFormat { file: file.path().to_owned(), version })
        } else if found != self.preamble_of(version, salt) {
            Err(file.damaged(0, "the file was renamed or comes from another directory"))
        } else {
            Ok(())
        }
    }
}

/// Appends the message behind its checksum and length.
pub(crate) fn put_frame(out: &mut Vec<u8>, message: &impl Message) {
    let start = out.len();
    let length = message.encoded_len();
    out.reserve(FRAME_HEADER_BYTES + length);
    out.put_u32_le(0);
    out.put_u32_le(u32::try_from(length).expect("a frame is under 4 GiB"));
    message.encode(out).expect("a vector grows as needed");
    let crc = crc32fast::hash(&out[start + 4..]);
    out[start..start + 4].copy_from_slice(&crc.to_le_bytes());
}

pub(crate) fn frame(message: &impl Message) -> Vec<u8> {
    let mut out = Vec::new();
    put_frame(&mut out, message);
    out
}

/// Decodes exactly one frame.
pub(crate) fn parse_frame<M: Message + Default>(mut frame: Bytes) -> Option<M> {
    let sound = frame.try_get_u32_le().ok()? == crc32fast::hash(&frame)
        && frame.try_get_u32_le().ok()? as usize == frame.len();
    sound.then(|| M::decode(frame).ok())?
}

/// Reads the frame at `offset`, and says where it ends.
pub(crate) fn read_frame<M: Message + Default>(file: &File, offset: u64) -> Result<(M, u64)> {
    let header = file.read(offset, FRAME_HEADER_BYTES as u64)?;
    let length = FRAME_HEADER_BYTES as u64 + u64::from((&header[4..]).get_u32_le());
    if offset + length > file.len()? {
        return Err(file.damaged(offset, "a frame reaches past the end of the file"));
    }
    let message = parse_frame(file.read(offset, length)?.into());
    Ok((message.ok_or_else(|| file.damaged(offset, "a frame has a bad checksum"))?, offset + length))
}

/// The checksum that is stored in front of a body. It covers the id, so a wrong index cannot serve a wrong body.
pub(crate) fn body_header(id: BodyId, body: &[u8]) -> [u8; BODY_HEADER_BYTES as usize] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&id.0.to_le_bytes());
    crc.update(body);
    crc.finalize().to_le_bytes()
}

/// The body within its stored form, if that is sound.
pub(crate) fn parse_body(id: BodyId, mut stored: Bytes) -> Option<Bytes> {
    let header = stored.try_get_u32_le().ok()?.to_le_bytes();
    (header == body_header(id, &stored)).then_some(stored)
}

pub(crate) fn body_list(bodies: &[(BodyId, Bytes)]) -> pb::BodyList {
    let mut last = 0;
    let step = |(id, _): &(BodyId, Bytes)| id.0.wrapping_sub(std::mem::replace(&mut last, id.0)) as i64;
    pb::BodyList {
        id_steps: bodies.iter().map(step).collect(),
        lengths: bodies.iter().map(|(_, body)| body.len() as u32).collect(),
    }
}

pub(crate) fn pack_bodies(bodies: &[(BodyId, Bytes)]) -> pb::SnapshotBodies {
    let mut data =
        Vec::with_capacity(bodies.iter().map(|(_, body)| BODY_HEADER_BYTES as usize + body.len()).sum());
    for (id, body) in bodies {
        data.extend_from_slice(&body_header(*id, body));
        data.extend_from_slice(body);
    }
    pb::SnapshotBodies { list: Some(body_list(bodies)), data: data.into() }
}

/// Splits `data` into the listed bodies, if it holds exactly those and all are sound.
pub(crate) fn parse_bodies(list: &pb::BodyList, mut data: Bytes) -> Option<Vec<(BodyId, Bytes)>> {
    let mut id = BodyId(0);
    let mut bodies = Vec::with_capacity(list.lengths.len());
    for (&step, &length) in list.id_steps.iter().zip(&list.lengths) {
        id.0 = id.0.wrapping_add_signed(step);
        let stored = BODY_HEADER_BYTES as usize + length as usize;
        if stored > data.len() {
            return None;
        }
        bodies.push((id, parse_body(id, data.split_to(stored))?));
    }
    data.is_empty().then_some(bodies)
}
