use serde_json::{Value, json};

use super::valkey::eventually;
use super::{items, merged, number, text};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    headers: Vec<(&'static str, String)>,
    agent: ureq::Agent,
}

/// A Connect error. The code is `unreachable` if no answer came.
#[derive(Debug)]
pub struct Refusal {
    pub code: String,
    pub message: String,
}

pub struct Reply {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{} is no JSON", self.text()))
    }
}

impl Client {
    /// With the admin's key.
    pub fn new(url: &str) -> Self {
        let agent =
            ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
        Self { url: url.into(), headers: Vec::new(), agent: agent.build().into() }.key("admin")
    }

    pub fn key(&self, key: &str) -> Self {
        self.header(
            "authorization",
            &if key.is_empty() { String::new() } else { format!("Bearer {key}") },
        )
    }

    /// An empty value leaves the header out.
    pub fn header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.retain(|header| header.0 != name);
        client.headers.extend((!value.is_empty()).then(|| (name, value.into())));
        client
    }

    pub fn send(&self, method: &str, path: &str, body: &[u8]) -> Result<Reply, ureq::Error> {
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = self
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, value));
        let (head, body) = self.agent.run(request.body(body).unwrap())?.into_parts();
        let body = body.into_with_config().limit(u64::MAX).read_to_vec()?;
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, b"").unwrap()
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        self.send("POST", path, body.as_ref()).unwrap()
    }

    pub fn path(method: &str) -> String {
        let is_decision = ["Choose", "Expose", "Reward", "Refund", "Rank", "LinkUnits", "Stream"]
            .iter()
            .any(|name| method.ends_with(name));
        format!(
            "/banditd.v1.{}Service/{method}",
            if is_decision { "Decision" } else { "Experiment" }
        )
    }

    pub fn call(&self, method: &str, request: Value) -> Result<Value, Refusal> {
        match self.send("POST", &Self::path(method), request.to_string().as_bytes()) {
            Ok(reply) if reply.status == 200 => Ok(reply.json()),
            Ok(reply) => Err(Refusal {
                code: text(&reply.json()["code"]),
                message: text(&reply.json()["message"]),
            }),
            Err(error) => Err(Refusal { code: "unreachable".into(), message: error.to_string() }),
        }
    }

    #[track_caller]
    pub fn ok(&self, method: &str, request: Value) -> Value {
        self.call(method, request).unwrap()
    }

    /// Asserts the code, and that the message names the cause.
    #[track_caller]
    pub fn refused(&self, method: &str, request: Value, code: &str, cause: &str) {
        let refusal = self.call(method, request).unwrap_err();
        assert!(
            refusal.code == code && refusal.message.contains(cause),
            "{refusal:?} is not {code}: {cause}"
        );
    }

    #[track_caller]
    pub fn create(&self, id: &str, variants: &[&str], settings: Value) -> Value {
        let variants: Vec<Value> = variants.iter().map(|id| json!({ "id": id })).collect();
        self.ok(
            "CreateExperiment",
            json!({ "experiment": merged(json!({ "id": id, "variants": variants }), settings) }),
        )
    }

    /// Calls a method of experiment `e`.
    #[track_caller]
    pub fn on_e(&self, method: &str, request: Value) -> Value {
        self.ok(method, merged(json!({ "experimentId": "e" }), request))
    }

    #[track_caller]
    pub fn choose(&self, unit: &str) -> Value {
        self.on_e("Choose", json!({ "unitId": unit }))
    }

    #[track_caller]
    pub fn batch(&self, method: &str, requests: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let requests: Vec<Value> = requests.into_iter().collect();
        let results = requests.chunks(1_000).flat_map(|requests| {
            items(&self.ok(method, json!({ "requests": requests }))["results"]).to_vec()
        });
        let answer = |result: Value| {
            result
                .get("choice")
                .or(result.get("reward"))
                .unwrap_or_else(|| panic!("{result}"))
                .clone()
        };
        results.map(answer).collect()
    }

    /// `count` choices in `e`. Unless `prefix` is empty, the units are it and a number.
    pub fn crowd(&self, prefix: &str, count: usize, extra: Value) -> Vec<Value> {
        let unit = |n| if prefix.is_empty() { String::new() } else { format!("{prefix}{n}") };
        self.batch(
            "BatchChoose",
            (0..count)
                .map(|n| merged(json!({ "experimentId": "e", "unitId": unit(n) }), extra.clone())),
        )
    }

    /// The share of 4,000 new visitors to `e` who would get `variant`. They are not counted.
    pub fn share(&self, variant: &str, extra: Value) -> f64 {
        self.report();
        let choices = self.crowd("", 4_000, merged(json!({ "deferExposure": true }), extra));
        choices.iter().filter(|choice| choice["variantId"] == variant).count() as f64 / 4_000.0
    }

    /// The first credit's outcome, without its prefix.
    #[track_caller]
    pub fn reward(&self, request: Value) -> String {
        text(&self.ok("Reward", request)["credits"][0]["outcome"]).replace("OUTCOME_", "")
    }

    #[track_caller]
    pub fn convert(&self, choice: &Value) -> String {
        self.reward(json!({ "decisionId": choice["decisionId"] }))
    }

    /// Imports each variant's conversions and exposures into `e`, with the `extra` fields of a row.
    #[track_caller]
    pub fn import(&self, counts: &[(&str, u64, u64)], extra: Value) {
        let row = |&(id, c, n): &(&str, u64, u64)| {
            merged(
                json!({ "variantId": id, "conversionCount": c, "exposureCount": n }),
                extra.clone(),
            )
        };
        let rows: Vec<Value> = counts.iter().map(row).collect();
        let id = blake3::hash(json!(rows).to_string().as_bytes()).to_string();
        self.on_e("ImportCounts", json!({ "importId": id, "rows": rows }));
    }

    /// Returns once `/metrics` says that the store takes writes, or that it does not.
    pub fn await_store(&self, is_up: bool) {
        let line = format!("banditd_store_up {}", u8::from(is_up));
        eventually(&line, || self.get("/metrics").text().contains(&line).then_some(()));
    }

    pub fn report(&self) -> Value {
        self.on_e("GetReport", json!({}))
    }

    /// Conversions and exposures, over all variants.
    #[track_caller]
    pub fn totals_of(&self, id: &str) -> (u64, u64) {
        let report = self.ok("GetReport", json!({ "experimentId": id }));
        let sum = |field| {
            items(&report["variants"]).iter().map(|variant| number(&variant[field]) as u64).sum()
        };
        (sum("conversionCount"), sum("exposureCount"))
    }

    #[track_caller]
    pub fn totals(&self) -> (u64, u64) {
        self.totals_of("e")
    }
}
