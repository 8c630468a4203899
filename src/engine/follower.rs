//! The task that follows the log, and has each experiment refitted and reviewed when that is due.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};

use super::catalog::{Catalog, restores};
use super::{Engine, Live};
use crate::experiment::{Result, Span, Timestamp, Uid};
use crate::store::Position;

/// Half of the 100 ms that beliefs may be behind the last reward.
pub const TICK: Duration = Duration::from_millis(50);

pub enum Mail {
    Sync(oneshot::Sender<Result<(Arc<Catalog>, Position)>>),
    /// One of this experiment's chores is done.
    Tend(Uid),
}

pub struct Follower {
    engine: Arc<Engine>,
    position: Position,
    /// When each experiment next has a chore. An idle one is not here, and costs nothing.
    agenda: BTreeSet<(Timestamp, Uid)>,
    is_failing: bool,
}

impl Follower {
    pub fn new(engine: Arc<Engine>, position: Position) -> Self {
        Self { engine, position, agenda: BTreeSet::new(), is_failing: false }
    }

    pub async fn run(mut self, mut mailbox: mpsc::UnboundedReceiver<Mail>) {
        self.engine.catalog.load().all().iter().for_each(|live| self.tend(live));
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let mut mail = Vec::new();
            tokio::select! {
                _ = ticks.tick() => {}
                _ = mailbox.recv_many(&mut mail, usize::MAX) => {}
            }
            let followed = self.follow().await;
            self.report(&followed);
            let (catalog, now) = (self.engine.catalog.load_full(), self.engine.now());
            let later = self.agenda.split_off(&(now + Span(1), Uid(0)));
            let due = std::mem::replace(&mut self.agenda, later).into_iter();
            let (mut due, mut replies): (Vec<Uid>, _) =
                (due.map(|due| due.1).collect(), Vec::new());
            for mail in mail {
                match mail {
                    Mail::Sync(reply) => replies.push(reply),
                    Mail::Tend(uid) => due.push(uid),
                }
            }
            due.into_iter().filter_map(|uid| catalog.by_uid(uid)).for_each(|live| self.tend(&live));
            for reply in replies {
                let _ =
                    reply.send(followed.clone().map(|()| (catalog.clone(), self.position.clone())));
            }
        }
    }

    async fn follow(&mut self) -> Result<()> {
        let engine = self.engine.clone();
        loop {
            let (catalog, asked) = (engine.catalog.load_full(), engine.now());
            let page = engine.store.follow(&self.position).await?;
            let touched = if page.gap || page.entries.iter().any(restores) {
                tracing::info!("reading all experiments from the store again");
                let (loaded, position) =
                    Catalog::load(&*engine.store, &engine.clock, Some(&catalog)).await?;
                self.position = position;
                engine.catalog.store(Arc::new(loaded));
                engine.catalog.load().all()
            } else {
                catalog.apply(&*engine.store, &page.entries, &mut self.position, asked).await?
            };
            touched.iter().for_each(|live| self.tend(live));
            if !page.more {
                engine.caught_up.store(asked.0, Relaxed);
                return Ok(());
            }
        }
    }

    fn report(&mut self, followed: &Result<()>) {
        match (std::mem::replace(&mut self.is_failing, followed.is_err()), followed) {
            (false, Err(error)) => tracing::error!("{error}"),
            (true, Ok(())) => tracing::info!("the store is back"),
            _ => {}
        }
    }

    fn tend(&mut self, live: &Arc<Live>) {
        let (engine, now) = (&self.engine, self.engine.now());
        let ledger = &mut live.ledger.lock();
        if ledger.refit.start(now) {
            live.publish(ledger, now);
        }
        if ledger.pooling.chore.start(now) {
            engine.spawn(pool(engine.clone(), live.clone()));
        }
        if ledger.review.start(now) {
            engine.spawn(review(engine.clone(), live.clone()));
        }
        // An entry that turns out to be too early does no harm, so none is ever taken back.
        let is_booked = |time| ledger.booked.is_some_and(|booked| now < booked && booked <= time);
        if let Some(time) = ledger.next_chore().filter(|&time| !is_booked(time)) {
            ledger.booked = Some(time);
            self.agenda.insert((time, live.uid));
        }
    }
}

async fn pool(engine: Arc<Engine>, live: Arc<Live>) {
    let (fitted, clock) = (live.clone(), engine.clock.clone());
    let fit = move || {
        fitted.pool(clock.now());
        Ok(())
    };
    let _ = engine.compute(fit).await;
    live.ledger.lock().pooling.chore.finish(engine.now());
    let _ = engine.follower.send(Mail::Tend(live.uid));
}

async fn review(engine: Arc<Engine>, live: Arc<Live>) {
    let (began, as_of) = (Instant::now(), engine.now());
    let reviewed = engine.review(&live).await;
    let rest = Span::from(began.elapsed() * 500).clamp(Span(500), Span::seconds(60));
    let mut ledger = live.ledger.lock();
    let next = ledger.experiment.next_review(ledger.next_closing(as_of), as_of);
    ledger.review.want(if reviewed.is_ok() { next } else { Some(as_of) });
    ledger.review.finish(as_of + rest);
    let _ = engine.follower.send(Mail::Tend(live.uid));
}
