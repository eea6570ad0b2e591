//! The command that a person should run after a finding.

use super::args::SetArgs;
use crate::driver::Choice;
use crate::execute::Extent;
use crate::oracle::{Finding, Kind};
use crate::text::shell_word;
use crate::worker::Options;

/// `doctor` after a failed start, and otherwise `minimize` with the flags that bear on the failure.
pub fn next_command(
    finding: &Finding,
    options: &Options,
    set: &SetArgs,
    extent: Extent,
) -> Option<String> {
    let mut words = match (finding.kind, &finding.scenario) {
        (Kind::StartUp, _) => vec!["doctor".to_owned()],
        (_, Some(file)) if !finding.may_fault_device => vec!["minimize".to_owned(), file.clone()],
        _ => return None,
    };
    let (target, default, is_start_up) =
        (&options.target, Options::default(), finding.kind == Kind::StartUp);
    let mut flag = |name: &str, value: Option<String>| {
        words.extend(value.into_iter().flat_map(|value| [name.to_owned(), value]))
    };
    flag("--driver", (target.driver != Choice::System).then(|| target.driver.to_string()));
    flag("--device", (target.device != 0).then(|| target.device.to_string()));
    if !is_start_up {
        flag("--cufft", target.cufft.as_ref().map(|path| path.display().to_string()));
        flag("--cudnn", target.cudnn.as_ref().map(|path| path.display().to_string()));
        flag("--seed", (options.seed != default.seed).then(|| options.seed.to_string()));
        flag("--memory", (options.memory != default.memory).then(|| options.memory.to_string()));
        flag(
            "--timeout",
            (options.timeout != default.timeout)
                .then(|| humantime::format_duration(options.timeout).to_string()),
        );
        flag(
            "--times",
            (finding.execution > 1)
                .then(|| extent.executions.min(2 * finding.execution).to_string()),
        );
        set.set.iter().for_each(|(name, value)| flag("--set", Some(format!("{name}={value}"))));
        words.extend(options.allow_undefined.then(|| "--allow-undefined".to_owned()));
    }
    Some(
        words
            .iter()
            .fold("cushake".to_owned(), |command, word| format!("{command} {}", shell_word(word))),
    )
}
