//! The public API, from a test binary that is its own worker.

use std::time::Duration;

use cushake::{Blame, Error, Kind, Runner, Scenario};

use crate::support::{ROOT, Scratch};

fn load(name: &str) -> Scenario {
    Scenario::load(format!("{ROOT}/scenarios/{name}.json")).unwrap()
}

#[test]
fn a_crash_is_a_finding_and_the_test_goes_on() {
    let runner = Runner::new("sim:module-table").unwrap();
    let finding = runner.run(&load("module-reload")).unwrap().finding.unwrap();
    assert_eq!((finding.kind, finding.blame), (Kind::Crash, Blame::Driver));
    assert!(finding.to_string().contains("in round 16,636"), "{finding}");
    assert_eq!(runner.times(3).run(&load("trace")).unwrap().executions, 3);
}

#[test]
fn a_mistake_is_found_with_no_driver() {
    let runner = Runner::new("system").unwrap();
    let finding = runner.check(&load("convolve-after-free")).unwrap().unwrap();
    assert_eq!(finding.culprit.unwrap().op, "free");
    assert_eq!(runner.check(&load("convolve-corrected")).unwrap(), None);
}

#[test]
fn what_tests_nothing_is_an_error() {
    let (scratch, trace) = (Scratch::new(), load("trace"));
    let broken = Runner::new(&scratch.file("libcuda.so.1", "")).unwrap();
    assert!(matches!(broken.run(&trace), Err(Error::StartUp(_))));
    assert!(matches!(broken.minimize(&trace), Err(Error::StartUp(_))));
    assert!(matches!(Runner::new("sim:absent"), Err(Error::Setting(_))));

    let sim = || Runner::new("sim").unwrap();
    assert!(matches!(sim().times(1).minimize(&trace), Err(Error::NothingToShrink)));
    for runner in [sim().times(0), sim().timeout(Duration::ZERO), sim().memory(0)] {
        assert!(matches!(runner.run(&trace), Err(Error::Setting(_))));
    }
}
