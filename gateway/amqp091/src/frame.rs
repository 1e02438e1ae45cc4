//! Frames from bytes and back. `amq-protocol` reads and writes their payloads; the limits are ours.
//!
//! ```text
//! | type: u8 | channel: u16 | size: u32 | payload | 0xCE |
//! ```

use amq_protocol::frame::parsing::parse_content_header;
use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame};
use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_HEARTBEAT, FRAME_METHOD};
use amq_protocol::protocol::{AMQPClass, BasicProperties, parse_class};
use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::exception::{Code, Exception, MethodId};
use crate::{nesting, omission};

pub(crate) const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\0\0\x09\x01";
pub(crate) const FRAME_BYTES_MIN: usize = 4096;
pub(crate) const FRAME_BYTES_MAX: usize = 128 * 1024;
const START_BYTES: usize = 7;
const OVERHEAD_BYTES: usize = START_BYTES + 1;
const BASIC_CLASS: u16 = 60;
const BASIC_QOS: MethodId = (BASIC_CLASS, 10);
/// How much to gather for one write.
const WRITE_BYTES: usize = 128 * 1024;

#[derive(Debug, PartialEq)]
pub(crate) struct Frame {
    pub channel: u16,
    pub size: usize,
    pub payload: Payload,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Payload {
    Method(MethodId, AMQPClass),
    Header(Box<AMQPContentHeader>),
    Body(Bytes),
    Heartbeat,
}

/// Takes a whole frame off the front of `input`, if one is there. After an error the rest cannot be read.
pub(crate) fn decode(input: &mut BytesMut, frame_bytes_max: usize) -> Result<Option<Frame>, Exception> {
    let Some(mut start) = input.get(..START_BYTES) else { return Ok(None) };
    let (kind, channel, size) = (start.get_u8(), start.get_u16(), start.get_u32() as usize);
    if ![FRAME_METHOD, FRAME_HEADER, FRAME_BODY, FRAME_HEARTBEAT].contains(&kind) {
        return Err(Code::FrameError.because(format!("unknown frame type {kind}")));
    }
    // Some clients forget to count the bytes around the payload.
    if size > frame_bytes_max {
        let text = format!("a frame of {size} bytes is larger than the negotiated {frame_bytes_max}");
        return Err(Code::FrameError.because(text));
    }
    match input.get(START_BYTES + size) {
        None => return Ok(None),
        Some(&FRAME_END) => {}
        Some(_) => return Err(Code::FrameError.because("a frame does not end where its size says")),
    }
    let bytes = input.split_to(size + OVERHEAD_BYTES).freeze().slice(START_BYTES..START_BYTES + size);
    let payload = match kind {
        FRAME_METHOD => method(&bytes)?,
        FRAME_HEADER => content_header(&bytes)?,
        FRAME_BODY => Payload::Body(bytes),
        _ if channel == 0 => Payload::Heartbeat,
        _ => return Err(Code::FrameError.because("a heartbeat belongs on channel 0")),
    };
    Ok(Some(Frame { channel, size, payload }))
}

fn method(payload: &[u8]) -> Result<Payload, Exception> {
    let Some((mut id, arguments)) = payload.split_at_checked(4) else {
        return Err(Code::FrameError.because("a method frame is too short to name a method"));
    };
    let id = (id.get_u16(), id.get_u16());
    nesting::check_method(id, arguments).map_err(|exception| exception.during(id))?;
    // The parser passes over this field.
    if id == BASIC_QOS && arguments.get(..4).is_some_and(|prefetch_size| prefetch_size != [0; 4]) {
        return Err(Code::NotImplemented.because("prefetch_size!=0").during(id));
    }
    match parse_class(payload) {
        Ok(([], method)) => Ok(Payload::Method(id, method)),
        _ => {
            let text =
                format!("method {}.{} is unknown, malformed or has a name that is not UTF-8", id.0, id.1);
            Err(Code::FrameError.because(text).during(id))
        }
    }
}

fn content_header(payload: &[u8]) -> Result<Payload, Exception> {
    nesting::check_content_header(payload)?;
    match parse_content_header(payload) {
        Ok(([], header)) if header.class_id == BASIC_CLASS => Ok(Payload::Header(Box::new(header))),
        _ => {
            Err(Code::FrameError.because("a content header is malformed or has a property that is not UTF-8"))
        }
    }
}

/// Frames on their way to the socket.
pub(crate) struct Output {
    bytes: Vec<u8>,
    written: usize,
    pub frame_bytes_max: usize,
}

impl Output {
    pub fn new() -> Self {
        Self { bytes: Vec::new(), written: 0, frame_bytes_max: FRAME_BYTES_MAX }
    }

    fn push(&mut self, frame: &AMQPFrame) {
        let written = gen_frame(frame)(WriteContext::from(std::mem::take(&mut self.bytes)));
        self.bytes = written.expect("a Vec grows as needed").write;
    }

    pub fn method(&mut self, channel: u16, method: AMQPClass) {
        self.push(&AMQPFrame::Method(channel, method));
    }

    pub fn heartbeat(&mut self) {
        self.push(&AMQPFrame::Heartbeat);
    }

    pub fn content(&mut self, channel: u16, properties: BasicProperties, body: &[u8]) {
        let start = self.bytes.len();
        let header = AMQPContentHeader { class_id: BASIC_CLASS, body_size: body.len() as u64, properties };
        let frame = AMQPFrame::Header(channel, header);
        self.push(&frame);
        let excess = (self.bytes.len() - start).saturating_sub(self.frame_bytes_max);
        if excess > 0
            && let AMQPFrame::Header(_, mut header) = frame
        {
            self.bytes.truncate(start);
            header.properties = omission::shorten(header.properties, excess);
            self.push(&AMQPFrame::Header(channel, header));
        }
        let pieces = body.chunks(self.frame_bytes_max - OVERHEAD_BYTES);
        self.bytes.reserve(body.len() + pieces.len() * OVERHEAD_BYTES);
        for piece in pieces {
            self.bytes.put_u8(FRAME_BODY);
            self.bytes.put_u16(channel);
            self.bytes.put_u32(piece.len() as u32);
            self.bytes.put_slice(piece);
            self.bytes.put_u8(FRAME_END);
        }
    }

    pub fn unwritten(&self) -> &[u8] {
        &self.bytes[self.written..]
    }

    /// Takes out the frames that follow the first `kept` unwritten bytes, to [put them back](Self::put_back) later.
    pub fn take_back(&mut self, kept: usize) -> Vec<u8> {
        self.bytes.split_off(self.written + kept)
    }

    pub fn put_back(&mut self, frames: &[u8]) {
        self.bytes.put_slice(frames);
    }

    /// Whether to add more before what is there has been written.
    pub fn has_room(&self) -> bool {
        self.bytes.len() < WRITE_BYTES
    }

    pub fn advance(&mut self, count: usize) {
        self.written += count;
        if self.written == self.bytes.len() {
            self.written = 0;
            self.bytes.clear();
            self.bytes.shrink_to(2 * WRITE_BYTES);
        }
    }

    /// Gives back the buffer that the last burst needed.
    pub fn rest(&mut self) {
        if self.bytes.is_empty() {
            self.bytes = Vec::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use amq_protocol::protocol::{basic, connection, exchange, queue};
    use amq_protocol::types::{AMQPValue, FieldTable};
    use ferrymq_core::message::VALUE_DEPTH_MAX;

    use super::*;

    /// Tables and arrays by turns.
    fn nested(depth: usize) -> FieldTable {
        let table = |value| {
            FieldTable::from([("k".into(), value)].into_iter().collect::<std::collections::BTreeMap<_, _>>())
        };
        table((0..depth).fold(AMQPValue::LongString("end".into()), |inner, level| match level % 2 {
            0 => AMQPValue::FieldTable(table(inner)),
            _ => AMQPValue::FieldArray(vec![AMQPValue::Void, inner].into()),
        }))
    }

    /// One of each frame that can carry a table.
    fn carriers(table: &FieldTable) -> Vec<Vec<u8>> {
        macro_rules! with_table {
            ($class:ident $module:ident $method:ident $field:ident) => {
                AMQPClass::$class($module::AMQPMethod::$method($module::$method {
                    $field: table.clone(),
                    ..Default::default()
                }))
            };
        }
        let methods = [
            with_table!(Connection connection Start server_properties),
            with_table!(Connection connection StartOk client_properties),
            with_table!(Exchange exchange Declare arguments),
            with_table!(Exchange exchange Bind arguments),
            with_table!(Exchange exchange Unbind arguments),
            with_table!(Queue queue Declare arguments),
            with_table!(Queue queue Bind arguments),
            with_table!(Queue queue Unbind arguments),
            with_table!(Basic basic Consume arguments),
        ];
        let bare = BasicProperties::default().with_headers(table.clone());
        let headers = [bare.clone().with_content_type("a".into()).with_content_encoding("b".into()), bare];
        let encoded = |push: &dyn Fn(&mut Output)| {
            let mut output = Output::new();
            push(&mut output);
            output.bytes
        };
        let methods = methods.iter().map(|method| encoded(&|output| output.method(1, method.clone())));
        methods
            .chain(headers.iter().map(|header| encoded(&|output| output.content(1, header.clone(), b""))))
            .collect()
    }

    fn read(bytes: &[u8]) -> Result<Option<Frame>, Exception> {
        decode(&mut bytes.into(), FRAME_BYTES_MAX)
    }

    #[test]
    fn every_table_may_nest_to_the_limit_and_no_further() {
        for frame in carriers(&nested(VALUE_DEPTH_MAX)) {
            assert!(read(&frame).unwrap().is_some());
        }
        for frame in carriers(&nested(VALUE_DEPTH_MAX + 1)) {
            assert!(read(&frame).unwrap_err().to_string().contains("nested more than 16 deep"));
        }
    }

    #[test]
    fn a_frame_is_waited_for_until_its_last_byte() {
        for frame in carriers(&nested(2)) {
            assert!((0..frame.len()).all(|length| read(&frame[..length]) == Ok(None)));
        }
    }

    #[test]
    fn a_content_header_loses_its_largest_headers_until_it_fits() {
        let written = |sizes: &[usize], frame_bytes_max| {
            let mut headers = FieldTable::default();
            for (number, &size) in sizes.iter().enumerate() {
                headers.insert(number.to_string().into(), AMQPValue::LongString("x".repeat(size).into()));
            }
            let mut output = Output { frame_bytes_max, ..Output::new() };
            output.content(1, BasicProperties::default().with_priority(3).with_headers(headers), b"");
            assert!(output.bytes.len() <= frame_bytes_max, "{sizes:?}");
            let Payload::Header(header) = read(&output.bytes).unwrap().unwrap().payload else { panic!() };
            assert_eq!(*header.properties.priority(), Some(3));
            header.properties.headers().clone().unwrap().inner().clone()
        };
        let kept = written(&[10, 100_000, 60_000, 70_000], FRAME_BYTES_MAX);
        assert_eq!(
            Vec::from_iter(kept.keys().map(|name| name.as_str())),
            ["0", "2", "3", "x-omitted-headers"]
        );
        assert_eq!(kept["x-omitted-headers"], AMQPValue::LongLongInt(1));
        for size in 4000..4200 {
            written(&[size, 1], FRAME_BYTES_MIN);
        }
        assert!(written(&[0; 5000], FRAME_BYTES_MIN).len() > 300);
    }

    #[test]
    fn a_size_is_refused_before_its_bytes_come() {
        assert_eq!(read(b"\x01\0\0\xFF\xFF\xFF\xFF").unwrap_err().code, Code::FrameError);
    }

    #[test]
    fn altered_frames_are_read_or_refused() {
        let (mut random, frames) = (fastrand::Rng::with_seed(5), carriers(&nested(4)));
        let refused = (0..20_000).filter(|_| {
            let mut frame = random.choice(&frames).unwrap().clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(START_BYTES..frame.len() - 1);
                frame[at] = random.u8(..);
            }
            read(&frame).is_err()
        });
        assert!((1..20_000).contains(&refused.count()));
    }
}
