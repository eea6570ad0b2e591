//! `schema`, `faults` and `completions`.

use crate::support::cushake;

#[test]
fn faults_are_listed_with_their_scenarios() {
    let report = cushake(["faults", "--json"]).exits(0).json();
    let faults = report["faults"].as_array().unwrap();
    assert!(faults.iter().any(|fault| fault["name"] == "module-table"));
    assert!(faults.iter().all(|fault| fault["about"].is_string() && fault["scenario"].is_string()));
}

#[test]
fn completions_name_the_commands() {
    assert!(cushake(["completions", "bash"]).exits(0).stdout.contains("faults"));
}
