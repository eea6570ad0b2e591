//! How many evaluations the minimizer needs for each planted fault, buried in valid steps:
//! `cargo bench --bench minimize [-- FAULT…]`. It exits 1 if a result is not the known shortest.

#[path = "../tests/e2e/burial.rs"]
mod burial;

use std::process::{Command, ExitCode};

use serde_json::Value;

/// Each fault that blames the driver, the steps of its shortest known trace, and a number that
/// the trace must hold.
const SHORTEST: [(&str, u64, &str); 28] = [
    ("jit-cache", 1, ""),
    ("module-table", 3, "16636"),
    ("convolve-edge", 5, ""),
    ("launch-skipped", 5, "64"),
    ("leak-device", 3, ""),
    ("leak-host", 3, ""),
    ("leak-descriptor", 3, ""),
    ("slow-register", 4, ""),
    ("hang-event-wait", 5, ""),
    ("async-counter", 2, "20000"),
    ("big-copy", 5, "1048577"),
    ("six-streams", 2, "6"),
    ("pinned-and-module", 3, ""),
    ("flaky-upload", 3, ""),
    ("rare-memset", 2, ""),
    ("thread-race", 3, ""),
    ("report-module-descriptors", 3, ""),
    ("report-unload-race", 5, ""),
    ("report-empty-pop", 2, ""),
    ("report-pinned-chain", 6, "4194304"),
    ("report-pool-race", 6, ""),
    ("report-copy3d-row", 5, ""),
    ("report-graph-order", 10, ""),
    ("report-polled-event", 8, "15400"),
    ("report-fft-plans", 2, "1024"),
    ("report-fft-prime", 7, "131"),
    ("report-cudnn-batch", 5, "65537"),
    ("report-volume-slices", 7, "5"),
];

/// The fault that comes one time in 20, and the seeded burials of it that are shrunk.
const FLAKY: (&str, u64) = ("flaky-upload", 100);

/// The report of shrinking `fault`'s scenario among `length` steps, and whether it is the shortest.
fn shrink((fault, steps, number): (&str, u64, &str), length: usize, seed: u64) -> (Value, bool) {
    let planted = cushake::sim::FAULTS.iter().find(|planted| planted.name == fault).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let (input, out) = (folder.path().join("buried.json"), folder.path().join("shortest.json"));
    let scenario = std::fs::read_to_string(planted.scenario).unwrap();
    std::fs::write(&input, burial::bury(&scenario, length, seed)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_cushake"));
    command.arg("minimize").arg(&input).arg("-o").arg(&out);
    command.args(["--json", "--timeout", "2s", "--driver", &format!("sim:{fault}")]);
    let report: Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    let result = std::fs::read_to_string(&out).unwrap_or_default();
    let has_number =
        number.is_empty() || result.split(|c: char| !c.is_ascii_digit()).any(|word| word == number);
    let is_short = report["shortest_steps"].as_u64().is_some_and(|after| after <= steps);
    let is_shortest = has_number && is_short && report["confirmed"] == true;
    if !is_shortest {
        eprintln!("{fault} among {length} steps, seed {seed}: {}\n{result}", report["error"]);
    }
    (report, is_shortest)
}

fn main() -> ExitCode {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|word| !word.starts_with('-')));
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|word| word == name);
    let mut is_good = true;
    println!(
        "| Fault | Steps left | Evaluations, 200 steps | Evaluations, 2,000 steps | Seconds |\n|---|---|---|---|---|"
    );
    for known in SHORTEST.into_iter().filter(|known| is_chosen(known.0)) {
        let [(short, is_first_good), (long, is_second_good)] =
            [200, 2000].map(|length| shrink(known, length, 1));
        is_good &= is_first_good && is_second_good;
        let seconds = |report: &Value| report["seconds"].as_f64().unwrap_or(0.0);
        println!(
            "| `{}` | {}, {} | {} | {} | {:.1}, {:.1} |",
            known.0,
            short["shortest_steps"],
            long["shortest_steps"],
            short["evaluations"],
            long["evaluations"],
            seconds(&short),
            seconds(&long)
        );
    }
    if is_chosen("trials") {
        let known = SHORTEST.into_iter().find(|known| known.0 == FLAKY.0).unwrap();
        let reached = (0..FLAKY.1).filter(|&seed| shrink(known, 200, seed).1).count();
        println!("\n`{}` reached its shortest trace in {reached} of {} trials.", FLAKY.0, FLAKY.1);
        is_good &= reached >= 95;
    }
    ExitCode::from(u8::from(!is_good))
}
