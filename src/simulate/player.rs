//! Playing one world against each policy, on a simulated clock.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::baseline::{Baseline, BaselineRule};
use super::policy::{Banditd, Policy, Stop};
use super::results::{LoggedChoice, Policies, Run, Stopped};
use super::scenario_file::{DAY, ScenarioFile};
use super::world::World;
use crate::base::{Result, Segment, Span, Timestamp, require};
use crate::experiment::Mode;
use crate::report::{Report, VariantReport};

/// Intervals are checked on at most this many pages of a run.
const PAGES_CHECKED: usize = 1_000;

/// Plays one run of every policy.
pub(super) fn play(scenario: &ScenarioFile, seed: u64) -> Result<Policies<Run>> {
    if let Some(ranking) = &scenario.ranking {
        return super::newsroom::play(scenario, ranking, seed);
    }
    let mut rng = SmallRng::seed_from_u64(seed);
    let world = World::draw(scenario, &mut rng);
    let seed = rng.random();
    let mut policy = Banditd::new(scenario.draft(0.0)?, scenario.start())?;
    let (mut banditd, visitors) = play_policy(&world, &mut policy, scenario.visitors(), seed)?;
    banditd.log = Vec::new();
    let end = scenario.start() + Span((scenario.day_of(visitors) * DAY) as i64);
    let report = Report::of(&policy.analysis(&Segment::default(), end)?);
    banditd.lift_coverage = lift_coverage(&world, &report.variants, scenario.day_of(visitors))
        .filter(|_| scenario.effects.is_empty());
    banditd.names_attribute =
        report.attributes.as_ref().map(|attributes| !attributes.groups.is_empty());
    banditd.uneven_split =
        (scenario.experiment.mode == Mode::AbTest).then_some(report.verdict.uneven_split);
    banditd.holdout_coverage = report
        .holdout
        .and_then(|holdout| holdout.lift)
        .zip(scenario.experiment.holdout.as_ref())
        .map(|((_, (low, high)), holdout)| {
            f64::from(
                (low..=high).contains(&(banditd.gain.0 / banditd.gain.1 / (1.0 - holdout.share))),
            )
        });
    let stopped = report.variants.iter().filter(|row| row.retired).map(|row| row.exposure_count);
    banditd.stopped_after = scenario.experiment.has_guardrails().then(|| stopped.min());
    banditd.reported_regret = Some(report.regret);
    banditd.coverage = scenario.segments.map(|_| coverage(&world, &policy, end)).transpose()?;
    let baseline =
        |rule| Ok(play_policy(&world, &mut Baseline::new(rule, &world), visitors, seed)?.0);
    Ok(Policies {
        banditd,
        textbook: baseline(BaselineRule::Textbook)?,
        even: baseline(BaselineRule::Even)?,
        test_then_ship: baseline(BaselineRule::TestThenShip)?,
    })
}

/// Plays one run of banditd alone, and returns its choices.
pub(super) fn log(scenario: &ScenarioFile, seed: u64) -> Result<Vec<LoggedChoice>> {
    let (mut scenario, mut rng) = (scenario.clone(), SmallRng::seed_from_u64(seed));
    require(scenario.ranking.is_none(), "ranking", || "has no log".into())?;
    scenario.experiment.event_retention = Some(Span::days(1));
    let world = World::draw(&scenario, &mut rng);
    Ok(play_policy(
        &world,
        &mut Banditd::new(scenario.draft(0.0)?, scenario.start())?,
        scenario.visitors(),
        rng.random(),
    )?
    .0
    .log)
}

pub(super) fn seeds(seed: u64, count: usize) -> Vec<u64> {
    SmallRng::seed_from_u64(seed).random_iter().take(count).collect()
}

/// Returns the run, and how many visitors it had: fewer than `visitors` if it stopped at a verdict.
fn play_policy<P: Policy>(
    world: &World<'_>,
    policy: &mut P,
    visitors: u64,
    seed: u64,
) -> Result<(Run, u64)> {
    let scenario = world.scenario;
    let [mut arrivals, mut rng] = [seed, !seed].map(SmallRng::seed_from_u64);
    let (sign, milestones) = (scenario.experiment.goal.direction().sign(), scenario.milestones());
    let refresh_every = scenario.refresh_every();
    let (mut run, mut phase, mut next_refresh) =
        (Run::default(), world.phase(0.0), scenario.start());
    let mut on_their_way: BTreeMap<(Timestamp, u64), (P::Receipt, f64)> = BTreeMap::new();
    let (mut served, mut now) = (0, scenario.start());
    while served < visitors {
        let day = scenario.day_of(served);
        now = scenario.start() + Span((day * DAY).round() as i64);
        while let Some(due) = on_their_way.first_entry().filter(|due| due.key().0 <= now) {
            let ((time, _), (receipt, value)) = due.remove_entry();
            policy.convert(receipt, value, time)?;
        }
        if day >= phase.until_day {
            let known = phase.live.len();
            phase = world.phase(day);
            phase.live[known..].iter().try_for_each(|&variant| policy.join(world, variant, now))?;
        }
        let (visitor, time_effect) = (world.visitor(&mut arrivals), world.time_effect(day));
        let rate = |k: usize| {
            (visitor.person.factor(k) * world.rate(&phase, time_effect, visitor.page, k)).min(1.0)
        };
        let worth = |k: usize| sign * world.worth(k) * rate(k);
        let offered = phase.offered(visitor.page);
        let best = offered.iter().map(|&i| worth(phase.live[i])).fold(f64::MIN, f64::max);
        if now >= next_refresh {
            policy.refresh(now)?;
            next_refresh = now + refresh_every;
            if scenario.stop_at_verdict
                && let Some(Stop { variant, judged, lift }) = policy.verdict(now)?
            {
                let (chosen, control) = (worth(phase.live[variant]), worth(phase.live[0]));
                let lifts = (variant > 0).then_some((lift, chosen / control - 1.0));
                run.stop =
                    Some(Stopped { judged, relative_loss: (best - chosen) / chosen.abs(), lifts });
                break;
            }
        }

        let (shown, receipt) = policy.choose(world, &visitor, offered, now, &mut rng)?;
        let variant = phase.live[shown];
        run.regret += best - worth(variant);
        if served >= visitors - visitors.div_ceil(3) && worth(variant) == best {
            run.late_best_share += 1.0 / visitors.div_ceil(3) as f64;
        }
        let control = worth(phase.live[offered[0]]);
        run.gain = (run.gain.0 + worth(variant) - control, run.gain.1 + control);
        for (metric, &rate) in &scenario.variants[variant].metric_rates {
            if rng.random_bool(rate) {
                policy.convert_in(&receipt, metric, now)?;
            }
        }
        let converts = visitor.reluctance < rate(variant);
        let order = converts.then(|| world.order(variant, &mut rng));
        run.log.extend(P::propensity(&receipt).map(|propensity| LoggedChoice {
            variant_id: scenario.variants[variant].id.clone(),
            propensity,
            reward: order.map_or(0.0, |order| order.0),
        }));
        if let Some((value, delay)) = order {
            on_their_way.insert((now + delay, served), (receipt, value));
            run.conversions += 1;
        }
        served += 1;
        if served == milestones[run.curve.len()] {
            run.curve.push(run.regret);
        }
    }
    policy.refresh(now)?;
    run.curve.resize(milestones.len(), run.regret);
    run.confident = policy.confidence(now)? > 0.95;
    Ok((run, served))
}

/// The share of the challengers' 95% intervals of lift that hold the true lift on `day`. `None` if
/// that lift depends on the page.
fn lift_coverage(world: &World<'_>, rows: &[VariantReport], day: f64) -> Option<f64> {
    let phase = world.phase(day);
    let worth = |page: usize, k: usize| world.worth(k) * world.rate(&phase, 1.0, page, k);
    let lift = |page: usize, k: usize| worth(page, k) / worth(page, phase.live[0]) - 1.0;
    let holds = |(row, &k): (&VariantReport, &usize)| {
        let is_common =
            (1..world.segments.len()).all(|page| (lift(page, k) - lift(0, k)).abs() < 1e-9);
        is_common
            .then(|| f64::from((row.lift_interval.0..=row.lift_interval.1).contains(&lift(0, k))))
    };
    let held: f64 = rows.iter().zip(&phase.live).skip(1).map(holds).sum::<Option<f64>>()?;
    (rows.len() > 1).then(|| held / (rows.len() - 1) as f64)
}

/// The share of the reported 95% intervals of pages' rates that hold the final true rate.
fn coverage(world: &World<'_>, policy: &Banditd, now: Timestamp) -> Result<f64> {
    let (phase, time_effect) =
        (world.phase(world.scenario.days), world.time_effect(world.scenario.days));
    let (mut covered, mut checked) = (0.0, 0.0);
    for page in (0..world.segments.len()).step_by(world.segments.len().div_ceil(PAGES_CHECKED)) {
        let analysis = policy.analysis(&world.segments[page], now)?;
        for (row, &variant) in VariantReport::all(&analysis).iter().zip(&phase.live) {
            let (low, high) = row.rate_interval;
            covered +=
                f64::from((low..=high).contains(&world.rate(&phase, time_effect, page, variant)));
            checked += 1.0;
        }
    }
    Ok(covered / checked)
}
