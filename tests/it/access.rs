//! Every role against every endpoint, through a real server.

use crate::harness::*;

const ROLES: [&str; 4] = ["admin", "viewer", "server", "browser"];

/// The roles whose key is not turned away from `path`.
fn admitted(site: &Site, path: &str) -> String {
    let is_admitted =
        |role: &&str| ![401, 403, 404].contains(&site.key(role).post(path, "{}").status);
    ROLES.into_iter().filter(is_admitted).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_method_admits_its_own_roles_and_no_other() {
    let site = Site::new();
    for (roles, service, methods) in [
        ("admin server browser", "Decision", "Choose BatchChoose Expose Reward BatchReward"),
        ("admin server", "Decision", "LinkUnits"),
        (
            "admin viewer",
            "Experiment",
            "GetExperiment ListExperiments GetReport ListSegments ExportCounts",
        ),
        (
            "admin",
            "Experiment",
            "CreateExperiment UpdateExperiment DeleteExperiment PauseExperiment",
        ),
        ("admin", "Experiment", "ResumeExperiment ConcludeExperiment AddVariant RetireVariant"),
        ("admin", "Experiment", "ImportCounts ForgetUnit"),
        ("admin", "Backup", "Backup Restore"),
    ] {
        for method in methods.split(' ') {
            assert_eq!(
                admitted(&site, &format!("/banditd.v1.{service}Service/{method}")),
                roles,
                "{method}"
            );
        }
    }
    assert_eq!(admitted(&site, "/metrics"), "admin viewer");
    assert_eq!(admitted(&site, "/ofrep/v1/evaluate/flags"), "admin server browser");
}
