//! The command that shows a finding again.

use crate::text::shell_word;
use crate::worker::Options;

/// The flags that give a worker these options. Those that permit danger are the user's to add.
pub fn flags(options: &Options) -> Vec<String> {
    let (target, usual) = (&options.target, Options::default());
    let timeout = humantime::format_duration(options.timeout).to_string().replace(' ', "");
    let flags = [
        ("--driver", Some(target.driver.to_string())),
        ("--device", (target.device != 0).then(|| target.device.to_string())),
        ("--seed", (options.seed != usual.seed).then(|| options.seed.to_string())),
        ("--timeout", (options.timeout != usual.timeout).then_some(timeout)),
        ("--memory", (options.memory != usual.memory).then(|| options.memory.to_string())),
        ("--cufft", target.cufft.as_ref().map(|path| path.display().to_string())),
        ("--cudnn", target.cudnn.as_ref().map(|path| path.display().to_string())),
    ];
    flags
        .into_iter()
        .filter_map(|(flag, value)| Some([flag.to_owned(), value?]))
        .flatten()
        .collect()
}

fn words(flags: &[String]) -> String {
    flags.iter().map(|flag| format!(" {}", shell_word(flag))).collect()
}

/// The command for a scenario file.
pub fn command(file: &str, flags: &[String]) -> String {
    format!("cushake run {}{}", shell_word(file), words(flags))
}

/// The command as a script for the folder of `file`, which works wherever that is moved.
pub fn script(file: &str, flags: &[String]) -> String {
    format!("#!/bin/sh\nexec cushake run \"$(dirname \"$0\")/{file}\"{} \"$@\"\n", words(flags))
}
