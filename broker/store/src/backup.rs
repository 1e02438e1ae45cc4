//! The backup format, alike in every mode: the broker's state and its live bodies, in one self-checking stream.
//!
//! ```text
//! "FERRYMQ backup 1\n" | frame head | frame state ... | frame bodies ... | frame end
//! ```
//! The end holds a hash of everything before it, so no part can be changed, dropped, repeated or added unnoticed.

use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use bytes::{Buf, Bytes};
use ferrymq_log::BodyId;
use ferrymq_proto::store as pb;
use ferrymq_proto::store::backup_chunk::Kind as Chunk;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use xxhash_rust::xxh3::Xxh3;

use crate::error::Error;
use crate::format::{FRAME_HEADER_BYTES, frame, pack_bodies, parse_bodies, parse_frame};
use crate::ids::BodyIds;
use crate::store::Store;

const MAGIC: &[u8] = b"FERRYMQ backup 1\n";
const MAGIC_WITHOUT_VERSION: &[u8] = b"FERRYMQ backup ";
/// A longer frame is taken for damage, unless the backup's head announces that much.
const FRAME_BYTES: u64 = 64 << 20;
/// A frame holds a whole body, and one that amends a message may be as large as the largest message.
const FRAME_BYTES_MAX: u64 = (1 << 30) + FRAME_BYTES;
const CHECKPOINT_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Where a running broker keeps what a backup needs.
pub trait Source: Send + Sync {
    /// A checkpoint that covers everything applied so far, with its live bodies. They are kept until read.
    fn contents(&self) -> BoxFuture<'_, io::Result<Contents>>;

    /// What the store takes on this node's disk.
    fn disk_bytes(&self) -> Option<u64>;
}

pub struct Contents {
    /// About the sum of the pieces.
    pub bytes: u64,
    pub pieces: BoxStream<'static, io::Result<Piece>>,
}

/// About 1 MiB.
pub enum Piece {
    /// The next of the bytes that [`ferrymq_log::StateView::write_to`] wrote.
    State(Bytes),
    Bodies(Vec<(BodyId, Bytes)>),
}

impl Source for Store {
    fn contents(&self) -> BoxFuture<'_, io::Result<Contents>> {
        Box::pin(async {
            let applied = self.shared.schedule.lock().request();
            while self.checkpoint().map(|checkpoint| checkpoint.point.index) < applied {
                self.shared.check_running()?;
                if !self.shared.has_room_for_checkpoint() {
                    return Err(self
                        .shared
                        .disk
                        .error("write a checkpoint in", io::ErrorKind::StorageFull)
                        .into());
                }
                tokio::time::sleep(CHECKPOINT_POLL_INTERVAL).await;
            }
            let export = self.export().ok_or(Error::Closed)?;
            let bytes = export.bytes().await?;
            let pieces = stream::try_unfold(export, async |mut export| {
                io::Result::Ok(export.next_piece().await?.map(|piece| (piece, export)))
            });
            Ok(Contents { bytes, pieces: pieces.boxed() })
        })
    }

    fn disk_bytes(&self) -> Option<u64> {
        Some(Store::disk_bytes(self))
    }
}

/// The bytes of a backup. If the source fails, they end with its error in place of the hash.
pub fn encode(
    broker_name: String,
    began: SystemTime,
    contents: Contents,
) -> impl Stream<Item = Bytes> + Send {
    let began_ms = began.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
    let framed = |chunk| frame(&pb::BackupChunk { kind: Some(chunk) });
    let head = pb::BackupHead { broker_name, began_ms, bytes: contents.bytes };
    let start = Bytes::from([MAGIC, &framed(Chunk::Head(head))].concat());
    let mut hash = Box::new(Xxh3::new());
    hash.update(&start);
    let rest = stream::unfold(Some((contents.pieces, hash)), move |state| async move {
        let (mut pieces, mut hash) = state?;
        let (chunk, goes_on) = match pieces.next().await {
            Some(Ok(Piece::State(bytes))) => (Chunk::State(bytes), true),
            Some(Ok(Piece::Bodies(bodies))) => (Chunk::Bodies(pack_bodies(&bodies)), true),
            Some(Err(error)) => (Chunk::Failure(error.to_string()), false),
            None => (Chunk::End(hash.digest128().to_be_bytes().to_vec().into()), false),
        };
        let bytes = Bytes::from(framed(chunk));
        hash.update(&bytes);
        Some((bytes, goes_on.then_some((pieces, hash))))
    });
    stream::iter([start]).chain(rest)
}

/// Why bytes are not a whole backup. Each text completes "the backup ...".
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("does not begin as a FerryMQ backup does; if it is compressed or encrypted, undo that first")]
    Foreign,
    #[error("has a format that this release cannot read; run the release that wrote it")]
    UnknownFormat,
    #[error("is cut short after {offset} bytes")]
    Truncated { offset: u64 },
    #[error("is damaged or altered at offset {offset}")]
    Altered { offset: u64 },
    #[error("was broken off by the broker: {0:?}")]
    Failed(String),
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
}

#[derive(Clone, Debug)]
pub struct Head {
    pub broker_name: String,
    /// Everything confirmed before this is in the backup.
    pub began: SystemTime,
    /// About the size of the state and the bodies.
    pub bytes: u64,
}

/// A backup that has been read to its end and is sound.
pub struct Verified {
    pub state: Vec<u8>,
    pub bodies: BodyIds,
    pub length: u64,
    pub hash: u128,
}

/// Checks a backup while it reads it. Every call blocks.
pub struct Reader<R> {
    input: Input<R>,
    pub head: Head,
}

struct Input<R> {
    bytes: R,
    offset: u64,
    frame_bytes_max: u64,
    hash: Box<Xxh3>,
}

impl<R: Read> Input<R> {
    /// Appends up to `length` bytes, and says whether there were that many.
    fn take(&mut self, length: u64, out: &mut Vec<u8>) -> io::Result<bool> {
        let start = out.len();
        let count = self.bytes.by_ref().take(length).read_to_end(out)? as u64;
        self.hash.update(&out[start..]);
        self.offset += count;
        Ok(count == length)
    }

    fn chunk(&mut self) -> Result<Chunk, ReadError> {
        let (altered, mut bytes) = (ReadError::Altered { offset: self.offset }, Vec::new());
        if self.take(FRAME_HEADER_BYTES as u64, &mut bytes)? {
            let length = u64::from((&bytes[4..]).get_u32_le());
            if length > self.frame_bytes_max {
                return Err(altered);
            }
            bytes.reserve_exact(length.min(FRAME_BYTES) as usize);
            if self.take(length, &mut bytes)? {
                return parse_frame::<pb::BackupChunk>(bytes.into())
                    .and_then(|chunk| chunk.kind)
                    .ok_or(altered);
            }
        }
        Err(ReadError::Truncated { offset: self.offset })
    }
}

impl<R: Read> Reader<R> {
    pub fn open(bytes: R) -> Result<Self, ReadError> {
        let mut input = Input { bytes, offset: 0, frame_bytes_max: FRAME_BYTES, hash: Box::default() };
        let mut magic = Vec::new();
        input.take(MAGIC.len() as u64, &mut magic)?;
        if !MAGIC.starts_with(&magic) {
            let is_ours = magic.starts_with(MAGIC_WITHOUT_VERSION) && !magic.ends_with(b"\r");
            return Err(if is_ours { ReadError::UnknownFormat } else { ReadError::Foreign });
        }
        let Chunk::Head(pb::BackupHead { broker_name, began_ms, bytes }) = input.chunk()? else {
            return Err(ReadError::Altered { offset: MAGIC.len() as u64 });
        };
        input.frame_bytes_max = bytes.saturating_add(FRAME_BYTES).min(FRAME_BYTES_MAX);
        let began = SystemTime::UNIX_EPOCH + Duration::from_millis(began_ms);
        Ok(Self { input, head: Head { broker_name, began, bytes } })
    }

    /// Reads the rest. `each` is told the size of every piece and its bodies, before the whole is known to be sound.
    pub fn verify<E>(
        mut self,
        mut each: impl FnMut(u64, &[(BodyId, Bytes)]) -> Result<(), E>,
    ) -> Result<Result<Verified, E>, ReadError> {
        let (mut state, mut ids) = (Vec::new(), Vec::new());
        loop {
            let (offset, hash) = (self.input.offset, self.input.hash.digest128());
            let told = match self.input.chunk()? {
                Chunk::State(bytes) => {
                    state.extend_from_slice(&bytes);
                    each(bytes.len() as u64, &[])
                }
                Chunk::Bodies(pb::SnapshotBodies { list, data }) => {
                    let bodies = list.and_then(|list| parse_bodies(&list, data));
                    let bodies = bodies.ok_or(ReadError::Altered { offset })?;
                    ids.extend(bodies.iter().map(|(id, _)| id.0));
                    each(bodies.iter().map(|(_, body)| body.len() as u64).sum(), &bodies)
                }
                Chunk::End(promised) if promised[..] == hash.to_be_bytes() => {
                    let length = self.input.offset;
                    return match self.input.take(1, &mut Vec::new())? {
                        true => Err(ReadError::Altered { offset: length }),
                        false => Ok(Ok(Verified { state, bodies: BodyIds::new(ids), length, hash })),
                    };
                }
                Chunk::Failure(reason) => return Err(ReadError::Failed(reason)),
                Chunk::Head(_) | Chunk::End(_) => return Err(ReadError::Altered { offset }),
            };
            if let Err(error) = told {
                return Ok(Err(error));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_body_larger_than_the_usual_frame_is_read_back() {
        let bytes = FRAME_BYTES + 1;
        let piece = Piece::Bodies(vec![(BodyId(1), vec![0; bytes as usize].into())]);
        let contents = Contents { bytes, pieces: stream::iter([Ok(piece)]).boxed() };
        let backup = encode("b".into(), SystemTime::UNIX_EPOCH, contents).collect::<Vec<_>>().await.concat();
        let mut sizes = Vec::new();
        let count = |size, _: &[_]| {
            sizes.push(size);
            io::Result::Ok(())
        };
        Reader::open(&backup[..]).unwrap().verify(count).unwrap().unwrap();
        assert_eq!(sizes, [bytes]);
    }
}
