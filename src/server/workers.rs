//! A single-threaded runtime for each core. A connection stays on one, so its requests share no
//! scheduler, and their answers leave in one write.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::JoinHandle;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::CancellationToken;

pub struct Workers {
    runtimes: Vec<Handle>,
    threads: Vec<JoinHandle<()>>,
    turn: AtomicUsize,
    stop: CancellationToken,
}

impl Workers {
    pub fn start(name: &str, count: usize) -> io::Result<Self> {
        let (runtimes, threads, turn, stop) = Default::default();
        let mut workers = Self { runtimes, threads, turn, stop };
        for _ in 0..count {
            let (runtime, stop) =
                (Builder::new_current_thread().enable_all().build()?, workers.stop.clone());
            workers.runtimes.push(runtime.handle().clone());
            let thread = std::thread::Builder::new().name(name.into());
            workers.threads.push(thread.spawn(move || runtime.block_on(stop.cancelled()))?);
        }
        Ok(workers)
    }

    pub fn next(&self) -> &Handle {
        &self.runtimes[self.turn.fetch_add(1, Relaxed) % self.runtimes.len()]
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop.cancel();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
