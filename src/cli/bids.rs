//! `bids`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::output::{Output, in_file, progress, read_file, read_sheet, table, write_file};
use super::report::{prior, share};
use crate::bids::{
    Account, Budget, Columns, Currency, Options, Platform, Pooling, Rule, Rules, Target,
};
use crate::figures::{amount, counted};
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
    /// A keyword report from Google Ads, Microsoft Advertising or Amazon Ads, or any table of counts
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
    /// No bid is below this
    #[arg(long, value_name = "X")]
    min_bid: Option<f64>,
    /// No bid is above this
    #[arg(long, value_name = "X")]
    max_bid: Option<f64>,
    /// The largest change from a current bid: 0.3 or 30%, or inf for any [default: 50%]
    #[arg(long, value_name = "X", value_parser = share)]
    max_change: Option<f64>,
    /// Targets and limits for some campaigns or keywords
    #[arg(long, value_name = "FILE.toml")]
    rules: Option<PathBuf>,
    /// Lowers bids where a click is worth least, until a day should cost no more than this
    #[arg(long, value_name = "X", requires = "days")]
    daily_budget: Option<f64>,
    /// How many days the report covers
    #[arg(long, value_name = "N", requires = "daily_budget")]
    days: Option<f64>,
    /// Whose import the upload is for [default: the report's platform]
    #[arg(long)]
    format: Option<Platform>,
    /// The currency, such as JPY, whose units bids are rounded to [default: the report's, or cents]
    #[arg(long, value_name = "CODE", value_parser = currency)]
    currency: Option<Currency>,
    /// The sheet to read, if a workbook has several
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Writes an upload to a .csv or .xlsx file, or a page with every row to a .html file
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

fn currency(text: &str) -> Result<Currency> {
    ensure!(
        text.len() == 3 && text.bytes().all(|byte| byte.is_ascii_alphabetic()),
        "expected three letters, such as JPY"
    );
    Ok(Currency(text.to_uppercase()))
}

impl Bids {
    fn rules(&self) -> Result<Rules> {
        let rules = self
            .rules
            .as_ref()
            .map(|path| read_file(path, Rules::parse))
            .transpose()?
            .unwrap_or_default();
        let defaults = Rule {
            min_bid: self.min_bid,
            max_bid: self.max_bid,
            max_change: self.max_change,
            ..Rule::default()
        };
        Ok(Rules {
            defaults,
            budget: self.daily_budget.zip(self.days).map(|(daily, days)| Budget { daily, days }),
            ..rules
        })
    }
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
        let (options, rules) = (self.options()?, self.rules()?);
        rules.validate()?;
        let kind = self
            .out
            .as_ref()
            .map(|path| path.extension().unwrap_or_default().to_string_lossy().to_lowercase());
        ensure!(
            matches!(kind.as_deref(), None | Some("csv" | "xlsx" | "html" | "htm")),
            "--out must end in .csv, .xlsx or .html"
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
            Columns {
                needs_value: self.target_roas.is_some() || rules.needs_value(),
                needs_cost: rules.budget.is_some(),
                ..self.columns
            },
            progress("Fitting", None),
        );
        let mut account =
            read_sheet(&self.file, self.sheet.as_deref(), |text| Account::read(text, &columns))?;
        (account.platform, account.currency) =
            (self.format.unwrap_or(account.platform), self.currency.unwrap_or(account.currency));
        let fit = account.price(&options, &rules).map_err(|error| in_file(&self.file, error))?;
        drop(bar);
        match &self.out {
            Some(path) if kind.as_deref() == Some("csv") => {
                write_file(path, |to| fit.write_csv(&account, to))?
            }
            Some(path) if kind.as_deref() == Some("xlsx") => {
                write_file(path, |to| fit.write_xlsx(&account, to))?
            }
            Some(path) => write_file(path, |to| to.write_all(fit.html(&account).as_bytes()))?,
            None => {}
        }
        if out.json {
            let mut to = BufWriter::new(std::io::stdout().lock());
            fit.write_json(&account, &mut to).and_then(|()| to.flush())?;
        } else {
            let (header, rows) = fit.table(&account, ROWS_SHOWN);
            out.say(table(&header, 1, rows) + "\n")?;
        }
        let (all, (clicks, conversions)) = (account.keywords.len(), account.totals());
        let totals = format!(
            "{} They make {}, with {} clicks and {} conversions.",
            account.reading,
            counted(all as u64, "estimate"),
            amount(clicks),
            amount(conversions)
        );
        let hints = [
            self.out.as_ref().map(|path| format!("Wrote {}.", path.display())),
            (all > ROWS_SHOWN && self.out.is_none() && !out.json)
                .then(|| "--out FILE.html shows all rows, and --out FILE.csv uploads them.".into()),
            fit.keywords
                .iter()
                .all(|estimate| estimate.estimated_bid.is_none())
                .then(|| "For bids, add --target-cpa or --target-roas.".into()),
        ];
        [totals]
            .into_iter()
            .chain(fit.notes)
            .chain(hints.into_iter().flatten())
            .try_for_each(|note| out.note(note))
    }
}
