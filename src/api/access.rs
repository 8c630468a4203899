//! Which roles may call what. In each list the least powerful role that suits comes first, and a
//! refusal suggests that one.

use super::keys::Role::{self, Admin, Browser, Server, Viewer};

pub const OFREP: &[Role] = &[Server, Browser, Admin];
pub const METRICS: &[Role] = &[Viewer, Admin];

/// A method that is not listed here is not served.
const METHODS: &[(&str, &[Role])] = &[
    ("banditd.v1.DecisionService.Choose", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.BatchChoose", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.Expose", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.Reward", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.BatchReward", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.LinkUnits", &[Server, Admin]),
    ("banditd.v1.ExperimentService.GetExperiment", &[Viewer, Admin]),
    ("banditd.v1.ExperimentService.ListExperiments", &[Viewer, Admin]),
    ("banditd.v1.ExperimentService.GetReport", &[Viewer, Admin]),
    ("banditd.v1.ExperimentService.ListSegments", &[Viewer, Admin]),
    ("banditd.v1.ExperimentService.ExportCounts", &[Viewer, Admin]),
    ("banditd.v1.ExperimentService.CreateExperiment", &[Admin]),
    ("banditd.v1.ExperimentService.UpdateExperiment", &[Admin]),
    ("banditd.v1.ExperimentService.DeleteExperiment", &[Admin]),
    ("banditd.v1.ExperimentService.PauseExperiment", &[Admin]),
    ("banditd.v1.ExperimentService.ResumeExperiment", &[Admin]),
    ("banditd.v1.ExperimentService.ConcludeExperiment", &[Admin]),
    ("banditd.v1.ExperimentService.AddVariant", &[Admin]),
    ("banditd.v1.ExperimentService.RetireVariant", &[Admin]),
    ("banditd.v1.ExperimentService.ImportCounts", &[Admin]),
    ("banditd.v1.ExperimentService.ForgetUnit", &[Admin]),
    ("banditd.v1.BackupService.Backup", &[Admin]),
    ("banditd.v1.BackupService.Restore", &[Admin]),
];

/// The roles that may call the method with this full name.
pub fn roles(method: &str) -> Option<&'static [Role]> {
    METHODS.iter().find(|entry| entry.0 == method).map(|entry| entry.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::json;

    #[test]
    fn the_table_lists_every_method_of_the_protos_once_and_no_other() {
        let mut declared: Vec<String> =
            json::methods().map(|method| method.full_name().into()).collect();
        let mut listed: Vec<&str> = METHODS.iter().map(|entry| entry.0).collect();
        declared.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, declared);
    }
}
