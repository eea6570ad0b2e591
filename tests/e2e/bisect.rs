//! `bisect`, over folders of layers on the simulator.

use std::os::unix::fs::symlink;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Ran, Scratch, command, cushake, simcuda};

const STEPS: &str = "{'op': 'stream_create', 'id': 's'}, {'op': 'alloc', 'id': 'a', 'bytes': 64},
    {'op': 'event_create', 'id': 'e'}";

/// The C of the version that a letter stands for.
fn source(letter: char) -> &'static str {
    match letter {
        '.' => "",
        'B' => "int cuMemAlloc_v2(u64 *p, size_t n) { return 205; }",
        // Fails in one execution of 20.
        'f' => {
            "#include <sys/random.h>\nint cuMemAlloc_v2(u64 *p, size_t n) { unsigned r; getrandom(&r, 4, 0);
             return r % 20 ? NEXT(cuMemAlloc_v2)(p, n) : 205; }"
        }
        // Fails once state has built up.
        'c' => {
            "int cuMemAlloc_v2(u64 *p, size_t n) { static int calls;
             return ++calls < 3000 ? NEXT(cuMemAlloc_v2)(p, n) : 205; }"
        }
        'e' => "int cuStreamCreate(void **s, unsigned flags) { return 304; }",
        'l' => "int cuEventCreate(void **e, unsigned flags) { return 304; }",
        's' => "int cuInit(unsigned flags) { return 803; }",
        _ => panic!("no version is spelt {letter}"),
    }
}

/// The name of a version. As text, the third sorts before the first.
fn name(version: usize) -> String {
    format!("535.{}.01", 80 + 10 * version)
}

/// A scenario, and a folder `drivers` with a version for each letter.
struct Shelf {
    scratch: Scratch,
    scenario: String,
}

impl Shelf {
    fn new(letters: &str) -> Self {
        let scratch = Scratch::new();
        for (version, letter) in letters.chars().enumerate() {
            scratch.layer(&format!("drivers/{}", name(version)), source(letter));
        }
        Self { scenario: scratch.scenario("scenario.json", STEPS), scratch }
    }

    fn library(&self, version: usize) -> String {
        self.scratch.path(&format!("drivers/{}/libcuda.so.1", name(version)))
    }

    fn command(&self, flags: &[&str]) -> std::process::Command {
        command(
            [&["bisect", &self.scenario, "--drivers", &self.scratch.path("drivers")], flags]
                .concat(),
        )
    }

    fn bisect(&self, flags: &[&str]) -> Ran {
        Ran::of(self.command(flags).arg("--json"))
    }
}

#[track_caller]
fn assert_regression(report: &Value, good: usize, bad: usize) {
    let skipped: Vec<_> = (good + 1..bad).map(name).collect();
    let got = ["change", "last_good", "first_bad", "skipped"].map(|key| &report[key]);
    assert_eq!(json!(got), json!(["regression", name(good), name(bad), skipped]), "{report:#}");
}

#[test]
fn a_regression_is_found_with_the_file_that_each_verdict_rests_on() {
    let shelf = Shelf::new("..BBBB");
    let ran = shelf.bisect(&[]).exits(0);
    assert_regression(&ran.json(), 1, 2);
    assert_eq!(ran.finding("status", "driver")["call"], "cuMemAlloc_v2");
    let mapped = std::fs::canonicalize(shelf.library(1)).unwrap();
    assert_eq!(ran.json()["versions"][1]["library"], json!(mapped));
    let text = Ran::of(&mut shelf.command(&[])).exits(0).stdout;
    assert!(text.contains("it broke in 535.100.01") && text.contains("kernel module"), "{text}");
}

#[test]
fn a_fix_is_found() {
    let report = Shelf::new("BBB..").bisect(&[]).exits(0).json();
    let got = ["change", "last_bad", "first_good", "last_good"].map(|key| &report[key]);
    assert_eq!(json!(got), json!(["fix", name(2), name(3), null]));
}

#[test]
fn versions_that_cannot_be_tested_widen_the_answer_and_never_fall_back() {
    let shelf = Shelf::new("s.se..B");
    std::fs::write(shelf.library(4), "no library").unwrap();
    std::fs::remove_file(shelf.library(5)).unwrap();
    let system = shelf.scratch.layer("system", "");
    let report = Ran::of(shelf.command(&["--json"]).env("LD_LIBRARY_PATH", system)).exits(0).json();
    assert_regression(&report, 1, 6);
}

#[test]
fn a_link_to_the_systems_driver_is_an_error() {
    let shelf = Shelf::new("..B");
    let system = shelf.scratch.layer("system", "");
    std::fs::remove_file(shelf.library(1)).unwrap();
    symlink(format!("{system}/libcuda.so.1"), shelf.library(1)).unwrap();
    let ran = Ran::of(shelf.command(&[]).env("LD_LIBRARY_PATH", system)).exits(3);
    assert!(ran.stderr.contains("link to the system's"), "{}", ran.stderr);
}

#[test]
fn another_failure_after_the_step_is_good() {
    assert_regression(&Shelf::new(".llBB").bisect(&[]).exits(0).json(), 2, 3);
}

#[test]
fn flaky_failures_and_those_that_build_up_are_provoked() {
    for letters in ["..fff", "..ccc"] {
        let flags = ["--confidence", "0.99999", "--duration", "1m"];
        assert_regression(&Shelf::new(letters).bisect(&flags).exits(0).json(), 1, 2);
    }
}

#[test]
fn only_all_sees_a_fault_that_comes_and_goes() {
    let shelf = Shelf::new(".BB.");
    assert_eq!(shelf.bisect(&["--times", "5"]).exits(1).json()["change"], Value::Null);
    let report = shelf.bisect(&["--all"]).exits(0).json();
    assert_regression(&report, 0, 1);
    assert_eq!(report["changes"][1]["first_good"], name(3));
}

#[test]
fn with_no_change_to_find_the_exit_status_says_why() {
    Shelf::new("BB").bisect(&[]).exits(1);
    Shelf::new("sB").bisect(&[]).exits(3).finding("start-up", "environment");
    Shelf::new("B").bisect(&[]).exits(2);
    Shelf::new("").bisect(&[]).exits(2);
    Shelf::new(".B").bisect(&["--confidence", "1"]).exits(2);
}

#[test]
fn a_killed_search_resumes_without_repeating_itself() {
    let shelf = Shelf::new("...BB");
    let [state, waiting, go] = ["state.json", "waiting", "go"].map(|file| shelf.scratch.path(file));
    let waits = format!(
        "int cuInit(unsigned flags) {{ creat({waiting:?}, 0644);
         for (int i = 0; i < 3000 && access({go:?}, F_OK); i++) usleep(10000);
         return NEXT(cuInit)(flags); }}"
    );
    shelf.scratch.layer(&format!("drivers/{}", name(2)), &waits);
    let mut first = shelf.command(&["--state", &state]).stdout(Stdio::null()).spawn().unwrap();
    while !std::path::Path::new(&waiting).exists() {
        assert!(first.try_wait().unwrap().is_none(), "the search ended without trying the middle");
        std::thread::sleep(Duration::from_millis(10));
    }
    first.kill().unwrap();
    first.wait().unwrap();
    shelf.scratch.file("go", "");
    let runs_of_ends = || {
        let stored: Value = serde_json::from_slice(&std::fs::read(&state).unwrap()).unwrap();
        [0, 4].map(|end| stored["history"]["versions"][end]["runs"].as_array().unwrap().clone())
    };
    let before = runs_of_ends();
    assert_regression(&shelf.bisect(&["--state", &state]).exits(0).json(), 2, 3);
    assert!(before.iter().all(|runs| !runs.is_empty()) && runs_of_ends() == before);

    shelf.scratch.scenario("scenario.json", "{'op': 'sync'}");
    assert!(shelf.bisect(&["--state", &state]).exits(2).stderr.contains("another scenario"));
}

#[test]
fn a_search_by_installing_names_each_version_and_checks_it() {
    let shelf = Shelf::new("..sBB");
    let (state, versions) = (shelf.scratch.path("state.json"), [4, 0, 1, 2, 3].map(name).join(","));
    let search = |installed: &str, flags: &[&str]| {
        let all = ["bisect", &shelf.scenario, "--json", "--state", &state, "--versions", &versions];
        let folder = shelf.scratch.path(&format!("drivers/{installed}"));
        Ran::of(command(all).args(flags).env("LD_LIBRARY_PATH", folder))
    };
    for version in 0..5 {
        let full_name = shelf.library(version).replace("so.1", &format!("so.{}", name(version)));
        std::fs::rename(shelf.library(version), &full_name).unwrap();
        symlink(full_name, shelf.library(version)).unwrap();
    }
    // The wrong version, and one that does not start, get no verdict.
    for (installed, next) in [(1, 4), (4, 0), (0, 2), (4, 2), (2, 2)] {
        assert_eq!(search(&name(installed), &[]).exits(3).json()["next"], name(next));
    }
    assert_eq!(search(&name(3), &["--skip", &name(2)]).exits(3).json()["next"], name(1));
    assert_regression(&search(&name(1), &[]).exits(0).json(), 1, 3);
}

#[test]
fn folders_of_cufft_are_bisected_and_compared() {
    let scratch = Scratch::new();
    let refuses = "int cufftPlanMany() { return 5; }";
    for (version, c) in [("11.0.2", ""), ("11.9.0", ""), ("11.10.1", refuses)] {
        let folder = scratch.layer(&format!("cufft/{version}/lib"), c);
        std::fs::rename(format!("{folder}/libcuda.so.1"), format!("{folder}/libcufft.so.11"))
            .unwrap();
    }
    let (folder, driver) = (scratch.path("cufft"), simcuda().to_str().unwrap());
    let run = |verb: &str, steps| {
        let scenario = scratch.scenario("scenario.json", steps);
        cushake([verb, &scenario, "--drivers", &folder, "--driver", driver, "--json"])
    };
    let plan = "{'op': 'fft_plan_create', 'id': 'p', 'points': 64}";
    assert_eq!(run("bisect", plan).exits(0).json()["first_bad"], "11.10.1");
    assert_eq!(run("diff", plan).exits(1).json()["scenarios"][0]["results"][2]["verdict"], "fail");
    assert!(run("bisect", STEPS).exits(2).stderr.contains("no step uses cuFFT"));
}

#[test]
fn folders_of_cudnn_are_bisected() {
    let scratch = Scratch::new();
    for (version, c) in [("8.9.7", "int cudnnCreate() { return 4000; }"), ("9.1.0", "")] {
        let folder = scratch.layer(&format!("cudnn/{version}"), c);
        let file = format!("{folder}/libcudnn.so.{version}");
        std::fs::rename(format!("{folder}/libcuda.so.1"), file).unwrap();
    }
    let mut bisect = command(["bisect", "scenarios/reports/cudnn-batch.json", "--json"]);
    bisect.args(["--set", "smaller=2", "--set", "larger=3", "--drivers", &scratch.path("cudnn")]);
    assert_eq!(
        Ran::of(bisect.arg("--driver").arg(simcuda())).exits(0).json()["first_good"],
        "9.1.0"
    );
}

#[test]
fn the_ptx_example_is_fixed_by_the_first_driver_that_reads_its_version() {
    let scratch = Scratch::new();
    for (version, ptx) in [("580.1", "9.0"), ("590.1", "9.1"), ("595.1", "9.2")] {
        let c = format!(
            "int cuInit(unsigned flags) {{ setenv(\"CUSHAKE_SIM_PTX_VERSION\", {ptx:?}, 1);
             return NEXT(cuInit)(flags); }}"
        );
        scratch.layer(&format!("drivers/{version}"), &c);
    }
    let drivers = scratch.path("drivers");
    let ran =
        cushake(["bisect", "scenarios/drivers/ptx-9.1.json", "--drivers", &drivers, "--json"]);
    assert_eq!(ran.exits(0).json()["first_good"], "590.1");
}

#[test]
fn a_device_fault_on_hardware_is_saved_and_stops_resumes_too() {
    let shelf = Shelf::new(".");
    let log = shelf.scratch.path("log");
    let faults = format!(
        "int cuMemAlloc_v2() {{ dprintf(open({log:?}, O_WRONLY | O_CREAT | O_APPEND, 0644), \"x\"); return 700; }}"
    );
    shelf.scratch.mock_hardware(&format!("drivers/{}", name(1)), &faults);
    let bisect = |flag| {
        Ran::of(shelf.command(&["--state", "state", flag]).current_dir(shelf.scratch.path("")))
    };
    for _ in 0..2 {
        assert_eq!(bisect("--json").exits(3).json()["findings"][0]["may_fault_device"], true);
        assert_eq!(std::fs::read_to_string(&log).unwrap(), "x");
    }
    let saved = std::fs::read(shelf.scratch.path("scenario.device-fault-1.json")).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&saved).unwrap()["may_fault_device"], true);
    bisect("--allow-device-faults").exits(0);
}

#[test]
fn the_limit_on_graph_launches_shortens_workers_and_skips_no_version() {
    let shelf = Shelf::new("");
    for (version, letter) in "..B".chars().enumerate() {
        shelf.scratch.mock_hardware(&format!("drivers/{}", name(version)), source(letter));
    }
    shelf.scratch.scenario(
        "scenario.json",
        "{'op': 'stream_create', 'id': 's'}, {'op': 'alloc', 'id': 'a', 'bytes': 64},
         {'op': 'capture_begin', 'stream': 's'}, {'op': 'memset', 'id': 'a', 'value': 1, 'stream': 's'},
         {'op': 'capture_end', 'id': 'g', 'stream': 's'}, {'op': 'graph_instantiate', 'id': 'x', 'graph': 'g'},
         {'op': 'repeat', 'times': 300, 'steps': [{'op': 'graph_launch', 'id': 'x', 'stream': 's'}]}",
    );
    assert_regression(&shelf.bisect(&[]).exits(0).json(), 1, 2);
}
