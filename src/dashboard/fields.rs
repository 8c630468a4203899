//! Every setting as a field of a form, and errors in the words of that form.

use crate::base::Error;

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Lines,
    Number,
    Flag,
    /// Words with commas between them.
    List,
    /// Values, each with its label.
    Choice(&'static [(&'static str, &'static str)]),
}

use Kind::{Choice, Flag, Lines, List, Number, Text};

/// Its path in a file, its kind, its label and its hint.
pub type Field = (&'static str, Kind, &'static str, &'static str);

pub const BASICS: &[Field] = &[
    ("description", Lines, "Description", ""),
    (
        "mode",
        Choice(&[
            ("bandit", "Bandit: traffic moves to the best"),
            ("ab_test", "A/B test: a fixed split that concludes"),
        ]),
        "Kind",
        "",
    ),
    ("goal.event", Text, "Goal event", "Optional, such as checkout."),
    (
        "goal.max_value",
        Number,
        "Largest order value",
        "Optional. With it, the goal is revenue for each visitor.",
    ),
    ("goal.minimize", Flag, "Lower is better", ""),
    (
        "conversion_window",
        Text,
        "Conversion window",
        "How long a visitor has to convert, such as 90m or 3d.",
    ),
    (
        "browser_access",
        Choice(&[
            ("none", "Nothing: only my server calls"),
            ("choose", "Ask for a variant"),
            ("choose_and_reward", "Ask for a variant, and report conversions"),
        ]),
        "What browsers may do",
        "",
    ),
];

pub const SECTIONS: &[(&str, &[Field])] = &[
    (
        "When to decide",
        &[
            ("start_time", Text, "Start time", "Such as 2030-03-01T09:00:00Z. Empty is at once."),
            ("end_time", Text, "End time", "Empty is never."),
            (
                "min_duration",
                Text,
                "Shortest duration",
                "No verdict comes before this much time is judged.",
            ),
            (
                "threshold_of_caring",
                Number,
                "Threshold of caring",
                "The loss that nobody minds, such as 0.5%.",
            ),
            (
                "min_win_probability",
                Number,
                "Chance that a challenger needs",
                "To beat the control, such as 95%.",
            ),
            ("manual_conclusion", Flag, "Conclude only by hand", ""),
        ],
    ),
    (
        "Who takes part",
        &[
            (
                "traffic_share",
                Number,
                "Share of traffic",
                "The rest get the control, and are not counted.",
            ),
            ("control", Text, "Control", "A variant's id. Empty is the first."),
            (
                "holdout.share",
                Number,
                "Holdout share",
                "These visitors keep the control, also after the conclusion.",
            ),
            (
                "holdout.name",
                Text,
                "Holdout name",
                "Experiments with the same name hold out the same visitors.",
            ),
            (
                "layer.name",
                Text,
                "Layer name",
                "A visitor is in at most one experiment of a layer.",
            ),
            ("layer.start", Number, "Start of its slice", "From 0 to 1."),
            ("layer.end", Number, "End of its slice", ""),
            (
                "assignment_ttl",
                Text,
                "How long a visitor keeps a variant",
                "Empty is 30 days in a bandit, and for ever in an A/B test.",
            ),
            ("sticky_per_segment", Flag, "A variant of its own in each segment", ""),
        ],
    ),
    (
        "How it learns",
        &[
            (
                "attributes",
                List,
                "Attributes",
                "Names with commas between them, such as device, country.",
            ),
            (
                "open_variants.idle_ttl",
                Text,
                "Idle time of open variants",
                "With this, candidates join by being offered, and leave after so long without.",
            ),
            ("min_share", Number, "Least share of each variant", "In a bandit."),
            ("exploration", Number, "Exploration", "Below 1, a bandit explores less."),
            ("half_life", Text, "Half-life of evidence", "Empty never fades."),
            ("event_retention", Text, "How long events are kept", "Empty keeps none."),
        ],
    ),
];

/// The lists of a file, each with the label and the fields of a row.
pub const VARIANTS: (&str, &str, &[Field]) = (
    "variants",
    "Variant",
    &[
        ("id", Text, "Id", ""),
        ("payload", Lines, "Payload", ""),
        ("weight", Number, "Weight", ""),
        ("prior.alpha", Number, "Prior conversions", ""),
        ("prior.beta", Number, "Prior misses", ""),
    ],
);
pub const METRICS: (&str, &str, &[Field]) = (
    "metrics",
    "Metric",
    &[
        ("id", Text, "Id", ""),
        ("event", Text, "Event", ""),
        ("max_value", Number, "Largest value", ""),
        ("guardrail.max_harm", Number, "Most harm allowed", ""),
        ("minimize", Flag, "Lower is better", ""),
    ],
);

pub fn settings() -> impl Iterator<Item = &'static Field> + Clone {
    BASICS.iter().chain(SECTIONS.iter().flat_map(|section| section.1))
}

/// For a path such as `goal.event` or `variants[1].weight`.
pub fn label_of(path: &str) -> String {
    let in_row = |(list, label, fields): (&str, &str, &[Field])| {
        let (index, rest) = path.strip_prefix(list)?.strip_prefix('[')?.split_once(']')?;
        let field = fields
            .iter()
            .find(|field| field.0.starts_with(rest.trim_start_matches('.')))
            .map_or(rest, |field| field.2);
        Some(format!("{label} {}, {}", index.parse::<usize>().ok()? + 1, field.to_lowercase()))
    };
    let known = settings().find(|field| field.0 == path).map(|field| field.2.into());
    known
        .or_else(|| in_row(VARIANTS))
        .or_else(|| in_row(METRICS))
        .unwrap_or_else(|| sentence(&path.replacen('.', " ", 1)))
}

fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

pub fn in_words(error: &Error) -> String {
    let text = match error {
        Error::Invalid { field, reason } => format!("{}: {reason}", label_of(field)),
        Error::Stale(_) => "Someone has changed this experiment since you opened the form. Open it again in another tab to see how".into(),
        other => sentence(&other.to_string()),
    };
    let named =
        settings().filter(|field| field.0.contains(['_', '.'])).map(|field| (field.0, field.2));
    let named = named.chain([
        ("max_value", "largest value"),
        ("open_variants", "open variants"),
        ("keep_evidence", "Keep the evidence"),
        ("--keep-evidence", "Keep the evidence"),
    ]);
    // Users' own text is in quotes, and stays as it is.
    let translate = |(part, index): (&str, u8)| match index % 2 {
        0 => named
            .clone()
            .fold(part.to_owned(), |part, (name, label)| part.replace(name, &format!("“{label}”"))),
        _ => part.into(),
    };
    text.split('"').zip([0, 1].into_iter().cycle()).map(translate).collect::<Vec<_>>().join("\"")
        + "."
}
