//! What each experiment lets a caller do.

use crate::base::{Caller, Error, Result};
use crate::experiment::{BrowserAccess, Experiment};

pub(super) fn require_access(
    caller: &Caller,
    experiment: &Experiment,
    needed: BrowserAccess,
) -> Result<()> {
    caller.require_reach(experiment.id.as_str())?;
    if !caller.is_browser() || experiment.settings.browser_access >= needed {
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
