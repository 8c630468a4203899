//! Files as platforms and spreadsheets export them.

use crate::harness::*;

on_both_stores!(an_overlapping_file_replaces_what_was_imported_for_its_times);

fn input(name: &str) -> String {
    format!("{FIXTURES}/exports/{name}")
}

fn run(command: &str, contents: impl AsRef<[u8]>, flags: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    banditd(&format!("{command} {} {flags}", file.path().display()))
}

/// Each row's path, name, clicks and conversions.
fn keywords(ran: Ran) -> Vec<String> {
    let row = |k: &Value| {
        format!(
            "{} {} {} {}",
            items(&k["path"]).iter().map(text).collect::<Vec<_>>().join("/"),
            text(&k["keyword"]),
            k["clicks"],
            k["conversions"]
        )
    };
    items(&ran.json()["keywords"]).iter().map(row).collect()
}

fn counts(report: &Value) -> Vec<String> {
    items(&report["variants"])
        .iter()
        .map(|v| {
            format!(
                "{} {}/{}",
                text(&v["id"]),
                text(&v["conversionCount"]),
                text(&v["exposureCount"])
            )
        })
        .collect()
}

const TENTS: [&str; 3] =
    ["Tents/Dome dome tent 300 12", "Tents/Dome small tent 200 4", "Stoves/Gas gas stove 100 2"];

#[test]
fn each_report_gives_its_right_rows() {
    let read = |name: &str| banditd(&format!("bids {} --target-cpa 50 --json", input(name)));
    assert_eq!(keywords(read("german-totals.csv")), [" kuppelzelt 300 12", " gaskocher 200 4"]);
    assert_eq!(
        keywords(read("german-keywords.csv")),
        ["Marke/Zelte zelt 300 30", "Generisch/Zelte zelt 600 3"]
    );
    assert_eq!(keywords(read("excel-subtotals.csv")), TENTS);
    assert!(
        read("excel-subtotals.csv")
            .stderr
            .contains("Read 3 rows, and skipped 3 totals (line 4, 6, 7)")
    );
    assert_eq!(read("microsoft-qualified.csv").json()["totals"]["conversions"], 80.5);
    assert_eq!(
        keywords(read("search-terms-close-variant.csv")),
        ["Tents/Dome \"dome tent\" 1000 43"]
    );
    assert_eq!(read("search-terms-close-variant.csv").json()["keywords"][0]["matchType"], "Phrase");
    assert_eq!(
        keywords(read("search-terms-no-keyword.csv")),
        ["Tents/Dome dome tent 300 30", "Tents/Dome free tent 400 0"]
    );
    assert!(
        banditd(&format!("bids {}", input("search-terms-no-keyword.csv")))
            .ok()
            .starts_with("Search term")
    );
    read("one-click.csv").fails(&["no conversions at all"]);
}

#[test]
fn totals_and_pivot_tables_are_known_in_any_language_and_place() {
    let header = "Campaign,Ad group,Keyword,Clicks,Conversions\n";
    for body in [
        "Tents,Dome,dome tent,300,12\n,,small tent,200,4\n,Dome Summa,,500,16\nTents Summa,,,500,16\nStoves,Gas,gas stove,100,2\n,Gas Summa,,100,2\nStoves Summa,,,100,2\nKaikki yhteensä,,,600,18",
        "Tents,,,500,16\n,Dome,,500,16\n,,dome tent,300,12\n,,small tent,200,4\nStoves,,,100,2\n,Gas,,100,2\n,,gas stove,100,2",
        "Tents,,,,\n,Dome,,,\n,,dome tent,300,12\n,,small tent,200,4\nStoves,,,,\n,Gas,,,\n,,gas stove,100,2",
        "Összesen,,,600,18\nTents,Dome,dome tent,300,12\nTents,Dome,small tent,200,4\nStoves,Gas,gas stove,100,2",
    ] {
        assert_eq!(keywords(run("bids", format!("{header}{body}"), "--json")), TENTS, "{body}");
    }
    let flat = "Keyword,Clicks,Conversions\na,300,12\nb,200,4\n";
    assert_eq!(
        keywords(run("bids", format!("{flat}Celkem: slova,500,16\nCelkem: účet,900,30"), "--json")),
        [" a 300 12", " b 200 4"]
    );
    assert_eq!(keywords(run("bids", format!("{flat}c,500,15"), "--json")).len(), 3);
    run(
        "bids",
        "Row Labels,Clicks,Conversions\nTents,500,16\na,300,12\nb,200,4\nGrand Total,500,16",
        "",
    )
    .fails(&["2 times its total"]);
}

#[test]
fn every_platforms_headings_are_understood() {
    for (header, exact, paused) in [
        (
            "Kampagne;Anzeigengruppe;Keyword;Keyword-Option;Keyword-Status;Max. CPC;Klicks;Conversions;Conv.-Wert",
            "Genau passend",
            "Pausiert",
        ),
        (
            "Campagne;Groupe d’annonces;Mot clé;Type de correspondance;État du mot clé;CPC max.;Clics;Conversions;Valeur de conv.",
            "Mot clé exact",
            "Mis en veille",
        ),
        (
            "Campaña;Grupo de anuncios;Palabra clave;Tipo de concordancia;Estado de la palabra clave;CPC máx.;Clics;Conversiones;Valor de conv.",
            "Concordancia exacta",
            "En pausa",
        ),
        (
            "Campagna;Gruppo di annunci;Parola chiave;Tipo di corrispondenza;Stato parola chiave;CPC max;Clic;Conversioni;Valore conv.",
            "Corrispondenza esatta",
            "In pausa",
        ),
        (
            "Campanha;Grupo de anúncios;Palavra-chave;Tipo de correspondência;Status da palavra-chave;CPC máx.;Cliques;Conversões;Valor conv.",
            "Correspondência exata",
            "Pausada",
        ),
        (
            "Campagne;Advertentiegroep;Zoekwoord;Zoektype;Zoekwoordstatus;Max. CPC;Klikken;Conversies;Conv.waarde",
            "Exact zoeken",
            "Onderbroken",
        ),
        (
            "CampaignName;AdGroupName;Keyword;BidMatchType;KeywordStatus;CurrentMaxCpc;Clicks;ConversionsQualified;Revenue",
            "Exact",
            "Paused",
        ),
        (
            "Campaign Name;Ad Group Name;Targeting;Match Type;State;Bid;Clicks;7 Day Total Orders (#);7 Day Total Sales ",
            "EXACT",
            "paused",
        ),
    ] {
        let out = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
        let flags = format!("--target-roas 1 --format google --out {}", out.path().display());
        run(
            "bids",
            format!("{header}\nC;G;k;{exact};{paused};0,40 €;1.300;12,5;9.000,50\n"),
            &flags,
        )
        .ok();
        let upload = std::fs::read_to_string(&out).unwrap();
        assert!(
            upload.contains("Match type,Max CPC,Status,")
                && upload.contains("C,G,k,Exact,0.60,Paused,1300,12.5,"),
            "{upload}"
        );
    }
}

#[test]
fn workbooks_are_read_by_sheet() {
    for name in ["tents.ods", "tents.xls"] {
        assert_eq!(keywords(banditd(&format!("bids {} --json", input(name)))), TENTS);
    }
    let mut workbook = rust_xlsxwriter::Workbook::new();
    workbook
        .add_worksheet()
        .set_name("Notes")
        .unwrap()
        .write(1_000_000, 16_000, "far away")
        .unwrap();
    let sheet = workbook.add_worksheet().set_name("Test").unwrap();
    sheet.write_row(2, 1, ["Date", "Variant", "Visitors", "Conversions"]).unwrap();
    let (day, format) = (
        rust_xlsxwriter::ExcelDateTime::from_ymd(2026, 3, 2).unwrap(),
        rust_xlsxwriter::Format::new().set_num_format("d/m/yy"),
    );
    sheet
        .write_with_format(3, 1, &day, &format)
        .unwrap()
        .write(3, 2, "A")
        .unwrap()
        .write_row(3, 3, [1000, 50])
        .unwrap();
    sheet.write(4, 2, "B").unwrap().write(4, 3, 900).unwrap();
    let bytes = workbook.save_to_buffer().unwrap();
    run("compare", &bytes, "").fails(&["\"Notes\", \"Test\"", "--sheet"]);
    assert_eq!(
        counts(&run("compare", &bytes, "--sheet test --json").json()),
        ["A 50/1000", "B 0/900"]
    );
    run("compare", &bytes[..bytes.len() / 2], "").fails(&["workbook"]);
}

fn an_overlapping_file_replaces_what_was_imported_for_its_times(mut site: Site) {
    site.create("e", &["A", "B"], json!({}));
    site.cli(&format!("import e {}", input("import-week1.csv"))).ok();
    let said = site.cli(&format!("import e {}", input("import-week1-plus-a-day.csv"))).ok();
    assert!(
        said.contains("Read 4 rows")
            && said.contains("replace the 2,000 exposures and 110 conversions"),
        "{said}"
    );
    assert_eq!(site.totals(), (220, 4_000));
    site.restart();
    let import = |rows: &str, flags: &str| {
        site.cli(&format!(
            "import e {} {flags}",
            site.file("f.csv", format!("date,variant,segment,visitors,conversions\n{rows}"))
        ))
        .ok();
        site.totals()
    };
    assert_eq!(
        import("2026-03-03,a,,400,10\n2026-03-03,A,,500,60\n2026-03-03,B,,0,0", ""),
        (180, 2_900)
    );
    assert_eq!(import("2026-03-03,A,de,100,5", ""), (185, 3_000));
    assert_eq!(import("2026-03-03,A,de,10,1", "--add"), (186, 3_010));
    assert_eq!(import("2026-03-03,A,de,50,0", ""), (180, 2_950));
    assert_eq!(counts(&site.on_e("GetReport", json!({ "segment": ["de"] })))[0], "A 0/50");
}

#[test]
fn a_column_that_tells_rows_apart_is_understood_or_named() {
    let site = Site::new();
    ["e", "basket"].iter().for_each(|id| drop(site.create(id, &["A", "B"], json!({}))));
    let two = input("import-two-experiments.csv");
    site.cli(&format!("import e {two}")).fails(&["\"experiment\"", "--where"]);
    banditd(&format!("compare {two}")).fails(&["\"experiment\""]);
    site.cli(&format!("import basket {two}")).ok();
    assert_eq!(site.totals_of("basket"), (130, 2_000));
    assert_eq!(
        counts(&banditd(&format!("compare {two} --where experiment=Footer --json")).json()),
        ["A 900/9000", "B 700/9000"]
    );

    site.cli(&format!("import e {}", input("import-week-column.csv"))).ok();
    let compared = banditd(&format!("compare {} --json", input("import-week-column.csv"))).json();
    assert_eq!([&site.report()["verdict"]["leader"], &compared["verdict"]["leader"]], ["A", "A"]);

    let by_device =
        "device,variant,visitors,conversions,rate\nphone,A,100,5,5%\ndesktop,A,100,9,9%\n";
    run("compare", by_device, "").fails(&["line 3, column \"device\"", "--add-up"]);
    assert_eq!(counts(&run("compare", by_device, "--add-up device --json").json()), ["A 14/200"]);
    run("compare", "arm,shown,won\nA,10,1\n", "--conversions won")
        .fails(&["\"arm\", \"shown\", \"won\"", "--exposures"]);
}

#[test]
fn each_user_counts_once() {
    let site = Site::new();
    site.create("e", &["A", "B"], json!({}));
    site.cli(&format!("import e {}", input("import-per-user.csv"))).ok();
    assert_eq!(counts(&site.report()), ["A 1/2", "B 1/1"]);
    assert_eq!(
        counts(&banditd(&format!("compare {} --json", input("import-per-user.csv"))).json()),
        ["A 1/2", "B 1/1"]
    );

    let ran = run(
        "compare",
        "user id,group,converted\n1,Ad,FALSE\n1,ad,True\n2,control,no\n3,control,1\n3,Ad,0\n4,control,0\n",
        "--json",
    );
    assert!(
        ran.stderr.contains("Counted 3 users, of whom 1 came more than once. Left out 1 user"),
        "{ran:?}"
    );
    assert_eq!(counts(&ran.json()), ["control 0/2", "Ad 1/1"]);

    let orders = "user_id,variant,revenue\n1,A,30\n1,A,30\n1,A,5\n2,A,0\n3,B,500\n";
    site.create(
        "v",
        &["A", "B"],
        json!({ "goal": { "kind": "GOAL_KIND_VALUE", "maxValue": 100 } }),
    );
    site.cli(&format!("import v {}", site.file("orders.csv", orders))).ok();
    assert!(site.cli("export v").ok().contains("A,,,,,2,1,35.0,1225.0\nB,,,,,1,1,100.0,"));
    assert!(
        number(&run("compare", orders, "--json").json()["variants"][1]["valuePerExposure"]) > 0.0
    );
}

#[test]
fn a_replay_skips_totals_and_minds_no_case() {
    let regret = |name: &str| banditd(&format!("replay {} --json", input(name))).json();
    assert_eq!(regret("replay-total-row.csv"), regret("replay-name-case.csv"));
    assert_near(&regret("replay-total-row.csv")["policies"]["even"]["regret"], 30.0, 3.0);
}

#[test]
fn compare_judges_sums_of_values_and_takes_names_in_any_script() {
    let sums = "variant,exposures,conversions,value_sum,value_square_sum\n旧版,1000,50,9000,1700000\n新版,1000,90,1000,12000\n";
    let found = run("compare", sums, "--json").json();
    assert!(number(&found["variants"][0]["winProbability"]) > 0.99, "{found}");
    run(
        "compare",
        "variant,exposures,conversions,revenue\na,10,1,5\nb,10,2,3\n",
        "--value revenue",
    )
    .fails(&["value_square_sum"]);
    run("compare", "user_id,variant,converted\n1.23457E+15,a,1\n2,b,0\n", "")
        .fails(&["line 2", "lost digits"]);
}
