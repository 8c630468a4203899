//! Keeping background threads out of the way of requests.

/// Lowers the priority of this thread, and of those that it starts, by a `niceness` from 1 to 19.
/// Only Linux gives each thread its own.
pub fn yield_to_requests(#[allow(unused_variables, reason = "only Linux uses it")] niceness: i32) {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), niceness);
}
