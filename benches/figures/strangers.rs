//! A caller with a secret key, while strangers flood the same port from the same address.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use prost::Message;
use rustix::process::{Resource, Rlimit, getrlimit, setpriority_process, setrlimit};

use crate::figure::check;
use crate::load::{Load, Measured, interleaved};
use crate::server::{Banditd, is_sampled, nameless};
use crate::wire::{Grpc, Wire};

/// What each of some connections sends.
struct Flood {
    what: &'static str,
    connections: usize,
    bytes: Vec<u8>,
    /// Whether it connects and sends again as soon as it is answered.
    repeats: bool,
}

fn packed_call(what: &'static str, method: &str, json: String) -> Flood {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packer.write_all(json.as_bytes()).unwrap();
    let body = packer.finish().unwrap();
    let head = format!(
        "POST /banditd.v1.DecisionService/{method}?key=browser HTTP/1.1\r\nHost: x\r\n\
         Content-Encoding: gzip\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    Flood { what, connections: 32, bytes: [head.into_bytes(), body].concat(), repeats: true }
}

fn streams(
    what: &'static str,
    path: &str,
    connections: usize,
    start: fn(&mut Grpc, &mut Vec<u8>),
) -> Flood {
    let mut bytes = Vec::new();
    let mut wire = Grpc::open(path, "", &mut bytes);
    (0..1_000).for_each(|_| start(&mut wire, &mut bytes));
    Flood { what, connections, bytes, repeats: false }
}

fn floods() -> Vec<Flood> {
    let announce = |wire: &mut Grpc, bytes: &mut _| wire.announce(4_000_000, bytes);
    let held = |what, bytes: String| Flood {
        what,
        connections: 12_000,
        bytes: bytes.into(),
        repeats: false,
    };
    vec![
        packed_call(
            "Batches of 1.39 million items",
            "BatchChoose",
            format!(r#"{{"requests":[{}{{}}]}}"#, "{},".repeat(1_390_000)),
        ),
        packed_call(
            "The same, just under the limit on size",
            "BatchChoose",
            format!(r#"{{"requests":[{}{{}}]}}"#, "{},".repeat(170_000)),
        ),
        packed_call(
            "A million candidates",
            "Choose",
            format!(r#"{{"candidates":[{}"a"]}}"#, r#""a","#.repeat(1_000_000)),
        ),
        streams("Health checks that announce 4 MB", "/grpc.health.v1.Health/Check", 10, announce),
        streams(
            "Reflection that announces 4 MB",
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
            10,
            announce,
        ),
        streams("100,000 watches", "/grpc.health.v1.Health/Watch", 100, |wire, bytes| {
            wire.send(&[], Instant::now(), bytes)
        }),
        held("12,000 idle connections", String::new()),
        held("12,000 unfinished headers", format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(16_000))),
    ]
}

/// Runs `work` while the flood lasts. Connections that are only held have all been opened by then.
fn during(flood: &Flood, server: &Banditd, work: impl FnOnce() -> Measured) -> Measured {
    let open = || {
        let mut socket = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        let _ = socket.write_all(&flood.bytes);
        socket
    };
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let held: Vec<_> =
            (0..flood.connections).filter(|_| !flood.repeats).map(|_| open()).collect();
        server.settle();
        for _ in held.len()..flood.connections {
            scope.spawn(|| {
                // It shares its core with the load generator, whose clock it must not hold up.
                setpriority_process(Some(rustix::thread::gettid()), 19).unwrap();
                while !is_over.load(Relaxed) {
                    let _ = open().read(&mut [0; 1_000]);
                }
            });
        }
        let measured = work();
        is_over.store(true, Relaxed);
        measured
    })
}

pub fn measure() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    for flood in floods() {
        let server = Banditd::start(&[]);
        let probe = || {
            let load = Load {
                connections: 1,
                time: Duration::from_secs(4),
                ..server.load("DecisionService/Choose")
            };
            load.paced(Some(1_000.0))
                .run(nameless().map(|request| request.encode_to_vec()), is_sampled)
        };
        let [quiet, flooded] = interleaved([
            ("Quiet", &mut || {
                server.settle();
                probe()
            }),
            (flood.what, &mut || during(&flood, &server, probe)),
        ]);
        check("  p99 over the quiet one", flooded.p99 / quiet.p99, ..=3.0);
        check("  the most memory, in MiB", server.memory("VmHWM"), ..=512.0);
    }
}
