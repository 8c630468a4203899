//! The commands that act for one visitor.

use anyhow::Result;

use super::output::{Output, table, to_json, word};
use super::remote::Remote;
use crate::base::{Role, Timestamp};
use crate::proto;

#[derive(clap::Args)]
pub struct Choose {
    /// The experiment
    id: String,
    /// The visitor, who then keeps the variant and counts once
    #[arg(long, value_name = "ID")]
    unit: Option<String>,
    /// The segment's path, such as de,mobile
    #[arg(long, value_name = "PART,PART", value_delimiter = ',')]
    segment: Vec<String>,
    /// The only variants that can be shown
    #[arg(long, value_name = "ID,ID", value_delimiter = ',')]
    candidates: Vec<String>,
    /// Serves this variant, uncounted
    #[arg(long, value_name = "VARIANT")]
    force: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

impl Choose {
    pub async fn run(self, out: Output) -> Result<()> {
        let request = proto::ChooseRequest {
            experiment_id: self.id,
            unit_id: self.unit.unwrap_or_default(),
            segment: self.segment,
            candidates: self.candidates,
            force_variant_id: self.force.unwrap_or_default(),
            ..Default::default()
        };
        let choice = self.remote.decisions().await?.choose(request).await?.into_inner();
        let payload = to_json(&choice)?
            .get("payload")
            .map(|payload| vec!["Payload".into(), payload.to_string()]);
        let rows = [
            vec!["Reason".into(), word(choice.reason().as_str_name())],
            vec!["Decision".into(), choice.decision_id.clone()],
        ];
        out.show_message(
            &choice,
            table(&["Variant", &choice.variant_id], 2, payload.into_iter().chain(rows)),
        )
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("whose").required(true).args(["unit", "decision"]))]
pub struct Reward {
    /// The experiment [default: the decision's, or all of the unit's whose goal names --event]
    id: Option<String>,
    /// The visitor who converted
    #[arg(long, value_name = "ID")]
    unit: Option<String>,
    /// The decision id of the choice that converted
    #[arg(long, value_name = "ID")]
    decision: Option<String>,
    /// What happened
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
    /// The order's value
    #[arg(long, value_name = "X", requires = "reward_id", allow_negative_numbers = true)]
    value: Option<f64>,
    /// The order's id, which counts once
    #[arg(long, value_name = "ID")]
    reward_id: Option<String>,
    /// When it happened, such as 2027-03-01T09:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    event_time: Option<Timestamp>,
    #[command(flatten)]
    remote: Remote,
}

impl Reward {
    pub async fn run(self, out: Output) -> Result<()> {
        let request = proto::RewardRequest {
            experiment_id: self.id.unwrap_or_default(),
            unit_id: self.unit.unwrap_or_default(),
            decision_id: self.decision.unwrap_or_default(),
            event: self.event.unwrap_or_default(),
            value: self.value,
            reward_id: self.reward_id.unwrap_or_default(),
            event_time: self.event_time.map(Into::into),
            ..Default::default()
        };
        let response = self.remote.decisions().await?.reward(request).await?.into_inner();
        let row = |c: &proto::Credit| {
            vec![c.experiment_id.clone(), c.variant_id.clone(), word(c.outcome().as_str_name())]
        };
        out.show_message(&response, match response.credits.is_empty() {
            true => "Nothing was credited: the unit is in no experiment whose goal names that event.".into(),
            false => table(&["Experiment", "Variant", "Outcome"], 3, response.credits.iter().map(row)),
        })
    }
}

#[derive(clap::Args)]
pub struct Forget {
    /// The visitor's id
    unit: String,
    #[command(flatten)]
    remote: Remote,
}

impl Forget {
    pub async fn run(self, out: Output) -> Result<()> {
        let request = proto::ForgetUnitRequest { unit_id: self.unit };
        let response =
            self.remote.experiments(Role::Admin).await?.forget_unit(request).await?.into_inner();
        out.show_message(
            &response,
            format_args!("Assignments erased: {}.", response.assignment_count),
        )
    }
}
