//! Standard output and standard error.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use console::style;
use serde::Serialize;

use super::exit::{Exit, Failure};
use crate::execute::RunError;
use crate::report::{Summary, Verdict};
use crate::text::printable;

/// Prints on standard output. A reader that has gone, as `head` does, changes no exit status.
pub fn print(text: impl Display) {
    if let Err(error) = write!(std::io::stdout().lock(), "{text}")
        && error.kind() != std::io::ErrorKind::BrokenPipe
    {
        warn(format_args!("cannot write to standard output: {error}"));
    }
}

/// Prints the one object of `--json`.
pub fn print_json(value: &impl Serialize) {
    print(serde_json::to_string_pretty(value).expect("reports have only string keys") + "\n");
}

/// Prints a report in the form that was asked for.
pub fn print_report(report: &(impl Serialize + Display), json: bool) {
    if json { print_json(report) } else { print(report) }
}

/// Prints a warning on standard error.
pub fn warn(text: impl Display) {
    let label = style("warning").for_stderr().yellow().bold();
    let _ = writeln!(std::io::stderr(), "{label}: {}", printable(&text.to_string()));
}

/// Reports why a command gave no result.
pub fn failure(failure: &Failure, json: bool) -> Exit {
    let mut summary = Summary::of_error(failure.to_string());
    let text = match failure {
        Failure::Run(RunError::Invalid(error)) => {
            (summary.error, summary.input) = (Some(error.cause().to_owned()), Some(error.clone()));
            error.to_string()
        }
        _ => printable(&failure.to_string()).into_owned(),
    };
    if let Failure::Run(RunError::Unsupported { driver, .. } | RunError::Withheld(driver)) = failure
    {
        summary.driver = Some((**driver).clone());
    }
    let _ = writeln!(std::io::stderr(), "{}: {text}", style("error").for_stderr().red().bold());
    if json {
        print_json(&summary);
    }
    failure.exit()
}

/// Reports a command line that does not parse, or prints the help that it asked for.
pub fn usage_error(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    if std::env::args_os().any(|argument| argument == "--json") {
        print_json(&Summary::of_error(error.to_string()));
    }
    Exit::BAD_INPUT.into()
}

impl From<Verdict> for Exit {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Pass => Self::DONE,
            Verdict::Fail => Self::FOUND,
            Verdict::Error => Self::CANNOT_RUN,
        }
    }
}
