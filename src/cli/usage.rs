//! A command line that does not parse.

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::Exit;
use super::output::print_json;
use crate::report::Summary;

/// Reports the error, or prints the help that was asked for.
pub fn report(mut error: clap::Error) -> Exit {
    if let Some(tip) = unknown_word(&error).and_then(|word| tip(&command(), word)) {
        error.remove(ContextKind::SuggestedArg);
        error.remove(ContextKind::SuggestedSubcommand);
        error.remove(ContextKind::Usage);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![StyledStr::from(tip)]));
    }
    let _ = error.print();
    if !error.use_stderr() {
        return Exit::DONE;
    }
    let is_given = |flag: &str| std::env::args_os().any(|word| word == flag);
    if is_given("--json") {
        print_json(&Summary::of_error(error.to_string()));
    }
    if is_given("--git-bisect") { Exit::BAD_INPUT.for_git_bisect() } else { Exit::BAD_INPUT }
}

/// The first word that is no flag.
fn command() -> String {
    let mut words = std::env::args_os().skip(1).filter_map(|word| word.into_string().ok());
    words.find(|word| !word.starts_with('-')).unwrap_or_default()
}

fn unknown_word(error: &clap::Error) -> Option<&str> {
    let context = match error.kind() {
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        _ => return None,
    };
    match error.get(context)? {
        ContextValue::String(word) => Some(word),
        _ => None,
    }
}

/// Advice on a slip of meaning, where clap's advice, which goes by spelling, would mislead.
fn tip(command: &str, word: &str) -> Option<&'static str> {
    Some(match (command, word) {
        (_, "shrink" | "reduce") => "'cushake minimize FILE' shrinks a failure",
        _ if command == word && word.ends_with(".json") => "'cushake run FILE' runs a scenario",
        ("check" | "export" | "merge", "--driver" | "--sim") => "this command needs no driver",
        (_, "--sim") => "'--driver sim' chooses the simulator",
        ("fuzz", "--times") => "'--executions N' limits how many scenarios are run",
        ("run" | "minimize" | "export" | "bisect" | "diff", "--executions") => {
            "'--times N' gives the number of executions"
        }
        ("merge", "--baseline") => "give '--baseline' to each shard's 'cushake fuzz'",
        ("doctor", _) if !word.starts_with('-') => "'--explain STATUS' explains a status",
        _ => return None,
    })
}
