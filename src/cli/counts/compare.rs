//! `compare`.

use crate::base::Id;
use anyhow::{Context, Result, ensure};
use indexmap::IndexMap;
use serde_json::json;

use super::columns::ColumnNames;
use super::file::{self, CountsFile};
use crate::cli::output::{Output, to_json};
use crate::cli::report::{describe, pair, prior, share};
use crate::counts::{ImportRow, Tally};
use crate::experiment::{Goal, GoalKind, Settings};
use crate::figures::{between, chance, percent};
use crate::proto;
use crate::report::compare_rows;
use crate::stats::{Beta, Cdf};

fn range(text: &str) -> Result<(f64, f64)> {
    let (low, high) = pair(text)?;
    ensure!(
        0.0 <= low && low < high && high <= 1.0,
        "expected two rates from 0 to 1, the lower first"
    );
    Ok((low, high))
}

fn tally(text: &str) -> Result<ImportRow> {
    let parse = || {
        let (id, counts) = text.split_once('=')?;
        let (conversions, exposures) = counts.split_once('/')?;
        Some(ImportRow::of(
            id,
            Tally::of(conversions.trim().parse().ok()?, exposures.trim().parse().ok()?),
        ))
    };
    parse().with_context(|| {
        format!("{text:?} is not NAME=CONVERSIONS/EXPOSURES in whole numbers, such as A=112/581")
    })
}

#[derive(clap::Args)]
pub struct Compare {
    /// Each variant's conversions and exposures, such as A=112/581. The first is the control. Or a file, as for
    /// `import`
    #[arg(required = true, value_name = "NAME=C/N | FILE")]
    variants: Vec<String>,
    /// The Beta prior of every rate; 1,1 is the textbook's [default: the server's, which expects small lifts]
    #[arg(long, value_name = "A,B", value_parser = prior)]
    prior: Option<Beta>,
    /// The loss that nobody minds, as a share of the leader's rate
    #[arg(long, value_name = "X", default_value = "0.005", value_parser = share)]
    threshold: f64,
    /// How likely a challenger must be to beat the control; with 0, expected loss alone decides
    #[arg(long, value_name = "X", default_value = "0.95", value_parser = share)]
    min_win_probability: f64,
    /// Adds the probability that each rate lies in this range
    #[arg(long, value_name = "LO,HI", value_parser = range)]
    between: Option<(f64, f64)>,
    #[command(flatten)]
    columns: ColumnNames,
}

impl Compare {
    /// The variants, the control first, with their rows and their goal.
    fn counts(&self, out: Output) -> Result<(Vec<String>, Vec<ImportRow>, Goal)> {
        let path = match &self.variants[..] {
            [only] if !only.contains('=') || std::path::Path::new(only).exists() => only,
            all => {
                let rows = all.iter().map(|text| tally(text)).collect::<Result<Vec<_>>>()?;
                return Ok((
                    rows.iter().map(|row| row.variant_id.clone()).collect(),
                    rows,
                    Goal::default(),
                ));
            }
        };
        let CountsFile { mut rows, max_value, summary } = self
            .columns
            .format
            .read(path.as_ref(), |text| file::read(text, &self.columns, None))?;
        out.note(summary)?;
        let mut ids = IndexMap::<String, String>::new();
        for row in &mut rows {
            if !ids.contains_key(&row.variant_id) {
                let own = row.variant_id.replace(' ', "_");
                let is_usable = Id::check("", &own).is_ok() && ids.values().all(|id| *id != own);
                let id = if is_usable { own } else { format!("variant.{}", ids.len() + 1) };
                if !is_usable {
                    out.note(format!("{:?} is called {id} below.", row.variant_id))?;
                }
                ids.insert(row.variant_id.clone(), id);
            }
            row.variant_id = ids[&row.variant_id].clone();
        }
        let mut ids: Vec<String> = ids.into_values().collect();
        ids.sort_by_key(|id| {
            !["control", "original", "baseline"].iter().any(|name| id.eq_ignore_ascii_case(name))
        });
        Ok((
            ids,
            rows,
            Goal {
                kind: max_value.map_or(GoalKind::Conversion, |_| GoalKind::Value),
                max_value,
                ..Goal::default()
            },
        ))
    }

    pub fn run(self, out: Output) -> Result<()> {
        let (ids, rows, goal) = self.counts(out)?;
        let settings = Settings {
            goal,
            threshold_of_caring: self.threshold,
            min_win_probability: self.min_win_probability,
            ..Settings::default()
        };
        let comparison = compare_rows(&ids, &rows, self.prior, settings)?;
        let inside = |posterior| {
            self.between
                .map(|(low, high)| Cdf::of(posterior).below(high) - Cdf::of(posterior).below(low))
        };
        let inside: Vec<f64> =
            comparison.variants.iter().filter_map(|variant| inside(variant.marginal)).collect();
        let report = proto::Report {
            variants: comparison.variants.into_iter().map(Into::into).collect(),
            verdict: Some(comparison.verdict.into()),
            ..Default::default()
        };
        let mut whole = to_json(&report)?;
        for (i, probability) in inside.iter().enumerate() {
            whole["variants"][i]["betweenProbability"] = json!(probability);
        }
        let range = self
            .between
            .map(|(low, high)| format!("In {}", between(percent, low, high)))
            .unwrap_or_default();
        let text = describe(&report, (&range, &inside.into_iter().map(chance).collect::<Vec<_>>()));
        out.show(&json!({ "variants": whole["variants"], "verdict": whole["verdict"] }), text)
    }
}
