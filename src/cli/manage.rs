//! The commands that create, list and change experiments.

use anyhow::Result;

use super::output::{Output, table, word};
use super::remote::Remote;
use super::report::prior;
use crate::base::{Role, Span};
use crate::experiment::VariantDraft;
use crate::proto;
use crate::stats::Beta;

fn live_variants(experiment: &proto::Experiment) -> String {
    let live: Vec<&str> =
        experiment.variants.iter().filter(|v| !v.retired).map(|v| v.id.as_str()).collect();
    if live.len() <= 6 {
        live.join(", ")
    } else {
        format!("{} and {} more", live[..5].join(", "), live.len() - 5)
    }
}

fn show(experiment: &proto::Experiment, out: Output) -> Result<()> {
    let (id, state) = (&experiment.id, word(experiment.state().as_str_name()));
    out.show_message(
        experiment,
        match experiment.winner.as_str() {
            "" => format!("{id} is {state}, with variants {}.", live_variants(experiment)),
            winner if experiment.holdout.is_some() => {
                format!("{id} has concluded, and everyone but the holdout gets {winner}.")
            }
            winner => format!("{id} has concluded, and everyone gets {winner}."),
        },
    )
}

#[derive(clap::Args)]
#[command(after_help = "`banditd apply` takes every setting, from a file.")]
pub struct Create {
    /// Its id: letters, digits, '-', '_' and '.'
    id: String,
    /// ID, or ID=PAYLOAD with JSON or text to return with each choice. The first is the control
    #[arg(required = true, value_name = "VARIANT")]
    variants: Vec<VariantDraft>,
    /// What it is about
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// Splits traffic evenly until it concludes, where a bandit would shift it
    #[arg(long)]
    ab_test: bool,
    /// The event that counts as a conversion
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// Fewer conversions are better
    #[arg(long)]
    minimize: bool,
    /// Aims at value for each visitor, and counts no visitor for more than this
    #[arg(long, value_name = "X")]
    max_value: Option<f64>,
    /// How long after an exposure a conversion counts [default: 72h]
    #[arg(long, value_name = "SPAN")]
    window: Option<Span>,
    /// The age at which evidence has half its weight [default: it never fades]
    #[arg(long, value_name = "SPAN")]
    half_life: Option<Span>,
    /// Below 1, explores less than Thompson sampling [default: 1]
    #[arg(long, value_name = "X")]
    exploration: Option<f64>,
    /// Lets the public browser key choose and reward
    #[arg(long)]
    browser: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Create {
    pub async fn run(self, out: Output) -> Result<()> {
        let kind = self.max_value.map_or(proto::GoalKind::Conversion, |_| proto::GoalKind::Value);
        let (event, minimize, max_value) =
            (self.event.unwrap_or_default(), self.minimize, self.max_value);
        let access = if self.browser {
            proto::BrowserAccess::ChooseAndReward
        } else {
            proto::BrowserAccess::None
        };
        let experiment = proto::Experiment {
            id: self.id,
            description: self.description.unwrap_or_default(),
            variants: self.variants.into_iter().map(Into::into).collect(),
            mode: if self.ab_test { proto::Mode::AbTest } else { proto::Mode::Bandit }.into(),
            goal: Some(proto::Goal { event, kind: kind.into(), minimize, max_value }),
            conversion_window: self.window.map(Into::into),
            half_life: self.half_life.map(Into::into),
            exploration: self.exploration,
            browser_access: access.into(),
            ..Default::default()
        };
        let request =
            proto::CreateExperimentRequest { experiment: Some(experiment), validate_only: false };
        show(
            self.remote.experiments(Role::Admin).await?.create_experiment(request).await?.get_ref(),
            out,
        )
    }
}

pub async fn list(remote: Remote, out: Output) -> Result<()> {
    let (mut client, mut all) =
        (remote.experiments(Role::Viewer).await?, proto::ListExperimentsResponse::default());
    loop {
        let request =
            proto::ListExperimentsRequest { page_size: 1_000, page_token: all.next_page_token };
        let page = client.list_experiments(request).await?.into_inner();
        all.experiments.extend(page.experiments);
        (all.next_page_token, all.total_size) = (page.next_page_token, page.total_size);
        if all.next_page_token.is_empty() {
            break;
        }
    }
    let row = |experiment: &proto::Experiment| {
        let mode = if experiment.mode() == proto::Mode::AbTest { "A/B test" } else { "bandit" };
        let state = word(experiment.state().as_str_name());
        vec![
            experiment.id.clone(),
            mode.into(),
            state,
            live_variants(experiment),
            experiment.winner.clone(),
        ]
    };
    out.show_message(
        &all,
        match all.experiments.is_empty() {
            true => "There are no experiments. Try: banditd create headline a b".into(),
            false => table(
                &["Experiment", "Mode", "State", "Variants", "Winner"],
                5,
                all.experiments.iter().map(row),
            ),
        },
    )
}

#[derive(clap::Args)]
pub struct Named {
    /// The experiment
    id: String,
    #[command(flatten)]
    remote: Remote,
}

impl Named {
    async fn open(self) -> Result<(super::remote::Experiments, String, String)> {
        Ok((self.remote.experiments(Role::Admin).await?, self.id, String::new()))
    }

    pub async fn pause(self, out: Output) -> Result<()> {
        let (mut client, experiment_id, etag) = self.open().await?;
        show(
            client
                .pause_experiment(proto::PauseExperimentRequest { experiment_id, etag })
                .await?
                .get_ref(),
            out,
        )
    }

    pub async fn resume(self, out: Output) -> Result<()> {
        let (mut client, experiment_id, etag) = self.open().await?;
        show(
            client
                .resume_experiment(proto::ResumeExperimentRequest { experiment_id, etag })
                .await?
                .get_ref(),
            out,
        )
    }

    pub async fn reopen(self, out: Output) -> Result<()> {
        let (mut client, experiment_id, etag) = self.open().await?;
        show(
            client
                .reopen_experiment(proto::ReopenExperimentRequest { experiment_id, etag })
                .await?
                .get_ref(),
            out,
        )
    }

    pub async fn delete(self, out: Output) -> Result<()> {
        let (mut client, id, etag) = self.open().await?;
        client
            .delete_experiment(proto::DeleteExperimentRequest { experiment_id: id.clone(), etag })
            .await?;
        out.show(&serde_json::json!({}), format_args!("{id} is deleted."))
    }
}

#[derive(clap::Args)]
pub struct Conclude {
    #[command(flatten)]
    named: Named,
    /// The winner [default: the leader, if the verdict says stop]
    #[arg(help_heading = None)]
    variant: Option<String>,
}

impl Conclude {
    pub async fn run(self, out: Output) -> Result<()> {
        let (mut client, experiment_id, etag) = self.named.open().await?;
        let request = proto::ConcludeExperimentRequest {
            experiment_id,
            variant_id: self.variant.unwrap_or_default(),
            etag,
        };
        show(client.conclude_experiment(request).await?.get_ref(), out)
    }
}

#[derive(clap::Args)]
pub struct AddVariant {
    #[command(flatten)]
    named: Named,
    /// ID, or ID=PAYLOAD
    #[arg(help_heading = None)]
    variant: VariantDraft,
    /// A Beta prior for its rate [default: what its siblings' rates suggest]
    #[arg(long, value_name = "A,B", value_parser = prior, help_heading = None)]
    prior: Option<Beta>,
}

impl AddVariant {
    pub async fn run(self, out: Output) -> Result<()> {
        let (mut client, experiment_id, etag) = self.named.open().await?;
        let request = proto::AddVariantRequest {
            experiment_id,
            variant: Some(VariantDraft { prior: self.prior, ..self.variant }.into()),
            etag,
        };
        show(client.add_variant(request).await?.get_ref(), out)
    }
}

#[derive(clap::Args)]
pub struct NamedVariant {
    #[command(flatten)]
    named: Named,
    /// The variant
    #[arg(help_heading = None)]
    variant: String,
}

impl NamedVariant {
    pub async fn restore(self, out: Output) -> Result<()> {
        let (mut client, experiment_id, etag) = self.named.open().await?;
        let request =
            proto::RestoreVariantRequest { experiment_id, variant_id: self.variant, etag };
        show(client.restore_variant(request).await?.get_ref(), out)
    }

    pub async fn retire(self, out: Output) -> Result<()> {
        let (mut client, experiment_id, etag) = self.named.open().await?;
        let request = proto::RetireVariantRequest { experiment_id, variant_id: self.variant, etag };
        show(client.retire_variant(request).await?.get_ref(), out)
    }
}
