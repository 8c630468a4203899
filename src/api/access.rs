//! Which roles may call what. In each list the least powerful role that suits comes first, and a
//! refusal suggests that one.

use crate::base::Role::{self, Admin, Browser, Editor, Server, Viewer};

pub const OFREP: &[Role] = &[Server, Browser, Admin];
pub const STREAM: &[Role] = &[Server, Admin];
pub const METRICS: &[Role] = &[Viewer, Editor, Admin];

/// A method that is not listed here is not served.
const METHODS: &[(&str, &[Role])] = &[
    ("banditd.v1.DecisionService.Choose", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.BatchChoose", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.Rank", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.Expose", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.BatchExpose", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.Reward", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.BatchReward", &[Server, Browser, Admin]),
    ("banditd.v1.DecisionService.Refund", &[Server, Admin]),
    ("banditd.v1.DecisionService.LinkUnits", &[Server, Admin]),
    ("banditd.v1.DecisionService.Stream", STREAM),
    ("banditd.v1.ExperimentService.GetExperiment", &[Viewer, Editor, Admin]),
    ("banditd.v1.ExperimentService.ListExperiments", &[Viewer, Editor, Admin]),
    ("banditd.v1.ExperimentService.GetReport", &[Viewer, Editor, Admin]),
    ("banditd.v1.ExperimentService.ListSegments", &[Viewer, Editor, Admin]),
    ("banditd.v1.ExperimentService.ExportCounts", &[Viewer, Editor, Admin]),
    ("banditd.v1.ExperimentService.ListRevisions", &[Viewer, Editor, Admin]),
    ("banditd.v1.ExperimentService.ListEvents", &[Viewer, Editor, Admin]),
    ("banditd.v1.ExperimentService.GetAssignments", &[Viewer, Server, Editor, Admin]),
    // A viewer may only validate.
    ("banditd.v1.ExperimentService.ApplyExperiments", &[Viewer, Editor, Admin]),
    ("banditd.v1.ExperimentService.ReopenExperiment", &[Editor, Admin]),
    ("banditd.v1.ExperimentService.RestoreVariant", &[Editor, Admin]),
    ("banditd.v1.ExperimentService.CreateExperiment", &[Editor, Admin]),
    ("banditd.v1.ExperimentService.UpdateExperiment", &[Editor, Admin]),
    ("banditd.v1.ExperimentService.DeleteExperiment", &[Admin]),
    ("banditd.v1.ExperimentService.PauseExperiment", &[Editor, Admin]),
    ("banditd.v1.ExperimentService.ResumeExperiment", &[Editor, Admin]),
    ("banditd.v1.ExperimentService.ConcludeExperiment", &[Editor, Admin]),
    ("banditd.v1.ExperimentService.AddVariant", &[Editor, Admin]),
    ("banditd.v1.ExperimentService.RetireVariant", &[Editor, Admin]),
    ("banditd.v1.ExperimentService.ImportCounts", &[Editor, Admin]),
    ("banditd.v1.ExperimentService.ForgetUnit", &[Admin]),
    ("banditd.v1.ExperimentService.CreateKey", &[Admin]),
    ("banditd.v1.ExperimentService.ListKeys", &[Admin]),
    ("banditd.v1.ExperimentService.RevokeKey", &[Admin]),
    ("banditd.v1.BackupService.Backup", &[Admin]),
    ("banditd.v1.BackupService.Restore", &[Admin]),
];

/// Whether a method concerns all experiments, so that a key with a prefix may not call it.
pub fn needs_full_reach(method: &str) -> bool {
    ["LinkUnits", "ForgetUnit", "CreateKey", "ListKeys", "RevokeKey", "Backup", "Restore"]
        .contains(&method)
}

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
