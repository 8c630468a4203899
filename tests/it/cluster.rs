//! Three nodes on a cluster of three primaries with two replicas each, while things break.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use rustix::process::Signal;

use crate::harness::traffic::{StopOnDrop, persist};
use crate::harness::valkey::{Valkey, eventually, free_port};
use crate::harness::*;

/// Forwards `port` to `target`. After one commit in fifty it drops the reply, and hangs up.
fn proxy(port: u16, target: u16, commits: Arc<AtomicUsize>) {
    fn pump(
        mut from: TcpStream,
        mut to: TcpStream,
        mut passes: impl FnMut(&[u8]) -> bool + Send + 'static,
    ) {
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            to.set_nodelay(true).unwrap();
            while let Ok(size @ 1..) = from.read(&mut buffer)
                && passes(&buffer[..size])
                && to.write_all(&buffer[..size]).is_ok()
            {}
            let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
        });
    }
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
            let (is_doomed, commits) = (Arc::new(AtomicBool::new(false)), commits.clone());
            let doom = is_doomed.clone();
            pump(client.try_clone().unwrap(), server.try_clone().unwrap(), move |request| {
                let is_commit =
                    request[..request.len().min(20)].windows(4).any(|word| word == b"EVAL");
                doom.fetch_or(is_commit && commits.fetch_add(1, SeqCst) % 50 == 49, SeqCst);
                true
            });
            pump(server, client, move |_| !is_doomed.load(SeqCst));
        }
    });
}

/// Server `i` is a primary for `i` below 3, and else a replica of server `i % 3`.
fn cluster(commits: &Arc<AtomicUsize>) -> Vec<Valkey> {
    let start = |_| {
        let (public, bus) = (free_port(), free_port());
        let server = Valkey::start(&format!(
            "--cluster-enabled yes --cluster-node-timeout 3000 --cluster-port {bus} --cluster-announce-port {public} \
             --cluster-announce-ip 127.0.0.1  --appendfsync everysec"
        ));
        proxy(public, server.port, commits.clone());
        (server, format!("CLUSTER MEET 127.0.0.1 {public} {bus}"))
    };
    let (servers, meetings): (Vec<Valkey>, Vec<String>) = (0..9).map(start).unzip();
    for (i, slots) in ["0 5460", "5461 10922", "10923 16383"].iter().enumerate() {
        servers[i].ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}")).unwrap();
    }
    for (i, server) in servers.iter().enumerate() {
        meetings[..i].iter().for_each(|meeting| server.ask::<()>(meeting).unwrap());
    }
    let says = |server: &Valkey, question, answer, times| {
        server.ask::<String>(question).unwrap().matches(answer).count() == times
    };
    for (i, server) in servers.iter().enumerate().skip(3) {
        let primary: String = servers[i % 3].ask("CLUSTER MYID").unwrap();
        eventually("a replica finds its primary", || {
            server.ask::<()>(&format!("CLUSTER REPLICATE {primary}")).ok()
        });
    }
    eventually("the cluster has formed", || {
        let is_settled = |s: &Valkey| {
            says(s, "CLUSTER INFO", "cluster_state:ok", 1) && says(s, "CLUSTER NODES", "slave", 6)
        };
        (servers.iter().all(is_settled)
            && servers[..3].iter().all(|s| says(s, "INFO replication", "state=online", 2)))
        .then_some(())
    });
    servers
}

#[test]
#[ignore = "needs valkey-server"]
fn nothing_is_lost_or_counted_twice_through_kills_a_failover_and_dropped_replies() {
    let (commits, directory) = (Arc::new(AtomicUsize::new(0)), tempfile::tempdir().unwrap());
    let mut servers = cluster(&commits);
    let flags = [0, 1, 2]
        .map(|_| format!("--listen 127.0.0.1:{} --store {}", free_port(), servers[0].url()));
    let mut nodes: Vec<Process> =
        flags.iter().map(|flags| Process::serve(directory.path(), flags)).collect();
    let clients: Vec<Client> = nodes.iter().map(|node| Client::clone(node)).collect();
    clients[0].create("e", &["a", "b", "c"], json!({}));

    let (done, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    let work = |worker: usize| {
        let (mut turn, mut choices) = (worker, Vec::new());
        while !stop.load(SeqCst) {
            let visit =
                json!({ "experimentId": "e", "unitId": format!("{worker}.{}", choices.len()) });
            let choice = persist(&clients, &mut turn, "Choose", visit.clone());
            persist(&clients, &mut turn, "Reward", json!({ "decisionId": choice["decisionId"] }));
            choices.push((visit, choice));
            done.fetch_add(1, SeqCst);
        }
        choices
    };
    let progress = || {
        let goal = done.load(SeqCst) + 200;
        eventually("more visitors have been served", || (done.load(SeqCst) >= goal).then_some(()));
    };
    let choices: Vec<(Value, Value)> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..8).map(|worker| scope.spawn(move || work(worker))).collect();
        let _stop = StopOnDrop(&stop);
        for victim in [0, 1, 2] {
            progress();
            drop(nodes.remove(victim));
            progress();
            nodes.insert(victim, Process::serve(directory.path(), &flags[victim]));
        }
        // Server 1 holds the catalog too. One of its replicas misses the writes before it dies.
        servers[4].signal(Signal::STOP);
        servers[1].ask::<()>("CLIENT KILL TYPE replica").unwrap();
        eventually("the other replica is back", || {
            servers[1]
                .ask::<String>("INFO replication")
                .ok()
                .filter(|info| info.contains("state=online"))
        });
        progress();
        servers[1].kill();
        servers[4].signal(Signal::CONT);
        progress();
        stop.store(true, SeqCst);
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    let mut turn = 0;
    for (visit, choice) in &choices {
        assert_eq!(
            persist(&clients, &mut turn, "Choose", visit.clone())["decisionId"],
            choice["decisionId"]
        );
    }
    let report = |client: &Client| {
        persist(std::slice::from_ref(client), &mut 0, "GetReport", json!({ "experimentId": "e" }))
    };
    let reports: Vec<Value> = clients.iter().map(report).collect();
    assert!(reports[0] == reports[1] && reports[1] == reports[2], "{reports:?}");
    assert_eq!(clients[0].totals(), (choices.len() as u64, choices.len() as u64));
    assert!(commits.load(SeqCst) > 1_000, "the proxies saw too few commits to drop many replies");
    let keys = [0, 7, 2].map(|primary| servers[primary].ask::<usize>("DBSIZE").unwrap());
    assert!(keys.iter().all(|&keys| keys > choices.len() / 3), "the keys are spread as {keys:?}");
}
