use crate::harness::*;

#[test]
fn an_experiment_can_be_run_from_the_command_line() {
    let site = Site::new();
    site.cli(r#"create e a b={"n":1} c=Hello --event buy --window 2d --browser"#).ok();
    let choice = site.cli("choose e --unit u --candidates c --json").json();
    assert_eq!(choice["payload"], "Hello");
    assert!(site.cli("reward --unit u --event buy").ok().contains("recorded"));
    assert!(
        site.cli(&format!("reward --decision {}", text(&choice["decisionId"])))
            .ok()
            .contains("duplicate")
    );
    assert_eq!(site.cli("report e --json").json(), site.report());
    for (command, said) in [
        ("add-variant e d --prior 2,98", "a, b, c, d"),
        ("retire-variant e a", "variants b, c, d"),
        ("pause e", "paused"),
        ("list", "paused"),
        ("resume e", "running"),
        ("forget u", "erased: 1"),
        ("conclude e c", "everyone gets c"),
        ("report e", "a (retired)"),
        ("delete e", "deleted"),
    ] {
        assert!(site.cli(command).ok().contains(said), "{command}");
    }
    site.cli("report e").fails(&["no experiment \"e\""]);
    banditd(&format!("list --server 127.0.0.1:{}", valkey::free_port())).fails(&["banditd serve"]);
}

#[test]
fn compare_gives_a_verdict_from_counts() {
    let result = banditd("compare A=112/581 B=75/583 --prior 1,1 --between 0.15,0.2 --json").json();
    assert_near(&result["variants"][0]["winProbability"], 0.998_556, 5e-7);
    assert_near(&result["variants"][0]["expectedLoss"], 8.88e-6, 5e-9);
    assert_near(&result["variants"][0]["betweenProbability"], 0.651, 1e-3);
    assert_eq!(result["verdict"]["state"], "VERDICT_STATE_STOP");
    assert_eq!(
        banditd("compare A=1/10 B=0/0 --prior 2,98 --json").json()["variants"][1]["beta"],
        98
    );
    banditd("compare A=10/8 B=1/8").fails(&["A.conversion_count"]);
    banditd("compare A=10").fails(&["A=112/581"]);
}

const FILE: &str = "[experiment]\nid = \"e\"\nconversion_window = \"7d\"\ngoal = { event = \"buy\" }\n\n\
                    [[variants]]\nid = \"a\"\npayload = { size = 3 }\n\n[[variants]]\nid = \"b\"\n";

#[test]
fn apply_is_idempotent_shows_its_change_and_keeps_the_evidence() {
    let site = Site::new();
    let apply =
        |text: &str, flags| site.cli(&format!("apply {} {flags}", site.file("e.toml", text)));
    assert!(apply(FILE, "--dry-run").ok().starts_with("e would be created."));
    assert_eq!(
        [apply(FILE, "").ok(), apply(FILE, "").ok()],
        ["e is created.\n", "e is unchanged.\n"]
    );
    site.import(&[("a", 1, 10), ("b", 2, 10)], json!({}));

    let changed = FILE.replace("7d", "5d").replace("\"b\"", "\"c\"");
    let plan = "e would be updated.\n  conversion_window: \"7d\" -> \"5d\"\n  variants: [\"a\",\"b\"] -> [\"a\",\"c\"]\n";
    assert_eq!(
        [apply(&changed, "--dry-run").ok(), apply(FILE, "").ok()],
        [plan, "e is unchanged.\n"]
    );
    apply(&changed, "").ok();
    assert_eq!((apply(&changed, "").ok().as_str(), site.totals()), ("e is unchanged.\n", (3, 20)));
    apply(&changed.replace("buy", "view"), "").fails(&["another goal", "new id"]);
    apply(&changed.replace("size = 3", "size = 4"), "").fails(&["another payload", "new id"]);
    apply(&changed.replace("conversion_w", "w"), "").fails(&["line 3", "window"]);
    apply(&changed.replace("\"5d\"", "\"0s\""), "").fails(&["line 3", "conversion_window"]);
}

#[test]
fn the_demo_serves_a_shop_that_learns_and_touches_no_real_data() {
    use std::io::BufRead;
    let real = tempfile::tempdir().unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_banditd"));
    command
        .args(["demo", "--json", "--listen", "127.0.0.1:0"])
        .env("BANDITD_DATA_DIR", real.path())
        .env("BANDITD_STORE", "no URL");
    let mut demo = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    let links: Value = serde_json::from_str(
        &std::io::BufReader::new(demo.stdout.take().unwrap()).lines().next().unwrap().unwrap(),
    )
    .unwrap();
    let client =
        Client::new(&text(&links["shopUrl"]).replace("/shop", "")).key(&text(&links["adminKey"]));
    let shop = client.get("/shop").text();
    valkey::eventually("a visitor converts", || (client.totals_of("photo").0 > 0).then_some(()));
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&demo),
        rustix::process::Signal::INT,
    )
    .unwrap();
    assert!(demo.wait().unwrap().success() && shop.contains("browser_"));
    assert_eq!(std::fs::read_dir(&real).unwrap().count(), 0);
}
