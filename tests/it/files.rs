//! `import`, `export` and `replay`, on files as people bring them.

use crate::harness::*;

#[test]
fn counts_come_back_from_their_export_as_they_were() {
    let settings = json!({ "variants": [{ "id": "Total" }, { "id": "-b" }], "goal": { "kind": "GOAL_KIND_VALUE", "maxValue": 100 } });
    let (from, to) = (Site::running(settings.clone()), Site::running(settings));
    for (day, segment) in [json!([]), json!(["=1+1", "a,\"b\"\n"]), json!([" é ", "--", "'+"])]
        .into_iter()
        .enumerate()
    {
        let time = (day > 0).then(|| format!("2026-01-0{day}T10:00:00.123Z"));
        from.import(
            &[("Total", 3, 50), ("-b", 4, 70)],
            json!({ "segment": segment, "time": time, "valueSum": 100.125, "valueSquareSum": 4e3 }),
        );
    }
    let file = from.file("counts.csv", "");
    from.cli(&format!("export e --out {file}")).ok();
    assert!(!std::fs::read_to_string(&file).unwrap().contains(",="));
    for duplicate in [false, true] {
        assert_eq!(to.cli(&format!("import e {file} --json")).json()["duplicate"], duplicate);
    }
    assert_eq!((to.cli("export e").ok(), to.report()), (from.cli("export e").ok(), from.report()));
}

#[test]
fn a_file_larger_than_one_request_is_imported_and_exported_whole() {
    let site = Site::running(json!({}));
    let rows: String = (0..25_000).map(|page| format!("a,{page:0>200},3,1\n")).collect();
    let import = |last| {
        site.cli(&format!(
            "import e {}",
            site.file("big.csv", format!("variant,segment,exposures,conversions\n{rows}{last}"))
        ))
    };
    import("b,x,8,10").fails(&["line 25002", "10 conversions are more than the 8"]);
    assert_eq!(site.totals(), (0, 0));
    import("").ok();
    assert_eq!(site.cli("export e").ok().lines().count(), 25_001);
}

#[test]
fn a_resaved_file_is_the_same_import() {
    let site = Site::running(json!({}));
    let import =
        |text: &str| site.cli(&format!("import e {} --json", site.file("counts.csv", text)));
    let clean =
        import("variant,date,exposures,conversions\na,2026-03-14,1200,30\nb,2026-03-14,900,41\n")
            .json();
    let resaved = import(
        "Results\r\n\r\n Variant ;Date;EXPOSURES;Conversions\r\na;14.03.2026;1.200;30\r\n;;;\r\nb;14.03.2026;900;41\r\nTotal;;2.100;71\r\n",
    );
    assert_eq!(resaved.json(), merged(clean, json!({ "duplicate": true })));
    import("variant,exposures\na,1\n").fails(&[
        "conversion_count",
        "--conversions",
        "\"variant\", \"exposures\"",
    ]);
    import("variant,exposures,conversions\na,1.5,1\n").fails(&["line 2", "exposures", "whole"]);
    import("variant,exposures,conversions\na,1,200,30\n").fails(&["line 2", "4 cells"]);
    import("variant,exposures,conversions\nz,1,1\n").fails(&["line 2", "no variant \"z\""]);
}

#[test]
fn past_tests_replay_alone_and_through_a_server() {
    let site = Site::new();
    let rows: String =
        (0..8).map(|test| format!("t{test},a,3000,60\nt{test},b,3000,180\n")).collect();
    let file = site.file("past.csv", format!("experiment,variant,exposures,conversions\n{rows}"));
    let alone = banditd(&format!("replay {file} --limit 6 --json")).json();
    assert_eq!(alone, banditd(&format!("replay {file} --limit 6 --json")).json());
    for result in [alone, site.cli(&format!("replay {file} --limit 6 --json")).json()] {
        assert_near(&result["policies"]["even"]["regret"], 6.0 * 120.0, 20.0);
        assert!(number(&result["policies"]["banditd"]["regret"]) < 200.0);
    }
    assert_eq!(site.totals_of("t5").1, 6_000);
    site.cli(&format!("replay {file}")).fails(&["--prefix"]);
    site.cli("report t7").fails(&["no experiment"]);
}

#[test]
fn text_is_read_in_any_common_encoding_and_an_archive_is_named() {
    let site = Site::running(json!({}));
    let text = "variant,segment,exposures,conversions\na,Größe für Bücher,9,1\n";
    let import = |bytes: Vec<u8>| site.cli(&format!("import e {} --json", site.file("f", bytes)));
    let marked = format!("\u{FEFF}{text}");
    assert_eq!(import(text.into()).json()["duplicate"], false);
    for bytes in [
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.chars().map(|latin1| latin1 as u8).collect(),
    ] {
        assert_eq!(import(bytes).json()["duplicate"], true);
    }
    import(b"PK\x03\x04\x14\0\0\0".into()).fails(&["if it is an archive, unpack it"]);
}
