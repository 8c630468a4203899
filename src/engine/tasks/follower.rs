//! The task that follows the log, and has each experiment refitted and reviewed when that is due.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use crate::base::{Result, Span, Timestamp, Uid};
use crate::engine::context::Command;
use crate::engine::state::{Catalog, FOLLOW_EVERY};
use crate::engine::{Engine, ExperimentState, admin};
use crate::store::Offsets;

/// Less than this may be no more than a pause between reading the two clocks.
const SMALLEST_STEP: Span = Span::seconds(1);

pub struct Follower {
    engine: Arc<Engine>,
    offsets: Offsets,
    /// When each experiment next has a job due. An idle one is not here, and costs nothing.
    timers: BTreeSet<(Timestamp, Uid)>,
    /// Those that have changed or were in use at the last look, and get another at the next.
    pending: BTreeSet<Uid>,
    is_failing: bool,
    /// How far the time of day was from monotonic time at the last look.
    clock_offset: Span,
}

impl Follower {
    pub fn new(engine: Arc<Engine>, offsets: Offsets) -> Self {
        let clock_offset = engine.now() - engine.clock.monotonic();
        Self {
            engine,
            offsets,
            timers: BTreeSet::new(),
            pending: BTreeSet::new(),
            is_failing: false,
            clock_offset,
        }
    }

    pub async fn run(mut self, mut receiver: mpsc::UnboundedReceiver<Command>) {
        self.engine.catalog().all().iter().for_each(|state| self.run_due(state));
        let mut ticks = tokio::time::interval(FOLLOW_EVERY);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let mut commands = Vec::new();
            tokio::select! {
                _ = ticks.tick() => {}
                _ = receiver.recv_many(&mut commands, usize::MAX) => {}
            }
            self.allow_for_clock_step();
            let followed = self.follow().await;
            self.report(&followed);
            let (catalog, now) = (self.engine.catalog(), self.engine.now());
            let later = self.timers.split_off(&(now + Span(1), Uid(0)));
            let due = std::mem::replace(&mut self.timers, later).into_iter();
            let (mut due, mut replies): (Vec<Uid>, _) =
                (due.map(|due| due.1).collect(), Vec::new());
            for command in commands {
                match command {
                    Command::Sync(reply) => replies.push(reply),
                    Command::RunDue(uid) => due.push(uid),
                }
            }
            due.into_iter()
                .chain(std::mem::take(&mut self.pending))
                .flat_map(|uid| catalog.find_uid(uid))
                .for_each(|state| self.run_due(&state));
            for reply in replies {
                let _ =
                    reply.send(followed.clone().map(|()| (catalog.clone(), self.offsets.clone())));
            }
        }
    }

    /// Jobs are due at times of day, since windows close and experiments end at those. If the clock
    /// is set back, they are all run now, and so set their timers by the new time.
    fn allow_for_clock_step(&mut self) {
        let now = self.engine.now();
        let offset = now - self.engine.clock.monotonic();
        let step = Span(std::mem::replace(&mut self.clock_offset, offset).0 - offset.0);
        if step > SMALLEST_STEP {
            tracing::warn!("the clock has been set back by {:?}", Duration::from(step));
            self.timers.clear();
            for state in self.engine.catalog().all() {
                state.aggregates().restart_schedule(now);
                self.run_due(&state);
            }
        }
    }

    async fn follow(&mut self) -> Result<()> {
        let (engine, began) = (self.engine.clone(), Instant::now());
        loop {
            let (catalog, asked) = (engine.catalog(), engine.clock.monotonic());
            let batch = engine.store.follow(&self.offsets).await?;
            let applied = match batch.gap {
                true => None,
                false => {
                    catalog
                        .apply(&*engine.store, batch.entries, &mut self.offsets, engine.now())
                        .await?
                }
            };
            let touched = match applied {
                Some(touched) => touched,
                None => self.reload(&catalog).await?,
            };
            // One refit serves all pages, unless reading them takes long.
            self.pending.extend(touched.iter().map(|state| state.uid));
            if batch.more && began.elapsed() > FOLLOW_EVERY {
                touched.iter().for_each(|state| self.run_due(state));
            }
            if !batch.more {
                engine.caught_up.store(asked.0, Relaxed);
                return Ok(());
            }
        }
    }

    /// Returns all experiments.
    async fn reload(&mut self, former: &Catalog) -> Result<Vec<Arc<ExperimentState>>> {
        tracing::info!("reading all experiments from the store again");
        let Engine { store, clock, catalog, .. } = &*self.engine;
        let loaded;
        (loaded, self.offsets) = Catalog::load(&**store, clock, Some(former)).await?;
        catalog.store(Arc::new(loaded));
        Ok(catalog.load().all())
    }

    fn report(&mut self, followed: &Result<()>) {
        let is_own_fault = followed.is_err() && !self.engine.store.health().unreachable;
        self.engine.cannot_follow.store(is_own_fault, Relaxed);
        match (std::mem::replace(&mut self.is_failing, followed.is_err()), followed) {
            (false, Err(error)) => tracing::error!("{error}"),
            (true, Ok(())) => tracing::info!("the store is back"),
            _ => {}
        }
    }

    /// Starts the experiment's jobs that are due, and sets a timer for the next.
    fn run_due(&mut self, state: &Arc<ExperimentState>) {
        let (engine, now) = (&self.engine, self.engine.now());
        let Some(aggregates) = &mut state.aggregates_if_free() else {
            self.pending.insert(state.uid);
            return;
        };
        if aggregates.refit.start(now) {
            state.publish(aggregates, now);
        }
        if aggregates.segment_fits.job.start(now) {
            engine.spawn(fit_segments(engine.clone(), state.clone()));
        }
        if aggregates.attribute_fits.job.start(now) {
            engine.spawn(fit_attributes(engine.clone(), state.clone()));
        }
        if aggregates.review.start(now) {
            engine.spawn(review(engine.clone(), state.clone()));
        }
        // A timer that fires too early does no harm, so none is ever cancelled.
        let is_covered = |time| aggregates.timer.is_some_and(|timer| now < timer && timer <= time);
        if let Some(time) = aggregates.next_due().filter(|&time| !is_covered(time)) {
            aggregates.timer = Some(time);
            self.timers.insert((time, state.uid));
        }
    }
}

async fn fit_segments(engine: Arc<Engine>, state: Arc<ExperimentState>) {
    let (fitted, clock) = (state.clone(), engine.clock.clone());
    let fit = move || {
        fitted.fit_segments(false, clock.now());
        fitted.aggregates().segment_fits.job.finish(clock.now());
        Ok(())
    };
    let _ = engine.compute(fit).await;

    let _ = engine.follower.send(Command::RunDue(state.uid));
}

async fn fit_attributes(engine: Arc<Engine>, state: Arc<ExperimentState>) {
    let (fitted, clock) = (state.clone(), engine.clock.clone());
    let _ = engine
        .compute(move || {
            fitted.fit_attributes(clock.now());
            fitted.aggregates().attribute_fits.rest(clock.now());
            Ok(())
        })
        .await;

    let _ = engine.follower.send(Command::RunDue(state.uid));
}

async fn review(engine: Arc<Engine>, state: Arc<ExperimentState>) {
    let (began, as_of) = (Instant::now(), engine.now());
    let reviewed = admin::review(&engine, &state).await;
    let pause = Span::from(began.elapsed() * 500).clamp(Span(500), Span::seconds(60));
    let mut aggregates = state.aggregates();
    let as_of = as_of.min(engine.now());
    let next = aggregates.next_review(as_of);
    aggregates.review.request(if reviewed.is_ok() { next } else { Some(as_of) });
    aggregates.review.finish(as_of + pause);
    let _ = engine.follower.send(Command::RunDue(state.uid));
}
