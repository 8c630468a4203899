//! The simulated readers of the demo's front page.

use crate::base::SERVER_ITSELF;
use crate::engine::Engine;
use crate::engine::serve::{self, ChoiceRequest, RewardRequest, RewardTarget};
use crate::experiment::Visit;

const READERS: [&str; 2] = ["paddler", "walker"];
/// Each story, with its click rate in the first slot for each kind of reader.
pub const STORIES: [(&str, [f64; 2]); 10] = [
    ("five-islands-in-five-days", [0.10, 0.05]),
    ("how-to-roll-a-kayak", [0.16, 0.02]),
    ("reading-the-tide", [0.12, 0.03]),
    ("boots-that-last", [0.03, 0.14]),
    ("a-ridge-walk-by-train", [0.04, 0.16]),
    ("what-to-cook-in-the-rain", [0.08, 0.08]),
    ("the-lightest-tents", [0.05, 0.10]),
    ("mending-a-jacket", [0.04, 0.05]),
    ("our-opening-hours", [0.01, 0.01]),
    ("otters-are-back", [0.13, 0.12]),
];
/// How often each slot is looked at.
const SEEN: [f64; 5] = [1.0, 0.6, 0.4, 0.3, 0.2];

/// Ranks the page for one reader, and returns their clicks.
pub async fn read(engine: &Engine) -> Vec<RewardRequest> {
    let reader = rand::random_range(..READERS.len());
    let request = ChoiceRequest {
        experiment_id: "stories".into(),
        visit: Visit {
            candidates: STORIES.iter().map(|story| story.0.into()).collect(),
            ..Visit::default()
        },
        attributes: vec![(b"reader"[..].into(), READERS[reader].as_bytes().into())],
        ..ChoiceRequest::default()
    };

    let page = serve::rank(engine, &SERVER_ITSELF, request, SEEN.len(), SEEN.len())
        .await
        .unwrap_or_default();
    let clicked = page.into_iter().zip(SEEN).filter(|(choice, seen)| {
        let story = STORIES.iter().find(|story| story.0 == choice.variant().id.as_str());
        story.is_some_and(|story| rand::random_bool(seen * story.1[reader]))
    });
    clicked
        .map(|(choice, _)| RewardRequest::to(RewardTarget::Decision(choice.decision_id)))
        .collect()
}
