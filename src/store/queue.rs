//! Gathering jobs into groups, so that threads wake each other once for a group and not for each job.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Durability;
use super::backend::QUEUE_LIMIT;
use super::job::{Job, Outcome};
use crate::base::Error;

pub type JobGroup = Vec<(Box<dyn Job>, Durability)>;

#[derive(Default)]
pub struct Queue {
    gathering: Mutex<JobGroup>,
    depth: AtomicUsize,
}

impl Queue {
    /// Returns whether `job` begins a group, which the caller must then take. A full queue refuses it.
    pub fn push(&self, job: Box<dyn Job>, durability: Durability) -> bool {
        if self.depth.fetch_add(1, Relaxed) >= QUEUE_LIMIT {
            self.release(1);
            job.finish(Outcome::Failed(Error::Busy));
            return false;
        }
        let mut group = self.gathering.lock();
        group.push((job, durability));
        group.len() == 1
    }

    pub async fn take_group(&self) -> JobGroup {
        // Lets every request that has arrived add its job first.
        tokio::task::yield_now().await;
        std::mem::take(&mut *self.gathering.lock())
    }

    /// Makes room after `jobs` have been run.
    pub fn release(&self, jobs: usize) {
        self.depth.fetch_sub(jobs, Relaxed);
    }

    pub fn depth(&self) -> usize {
        self.depth.load(Relaxed)
    }
}
