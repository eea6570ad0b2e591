//! The samples in `tests/formats/`, which every later version must open. Those of a campaign are
//! opened in `campaign.rs`, and that of a bisection in the bisector's own tests.

use std::fs;

use cushake::Scenario;

use crate::support::{ROOT, Scratch, cushake};

const SCENARIO: &str = "tests/formats/scenario-1.json";

#[test]
fn a_scenario_of_format_1_runs_and_is_written_back() {
    let report = cushake(["run", SCENARIO, "--driver", "sim", "--json"]).exits(0).json();
    assert_eq!(report["executions"], 2);

    let sample = Scenario::load(format!("{ROOT}/{SCENARIO}")).unwrap();
    assert_eq!(sample.to_string().parse::<Scenario>().unwrap(), sample);
}

#[test]
fn a_newer_scenario_is_refused() {
    let (scratch, text) = (Scratch::new(), fs::read_to_string(format!("{ROOT}/{SCENARIO}")));
    let newer = text.unwrap().replace("\"format\": 1", "\"format\": 1000");
    let ran = cushake(["check", &scratch.file("newer.json", newer)]).exits(2);
    assert!(ran.stderr.contains("newer"), "{}", ran.stderr);
}
