//! Business rules, budgets and uploads.

use crate::harness::*;

const REPORT: &str =
    "Campaign,Ad group,Keyword,Match type,Keyword status,Max. CPC,Cost,Clicks,Conversions
Brand,Name,[acme],Exact match,Enabled,0.40,1500,5000,1000
Shoes,Blue,+blue +shoes,Broad match,Enabled,2.00,1500,1000,10
Shoes,Blue,\"\"\"navy shoes\"\"\",Phrase match,Paused,1.00,800,1000,20
Shoes,Red,red shoes,Broad match,Enabled, --,3000,2000,80
Shoes,Red,free shoes,Broad match,Removed,0.30,50,500,0
";

struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn bids(&self, report: &str, flags: &str) -> Ran {
        std::fs::write(self.path("report.csv"), report).unwrap();
        banditd(&format!("bids {} {flags}", self.path("report.csv")))
    }

    fn upload(&self, report: &str, flags: &str) -> Vec<String> {
        self.bids(report, &format!("{flags} --out {}", self.path("up.csv"))).ok();
        std::fs::read_to_string(self.path("up.csv"))
            .unwrap()
            .trim_start_matches('\u{FEFF}')
            .lines()
            .map(String::from)
            .collect()
    }
}

fn bound(ran: Ran) -> Vec<String> {
    let row = |k: &Value| {
        if k["rule"] == "" { "free".into() } else { format!("{} {}", k["bid"], text(&k["rule"])) }
    };
    items(&ran.json()["keywords"]).iter().map(row).collect()
}

#[test]
fn a_bid_moves_by_half_at_most_and_limits_come_first() {
    let bids = |flags: &str| Folder::new().bids(REPORT, &format!("--target-cpa 50 --json {flags}"));
    assert_eq!(bound(bids("")), ["0.6 max change", "1.0 max change", "free", "free", "free"]);
    let brand = bids("").json()["keywords"][0].clone();
    assert!(
        brand["currentBid"] == 0.4 && (9.5..10.5).contains(&number(&brand["estimatedBid"])),
        "{brand}"
    );
    assert_eq!(
        bound(bids("--max-change 10% --min-bid 0.5 --max-bid 1.5")),
        ["0.5 min bid", "1.5 max bid", "free", "1.5 max bid", "free"]
    );
    assert_eq!(bound(bids("--max-change inf"))[0], "free");
    bids("--min-bid 2 --max-bid 1").fails(&["min_bid", "above"]);
    bids("--max-change 30").fails(&["30%"]);
}

#[test]
fn the_last_matching_rule_sets_each_target_and_limit() {
    let folder = Folder::new();
    let with = |rules: &str| {
        std::fs::write(folder.path("rules.toml"), rules).unwrap();
        folder
            .bids(REPORT, &format!("--target-cpa 50 --json --rules {}", folder.path("rules.toml")))
    };
    let rules = "[[rules]]\nname = 'brand'\ncampaign = 'BRAND*'\nmax_change = '200%'\n\
                 [[rules]]\ncampaign = 'shoes'\nmax_bid = 0.7\n\
                 [[rules]]\nkeyword = 'red *'\nmatch_type = 'broad'\ntarget_cpa = 10\n\
                 [[rules]]\nad_group = 'typo'\nmax_bid = 0.01";
    assert!(with(rules).stderr.contains("\"rule 4\" matches 0 rows"));
    assert_eq!(
        bound(with(rules))[..4],
        ["1.2 max change of brand", "0.7 max bid of rule 2", "0.7 max bid of rule 2", "free"]
    );
    assert_near(&with(rules).json()["keywords"][3]["bid"], 0.4, 0.02);
    with("[[rules]]\nmax_bdi = 1").fails(&["line 2", "max_bdi"]);
    with("[[rules]]\naccount = 'x'").fails(&["\"Account\"", "rule 1"]);
}

#[test]
fn a_budget_lowers_the_clicks_that_are_worth_least_and_says_what_it_assumes() {
    let bids = |daily: u32| {
        Folder::new().bids(REPORT, &format!("--target-cpa 50 --max-change inf --max-bid 1 --json --days 10 --daily-budget {daily}"))
    };
    assert!(
        bids(2_000).stderr.contains("within the budget")
            && bids(2_000).stderr.contains("in proportion to its bid")
    );
    // The brand's 5,000 clicks at 0.30 become 12,500 at 0.75, and the red shoes' 2,000 at 1.50 become 1,333 at 1.
    assert_eq!(
        bound(bids(1_000))[..4],
        ["1.0 max bid", "0.01 daily budget", "free", "0.68 daily budget"]
    );
    assert!(
        Folder::new()
            .bids(REPORT, "--target-cpa 50 --days 10 --daily-budget 1")
            .ok()
            .contains("still cost")
    );
}

#[test]
fn an_upload_has_its_platforms_columns_and_its_currencys_units() {
    let folder = Folder::new();
    let google = folder.upload(REPORT, "--target-cpa 50");
    assert!(
        google[0].starts_with("Campaign,Ad group,Keyword,Match type,Max CPC,Status,")
            && google.len() == 5
    );
    assert!(
        google[1].starts_with("Brand,Name,acme,Exact,0.60,,")
            && google[1].ends_with(",max change")
            && google[3].contains(",Paused,"),
        "{google:?}"
    );

    let yen = "CampaignName,AdGroupName,AdGroupId,Keyword,KeywordId,BidMatchType,CurrencyCode,CurrentMaxCpc,Clicks,Conversions\nC,G,[7],k,[9],Exact,JPY,45,1000,100\n";
    assert_eq!(
        folder.upload(yen, "--target-cpa 5000"),
        [
            "Type,Status,Id,Parent Id,Campaign,Ad Group,Keyword,Match Type,Bid,Name",
            "Format Version,,,,,,,,,6.0",
            "Keyword,,9,7,C,G,k,Exact,67,"
        ]
    );
    folder
        .bids(&format!("{yen}C,G,7,j,8,Exact,EUR,1,10,1"), "--target-cpa 5")
        .fails(&["several currencies"]);

    folder.bids(REPORT, &format!("--target-cpa 50 --out {}", folder.path("up.xlsx"))).ok();
    let mut workbook: calamine::Xlsx<_> = calamine::open_workbook(folder.path("up.xlsx")).unwrap();
    let sheet = calamine::Reader::worksheet_range(&mut workbook, "Bids").unwrap();
    assert_eq!(
        [&sheet[(2, 2)], &sheet[(2, 4)]],
        [&calamine::Data::String("+blue +shoes".into()), &calamine::Data::Float(1.0)]
    );
}

#[test]
fn an_upload_leaves_out_negative_keywords_and_keeps_names_that_look_like_totals() {
    let report = "Campaign,Ad group,Keyword,Match type,Clicks,Conversions\nTotal,G,tent,Exact,100,2\nTotal,G,tent,Negative exact,0,0\nC,G,pan,Exact,30,1\n";
    let rows = Folder::new().upload(report, "--target-cpa 10");
    assert!(rows.len() == 3 && rows[1].starts_with("Total,G,tent,Exact,"), "{rows:?}");
}

#[test]
fn the_latest_day_has_the_current_bid_and_status_in_any_order() {
    let mut rows = [
        "03/13/2026,tent,Paused,2.00,100,2",
        "03/09/2026,tent,Enabled,1.00,70,2",
        "03/11/2026,tent,Enabled,1.00,90,1",
    ];
    for _ in 0..3 {
        rows.rotate_left(1);
        let report =
            format!("Day,Keyword,Status,Max. CPC,Clicks,Conversions\n{}\n", rows.join("\n"));
        let tent = &Folder::new().bids(&report, "--target-cpa 10 --json").json()["keywords"][0];
        assert_eq!((number(&tent["currentBid"]), text(&tent["status"])), (2.0, "paused".into()));
    }
}
