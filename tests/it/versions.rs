//! A node among newer ones, whose writes these tests make in Valkey by hand.

use redis::Commands;

use crate::harness::valkey::{Valkey, eventually};
use crate::harness::*;

const DEFINITIONS: &str = "banditd:{catalog}:definitions:";
/// Field 99 with the value 7, and that inside a definition's settings.
const NEW_FIELD: [u8; 3] = [0x98, 0x06, 7];
const NEW_SETTING: [u8; 5] = [0x22, 3, 0x98, 0x06, 7];

struct Deployment {
    valkey: Valkey,
    node: Site,
}

impl Deployment {
    /// With the experiments `e` and `other`.
    fn new() -> Self {
        let valkey = Valkey::start("");
        let node = Site::with(&format!("--store {}", valkey.url()));
        for id in ["e", "other"] {
            node.create(id, &["a", "b"], json!({ "goal": { "event": "buy" } }));
        }
        Self { valkey, node }
    }

    fn connection(&self) -> redis::Connection {
        redis::Client::open(self.valkey.url()).unwrap().get_connection().unwrap()
    }

    fn log(&self, bytes: &[u8]) {
        let _: String = redis::cmd("XADD")
            .arg("banditd:{catalog}:log")
            .arg("*")
            .arg("events")
            .arg(bytes)
            .query(&mut self.connection())
            .unwrap();
    }

    fn definition(&self) -> Vec<u8> {
        self.connection().hget(DEFINITIONS, "e").unwrap()
    }

    /// Replaces the definition of `e`, and returns once the node has heard.
    fn define(&self, bytes: &[u8]) {
        let () = self.connection().hset(DEFINITIONS, "e", bytes).unwrap();
        // Format 2, five bytes, and one event: "e" was defined.
        self.log(&[2, 5, 0x0A, 3, 0x12, 1, b'e']);
        self.node.ok("ListExperiments", json!({}));
    }

    #[track_caller]
    fn assert_only_e_is_affected(&self) {
        let node = &self.node;
        let choice = node.ok("Choose", json!({ "experimentId": "other" }));
        let before = node.totals_of("other").0;
        assert_eq!(
            (node.convert(&choice).as_str(), node.totals_of("other").0),
            ("RECORDED", before + 1)
        );
        assert_eq!(node.get("/readyz").status, 200);
        let metrics = node.get("/metrics").text();
        assert!(
            metrics.contains("banditd_experiments_unsupported 1")
                && metrics.contains("experiment=\"other\"")
        );
        let list = node.get("/").text();
        assert!(
            list.contains("run a newer banditd") || list.contains("run that version"),
            "{list}"
        );
        assert!(list.contains("/experiment?id=other"));
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn an_unknown_setting_affects_its_own_experiment_alone_and_survives_a_rewrite() {
    let mut deployment = Deployment::new();
    let choice = deployment.node.choose("u");
    deployment.node.ok("Choose", json!({ "experimentId": "other", "unitId": "u" }));
    // Field 3 is the revision.
    deployment.define(&[&deployment.definition()[..], &NEW_SETTING, &[0x18, 2]].concat());
    for _ in ["as it runs", "after a restart"] {
        deployment.assert_only_e_is_affected();
        let node = &deployment.node;
        assert_eq!(node.choose("new")["reason"], "REASON_DEGRADED");
        node.refused(
            "Reward",
            json!({ "decisionId": choice["decisionId"] }),
            "unavailable",
            "newer banditd",
        );
        node.refused("GetReport", json!({ "experimentId": "e" }), "unavailable", "newer banditd");
        deployment.node.restart();
    }
    let (node, by_event) = (&deployment.node, json!({ "unitId": "u", "event": "buy" }));
    node.refused("Reward", by_event, "unavailable", "\"e\"");
    assert_eq!(node.reward(json!({ "unitId": "u", "experimentId": "other" })), "DUPLICATE");

    node.on_e("PauseExperiment", json!({}));
    assert_eq!(node.choose("u")["reason"], "REASON_NOT_RUNNING");
    assert!(deployment.definition().windows(3).any(|bytes| bytes == NEW_FIELD));
    deployment.assert_only_e_is_affected();
}

#[test]
#[ignore = "needs valkey-server"]
fn a_definition_that_cannot_be_read_affects_its_own_experiment_alone() {
    let mut deployment = Deployment::new();
    let (choice, readable) = (deployment.node.choose("u"), deployment.definition());
    deployment.define(&[9, 9, 9]);
    for _ in ["as it runs", "after a restart"] {
        deployment.assert_only_e_is_affected();
        let node = &deployment.node;
        node.refused("Choose", json!({ "experimentId": "e" }), "unavailable", "cannot be read");
        node.refused(
            "Reward",
            json!({ "decisionId": choice["decisionId"] }),
            "unavailable",
            "cannot be read",
        );
        node.cli(&format!("backup {}", node.file("backup", ""))).fails(&["\"e\""]);
        deployment.node.restart();
    }
    deployment.define(&readable);
    assert_eq!(
        (deployment.node.convert(&choice).as_str(), deployment.node.totals()),
        ("RECORDED", (1, 1))
    );

    deployment.define(&[9, 9, 9]);
    deployment.node.on_e("DeleteExperiment", json!({}));
    assert!(deployment.node.get("/metrics").text().contains("banditd_experiments_unsupported 0"));
}

#[test]
#[ignore = "needs valkey-server"]
fn after_a_newer_format_has_taken_over_a_node_writes_nothing_and_is_not_ready() {
    let deployment = Deployment::new();
    let (Deployment { valkey, node }, choice) = (&deployment, deployment.node.choose("u"));
    let markers: Vec<String> = valkey.ask("KEYS banditd:*:format").unwrap();
    assert_eq!(markers.len(), 17);
    markers.iter().for_each(|marker| valkey.ask::<()>(&format!("SET {marker} 3")).unwrap());
    deployment.log(&[3]);

    node.refused(
        "Reward",
        json!({ "decisionId": choice["decisionId"] }),
        "unavailable",
        "format 3",
    );
    assert_eq!(node.choose("new")["reason"], "REASON_DEGRADED");
    assert_eq!(valkey.ask::<Vec<Vec<u8>>>("KEYS banditd:*:claims:*"), Ok(Vec::new()));
    let unready = eventually("the node is not ready", || {
        Some(node.get("/readyz")).filter(|reply| reply.status == 503)
    });
    assert!(unready.text().contains("cannot follow"));
}
