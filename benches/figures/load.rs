//! The load generator: one thread, on loopback, for a bounded time.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::process::cpu_seconds;
use crate::wire::{Grpc, Http, KEY, Resp, Streamed, Wire};

/// How long a load lasts, unless it says otherwise.
pub const RUN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub enum Protocol<'a> {
    /// With the service and the method.
    Grpc(&'a str),
    /// With the number of the field of a `StreamRequest`.
    Stream(u32),
    /// With the path.
    Http(&'a str),
    Resp,
}

pub const CHOOSE: Protocol = Protocol::Grpc("DecisionService/Choose");
pub const REWARD: Protocol = Protocol::Grpc("DecisionService/Reward");
pub const STREAMED_CHOOSE: Protocol = Protocol::Stream(2);
pub const STREAMED_REWARD: Protocol = Protocol::Stream(5);

#[derive(Clone, Copy)]
pub struct Load<'a> {
    pub pid: u32,
    pub port: u16,
    pub protocol: Protocol<'a>,
    pub connections: usize,
    pub in_flight: usize,
    /// Requests a second. Latency then counts from when a request was due, not from when it was sent.
    pub pace: Option<f64>,
    pub time: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Measured {
    /// Correct items a second, and the server's CPU microseconds for each.
    pub rate: f64,
    pub cpu: f64,
    /// In microseconds.
    pub p50: f64,
    pub p99: f64,
    pub correct: usize,
    /// Requests with no correct item.
    pub failed: usize,
}

impl Measured {
    pub fn median(what: &str, runs: &[Self]) -> Self {
        let of = |figure: fn(&Self) -> f64| crate::figure::median(runs.iter().map(figure));
        let (rate, cpu, p50, p99) = (of(|m| m.rate), of(|m| m.cpu), of(|m| m.p50), of(|m| m.p99));
        let failed = runs.iter().map(|run| run.failed).sum();
        println!(
            "{what}: {rate:.0}/s, {cpu:.2} µs of CPU each, p50 {p50:.0} µs, p99 {p99:.0} µs, {failed} failed"
        );
        Self { rate, cpu, p50, p99, correct: runs[0].correct, failed }
    }
}

/// Runs each of `works` in turn, five times over, and returns their medians.
pub fn interleaved<const N: usize>(
    mut works: [(&str, &mut dyn FnMut() -> Measured); N],
) -> [Measured; N] {
    let rounds: Vec<[Measured; N]> =
        (0..5).map(|_| works.each_mut().map(|work| work.1())).collect();
    std::array::from_fn(|i| {
        Measured::median(works[i].0, &rounds.iter().map(|round| round[i]).collect::<Vec<_>>())
    })
}

struct Connection {
    socket: TcpStream,
    wire: Box<dyn Wire>,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl<'a> Load<'a> {
    /// With 128 requests in flight.
    pub fn new(pid: u32, port: u16, protocol: Protocol<'a>) -> Self {
        let (connections, in_flight) =
            if let Protocol::Http(_) = protocol { (128, 1) } else { (8, 16) };
        Self { pid, port, protocol, connections, in_flight, pace: None, time: RUN }
    }

    /// For filling a server: it goes on until the requests run out.
    pub fn filling(self, in_flight: usize) -> Self {
        Self { in_flight, connections: 4, time: Duration::from_secs(900), ..self }
    }

    /// At a fixed rate, if there is one, however far the server falls behind.
    pub fn paced(self, pace: Option<f64>) -> Self {
        Self { pace, in_flight: pace.map_or(self.in_flight, |_| 128), ..self }
    }

    fn connect(&self) -> Connection {
        let (socket, mut output) =
            (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), Vec::new());
        socket.set_nodelay(true).and_then(|()| socket.set_nonblocking(true)).unwrap();
        let wire: Box<dyn Wire> = match self.protocol {
            Protocol::Grpc(method) => {
                Box::new(Grpc::open(&format!("/banditd.v1.{method}"), KEY, &mut output))
            }
            Protocol::Stream(field) => Box::new(Streamed::open(field, &mut output)),
            Protocol::Http(path) => Box::new(Http::new(path)),
            Protocol::Resp => Box::new(Resp::default()),
        };
        Connection { socket, wire, input: Vec::new(), output }
    }

    /// `correct` says how many correct items an answer holds.
    pub fn run(
        self,
        requests: impl IntoIterator<Item = Vec<u8>>,
        mut correct: impl FnMut(&[u8]) -> usize,
    ) -> Measured {
        let mut connections: Vec<Connection> =
            (0..self.connections).map(|_| self.connect()).collect();
        let (mut requests, mut buffer) = (requests.into_iter().peekable(), vec![0; 1 << 18]);
        let (mut sent, mut items, mut failed, mut latencies) =
            (0, 0, 0, Vec::with_capacity(1 << 20));
        let (cpu, began) = (cpu_seconds(self.pid), Instant::now());
        loop {
            let now = Instant::now();
            let is_sending = now - began < self.time && requests.peek().is_some();
            let due = |sent: usize| {
                self.pace.map_or(now, |pace| began + Duration::from_secs_f64(sent as f64 / pace))
            };
            let mut full = 0;
            for turn in (0..connections.len()).cycle().skip(sent % self.connections) {
                let Connection { wire, output, .. } = &mut connections[turn];
                if !is_sending || full == self.connections || due(sent) > now {
                    break;
                } else if wire.in_flight() >= self.in_flight {
                    full += 1;
                } else {
                    let Some(request) = requests.next() else { break };
                    wire.send(&request, due(sent), output);
                    (sent, full) = (sent + 1, 0);
                }
            }
            if !is_sending && connections.iter().all(|connection| connection.wire.in_flight() == 0)
            {
                break;
            }
            for Connection { socket, wire, output, .. } in &mut connections {
                wire.flush(output);
                if !output.is_empty() {
                    output.drain(..unless_blocked(socket.write(output)));
                }
            }
            let mut sockets: Vec<_> =
                connections.iter().map(|c| PollFd::new(&c.socket, PollFlags::IN)).collect();
            poll(
                &mut sockets,
                Some(&Timespec {
                    tv_sec: 0,
                    tv_nsec: if self.pace.is_some() { 20_000 } else { 1_000_000 },
                }),
            )
            .unwrap();
            let ready: Vec<bool> =
                sockets.iter().map(|socket| !socket.revents().is_empty()).collect();
            for (Connection { socket, wire, input, output }, _) in
                connections.iter_mut().zip(ready).filter(|c| c.1)
            {
                let size = unless_blocked(socket.read(&mut buffer));
                input.extend(&buffer[..size]);
                let (now, mut taken) = (Instant::now(), 0);
                let mut answered =
                    |due: Instant, answer: Option<&[u8]>| match answer.map_or(0, &mut correct) {
                        0 => failed += 1,
                        count => {
                            items += count;
                            latencies.push((now - due).as_secs_f64() * 1e6);
                        }
                    };
                while let Some(size) = wire.receive(&input[taken..], output, &mut answered) {
                    taken += size;
                }
                input.drain(..taken);
            }
        }
        let (rate, cpu) = (
            items as f64 / began.elapsed().as_secs_f64(),
            (cpu_seconds(self.pid) - cpu) * 1e6 / items as f64,
        );
        latencies.sort_by(f64::total_cmp);
        let [p50, p99] = [50, 99].map(|percent| latencies[latencies.len() * percent / 100]);
        Measured { rate, cpu, p50, p99, correct: items, failed }
    }
}

fn unless_blocked(result: std::io::Result<usize>) -> usize {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
        Ok(0) => panic!("the server hung up"),
        other => other.unwrap(),
    }
}
