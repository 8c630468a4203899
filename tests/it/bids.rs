use banditd::bids::{Account, Columns, Keyword, Options, Target};

use crate::harness::*;

#[path = "harness/accounts.rs"]
mod accounts;
use accounts::simulated;

fn report(name: &str) -> String {
    format!("{FIXTURES}/ad-reports/{name}.csv")
}

fn clean() -> String {
    std::fs::read_to_string(report("clean")).unwrap()
}

fn bids(contents: impl AsRef<[u8]>, flags: &str) -> Ran {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    banditd(&format!("bids {} {flags}", file.path().display()))
}

#[test]
fn every_export_of_the_account_gives_the_same_result() {
    let result = |name| banditd(&format!("bids {} --target-cpa 10 --json", report(name))).json();
    let expected = result("clean");
    assert_eq!(
        (&expected["totals"], items(&expected["keywords"]).len()),
        (&json!({ "clicks": 2344, "conversions": 85.75 }), 7)
    );
    for name in ["european-excel", "google-by-device", "google-excel", "microsoft"] {
        assert_eq!(result(name), expected, "{name}");
    }
    let capped = &expected["keywords"][4];
    assert!(
        capped["conversions"] == 3
            && text(&capped["note"]).contains("capped")
            && number(&capped["rate"]) < 0.5
    );
    assert_eq!(expected["keywords"][5]["keyword"], "total control paddle");
    assert_ne!(expected["keywords"][3]["path"], expected["keywords"][4]["path"]);
}

#[test]
fn titles_totals_footers_and_extra_columns_change_nothing() {
    let (text, expected) = (clean(), bids(clean(), "--json").json());
    let with_column = |name: &str, cell: &str| {
        let line =
            |(i, line): (usize, &str)| format!("{},{line}\n", if i == 0 { name } else { cell });
        text.lines().enumerate().map(line).collect::<String>()
    };
    for changed in [
        format!("{}{text}\n\nMade on March 1, 2026\n", "A title, with a comma\n\n".repeat(10)),
        format!(
            "{text}Total,,,,2344,85.75\n,Total - all, --, --,2344,85.75\nKayaks,,Total: campaign,,2254,80.5\n"
        ),
        text.replace('\n', "\r").replace("1393", "\"1,393\"").replace(",0,0", ", --, --"),
        format!("sep=|\n{}", text.replace(',', "|").replace("Clicks", " CLICKS ")),
        format!("{text},,,,2344,85.75\nKAYAKS,sea,Sea\u{a0}Kayak,broad match,0,0\n"),
        with_column("Interactions", "99"),
        with_column("Cost,Cost,Share", "$1.50,3%,< 10%"),
    ] {
        assert_eq!(bids(&changed, "--json").json(), expected, "{changed}");
    }
}

#[test]
fn the_finest_level_that_a_report_has_is_estimated() {
    let rows = |file: &str| {
        let row = |k: &Value| format!("{} {} {}", k["path"], text(&k["keyword"]), k["clicks"]);
        items(&bids(file, "--json").json()["keywords"]).iter().map(row).collect::<Vec<_>>()
    };
    assert_eq!(
        rows("Campaign,Ad group,Clicks,Conversions\nK,Sea,10,1\nK,Sea,5,0\nP,Sea,7,0\n"),
        [r#"["K"] Sea 15"#, r#"["P"] Sea 7"#]
    );
    assert_eq!(
        rows("Keyword,Match type,Clicks,Conversions\nk,Exact,10,1\nk,Broad,5,0\n"),
        ["[] k 10", "[] k 5"]
    );
    let with_ids =
        bids("Keyword,Keyword ID,Clicks,Conversions\nk,123456789012345678,10,1\n", "--json").json();
    assert_eq!(with_ids["keywords"][0]["keywordId"], "123456789012345678");
}

#[test]
fn what_cannot_be_used_is_named() {
    bids("Keyword,Clicks,Conversions\nk,0,0\n", "--target-cpa 10")
        .fails(&["nothing to learn from"]);
    bids(clean().replace("Conversions", "Cost"), "")
        .fails(&["\"Conversions\"", "\"Match type\", \"Clicks\", \"Cost\""]);
    bids(clean().replace("640", "many"), "").fails(&["line 5, column \"Clicks\"", "\"many\""]);
    bids(clean().replace("640", "-640"), "").fails(&["line 5", "negative"]);
    bids(clean(), "--target-roas 4").fails(&["Conv. value"]);
    bids(clean(), "--confidence 80").fails(&["such as 0.8"]);
    bids(clean(), "--levels Region").fails(&["\"Region\""]);
    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(300 << 20).unwrap();
    banditd(&format!("bids {}", huge.path().display())).fails(&["256 MiB"]);
}

#[test]
fn output_keeps_keywords_as_text() {
    let directory = tempfile::tempdir().unwrap();
    let written = |name: &str| {
        let path = directory.path().join(name);
        bids(
            clean().replace("kayak shop", "<script>"),
            &format!("--target-cpa 10 --out {}", path.display()),
        )
        .ok();
        std::fs::read_to_string(path).unwrap()
    };
    let (csv, html) = (written("bids.csv"), written("bids.html"));
    assert!(
        csv.starts_with("\u{FEFF}Campaign,Ad group,Keyword,Match type,Max CPC,")
            && csv.contains(",'=paddle +sale,Broad,0.")
    );
    assert_eq!(bids(&csv, "--json").json()["keywords"][6]["keyword"], "=paddle +sale");
    assert!(
        html.contains("\\u003cscript>")
            && !html.contains("<script>")
            && !html.contains("src=")
            && html.contains("<svg")
    );
}

#[test]
fn the_textbook_cases_come_out_right() {
    let alone = bids(
        "k,clicks,conversions\nx,50,10\n",
        "--pooling none --confidence 0.8 --target-cpa 10 --json",
    )
    .json();
    assert_near(&alone["keywords"][0]["rateAtConfidence"], 0.163_087_4, 1e-6);
    assert_near(&alone["keywords"][0]["bid"], 1.63, 0.005);
    for (third, rates) in
        [(5, [0.1370, 0.1226, 0.1097, 0.1058]), (20, [0.2342, 0.1723, 0.3602, 0.1161])]
    {
        let file = format!("k,clicks,conversions\na,0,0\nb,10,1\nc,50,{third}\nd,100,10\n");
        let result = bids(file, "--pooling single --hyperprior exponential:0.1 --json").json();
        (0..4).for_each(|k| assert_near(&result["keywords"][k]["rate"], rates[k], 0.001));
    }
}

#[test]
fn the_true_rate_exceeds_the_80_percent_bound_as_often_as_it_should() {
    // One account with few conversions errs as a whole, so rare events take more accounts.
    for (mean, accounts) in [(0.002, 30), (0.03, 6), (0.3, 3)] {
        let mut hits = Vec::new();
        for seed in 0..accounts {
            let (account, truths) = simulated(5_000, mean, seed);
            let fit = account.fit(&Options { confidence: 0.8, ..Options::default() }).unwrap();
            let hit = |i: usize| {
                (account.keywords[i].clicks, truths[i].0 > fit.keywords[i].rate_at_confidence)
            };
            hits.extend((0..truths.len()).map(hit));
        }
        for most_clicks in [f64::MAX, 0.0] {
            let among: Vec<bool> =
                hits.iter().filter(|hit| hit.0 <= most_clicks).map(|hit| hit.1).collect();
            let share = among.iter().filter(|&&hit| hit).count() as f64 / among.len() as f64;
            println!("at {mean}, {share:.3} of those with at most {most_clicks:e} clicks");
            assert!((0.77..=0.85).contains(&share));
        }
    }
}

#[test]
fn huge_brand_keywords_do_not_inflate_the_tail() {
    let (mut account, options) = (simulated(300, 0.02, 1).0, Options::default());
    let before = account.fit(&options).unwrap().keywords;
    let brand =
        |group| Keyword { group, clicks: 50_000.0, conversions: 9_000.0, ..Keyword::default() };
    account.keywords.extend([0, 0, 1, 2].map(brand));
    let after = account.fit(&options).unwrap().keywords;
    assert!(before.iter().zip(&after).all(|(before, after)| after.rate < 1.02 * before.rate));
    assert!((after[300].rate - 0.18).abs() < 0.001);
}

#[test]
fn value_bids_beat_raw_averages_and_shrug_off_one_huge_order() {
    let ((mut account, truths), options) = (
        simulated(3_000, 0.03, 1),
        Options { target: Some(Target::Roas(1.0)), ..Options::default() },
    );
    let fit = account.fit(&options).unwrap().keywords;
    let clicked = || (0..truths.len()).filter(|&i| account.keywords[i].clicks > 0.0);
    let error = |guess: &dyn Fn(usize) -> f64| {
        clicked().map(|i| (guess(i) - truths[i].0 * truths[i].1).abs()).sum::<f64>()
    };
    assert!(
        error(&|i| fit[i].bid.unwrap())
            < 0.5 * error(&|i| account.keywords[i].value / account.keywords[i].clicks)
    );
    for (orders, size) in [(1.0, 1e3), (1.0, 1e7), (5.0, 1e4), (5.0, 1e7)] {
        let lucky =
            account.keywords.iter().position(|keyword| keyword.conversions == orders).unwrap();
        account.keywords[lucky].value += size;
        assert!(
            account.fit(&options).unwrap().keywords[lucky].bid
                < fit[lucky].bid.map(|bid| 1.5 * bid)
        );
        account.keywords[lucky].value -= size;
    }
}

#[test]
fn a_group_without_clicks_gets_its_parents_distribution() {
    let rows = |campaign, conversions| {
        (0..30).map(move |n| format!("{campaign},g{},k{n},1000,{conversions}\n", n % 6))
    };
    let text: String = rows("low", 10).chain(rows("high", 100)).collect();
    let text = format!(
        "Campaign,Ad group,Keyword,Clicks,Conversions\nlow,new,k,0,0\nhigh,new,k,0,0\n{text}"
    );
    let fit = Account::read(&text, &Columns::default())
        .unwrap()
        .fit(&Options::default())
        .unwrap()
        .keywords;
    assert!(
        (fit[0].rate - 0.01).abs() < 0.002
            && (fit[1].rate - 0.1).abs() < 0.01
            && fit[0].own_data_weight == 0.0
    );
}

proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        cases: 60,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_counts_give_ordered_rates_and_finite_bids(rows in proptest::collection::vec((0..3, 0..3, 0.0..9.0f64, -0.5..1.5f64), 1..12)) {
        let row = |(n, (campaign, group, size, share)): (usize, &(i32, i32, f64, f64))| {
            let clicks = 10f64.powf(*size).floor();
            format!("{campaign},{group},{n},{clicks},{:.2},{:.2}\n", clicks * share.max(0.0), 10f64.powf(share * 5.0))
        };
        let text = format!("Campaign,Ad group,Keyword,Clicks,Conversions,Revenue\n0,0,x,1,1,5\n{}", rows.iter().enumerate().map(row).collect::<String>());
        let account = Account::read(&text, &Columns { needs_value: true, ..Columns::default() }).unwrap();
        let fit = account.fit(&Options { target: Some(Target::Roas(2.0)), ..Options::default() }).unwrap();
        for (k, keyword) in fit.keywords.iter().zip(&account.keywords) {
            proptest::prop_assert!([0.0, k.rate_low, k.rate_at_confidence, k.rate_high, 1.0].is_sorted() && k.bid.unwrap().is_finite(), "{k:?}");
            let observed = (keyword.conversions / keyword.clicks).min(1.0);
            proptest::prop_assert!(keyword.clicks < 1e6 || (k.rate - observed).abs() < 0.02, "{k:?} for {keyword:?}");
        }
    }
}
