//! How long a campaign takes to find and shrink each planted fault, from an empty corpus.
//!
//! `cargo bench --bench discovery -- [SEEDS [FAULT…]]`. Each campaign is interrupted once it has
//! saved a finding, or ends after a minute.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;

use cushake::sim::FAULTS;
use rustix::process::{Pid, Signal, kill_process};

/// These stop CUDA from starting, or are about the machine: there is nothing to search for.
const NOT_SOUGHT: [&str; 3] = ["cold-start", "init-", "jit-cache"];

/// The seconds until the first finding was saved, if one was.
fn discover(fault: &str, seed: u64) -> Option<f64> {
    let (folder, started) = (tempfile::tempdir().unwrap(), Instant::now());
    let mut command =
        Command::new(std::env::var("CUSHAKE").unwrap_or(env!("CARGO_BIN_EXE_cushake").into()));
    command.args([
        "fuzz",
        "--duration",
        "60s",
        "--driver",
        &format!("sim:{fault}"),
        "--seed",
        &seed.to_string(),
    ]);
    command
        .arg("--out")
        .arg(folder.path().join("out"))
        .arg("--corpus")
        .arg(folder.path().join("corpus"));
    let mut child =
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().expect("the command starts");
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
    let seconds = lines
        .find(|line| line.starts_with("saved") && line.contains("Shrunk"))
        .map(|_| started.elapsed().as_secs_f64());
    kill_process(Pid::from_child(&child), Signal::INT).expect("it has not been reaped");
    lines.for_each(drop);
    child.wait().unwrap();
    seconds.filter(|&seconds| seconds <= 60.0)
}

fn main() {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    let seeds = arguments.next().map_or(10, |seeds| seeds.parse().expect("the number of seeds"));
    let chosen: Vec<_> = arguments.collect();
    let is_sought = |name: &&str| match chosen.is_empty() {
        true => !NOT_SOUGHT.iter().any(|start| name.starts_with(start)),
        false => chosen.iter().any(|one| one == name),
    };
    println!("| Fault | Found in | Median | Longest |\n|---|---|---|---|");
    for fault in FAULTS.iter().map(|fault| fault.name).filter(is_sought) {
        let mut times: Vec<_> = (1..=seeds).filter_map(|seed| discover(fault, seed)).collect();
        times.sort_by(f64::total_cmp);
        let show = |time: Option<&f64>| time.map_or("".to_owned(), |time| format!("{time:.1} s"));
        println!(
            "| `{fault}` | {} of {seeds} | {} | {} |",
            times.len(),
            show(times.get(times.len() / 2)),
            show(times.last())
        );
    }
}
