//! Just enough of gRPC and of RESP to load a server, at far less cost than the server has.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

pub const KEY: &str = "admin_a-key-as-long-as-a-generated-one";

/// When a request was due, and its answer. A refusal has none.
pub type Answered<'a> = dyn FnMut(Instant, Option<&[u8]>) + 'a;

pub trait Wire {
    fn send(&mut self, request: &[u8], due: Instant, output: &mut Vec<u8>);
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
        let &[a, b, c, kind, flags, s0, s1, s2, s3] = input.first_chunk()?;
        let (length, stream) =
            (u32::from_be_bytes([0, a, b, c]), u32::from_be_bytes([s0, s1, s2, s3]));
        let payload = input.get(9..9 + length as usize)?;
        match (kind, flags & END_STREAM) {
            (DATA, _) => {
                self.streams.get_mut(&stream).unwrap().1.extend(payload);
                self.unacknowledged += length;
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
            (SETTINGS, 0) => frame(output, SETTINGS, END_STREAM, 0, &[]),
            (PING, 0) => frame(output, PING, END_STREAM, 0, payload),
            _ => {}
        }
        Some(9 + payload.len())
    }

    fn in_flight(&self) -> usize {
        self.streams.len()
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
