//! `export`: write a scenario as one C file, with no driver.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use serde::Serialize;

use super::args::{BudgetArgs, SetArgs, check_output, duration, positive, whole};
use super::output::{print, print_json};
use super::{Exit, Failure};
use crate::disk::write_atomically;
use crate::export::{BUILD, to_c};
use crate::report::Summary;
use crate::text::{printable, shell_word};
use crate::worker::Options;

#[derive(Args, Debug)]
pub struct ExportArgs {
    /// The scenario
    file: PathBuf,
    /// The C file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    set: SetArgs,
    /// Executions that the program makes [default: the scenario's `executions`, or 1]
    #[arg(long, value_name = "N", value_parser = positive)]
    times: Option<u64>,
    /// Where the seeds that are not given start
    #[arg(long, value_name = "N", default_value = "0", value_parser = whole)]
    seed: u64,
    /// The time without progress after which the program takes a call as a hang
    #[arg(long, value_name = "D", default_value = "10s", value_parser = duration)]
    timeout: Duration,
    #[command(flatten)]
    budget: BudgetArgs,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    summary: Summary,
    /// The file that was written, or else the program itself.
    output: Option<String>,
    source: Option<String>,
}

pub fn export(args: &ExportArgs, json: bool) -> Result<Exit, Failure> {
    let (started, mut scenario) = (Instant::now(), args.set.load(&args.file)?);
    scenario.executions = args.times.or(scenario.executions);
    let ExportArgs { seed, timeout, .. } = *args;
    let source = to_c(
        &scenario,
        &Options { seed, timeout, memory: args.budget.memory, ..Options::default() },
    )?;
    if let Some(out) = &args.out {
        check_output(out, &args.file, &scenario)?;
        write_atomically(out, &source).map_err(|error| {
            Failure::CannotRun(format!("cannot write `{}`: {error}", out.display()))
        })?;
    }
    match &args.out {
        out if json => print_json(&Report {
            summary: Summary { seconds: started.elapsed().as_secs_f64(), ..Summary::default() },
            output: out.as_ref().map(|out| out.display().to_string()),
            source: out.is_none().then_some(source),
        }),
        Some(out) if out.is_file() => print(next_step(out)),
        Some(_) => {}
        None => print(source),
    }
    Ok(Exit::DONE)
}

fn next_step(out: &Path) -> String {
    let ([compiler, libraries], file) = (BUILD, shell_word(&out.to_string_lossy()));
    let file = printable(&file);
    format!(
        "Wrote {file}. Build and run it with\n  {compiler} {file} {libraries} -o repro && ./repro\n"
    )
}
