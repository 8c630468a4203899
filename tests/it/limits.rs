use banditd::proto::{self, decision_service_client::DecisionServiceClient};
use tonic::codec::CompressionEncoding;

use crate::harness::*;

#[test]
fn a_bad_definition_is_refused_by_name_and_nothing_is_created() {
    let site = Site::new();
    let many =
        |count: usize| (0..count).map(|n| json!({ "id": format!("v{n}") })).collect::<Vec<_>>();
    let prior = |alpha: Value| json!({ "variants": [{ "id": "a", "prior": { "alpha": alpha, "beta": 1 } }] });
    let nested = (0..30).fold(json!(1), |inner, _| json!([inner]));
    for (fields, cause) in [
        (json!({ "id": "" }), "id: is required"),
        (json!({ "id": "a b" }), "only letters"),
        (json!({ "id": "x".repeat(129) }), "128 bytes"),
        (json!({ "variants": [] }), "at least one"),
        (
            json!({ "variants": [{ "id": "a" }, { "id": "a" }] }),
            "variants[1].id: \"a\" is a duplicate",
        ),
        (json!({ "variants": many(1_001) }), "1000 live variants"),
        (json!({ "variants": many(101), "minShare": 0.01 }), "more than all the traffic"),
        (json!({ "variants": [{ "id": "a", "payload": "x".repeat(65_536) }] }), "64 KiB"),
        (json!({ "variants": [{ "id": "a", "payload": nested }] }), "nested too deeply"),
        (prior(json!(0)), "variants[0].prior"),
        (prior(json!("NaN")), "variants[0].prior"),
        (json!({ "goal": { "kind": "GOAL_KIND_VALUE" } }), "max_value"),
        (json!({ "conversionWindow": "-1s" }), "conversion_window"),
        (json!({ "assignmentTtl": "60s" }), "shorter than the conversion_window"),
        (json!({ "trafficShare": 1.5 }), "traffic_share"),
        (json!({ "exploration": 0 }), "exploration"),
        (json!({ "mode": 9 }), "mode"),
        (json!({ "colour": "red" }), "colour"),
    ] {
        let experiment = merged(json!({ "id": "e", "variants": many(2) }), fields);
        site.refused(
            "CreateExperiment",
            json!({ "experiment": experiment }),
            "invalid_argument",
            cause,
        );
    }
    assert_eq!(site.ok("ListExperiments", json!({}))["totalSize"], "0");
    site.create("e", &[], json!({ "variants": many(1_000) }));
    site.crowd("", 1_000, json!({}));
    assert_eq!(site.totals(), (0, 1_000));
}

#[test]
fn a_bad_choice_is_refused_by_name_and_nothing_is_counted() {
    let (site, long) = (Site::running(json!({})), "x".repeat(257));
    for (fields, cause) in [
        (json!({ "unitId": long }), "unit_id: is 257 bytes long; the limit is 256"),
        (json!({ "segment": [long] }), "segment: is 257 bytes long"),
        (json!({ "segment": ["1", "2", "3", "4"] }), "limit on depth is 3"),
        (json!({ "forceVariantId": "z" }), "force_variant_id"),
        (json!({ "experimentId": "" }), "experiment_id"),
        (json!({ "unitId": 5 }), "unitId"),
        (
            json!({ "candidates": vec!["a"; 2_001] }),
            "candidates: has 2001 items; the limit is 2000",
        ),
        (json!({ "candidates": vec!["a"; 1_000_000] }), "limit is 250000"),
    ] {
        site.refused(
            "Choose",
            merged(json!({ "experimentId": "e" }), fields),
            "invalid_argument",
            cause,
        );
    }
    for method in ["BatchChoose", "BatchReward"] {
        site.refused(
            method,
            json!({ "requests": vec![json!({ "experimentId": "e" }); 1_001] }),
            "invalid_argument",
            "batch is 1000",
        );
    }
    assert_eq!(site.totals(), (0, 0));
}

#[test]
fn a_malformed_item_of_a_batch_fails_only_itself() {
    let site = Site::running(json!({}));
    let good = |unit| json!({ "experimentId": "e", "unitId": unit });
    for (method, answer) in [("BatchChoose", "choice"), ("BatchReward", "reward")] {
        let requests =
            [json!({ "unitId": 5 }), good("u"), json!(null), json!({ "colour": "red" }), good("v")];
        let results = &site.ok(method, json!({ "requests": requests }))["results"];
        assert!([1, 4].iter().all(|&i| results[i][answer].is_object()), "{results}");
        for (index, cause) in [(0, "unitId"), (2, "null"), (3, "colour")] {
            assert!(text(&results[index]["error"]["message"]).contains(cause), "{results}");
        }
    }
    assert_eq!(site.totals(), (2, 2));
}

#[test]
fn a_visitor_can_link_only_so_many_ids() {
    let (site, link) =
        (Site::new(), |n: u32| json!({ "unitId": "shared", "aliasId": n.to_string() }));
    (1..100).for_each(|n| drop(site.ok("LinkUnits", link(n))));
    site.refused("LinkUnits", link(100), "resource_exhausted", "100 linked ids");
}

#[test]
fn a_request_past_four_mebibytes_is_refused_packed_or_not() {
    let (site, huge) = (Site::running(json!({})), "x".repeat(5 << 20));
    let packed = site.header("content-encoding", "gzip");
    let gzipped =
        |body: Value| packed.post(&Client::path("Choose"), gzip(body.to_string().as_bytes()));
    assert_eq!(gzipped(json!({ "experimentId": "e" })).status, 200);
    assert_eq!(gzipped(json!({ "unitId": huge })).json()["code"], "resource_exhausted");

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let plain = DecisionServiceClient::connect(site.url.clone()).await.unwrap();
        for mut client in [plain.clone(), plain.send_compressed(CompressionEncoding::Gzip)] {
            let mut request = tonic::Request::new(proto::ChooseRequest {
                unit_id: huge.clone(),
                ..Default::default()
            });
            request.metadata_mut().insert("authorization", "Bearer admin".parse().unwrap());
            let status = client.choose(request).await.unwrap_err();
            assert!(
                status.code() == tonic::Code::ResourceExhausted
                    && status.message().contains("4 MiB"),
                "{status}"
            );
        }
    });
}

#[test]
fn what_is_no_request_at_all_gets_a_plain_answer() {
    let (site, choose) = (Site::running(json!({})), Client::path("Choose"));
    for body in ["{", "[]", "{} {}", &"[".repeat(100_000)] {
        let reply = site.post(&choose, body);
        assert_eq!((reply.status, reply.json()["code"].clone()), (400, json!("invalid_argument")));
    }
    assert_eq!(site.header("content-type", "application/proto").post(&choose, [0xFF]).status, 400);
    assert_eq!(site.get(&choose).status, 405);
    for path in ["/nothing", "/banditd.v1.DecisionService/Guess", "/grpc.nothing", "/ofrep/v2"] {
        assert_eq!(site.post(path, "{}").status, 404, "{path}");
    }
}

#[test]
fn each_role_may_do_its_own_part_and_no_more() {
    let site = Site::running(json!({ "browserAccess": "BROWSER_ACCESS_CHOOSE" }));
    let e = || json!({ "experimentId": "e" });
    for (method, request, allowed) in [
        ("Choose", e(), "admin server browser"),
        ("LinkUnits", json!({ "unitId": "a", "aliasId": "b" }), "admin server"),
        ("GetReport", e(), "admin viewer"),
        ("ListExperiments", json!({}), "admin viewer"),
        ("ExportCounts", e(), "admin viewer"),
        ("ForgetUnit", json!({ "unitId": "a" }), "admin"),
        ("DeleteExperiment", e(), "admin"),
    ] {
        site.key("").refused(method, request.clone(), "unauthenticated", "Authorization");
        site.key("guess").refused(
            method,
            request.clone(),
            "unauthenticated",
            "not one of this server's",
        );
        for role in ["browser", "server", "viewer", "admin"] {
            match allowed.contains(role) {
                true => drop(site.key(role).ok(method, request.clone())),
                false => site.key(role).refused(method, request.clone(), "permission_denied", role),
            }
        }
    }
    let statuses =
        |path| ["", "browser", "server", "viewer"].map(|role| site.key(role).get(path).status);
    assert_eq!(
        (statuses("/metrics"), statuses("/"), statuses("/readyz")),
        ([401, 403, 403, 200], [401, 401, 401, 200], [200; 4])
    );
}

#[test]
fn a_batch_stops_counting_where_its_payloads_would_pass_the_limit() {
    let site = Site::running(json!({ "variants": [{ "id": "a", "payload": "x".repeat(65_534) }] }));
    let results = &site
        .ok("BatchChoose", json!({ "requests": vec![json!({ "experimentId": "e" }); 200] }))["results"];
    assert!(text(&results[128]["error"]["message"]).contains("8 MiB"));
    assert_eq!(site.totals(), (0, 128));
}

#[test]
fn one_unit_is_enrolled_in_only_so_many_segments() {
    let site = Site::running(json!({ "stickyPerSegment": true }));
    let choices = site.batch(
        "BatchChoose",
        (0..1_001)
            .map(|n| json!({ "experimentId": "e", "unitId": "u", "segment": [n.to_string()] })),
    );
    assert_eq!(
        (&choices[1_000]["reason"], site.totals()),
        (&json!("REASON_NOT_ENROLLED"), (0, 1_000))
    );
}
