//! Who is asking, and what each experiment lets them do.

use crate::base::{Error, Result};
use crate::experiment::{BrowserAccess, Experiment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Trusted,
    /// Anyone on the internet.
    Browser,
}

impl Caller {
    pub(super) fn require_access(
        self,
        experiment: &Experiment,
        needed: BrowserAccess,
    ) -> Result<()> {
        if self == Self::Trusted || experiment.settings.browser_access >= needed {
            return Ok(());
        }
        let (action, level) = match needed {
            BrowserAccess::ChooseAndReward => ("reward", "BROWSER_ACCESS_CHOOSE_AND_REWARD"),
            _ => ("choose", "BROWSER_ACCESS_CHOOSE"),
        };
        Err(Error::Denied(format!(
            "the browser key may not {action} in experiment \"{}\"; set its browser_access to {level}, or use the server key",
            experiment.id
        )))
    }
}
