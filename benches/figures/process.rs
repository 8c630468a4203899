//! Starting a server on a core of its own, and reading what it uses.

use std::process::Child;

use rustix::thread::{CpuSet, sched_setaffinity};

/// What `start` spawns gets the first core. This thread has the second from then on.
pub fn on_its_own_core<T>(start: impl FnOnce() -> T) -> T {
    let confine = |core| {
        let mut cores = CpuSet::new();
        cores.set(core);
        sched_setaffinity(None, &cores).expect("two cores");
    };
    confine(0);
    let started = start();
    confine(1);
    started
}

pub fn cpu_seconds(pid: u32) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = stat
        .rsplit(") ")
        .next()
        .unwrap()
        .split(' ')
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}

/// `VmRSS` now, or `VmHWM` at its highest, if the process is still there.
pub fn mebibytes(pid: u32, field: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(status.split(field).nth(1)?.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

/// Killed when dropped.
pub struct Owned(pub Child);

impl Drop for Owned {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}
