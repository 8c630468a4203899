//! A primary that loses its replicas, or its place.

use rustix::process::Signal;

use crate::harness::traffic::{persist, under_traffic};
use crate::harness::valkey::{Valkey, eventually};
use crate::harness::*;

#[test]
#[ignore = "needs valkey-server"]
fn a_primary_that_has_had_a_replica_acknowledges_no_reward_without_one() {
    let mut primary = Valkey::start("");
    let replica = Valkey::replica(&primary, "");
    let store = format!("--store {}", primary.url());
    let mut node = Site::with(&store);
    node.create("e", &["a", "b"], json!({}));
    let choices = node.crowd("u", 200, json!({}));
    assert_eq!(node.convert(&choices[0]), "RECORDED");
    eventually("the replica has everything", || (primary.ask("WAIT 1 0") == Ok(1)).then_some(()));
    replica.ask::<()>("REPLICAOF NO ONE").unwrap();

    let reward = json!({ "decisionId": choices[1]["decisionId"] });
    node.refused("Reward", reward.clone(), "unavailable", "replica");
    primary.restart();
    node.restart();
    node.refused("Reward", reward.clone(), "unavailable", "replica");
    Site::with(&format!("{store} --replica-optional")).ok("Reward", reward.clone());

    let promoted = Site::with(&format!("--store {}", replica.url()));
    assert_eq!((promoted.reward(reward).as_str(), promoted.totals()), ("RECORDED", (2, 200)));
}

#[test]
#[ignore = "needs valkey-server"]
fn a_frozen_replica_degrades_no_choice() {
    let primary = Valkey::start("");
    let replica = Valkey::replica(&primary, "");
    let node = Site::with(&format!("--store {}", primary.url()));
    node.create("e", &["a", "b"], json!({}));
    replica.signal(Signal::STOP);
    let reward = json!({ "decisionId": node.choose("first")["decisionId"] });
    node.refused("Reward", reward.clone(), "unavailable", "replica");
    assert!((0..200).all(|n| node.choose(&n.to_string())["reason"] == "REASON_SAMPLED"));
    replica.signal(Signal::CONT);
    persist(&[Client::clone(&node)], &mut 0, "Reward", reward);
    assert_eq!(node.totals(), (1, 201));
}

/// `BANDITD_FAILOVERS` sets how many there are. Every other one is asked for, and the rest are crashes.
#[test]
#[ignore = "needs valkey-server"]
fn sentinel_is_followed_and_failovers_under_load_lose_and_double_nothing() {
    let rounds = std::env::var("BANDITD_FAILOVERS").map_or(4, |rounds| rounds.parse().unwrap());
    let mut servers = vec![Valkey::start("--appendfsync everysec")];
    for _ in 0..2 {
        servers.push(Valkey::start(&format!(
            "--appendfsync everysec --replicaof 127.0.0.1 {}",
            servers[0].port
        )));
    }
    let has_replicas = |server: &Valkey| {
        server
            .ask::<String>("INFO replication")
            .is_ok_and(|info| info.matches("state=online").count() == 2)
    };
    eventually("the replicas are online", || has_replicas(&servers[0]).then_some(()));
    let sentinels = [(); 3].map(|()| Valkey::sentinel(&servers[0], 2));
    let hosts =
        sentinels.each_ref().map(|sentinel| format!("127.0.0.1:{}", sentinel.port)).join(",");
    let nodes = [(); 2].map(|()| Site::with(&format!("--store redis+sentinel://{hosts}/shop")));
    let clients = nodes.each_ref().map(|node| Client::clone(node));
    clients[0].create("e", &["a", "b", "c"], json!({}));

    // The port of the primary, once all Sentinels agree on it and are ready for a failover.
    let settled = || {
        let port = |sentinel: &Valkey| {
            let facts: std::collections::HashMap<String, String> =
                sentinel.ask("SENTINEL MASTER shop").ok()?;
            let is_ready = facts["flags"] == "master"
                && facts["num-slaves"] == "2"
                && facts["num-other-sentinels"] == "2";
            is_ready.then(|| facts["port"].parse::<u16>().unwrap())
        };
        port(&sentinels[0])
            .filter(|first| sentinels.iter().all(|sentinel| port(sentinel) == Some(*first)))
    };
    let rewards = under_traffic(&clients, |progress| {
        for round in 0..rounds {
            let old = eventually("there is a primary with two replicas", || {
                let port = settled()?;
                servers.iter().position(|server| server.port == port && has_replicas(server))
            });
            progress(100);
            if round % 2 == 0 {
                eventually("a failover starts", || {
                    sentinels[round % 3].ask::<()>("SENTINEL FAILOVER shop").ok()
                });
            } else {
                servers[old].kill();
            }
            let new = eventually("another takes over", || {
                settled().filter(|&port| port != servers[old].port)
            });
            progress(100);
            if round % 2 == 1 {
                servers[old].restart();
            }
            // Sentinel would do this too, ten seconds later.
            servers[old].ask::<()>(&format!("REPLICAOF 127.0.0.1 {new}")).unwrap();
        }
    });
    for client in &clients {
        persist(std::slice::from_ref(client), &mut 0, "GetReport", json!({ "experimentId": "e" }));
        assert_eq!(client.totals(), (rewards.len() as u64, rewards.len() as u64));
    }
    println!("{} visitors through {rounds} failovers", rewards.len());
}
