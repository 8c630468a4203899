//! banditd in a process of its own, and the loads that it is put under.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use banditd::proto::{self, choose_result};
use prost::Message;

use serde_json::{Value, json};

use crate::load::{Load, Measured, Protocol, RUN};
use crate::process::{Owned, cpu_seconds, mebibytes, on_its_own_core};
use crate::wire::KEY;

pub const VARIANTS: [&str; 4] = ["a", "b", "c", "d"];

pub fn binary() -> String {
    std::env::var("BANDITD").unwrap_or(env!("CARGO_BIN_EXE_banditd").into())
}

pub struct Banditd {
    binary: String,
    process: Owned,
    pub port: u16,
    agent: ureq::Agent,
    pub directory: tempfile::TempDir,
}

impl Banditd {
    /// With the experiment `e`.
    pub fn start(flags: &[&str]) -> Self {
        Self::of(binary(), flags)
    }

    /// With these settings for `e`.
    pub fn with(settings: Value) -> Self {
        let server = Self::start(&[]);
        server.update(settings);
        server
    }

    pub fn update(&self, mut settings: Value) {
        settings["id"] = json!("e");
        self.call("ExperimentService/UpdateExperiment", json!({ "experiment": settings }));
    }

    /// Runs a command of the binary against it.
    pub fn command(&self, arguments: &[&str]) {
        let output = Command::new(&self.binary)
            .args(arguments)
            .env("BANDITD_SERVER", format!("127.0.0.1:{}", self.port))
            .env("BANDITD_KEY", KEY)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    pub fn of(binary: String, flags: &[&str]) -> Self {
        let server = Self::open(
            binary,
            tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            flags,
            None,
        );
        server.create("e", &VARIANTS);
        server
    }

    /// With a library that is loaded before all others.
    pub fn preloading(library: &std::path::Path) -> Self {
        let server = Self::open(
            binary(),
            tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            &[],
            Some(library),
        );
        server.create("e", &VARIANTS);
        server
    }

    /// Without an experiment.
    pub fn empty() -> Self {
        Self::open(binary(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), &[], None)
    }

    fn open(
        binary: String,
        directory: tempfile::TempDir,
        flags: &[&str],
        preload: Option<&std::path::Path>,
    ) -> Self {
        let mut command = Command::new(&binary);
        command
            .args(["serve", "--json", "--listen", "127.0.0.1:0", "--data-dir"])
            .arg(directory.path())
            .args(flags);
        command
            .env_clear()
            .envs(preload.map(|library| ("LD_PRELOAD", library)))
            .env("BANDITD_ADMIN_KEY", KEY)
            .env("BANDITD_BROWSER_KEY", "browser")
            .stdout(Stdio::piped());
        let mut process = Owned(on_its_own_core(|| command.spawn().unwrap()));
        let greeting =
            BufReader::new(process.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let port =
            greeting.rsplit(':').next().unwrap().trim_end_matches(['"', '}']).parse().unwrap();
        Self {
            binary,
            process,
            port,
            agent: ureq::Agent::config_builder().proxy(None).build().into(),
            directory,
        }
    }

    /// Kills it, and returns it with the seconds that it took to answer again. It answers only once it has
    /// read the log and fitted every experiment.
    pub fn restart(self) -> (Self, f64) {
        drop(self.process);
        let began = std::time::Instant::now();
        (Self::open(self.binary, self.directory, &[], None), began.elapsed().as_secs_f64())
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }

    pub fn memory(&self, field: &str) -> f64 {
        mebibytes(self.pid(), field).unwrap()
    }

    /// Returns once it has used next to no CPU for a moment.
    pub fn settle(&self) {
        let mut before = -1.0;
        while cpu_seconds(self.pid()) - before > 0.015 {
            before = cpu_seconds(self.pid());
            std::thread::sleep(Duration::from_millis(300));
        }
    }

    /// Waits for the work that a load has left to the background, and charges the load with it.
    pub fn settled(&self, measured: Measured) -> Measured {
        let before = cpu_seconds(self.pid());
        self.settle();
        let later = (cpu_seconds(self.pid()) - before) / measured.correct as f64;
        Measured {
            rate: 1.0 / (1.0 / measured.rate + later),
            cpu: measured.cpu + later * 1e6,
            ..measured
        }
    }

    /// The share of a core that it uses over some seconds.
    pub fn idle_cpu(&self, seconds: u64) -> f64 {
        let before = cpu_seconds(self.pid());
        std::thread::sleep(Duration::from_secs(seconds));
        (cpu_seconds(self.pid()) - before) / seconds as f64
    }

    pub fn send(&self, path: &str, body: &str) -> Vec<u8> {
        let request = self.agent.post(format!("http://127.0.0.1:{}{path}", self.port));
        let response = request.header("authorization", format!("Bearer {KEY}")).send(body).unwrap();
        response.into_body().into_with_config().limit(u64::MAX).read_to_vec().unwrap()
    }

    pub fn call(&self, method: &str, request: Value) -> Value {
        serde_json::from_slice(&self.send(&format!("/banditd.v1.{method}"), &request.to_string()))
            .unwrap()
    }

    /// The size of a scrape.
    pub fn scrape(&self) -> usize {
        self.send("/metrics", "").len()
    }

    pub fn create(&self, id: &str, variants: &[&str]) {
        let variants: Vec<Value> = variants.iter().map(|id| json!({ "id": id })).collect();
        self.call(
            "ExperimentService/CreateExperiment",
            json!({ "experiment": { "id": id, "variants": variants } }),
        );
    }

    pub fn report(&self, id: &str) -> Value {
        self.call("ExperimentService/GetReport", json!({ "experimentId": id }))
    }

    pub fn load<'a>(&self, method: &'a str) -> Load<'a> {
        self.over(Protocol::Grpc(method))
    }

    pub fn over<'a>(&self, protocol: Protocol<'a>) -> Load<'a> {
        Load::new(self.pid(), self.port, protocol)
    }

    /// For choices that all get this `reason`.
    pub fn choose_over(
        &self,
        protocol: Protocol<'_>,
        requests: impl Iterator<Item = proto::ChooseRequest>,
        reason: proto::Reason,
    ) -> Measured {
        let has_reason = |answer: &[u8]| {
            (proto::ChooseResponse::decode(answer).unwrap().reason() == reason).into()
        };
        self.settled(
            self.over(protocol).run(requests.map(|request| request.encode_to_vec()), has_reason),
        )
    }

    /// Rewards up to `most` choices that it first makes.
    pub fn reward_over(&self, protocol: Protocol<'_>, most: usize) -> Measured {
        let mut requests = Vec::new();
        self.fill(nameless().take(most), |choice| {
            requests.push(
                proto::RewardRequest { decision_id: choice.decision_id, ..Default::default() }
                    .encode_to_vec(),
            )
        });
        self.settle();
        self.settled(self.over(protocol).run(requests, is_recorded))
    }

    pub fn choose(&self, requests: impl Iterator<Item = proto::ChooseRequest>) -> Measured {
        self.choose_for(RUN, requests)
    }

    pub fn choose_for(
        &self,
        time: Duration,
        requests: impl Iterator<Item = proto::ChooseRequest>,
    ) -> Measured {
        Load { time, ..self.load("DecisionService/Choose") }
            .run(requests.map(|request| request.encode_to_vec()), is_sampled)
    }

    /// Makes all of the choices, in batches, and hands each to `take`.
    pub fn fill(
        &self,
        mut requests: impl Iterator<Item = proto::ChooseRequest>,
        mut take: impl FnMut(proto::ChooseResponse),
    ) {
        let batches = std::iter::from_fn(|| {
            Some(requests.by_ref().take(500).collect::<Vec<_>>()).filter(|batch| !batch.is_empty())
        });
        let batches =
            batches.map(|requests| proto::BatchChooseRequest { requests }.encode_to_vec());
        let filled = self
            .load("DecisionService/BatchChoose")
            .filling(2)
            .run(batches, |answer| sampled(answer).map(&mut take).count());
        assert_eq!(filled.failed, 0);
    }

    pub fn reward(&self, decision_ids: Vec<String>) -> Measured {
        let request = |decision_id| {
            proto::RewardRequest { decision_id, ..Default::default() }.encode_to_vec()
        };
        self.send_rewards(decision_ids.into_iter().map(request).collect())
    }

    pub fn send_rewards(&self, requests: Vec<Vec<u8>>) -> Measured {
        self.load("DecisionService/Reward").run(requests, is_recorded)
    }
}

pub fn choice_in(experiment: &str) -> proto::ChooseRequest {
    proto::ChooseRequest { experiment_id: experiment.into(), ..Default::default() }
}

pub fn nameless() -> impl Iterator<Item = proto::ChooseRequest> {
    std::iter::repeat(choice_in("e"))
}

pub fn new_units() -> impl Iterator<Item = proto::ChooseRequest> {
    nameless().map(|request| proto::ChooseRequest {
        unit_id: format!("{:032x}", rand::random::<u128>()),
        ..request
    })
}

pub fn is_recorded(answer: &[u8]) -> usize {
    (proto::RewardResponse::decode(answer).unwrap().credits[0].outcome()
        == proto::Outcome::Recorded)
        .into()
}

pub fn is_sampled(answer: &[u8]) -> usize {
    (proto::ChooseResponse::decode(answer).unwrap().reason() == proto::Reason::Sampled).into()
}

pub fn sampled(batch: &[u8]) -> impl Iterator<Item = proto::ChooseResponse> + use<> {
    proto::BatchChooseResponse::decode(batch).unwrap().results.into_iter().filter_map(|result| {
        match result.result? {
            choose_result::Result::Choice(choice) if choice.reason() == proto::Reason::Sampled => {
                Some(choice)
            }
            _ => None,
        }
    })
}
