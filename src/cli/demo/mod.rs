//! `demo`: a throwaway server with a shop, and a crowd that visits it.

mod readers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::response::Html;
use axum::routing::get;
use clap::{CommandFactory, FromArgMatches};
use rand::seq::IndexedRandom;

use super::output::Output;
use super::serve::{run_until_signalled, url_of};
use crate::api::keys::{self};
use crate::base::{Role, SERVER_ITSELF, Segment};
use crate::engine::serve::{self, ChoiceRequest, RewardRequest, RewardTarget};
use crate::engine::{Engine, admin};
use crate::experiment::{Draft, Visit};
use crate::server::{Config, Server};

const EXPERIMENTS: [&str; 4] = [
    include_str!("stories.toml"),
    include_str!("headline.toml"),
    include_str!("button.toml"),
    include_str!("photo.toml"),
];
const PAGES: [[&str; 2]; 6] = [
    ["kayaks", "sea"],
    ["kayaks", "river"],
    ["kayaks", "folding"],
    ["clothing", "jackets"],
    ["clothing", "hats"],
    ["clothing", "boots"],
];
const TICK: Duration = Duration::from_millis(100);
const VISITORS_PER_TICK: usize = 12;

#[derive(clap::Args)]
pub struct Demo {
    /// The address to serve on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7401")]
    listen: SocketAddr,
}

impl Demo {
    pub fn run(self, out: Output) -> Result<()> {
        // No setting comes from the environment, which may point at real data.
        let defaults = Config::command().mut_args(|arg| arg.env(None)).get_matches_from(["demo"]);
        let (directory, key) = (tempfile::tempdir()?, keys::generate(Role::Browser));
        let stories = readers::STORIES.map(|story| story.0).join(" ");
        let page =
            |html: &str| get(Html(html.replace("STORIES", &stories).replace("BROWSER_KEY", &key)));
        let script = |text: &'static str| get(([("content-type", "text/javascript")], text));
        let pages = axum::Router::new()
            .route("/shop", page(include_str!("shop.html")))
            .route("/shop.js", script(include_str!("shop.js")))
            .route("/news", page(include_str!("news.html")))
            .route("/news.js", script(include_str!("news.js")));
        let mut config = Config {
            listen: self.listen,
            keys: vec![(Role::Browser, key)],
            ..Config::from_arg_matches(&defaults)?
        };
        config.data.data_dir = Some(directory.path().into());

        let server = Server::start_with(&config, pages)?;
        let engine = server.engine().context("the store did not open")?;
        for text in EXPERIMENTS {
            server.runtime().block_on(admin::create(
                engine,
                &SERVER_ITSELF,
                Draft::from_toml(text)?,
                false,
            ))?;
        }
        server.runtime().spawn(crowd(engine.clone()));
        let url = url_of("http", server.address());
        let (shop, dashboard, key) = (
            format!("{url}/shop"),
            format!("{url}{}", server.sign_in_path()),
            server.key(Role::Admin),
        );
        let links = serde_json::json!({ "shopUrl": shop, "newsUrl": format!("{url}/news"), "dashboardUrl": dashboard, "adminKey": key });
        let greeting = format!(
            "A shop with simulated visitors is running. Ctrl-C ends it, and nothing is kept.\n  \
             Dashboard  {dashboard}\n  \
             Shop       {shop}\n  \
             Front page {url}/news\n  \
             Try        banditd report headline --server {url} --key {key}"
        );
        run_until_signalled(server, || if out.json { out.say(links) } else { out.say(greeting) })
    }
}

/// What the experiments are there to find out.
fn true_rate(variant: &str, category: &str) -> f64 {
    match (variant, category) {
        ("weekend" | "one-click", _) | ("outdoors", "kayaks") | ("studio", "clothing") => 0.06,
        ("shipping" | "reserve", _) => 0.048,
        _ => 0.04,
    }
}

/// The button that sells most also fails most, so its guardrail stops it.
fn error_rate(variant: &str) -> f64 {
    match variant {
        "one-click" => 0.1,
        "buy" | "reserve" => 0.012,
        _ => 0.0,
    }
}

async fn crowd(engine: Arc<Engine>) {
    let mut ticks = tokio::time::interval(TICK);
    loop {
        ticks.tick().await;
        let page = PAGES.choose(&mut rand::rng()).unwrap_or(&PAGES[0]);
        let request = |id: &str| {
            let segment =
                Segment::parse(if id == "photo" { &page[..] } else { &[] }).unwrap_or_default();
            ChoiceRequest {
                experiment_id: id.into(),
                unit_id: String::new(),
                visit: Visit { segment, ..Visit::default() },
                ..ChoiceRequest::default()
            }
        };
        let requests = ["headline", "button", "photo"]
            .repeat(VISITORS_PER_TICK)
            .into_iter()
            .map(request)
            .collect();
        let choices = serve::choose(&engine, &SERVER_ITSELF, requests).await.into_iter().flatten();
        let rewards = choices.flat_map(|choice| {
            let variant = choice.variant().id.as_str();
            let events =
                [("purchase", true_rate(variant, page[0])), ("error", error_rate(variant))];
            events.into_iter().filter(|&(_, rate)| rand::random_bool(rate)).map(
                move |(event, _)| RewardRequest {
                    event: event.into(),
                    ..RewardRequest::to(RewardTarget::Decision(choice.decision_id.clone()))
                },
            )
        });
        let mut rewards: Vec<_> = rewards.collect();
        for _ in 0..VISITORS_PER_TICK {
            rewards.extend(readers::read(&engine).await);
        }
        serve::reward(&engine, &SERVER_ITSELF, rewards).await;
    }
}
