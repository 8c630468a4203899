//! The commands that act for one visitor.

use anyhow::Result;

use super::output::{Output, assignment, table, to_json, word};
use super::remote::Remote;
use crate::base::{Role, Timestamp};
use crate::figures::{amount, chance};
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
    /// One of the visitor's attributes. Repeat it for several
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = assignment)]
    attributes: Vec<(String, String)>,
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
            attributes: self.attributes.into_iter().map(Into::into).collect(),
            force_variant_id: self.force.unwrap_or_default(),
            ..Default::default()
        };
        let choice = self.remote.decisions().await?.choose(request).await?.into_inner();
        let payload = to_json(&choice)?
            .get("payload")
            .map(|payload| vec!["Payload".into(), payload.to_string()]);
        let propensity = choice.propensity.map(|share| vec!["Propensity".into(), chance(share)]);
        let rows = [
            vec!["Reason".into(), word(choice.reason().as_str_name())],
            vec!["Decision".into(), choice.decision_id.clone()],
        ];
        out.show_message(
            &choice,
            table(
                &["Variant", &choice.variant_id],
                2,
                payload.into_iter().chain(propensity).chain(rows),
            ),
        )
    }
}

#[derive(clap::Args)]
pub struct Rank {
    /// How many slots to fill, up to 50
    #[arg(long, value_name = "N", default_value_t = 5)]
    count: u32,
    #[command(flatten)]
    choose: Choose,
}

impl Rank {
    pub async fn run(self, out: Output) -> Result<()> {
        let Choose { id, unit, segment, candidates, attributes, force, remote } = self.choose;
        let request = proto::RankRequest {
            experiment_id: id,
            unit_id: unit.unwrap_or_default(),
            segment,
            candidates,
            force_variant_id: force.unwrap_or_default(),
            attributes: attributes.into_iter().map(Into::into).collect(),
            count: self.count,
            ..Default::default()
        };
        let response = remote.decisions().await?.rank(request).await?.into_inner();
        let row = |(item, slot): (&proto::ChooseResponse, u32)| {
            vec![
                slot.to_string(),
                item.variant_id.clone(),
                word(item.reason().as_str_name()),
                item.decision_id.clone(),
            ]
        };
        out.show_message(
            &response,
            table(
                &["Slot", "Variant", "Reason", "Decision"],
                4,
                response.items.iter().zip(1..).map(row),
            ),
        )
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("whose").required(true).args(["unit", "decision"]))]
struct Target {
    /// The experiment [default: the decision's, or all of the unit's that name --event]
    id: Option<String>,
    /// The visitor who converted
    #[arg(long, value_name = "ID")]
    unit: Option<String>,
    /// The decision id of the choice that converted
    #[arg(long, value_name = "ID")]
    decision: Option<String>,
    /// What the visitor did
    #[arg(long, value_name = "NAME")]
    event: Option<String>,
}

impl Target {
    fn parts(self) -> [String; 4] {
        [self.id, self.unit, self.decision, self.event].map(Option::unwrap_or_default)
    }
}

fn describe(credits: &[proto::Credit]) -> String {
    if credits.is_empty() {
        return "Nothing was credited: the unit is in no experiment that names that event.".into();
    }
    let columns = if credits.iter().all(|credit| credit.metric_id.is_empty()) { 3 } else { 4 };
    let row = |c: &proto::Credit| {
        let metric = if c.metric_id.is_empty() { "(goal)" } else { &c.metric_id };
        [
            c.experiment_id.clone(),
            c.variant_id.clone(),
            word(c.outcome().as_str_name()),
            metric.into(),
        ][..columns]
            .to_vec()
    };
    table(
        &["Experiment", "Variant", "Outcome", "Metric"][..columns],
        columns,
        credits.iter().map(row),
    )
}

#[derive(clap::Args)]
pub struct Reward {
    #[command(flatten)]
    target: Target,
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
        let [experiment_id, unit_id, decision_id, event] = self.target.parts();
        let request = proto::RewardRequest {
            require_known_event: !event.is_empty(),
            experiment_id,
            unit_id,
            decision_id,
            event,
            value: self.value,
            reward_id: self.reward_id.unwrap_or_default(),
            event_time: self.event_time.map(Into::into),
            ..Default::default()
        };
        let response = self.remote.decisions().await?.reward(request).await?.into_inner();
        out.show_message(&response, describe(&response.credits))
    }
}

#[derive(clap::Args)]
pub struct Refund {
    #[command(flatten)]
    target: Target,
    /// The order's id
    #[arg(long, value_name = "ID")]
    reward_id: String,
    /// This refund's id, which counts once
    #[arg(long, value_name = "ID")]
    refund_id: Option<String>,
    /// How much to take off [default: all that is left]
    #[arg(long, value_name = "X", requires = "refund_id", allow_negative_numbers = true)]
    value: Option<f64>,
    #[command(flatten)]
    remote: Remote,
}

impl Refund {
    pub async fn run(self, out: Output) -> Result<()> {
        let ([experiment_id, unit_id, decision_id, event], refund_id) =
            (self.target.parts(), self.refund_id.unwrap_or_default());
        let request = proto::RefundRequest {
            experiment_id,
            unit_id,
            decision_id,
            event,
            reward_id: self.reward_id,
            refund_id,
            value: self.value,
        };
        let response = self.remote.decisions().await?.refund(request).await?.into_inner();
        out.show_message(&response, describe(&response.credits))
    }
}

#[derive(clap::Args)]
pub struct Lookup {
    /// Any of the visitor's ids
    unit: String,
    #[command(flatten)]
    remote: Remote,
}

impl Lookup {
    pub async fn run(self, out: Output) -> Result<()> {
        let request = proto::GetAssignmentsRequest { unit_id: self.unit.clone() };
        let response = self
            .remote
            .experiments(Role::Viewer)
            .await?
            .get_assignments(request)
            .await?
            .into_inner();
        let row = |found: &proto::Assignment| {
            let reward = |reward: &proto::AssignmentReward| {
                let value =
                    reward.value.map(|value| format!(" {}", amount(value))).unwrap_or_default();
                format!(
                    "{}{value}",
                    if reward.metric_id.is_empty() { "converted" } else { &reward.metric_id }
                )
            };
            let refunds = found
                .orders
                .iter()
                .filter(|order| order.refunded || order.refunded_value > 0.0)
                .count();
            let notes = [
                (found.for_holdout, "counts for the holdout".to_owned()),
                (found.replaced, "replaced since".into()),
                (refunds > 0, format!("refunds on {refunds} of {} orders", found.orders.len())),
                (!found.segment.is_empty(), format!("in {}", found.segment.join(","))),
            ];
            vec![
                found.experiment_id.clone(),
                found.variant_id.clone(),
                found.exposure_time.map_or("not yet".into(), |time| {
                    prost_types::Timestamp { nanos: 0, ..time }.to_string()
                }),
                found.rewards.iter().map(reward).collect::<Vec<_>>().join(", "),
                notes
                    .into_iter()
                    .filter_map(|(is_so, note)| is_so.then_some(note))
                    .collect::<Vec<_>>()
                    .join("; "),
            ]
        };
        out.show_message(
            &response,
            match response.assignments.is_empty() {
                true => format!(
                    "{:?} is not known: no experiment has an assignment for that id.",
                    self.unit
                ),
                false => table(
                    &["Experiment", "Variant", "Exposed", "Rewards", "Notes"],
                    5,
                    response.assignments.iter().map(row),
                ),
            },
        )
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
