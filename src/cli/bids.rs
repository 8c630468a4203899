//! `bids`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::output::{Output, in_file, progress, read_file, table, write_file};
use super::report::{prior, share};
use crate::bids::{Account, Columns, Options, Pooling, Target};
use crate::figures::{amount, count};
use crate::stats::Beta;

const ROWS_SHOWN: usize = 25;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Depth {
    /// Each row stands alone
    None,
    /// All rows are one group
    Single,
    /// Through every level
    Levels,
}

#[derive(clap::Args)]
pub struct Bids {
    /// A keyword report from Google Ads or Microsoft Ads, or any table of counts
    file: PathBuf,
    /// Bids for this cost of one conversion
    #[arg(long, value_name = "X", conflicts_with = "target_roas")]
    target_cpa: Option<f64>,
    /// Bids for this conversion value for each unit of cost: 4, or 400%
    #[arg(long, value_name = "X", value_parser = share)]
    target_roas: Option<f64>,
    /// How sure to be that a keyword does at least as well as its bid assumes
    #[arg(long, value_name = "P", default_value = "0.5", value_parser = share)]
    confidence: f64,
    /// Writes every row to a .csv file, or a page with plots to a .html file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// How much rows learn from each other [default: levels]
    #[arg(long)]
    pooling: Option<Depth>,
    /// With --pooling none, the Beta prior of every rate [default: 1,1]
    #[arg(long, value_name = "A,B", value_parser = prior, conflicts_with = "hyperprior")]
    prior: Option<Beta>,
    /// With --pooling single, rates are Beta(a+1, b+1) with a and b exponential
    #[arg(long, value_name = "exponential:RATE", value_parser = hyperprior)]
    hyperprior: Option<f64>,
    #[command(flatten, next_help_heading = "Columns")]
    columns: Columns,
}

fn hyperprior(text: &str) -> Result<f64> {
    text.strip_prefix("exponential:")
        .and_then(|rate| rate.parse().ok())
        .context("expected exponential:RATE, such as exponential:0.1")
}

impl Bids {
    fn options(&self) -> Result<Options> {
        let pooling = match (self.pooling, self.prior, self.hyperprior) {
            (None | Some(Depth::None), Some(prior), _) => Pooling::None(prior),
            (None | Some(Depth::Single), _, Some(rate)) => Pooling::Exponential(rate),
            (_, Some(_), _) => {
                bail!("--prior goes with --pooling none; pooling learns the prior from the file")
            }
            (_, _, Some(_)) => bail!("--hyperprior goes with --pooling single"),
            (Some(Depth::None), ..) => Pooling::None(Beta::FLAT),
            (Some(Depth::Single), ..) => Pooling::Single,
            (None | Some(Depth::Levels), ..) => Pooling::Levels,
        };
        let target = self.target_cpa.map(Target::Cpa).or(self.target_roas.map(Target::Roas));
        Ok(Options { pooling, confidence: self.confidence, target })
    }

    pub fn run(self, out: Output) -> Result<()> {
        let options = self.options()?;
        let kind = self
            .out
            .as_ref()
            .map(|path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase());
        ensure!(
            matches!(kind.as_deref(), None | Some("csv" | "html" | "htm")),
            "--out must end in .csv or .html"
        );
        let is_input = |path: &PathBuf| {
            path.canonicalize()
                .is_ok_and(|path| self.file.canonicalize().is_ok_and(|file| file == path))
        };
        ensure!(
            !self.out.as_ref().is_some_and(is_input),
            "--out would overwrite the report; choose another name"
        );
        let (columns, bar) = (
            Columns { needs_value: self.target_roas.is_some(), ..self.columns },
            progress("Fitting", None),
        );
        let account = read_file(&self.file, |text| Account::read(text, &columns))?;
        let fit = account.fit(&options).map_err(|error| in_file(&self.file, error))?;
        drop(bar);
        match &self.out {
            Some(path) if kind.as_deref() == Some("csv") => {
                write_file(path, |to| fit.write_csv(&account, to))?
            }
            Some(path) => write_file(path, |to| to.write_all(fit.html(&account).as_bytes()))?,
            None => {}
        }
        if out.json {
            let mut to = BufWriter::new(std::io::stdout().lock());
            return Ok(fit.write_json(&account, &mut to).and_then(|()| to.flush())?);
        }
        let ((mut rows, texts), (clicks, conversions)) =
            (fit.table(&account, ROWS_SHOWN), account.totals());
        out.say(table(&rows.remove(0), texts, rows))?;
        let all = account.keywords.len();
        out.say(format_args!(
            "\n{} rows, {} clicks, {} conversions.",
            count(all as u64),
            amount(clicks),
            amount(conversions)
        ))?;
        let hints = [
            self.out.as_ref().map(|path| format!("Wrote {}.", path.display())),
            (all > ROWS_SHOWN && self.out.is_none())
                .then(|| "These have the most clicks; --out FILE.csv writes all.".into()),
            options.target.is_none().then(|| "For bids, add --target-cpa or --target-roas.".into()),
        ];
        hints.into_iter().flatten().try_for_each(|hint| out.say(hint))
    }
}
