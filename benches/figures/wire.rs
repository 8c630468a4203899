//! Just enough of gRPC, HTTP/1.1 and RESP to load a server, at far less cost than the server has.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use prost::encoding::{WireType, decode_varint, encode_key, encode_varint, uint64};

pub const KEY: &str = "admin_a-key-as-long-as-a-generated-one";

/// When a request was due, and its answer. A refusal has none.
pub type Answered<'a> = dyn FnMut(Instant, Option<&[u8]>) + 'a;

pub trait Wire {
    fn send(&mut self, request: &[u8], due: Instant, output: &mut Vec<u8>);
    /// Called before `output` is written.
    fn flush(&mut self, _output: &mut Vec<u8>) {}

    /// Takes one frame or reply from `input`, if it is whole, and returns its length.
    fn receive(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
        answered: &mut Answered<'_>,
    ) -> Option<usize>;
    fn in_flight(&self) -> usize;
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
/// On a frame of settings or a ping it means an acknowledgement.
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const WINDOW: u32 = 1 << 30;

fn frame(output: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    output.extend(&(payload.len() as u32).to_be_bytes()[1..]);
    output.extend([kind, flags]);
    output.extend(stream.to_be_bytes());
    output.extend(payload);
}

/// The kind, flags, stream and payload of the first frame, if it is whole. Settings and pings are acknowledged.
fn next_frame<'a>(input: &'a [u8], output: &mut Vec<u8>) -> Option<(u8, u8, u32, &'a [u8])> {
    let &[a, b, c, kind, flags, s0, s1, s2, s3] = input.first_chunk()?;
    let payload = input.get(9..9 + u32::from_be_bytes([0, a, b, c]) as usize)?;
    match (kind, flags & END_STREAM) {
        (SETTINGS, 0) => frame(output, SETTINGS, END_STREAM, 0, &[]),
        (PING, 0) => frame(output, PING, END_STREAM, 0, payload),
        _ => {}
    }
    Some((kind, flags, u32::from_be_bytes([s0, s1, s2, s3]), payload))
}

pub struct Grpc {
    headers: Vec<u8>,
    next_stream: u32,
    streams: HashMap<u32, (Instant, Vec<u8>), rustc_hash::FxBuildHasher>,
    unacknowledged: u32,
}

impl Grpc {
    pub fn open(path: &str, key: &str, output: &mut Vec<u8>) -> Self {
        output.extend(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        frame(output, SETTINGS, 0, 0, &[&[0, 4], &WINDOW.to_be_bytes()[..]].concat());
        frame(output, WINDOW_UPDATE, 0, 0, &WINDOW.to_be_bytes());
        let bearer = format!("Bearer {key}");
        let fields = [
            (":path", path),
            (":authority", "localhost"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("authorization", &bearer),
        ];
        // POST and http from HPACK's own table, and the rest added to the connection's.
        let mut headers = vec![0x83, 0x86];
        for (name, value) in fields {
            headers.extend(
                [
                    &[0x40, name.len() as u8],
                    name.as_bytes(),
                    &[value.len() as u8],
                    value.as_bytes(),
                ]
                .concat(),
            );
        }
        Self { headers, next_stream: 1, streams: HashMap::default(), unacknowledged: 0 }
    }

    /// Starts a call whose message is said to be `length` bytes long, and sends only a little of it.
    pub fn announce(&mut self, length: u32, output: &mut Vec<u8>) {
        let stream = self.begin(output);
        frame(output, DATA, 0, stream, &[&[0], &length.to_be_bytes()[..], &[0; 1_000]].concat());
    }

    fn begin(&mut self, output: &mut Vec<u8>) -> u32 {
        let stream = self.next_stream;
        frame(output, HEADERS, END_HEADERS, stream, &self.headers);
        if stream == 1 {
            self.headers = vec![0x83, 0x86, 0x80 | 66, 0x80 | 65, 0x80 | 64, 0x80 | 63, 0x80 | 62];
        }

        self.next_stream += 2;
        stream
    }
}

impl Wire for Grpc {
    fn send(&mut self, request: &[u8], due: Instant, output: &mut Vec<u8>) {
        let stream = self.begin(output);
        let message = [&[0], &(request.len() as u32).to_be_bytes()[..], request].concat();
        let chunks = message.chunks(16_384);
        for (left, chunk) in (0..chunks.len()).rev().zip(chunks) {
            frame(output, DATA, if left == 0 { END_STREAM } else { 0 }, stream, chunk);
        }
        self.streams.insert(stream, (due, Vec::new()));
    }

    fn receive(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
        answered: &mut Answered<'_>,
    ) -> Option<usize> {
        let (kind, flags, stream, payload) = next_frame(input, output)?;
        match (kind, flags & END_STREAM) {
            (DATA, _) => {
                self.streams.get_mut(&stream).unwrap().1.extend(payload);
                self.unacknowledged += payload.len() as u32;
                if self.unacknowledged > WINDOW / 2 {
                    frame(
                        output,
                        WINDOW_UPDATE,
                        0,
                        0,
                        &std::mem::take(&mut self.unacknowledged).to_be_bytes(),
                    );
                }
            }
            // A call that fails sends no message.
            (HEADERS, END_STREAM) | (RESET, _) => {
                if let Some((due, message)) = self.streams.remove(&stream) {
                    answered(due, message.get(5..));
                }
            }

            _ => {}
        }
        Some(9 + payload.len())
    }

    fn in_flight(&self) -> usize {
        self.streams.len()
    }
}

/// One call of `DecisionService.Stream`. Like pipelined commands, requests that are ready together go out together.
pub struct Streamed {
    /// The number of the field that holds a request, and its answer.
    field: u32,
    unsent: Vec<u8>,
    unread: Vec<u8>,
    next_tag: u64,
    due: HashMap<u64, Instant, rustc_hash::FxBuildHasher>,
}

impl Streamed {
    pub fn open(field: u32, output: &mut Vec<u8>) -> Self {
        Grpc::open("/banditd.v1.DecisionService/Stream", KEY, output).begin(output);
        Self { field, unsent: Vec::new(), unread: Vec::new(), next_tag: 1, due: HashMap::default() }
    }
}

impl Wire for Streamed {
    fn send(&mut self, request: &[u8], due: Instant, _: &mut Vec<u8>) {
        let start = self.unsent.len();
        self.unsent.extend([0; 5]);
        uint64::encode(1, &self.next_tag, &mut self.unsent);
        encode_key(self.field, WireType::LengthDelimited, &mut self.unsent);
        encode_varint(request.len() as u64, &mut self.unsent);
        self.unsent.extend(request);
        let length = (self.unsent.len() - start - 5) as u32;
        self.unsent[start + 1..start + 5].copy_from_slice(&length.to_be_bytes());
        self.due.insert(self.next_tag, due);
        self.next_tag += 1;
    }

    fn flush(&mut self, output: &mut Vec<u8>) {
        self.unsent.chunks(16_384).for_each(|chunk| frame(output, DATA, 0, 1, chunk));
        self.unsent.clear();
    }

    fn receive(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
        answered: &mut Answered<'_>,
    ) -> Option<usize> {
        let (kind, flags, _, payload) = next_frame(input, output)?;
        assert!(
            kind != RESET && (kind, flags & END_STREAM) != (HEADERS, END_STREAM),
            "the stream has ended"
        );
        self.unread.extend(if kind == DATA { payload } else { &[] });
        let mut rest = &self.unread[..];
        while let [_, a, b, c, d, ref after @ ..] = *rest
            && let Some((mut message, later)) =
                after.split_at_checked(u32::from_be_bytes([a, b, c, d]) as usize)
        {
            // The tag's key and value, and the answer's key and length.
            let [_, tag, key, _] = [(); 4].map(|()| decode_varint(&mut message).unwrap());
            answered(
                self.due.remove(&tag).unwrap(),
                (key >> 3 == u64::from(self.field)).then_some(message),
            );
            rest = later;
        }
        self.unread.drain(..self.unread.len() - rest.len());
        Some(9 + payload.len())
    }

    fn in_flight(&self) -> usize {
        self.due.len()
    }
}

/// HTTP/1.1 with one request at a time, as browsers send them.
pub struct Http {
    head: String,
    due: Option<Instant>,
}

impl Http {
    pub fn new(path: &str) -> Self {
        Self {
            head: format!(
                "POST {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {KEY}\r\ncontent-type: application/json\r\ncontent-length: "
            ),
            due: None,
        }
    }
}

impl Wire for Http {
    fn send(&mut self, request: &[u8], due: Instant, output: &mut Vec<u8>) {
        output.extend(
            [self.head.as_bytes(), request.len().to_string().as_bytes(), b"\r\n\r\n", request]
                .concat(),
        );
        self.due = Some(due);
    }

    fn receive(
        &mut self,
        input: &[u8],
        _: &mut Vec<u8>,
        answered: &mut Answered<'_>,
    ) -> Option<usize> {
        let (head, rest) = str::from_utf8(input).ok()?.split_once("\r\n\r\n")?;
        let length = head.split_once("content-length: ")?.1.lines().next()?.parse().unwrap();
        let body = rest.as_bytes().get(..length)?;
        answered(self.due.take().unwrap(), head.starts_with("HTTP/1.1 200").then_some(body));
        Some(head.len() + 4 + length)
    }

    fn in_flight(&self) -> usize {
        self.due.iter().len()
    }
}

/// Pipelined commands whose replies are one line each.
#[derive(Default)]
pub struct Resp(VecDeque<Instant>);

impl Wire for Resp {
    fn send(&mut self, request: &[u8], due: Instant, output: &mut Vec<u8>) {
        output.extend(request);
        self.0.push_back(due);
    }

    fn receive(
        &mut self,
        input: &[u8],
        _: &mut Vec<u8>,
        answered: &mut Answered<'_>,
    ) -> Option<usize> {
        let end = input.iter().position(|&byte| byte == b'\n')?;
        answered(self.0.pop_front().unwrap(), input[..end - 1].strip_prefix(b":"));
        Some(end + 1)
    }

    fn in_flight(&self) -> usize {
        self.0.len()
    }
}
