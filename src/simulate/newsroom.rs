//! Playing a front page whose stories come and go.

use std::collections::VecDeque;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::policy::Banditd;
use super::results::{Policies, Run};
use super::scenario_file::{DAY, Ranking, ScenarioFile};
use crate::base::{MetricNo, Result, Segment, Span, Timestamp};
use crate::report::VariantReport;
use crate::stats::Beta;
use crate::stats::thompson::Arm;

struct Story {
    id: String,
    rate: f64,
    /// Its exposures in each slot, and its clicks.
    exposures: Vec<f64>,
    clicks: f64,
    /// The textbook's belief and its plain rate, as of the last refresh.
    belief: (Arm, f64),
}

enum Ranker<'a> {
    Banditd(&'a mut Banditd),
    Textbook,
    Even,
    TestThenShip,
}

pub(super) fn play(scenario: &ScenarioFile, ranking: &Ranking, seed: u64) -> Result<Policies<Run>> {
    let mut server = Banditd::new(scenario.draft(0.0)?, scenario.start())?;
    let play = |ranker: &mut Ranker<'_>| play_ranker(scenario, ranking, ranker, seed);
    let (mut banditd, stories, end) = play(&mut Ranker::Banditd(&mut server))?;
    let rows = VariantReport::all(&server.analysis(&Segment::default(), end)?);
    let ratio = |slot: usize| {
        let estimate = |story: &Story| {
            rows.iter().find(|row| row.id.as_str() == story.id).map_or(0.0, |row| row.rate)
        };
        let sum = |of: &dyn Fn(&Story) -> f64| {
            stories.iter().map(|story| story.exposures[slot] * of(story)).sum::<f64>()
        };
        sum(&estimate) / sum(&|story| story.rate * ranking.slots[0])
    };
    banditd.rate_ratios = (0..ranking.slots.len()).map(ratio).collect();
    let [textbook, even, test_then_ship] =
        [Ranker::Textbook, Ranker::Even, Ranker::TestThenShip].map(|mut ranker| play(&mut ranker));
    Ok(Policies {
        banditd,
        textbook: textbook?.0,
        even: even?.0,
        test_then_ship: test_then_ship?.0,
    })
}

/// Also returns the stories that are on offer at the end, and that time.
fn play_ranker(
    scenario: &ScenarioFile,
    ranking: &Ranking,
    ranker: &mut Ranker<'_>,
    seed: u64,
) -> Result<(Run, VecDeque<Story>, Timestamp)> {
    let [mut desk, mut rng] = [seed, !seed].map(SmallRng::seed_from_u64);
    let (mut run, mut stories, mut published, mut best) =
        (Run::default(), VecDeque::<Story>::new(), 0, 0.0);
    let (slots, milestones, mut now) = (&ranking.slots, scenario.milestones(), scenario.start());
    let (mut ids, mut next_refresh) = (Vec::new(), now);
    for served in 0..scenario.visitors() {
        let day = scenario.day_of(served);
        now = scenario.start() + Span((day * DAY).round() as i64);
        while published
            < ranking.stories
                + (day * 24.0 / ranking.lifetime_hours * ranking.stories as f64) as usize
        {
            let rate = (ranking.rate
                * (ranking.rate_sd * desk.sample::<f64, _>(StandardNormal)).exp())
            .min(1.0);
            let (exposures, belief) = (vec![0.0; slots.len()], (Beta::FLAT.into(), 0.0));
            stories.push_back(Story {
                id: format!("story-{published}"),
                rate,
                exposures,
                clicks: 0.0,
                belief,
            });
            stories.drain(..stories.len().saturating_sub(ranking.stories));
            let mut rates: Vec<f64> = stories.iter().map(|story| story.rate).collect();
            rates.sort_by(|a, b| b.total_cmp(a));
            best = rates.iter().zip(slots).map(|(rate, seen)| rate * seen).sum();
            (published, ids) =
                (published + 1, stories.iter().map(|story| story.id.clone()).collect());
        }
        if now >= next_refresh {
            next_refresh = now + scenario.refresh_every();
            for story in &mut stories {
                let exposures: f64 = story.exposures.iter().sum();
                story.belief = (
                    Beta::FLAT.update(story.clicks, exposures).into(),
                    story.clicks / exposures.max(1.0),
                );
            }
            if let Ranker::Banditd(server) = ranker {
                server.catch_up(now)?;
            }
        }
        let (order, receipts) = match &mut *ranker {
            Ranker::Banditd(server) => {
                server.rank(&ids, slots.len(), now, &mut rng)?.into_iter().unzip()
            }
            baseline => (baseline_order(baseline, &stories, &mut rng), Vec::new()),
        };
        run.regret += best;
        for (slot, (&index, seen)) in order.iter().zip(slots).enumerate() {
            let story = &mut stories[index];
            story.exposures[slot] += 1.0;
            run.regret -= story.rate * seen;
            if rng.random_bool(story.rate * seen) {
                (story.clicks, run.conversions) = (story.clicks + 1.0, run.conversions + 1);
                if let Ranker::Banditd(server) = ranker {
                    server.credit(&receipts[slot], MetricNo::GOAL, 1.0, now)?;
                }
            }
        }
        run.curve.extend((served + 1 == milestones[run.curve.len()]).then_some(run.regret));
    }
    if let Ranker::Banditd(server) = ranker {
        server.catch_up(now)?;
    }
    Ok((run, stories, now))
}

fn baseline_order(
    ranker: &Ranker<'_>,
    stories: &VecDeque<Story>,
    rng: &mut SmallRng,
) -> Vec<usize> {
    let is_shipping = matches!(ranker, Ranker::TestThenShip) && rng.random_bool(0.7);
    let score = |story: &Story| match ranker {
        Ranker::Textbook => story.belief.0.draw(rng),
        _ => {
            if is_shipping {
                story.belief.1
            } else {
                0.0
            }
        }
    };
    let mut scores: Vec<(usize, f64)> = stories.iter().map(score).enumerate().collect();
    scores.shuffle(rng);
    scores.sort_by(|a, b| b.1.total_cmp(&a.1));
    scores.into_iter().map(|entry| entry.0).collect()
}
