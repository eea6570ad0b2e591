//! `check`: validate scenarios and find misuse, with no driver.

use std::path::PathBuf;
use std::time::Instant;

use clap::Args;
use console::style;

use super::args::{BudgetArgs, SetArgs};
use super::output::{print, print_json};
use super::{Exit, Failure};
use crate::model::{Audit, audit};
use crate::plan::Plan;
use crate::report::{FindingText, Summary, Verdict};
use crate::scenario::{Problem, walk};
use crate::text::{counted, printable};

#[derive(Args, Debug)]
pub struct CheckArgs {
    /// Scenario files, or folders of them
    #[arg(required = true, value_name = "FILE|DIR")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    set: SetArgs,
    #[command(flatten)]
    budget: BudgetArgs,
}

pub fn check(args: &CheckArgs, json: bool) -> Result<Exit, Failure> {
    let (started, mut summary) = (Instant::now(), Summary::default());
    for scenario in args.set.load_all(&args.paths)? {
        let text = match audit(&Plan::new(&scenario)?, args.budget.memory) {
            Audit::Valid => {
                let (file, steps) = (
                    scenario.path().unwrap_or("".as_ref()).to_string_lossy(),
                    scenario.step_count() as u64,
                );
                format!(
                    "{} {}  ({})",
                    style("  VALID").green().bold(),
                    printable(&file),
                    counted(steps, "step")
                )
            }
            Audit::Flawed(mut finding) => {
                finding.locate(&scenario);
                let text = FindingText::for_terminal(&finding).to_string();
                summary.findings.push(*finding);
                text
            }
            Audit::Undecided { step, why } => {
                let at = walk(&scenario.steps)
                    .nth(step as usize)
                    .map(|step| step.at)
                    .unwrap_or_default();
                let error =
                    scenario.error(Problem::new(at, format!("cannot check this scenario: {why}")));
                summary.error = Some(error.cause().to_owned());
                format!("{}: {}", style("error").red().bold(), summary.input.insert(error))
            }
        };
        if !json {
            print(format_args!("{text}\n"));
        }
    }
    summary.seconds = started.elapsed().as_secs_f64();
    summary.verdict = match (summary.findings.is_empty(), &summary.error) {
        (false, _) => Verdict::Fail,
        (_, Some(_)) => Verdict::Error,
        _ => Verdict::Pass,
    };
    if json {
        print_json(&summary);
    }
    Ok(summary.verdict.into())
}
