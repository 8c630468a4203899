//! `replay`: past tests, played in the simulator or through a live server.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::output::{Output, TableFormat, progress};
use super::remote::{self, AuthorizedChannel, Decisions, Remote};
use super::simulate::describe;
use crate::base::{self, Error, Role, require};
use crate::proto::{self, choose_result, reward_result};
use crate::simulate::{PastTest, Score, replay};
use crate::table::names::{CONVERSIONS, EXPERIMENT, EXPOSURES, VARIANT};
use crate::table::{Decimal, Table, folded, survey};

const MOST_VISITORS: u64 = 1_000_000_000;
/// The visitors that a test gets between two refreshes of the server's beliefs.
const ROUND: u64 = 200;
const TESTS_AT_ONCE: usize = 16;

#[derive(clap::Args)]
#[command(mut_arg("server", |arg| arg.env(None).help("Plays banditd's part through this server, and leaves the experiments there")))]
pub struct Replay {
    /// A table with columns experiment, variant, exposures and conversions
    file: PathBuf,
    /// Takes only the first N tests
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
    /// The same seed gives the same result, unless a server takes part
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// banditd's setting: below 1, it explores less than Thompson sampling
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    exploration: f64,
    /// Goes before each experiment's id on the server
    #[arg(long, value_name = "TEXT", requires = "server")]
    prefix: Option<String>,
    #[command(flatten)]
    format: TableFormat,
    #[command(flatten)]
    remote: Remote,
}

/// Rows of one variant, as by day, are added up.
fn read(text: &str, decimal: Option<Decimal>) -> base::Result<Vec<PastTest>> {
    let required = [EXPERIMENT, VARIANT, EXPOSURES, CONVERSIONS];
    let table = Table::find(text, &required)?;
    let columns: Vec<usize> =
        required.iter().map(|names| table.require(names)).collect::<Result<_, _>>()?;
    let table = table.with_columns(columns[..2].into(), columns[2..].into());
    let (table, numbers) = survey(table, &columns[2..], decimal)?;
    let (mut tests, mut places) = (Vec::<(PastTest, Vec<(u64, u64)>)>::new(), HashMap::new());
    table.each(|row| {
        if let Some(&blank) = columns[..2].iter().find(|&&column| row.text(column).is_empty()) {
            return Err(row.refuse(blank, "is empty"));
        }
        let (id, variant) = (row.text(columns[0]).to_owned(), row.text(columns[1]).to_owned());
        let (exposures, conversions) =
            (numbers.read_whole(row, columns[2])?, numbers.read_whole(row, columns[3])?);
        let place = *places.entry((folded(&id), None)).or_insert(tests.len());
        tests.extend(
            (place == tests.len()).then(|| {
                (PastTest { id: id.clone(), visitors: 0, variants: Vec::new() }, Vec::new())
            }),
        );
        let (test, counts) = &mut tests[place];
        test.visitors = test.visitors.saturating_add(exposures);
        if conversions > exposures {
            return Err(row.refuse(
                columns[3],
                format!("{conversions} is more than the {exposures} exposures"),
            ));
        } else if test.visitors > MOST_VISITORS {
            return Err(row.refuse(columns[2], "takes its test past the limit of 1e9 visitors"));
        } else if exposures > 0 {
            let k = *places.entry((folded(&id), Some(folded(&variant)))).or_insert(counts.len());
            counts.resize(counts.len().max(k + 1), (0, 0));
            counts[k] = (counts[k].0 + conversions, counts[k].1 + exposures);
            test.variants.resize(counts.len(), (variant, 0.0));
            test.variants[k].1 = counts[k].0 as f64 / counts[k].1 as f64;
        }
        Ok(())
    })?;
    let tests: Vec<PastTest> =
        tests.into_iter().map(|test| test.0).filter(|test| test.visitors > 0).collect();
    require(!tests.is_empty(), "file", || "has no test with any exposures".into()).map(|()| tests)
}

impl Replay {
    pub async fn run(self, out: Output) -> Result<()> {
        let mut tests = self.format.read(&self.file, |text| read(text, self.format.decimal))?;
        tests.truncate(self.limit.map_or(usize::MAX, Into::into));
        let live = match self.remote.server {
            Some(_) => Some(self.play_live(&tests).await?),
            None => None,
        };
        let bar = progress("Replaying", Some(tests.len() as u64));
        let mut results = replay(&tests, self.exploration, self.seed, || bar.inc(1))?;
        drop(bar);
        results.policies.banditd = live.unwrap_or(results.policies.banditd);
        out.show(&results, describe(&results))
    }

    async fn play_live(&self, tests: &[PastTest]) -> Result<Score> {
        let line = self.remote.connect(Role::Admin).await?;
        let id =
            |test: &PastTest| format!("{}{}", self.prefix.as_deref().unwrap_or_default(), test.id);
        // Every test is checked before any is created.
        for (validate_only, test) in
            [true, false].into_iter().flat_map(|check| tests.iter().map(move |test| (check, test)))
        {
            let variant =
                |(id, _): &(String, f64)| proto::Variant { id: id.clone(), ..Default::default() };
            let (variants, exploration) =
                (test.variants.iter().map(variant).collect(), Some(self.exploration));
            let experiment = Some(proto::Experiment {
                id: id(test),
                variants,
                exploration,
                ..Default::default()
            });
            match remote::experiments(line.clone())
                .create_experiment(proto::CreateExperimentRequest { experiment, validate_only })
                .await
            {
                Err(status) if status.code() == tonic::Code::AlreadyExists => {
                    bail!("{}; replay under another --prefix", status.message())
                }
                created => created.with_context(|| format!("test {:?}", test.id))?,
            };
        }
        let bar = progress(
            "Playing through the server",
            Some(tests.iter().map(|test| test.visitors).sum()),
        );
        let mut seeds = SmallRng::seed_from_u64(self.seed);
        let plays = stream::iter(tests)
            .map(|test| play(line.clone(), id(test), test, SmallRng::from_rng(&mut seeds), &bar));
        let add = async |mut total: Score, one: Score| {
            total.regret += one.regret;
            total.conversions += one.conversions;
            total.confident_share += one.confident_share / tests.len() as f64;
            total.worst_regret = total.worst_regret.max(one.regret);
            Ok(total)
        };
        plays.buffer_unordered(TESTS_AT_ONCE).try_fold(Score::default(), add).await
    }
}

async fn play(
    line: AuthorizedChannel,
    id: String,
    test: &PastTest,
    mut rng: SmallRng,
    bar: &ProgressBar,
) -> Result<Score> {
    let (mut decisions, mut experiments) =
        (Decisions::new(line.clone()), remote::experiments(line));
    let rates: HashMap<&str, f64> =
        test.variants.iter().map(|(id, rate)| (id.as_str(), *rate)).collect();
    let (best, mut score) = (rates.values().copied().fold(0.0, f64::max), Score::default());
    for served in (0..test.visitors).step_by(ROUND as usize) {
        let size = ROUND.min(test.visitors - served);
        let requests = vec![
            proto::ChooseRequest { experiment_id: id.clone(), ..Default::default() };
            size as usize
        ];
        let mut rewards = Vec::new();
        for result in decisions
            .batch_choose(proto::BatchChooseRequest { requests })
            .await?
            .into_inner()
            .results
        {
            let choice = match result.result.context("the server gave no answer")? {
                choose_result::Result::Choice(choice) => choice,
                choose_result::Result::Error(error) => bail!(error.message),
            };
            let rate = *rates
                .get(choice.variant_id.as_str())
                .ok_or(Error::NotFound("the experiment was changed".into()))?;
            score.regret += best - rate;
            rewards.extend(rng.random_bool(rate).then(|| proto::RewardRequest {
                decision_id: choice.decision_id,
                ..Default::default()
            }));
        }
        score.conversions += rewards.len() as f64;
        for result in decisions
            .batch_reward(proto::BatchRewardRequest { requests: rewards })
            .await?
            .into_inner()
            .results
        {
            if let Some(reward_result::Result::Error(error)) = result.result {
                bail!(error.message);
            }
        }
        // The server answers this once it has taken in all of the above, however slow the machine.
        experiments
            .get_experiment(proto::GetExperimentRequest { experiment_id: id.clone(), revision: 0 })
            .await?;
        bar.inc(size);
    }
    let report = experiments
        .get_report(proto::GetReportRequest { experiment_id: id, ..Default::default() })
        .await?
        .into_inner();
    score.confident_share =
        f64::from(report.variants.iter().any(|variant| variant.win_probability > 0.95));
    Ok(score)
}
