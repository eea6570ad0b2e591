//! `schema`, `faults` and `completions`, and standard output that cannot be written.

use crate::support::{Ran, command, cushake};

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

#[test]
fn a_full_disk_is_an_error_and_a_closed_pipe_is_none() {
    let trace = "scenarios/trace.json";
    for words in [&["faults"][..], &["export", trace], &["run", trace, "--driver=sim", "--json"]] {
        let full = std::fs::File::create("/dev/full").unwrap();
        let said = Ran::of(command(words).stdout(full)).exits(3).stderr;
        assert!(said.contains("standard output") && said.lines().count() == 1, "{said}");

        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(Ran::of(command(words).stdout(closed)).exits(0).stderr, "");
    }
}
