//! What webhooks say. Each is put in the outbox by the transaction that it tells of.

use serde_json::{Value, json};

use crate::base::{Id, Result, Timestamp};
use crate::experiment::{Experiment, LifecycleState, Revision};
use crate::report::{STOP_VARIANT, Verdict, VerdictState};
use crate::store::Transaction;
use crate::store::schema::{Notice, keys};

/// What can become news without any change to the definition.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    has_started: bool,
    is_uneven: bool,
    /// The verdict's state, and its choice if that is to stop.
    verdict: String,
}

impl Standing {
    pub fn of(experiment: &Experiment, verdict: Option<&Verdict>, now: Timestamp) -> Self {
        Self {
            has_started: experiment.settings.start_time.is_none_or(|start| start <= now),
            is_uneven: verdict.is_some_and(|verdict| verdict.uneven_split),
            verdict: match verdict.and_then(Verdict::winner) {
                Some(winner) => format!("stop on {winner}"),
                None => {
                    state_name(verdict.map_or(VerdictState::NotEnoughData, |verdict| verdict.state))
                        .into()
                }
            },
        }
    }

    fn encode(&self) -> String {
        format!("{} {} {}", self.has_started, self.is_uneven, self.verdict)
    }

    fn decode(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, ' ');
        let (has_started, is_uneven) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        Some(Self { has_started, is_uneven, verdict: parts.next()?.into() })
    }
}

fn state_name(state: VerdictState) -> &'static str {
    match state {
        VerdictState::NotEnoughData => "not_enough_data",
        VerdictState::Continue => "continue",
        VerdictState::Stop => "stop",
    }
}

/// A revision leaves out retired variants, so this takes the whole `experiment` too.
pub(super) fn tell_of_revision(
    transaction: &mut Transaction<'_>,
    revision: &Revision,
    experiment: &Experiment,
) -> Result<()> {
    let Revision { time, actor, action, .. } = revision;
    let (id, state, winner) =
        (&experiment.id, experiment.state(*time), experiment.winner().map(|winner| &winner.id));
    if action == STOP_VARIANT {
        return tell_of_breaches(transaction, revision, experiment);
    }
    let (kind, did) = match action.as_str() {
        "create" if state == LifecycleState::Running => ("started", "started"),
        "create" => ("created", "created"),
        "pause" => ("paused", "paused"),
        "resume" => ("resumed", "resumed"),
        "conclude" => ("concluded", "concluded"),
        "end" => ("ended", "ended"),
        "reopen" => ("reopened", "reopened"),
        "add_variant" => ("updated", "added a variant to"),
        "retire_variant" => ("updated", "retired a variant of"),
        "restore_variant" => ("updated", "restored a variant of"),
        _ => ("updated", "edited"),
    };
    if action == "create" {
        transaction.put(
            keys::announcement(experiment.uid),
            &Standing::of(experiment, None, *time).encode(),
        )?;
    }
    let served = winner.map(|winner| format!(" The winner is \"{winner}\".")).unwrap_or_default();
    let data = json!({ "revision": experiment.revision, "actor": actor, "action": action, "state": state.name(), "winner": winner });
    let text = format!("{actor} {did} \"{id}\".{served}");
    post(transaction, &format!("experiment.{kind}"), id, &described(text, experiment), data, *time)
}

fn tell_of_breaches(
    transaction: &mut Transaction<'_>,
    revision: &Revision,
    experiment: &Experiment,
) -> Result<()> {
    let (id, stopped) =
        (&experiment.id, experiment.variants.iter().filter(|variant| variant.stopped_by.is_some()));
    let latest = stopped.clone().map(|variant| variant.retired).max();
    for variant in stopped.filter(|variant| Some(variant.retired) == latest) {
        let (variant, metric) = (&variant.id, variant.stopped_by.as_ref().map_or("", Id::as_str));
        let text = format!(
            "A guardrail has stopped variant \"{variant}\" of \"{id}\", since it harms \"{metric}\"."
        );
        let data = json!({ "revision": experiment.revision, "actor": revision.actor, "action": revision.action, "variantId": variant, "metricId": metric });
        post(
            transaction,
            "guardrail.breached",
            id,
            &described(text, experiment),
            data,
            revision.time,
        )?;
    }
    Ok(())
}

pub(super) fn tell_of_deletion(
    transaction: &mut Transaction<'_>,
    id: &Id,
    actor: &str,
    now: Timestamp,
) -> Result<()> {
    post(
        transaction,
        "experiment.deleted",
        id,
        &format!("{actor} deleted \"{id}\"."),
        json!({ "actor": actor }),
        now,
    )
}

/// Tells of whatever differs from the last that any node has told. An experiment of which nothing
/// has been told is older than the webhooks, and how it stands is no news.
pub fn tell_of_standing(
    transaction: &mut Transaction<'_>,
    experiment: &Experiment,
    verdict: &Verdict,
    now: Timestamp,
) -> Result<()> {
    let (id, key, new) = (
        &experiment.id,
        keys::announcement(experiment.uid),
        Standing::of(experiment, Some(verdict), now),
    );
    let old = transaction.get(&key)?.as_deref().and_then(Standing::decode);
    if old.as_ref() != Some(&new) {
        transaction.put(key, &new.encode())?;
    }
    let Some(old) = old else { return Ok(()) };
    let data = json!({ "verdict": state_name(verdict.state), "leader": verdict.leader, "summary": verdict.summary });
    for (is_news, kind, text) in [
        (
            new.has_started && !old.has_started,
            "experiment.started",
            described(format!("\"{id}\" has started."), experiment),
        ),
        (
            new.is_uneven && !old.is_uneven,
            "split.uneven",
            format!("The traffic of \"{id}\" is not split as intended. Look for lost exposures."),
        ),
        (
            new.verdict != old.verdict,
            "verdict.changed",
            format!("\"{id}\" has a new verdict. {}", verdict.summary),
        ),
    ] {
        if is_news {
            post(transaction, kind, id, &text, data.clone(), now)?;
        }
    }
    Ok(())
}

fn described(text: String, experiment: &Experiment) -> String {
    let description = &experiment.settings.description;
    if description.is_empty() { text } else { format!("{text}\n{description:.300}") }
}

fn post(
    transaction: &mut Transaction<'_>,
    kind: &str,
    id: &Id,
    text: &str,
    mut data: Value,
    time: Timestamp,
) -> Result<()> {
    data["experimentId"] = json!(id);
    // Slack reads these three as links and mentions, and would read more as formatting.
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let body =
        json!({ "type": kind, "timestamp": time, "text": text, "mrkdwn": false, "data": data })
            .to_string();
    let number = transaction.get(&keys::notice_count())?.unwrap_or(0);
    transaction.put(keys::notice_count(), &(number + 1))?;
    transaction.put(keys::notice(number), &Notice { id: rand::random(), time, body })
}
