//! `doctor`, on planted faults and layers.

use serde_json::{Value, json};

use crate::support::{Ran, Scratch, command, cushake};

/// Runs it with only these variables, so that the machine's own cannot matter.
fn doctor(flags: &[&str], variables: &[(&str, &str)]) -> Ran {
    Ran::of(command(["doctor"]).args(flags).env_clear().envs(variables.iter().copied()))
}

#[track_caller]
fn first_cause(report: &Value) -> Value {
    let cause = &report["causes"][0];
    json!([report["stage"], cause["certainty"], cause["id"]])
}

#[test]
fn a_sound_driver_passes_and_no_secret_is_shown() {
    let variables = [("NVIDIA_API_KEY", "hunter2"), ("CUDA_MODULE_LOADING", "LAZY")];
    for flags in [&["--driver", "sim"][..], &["--driver", "sim", "--json"]] {
        let text = doctor(flags, &variables).exits(0).stdout;
        assert!(text.contains("CUDA_MODULE_LOADING") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn each_planted_fault_gets_its_stage_and_cause() {
    for (fault, expected) in [
        ("cold-start", ["context", "suspected", "no-uvm"]),
        ("init-unknown", ["init", "suspected", "no-uvm"]),
        ("init-mismatch", ["init", "suspected", "version-mismatch"]),
        ("init-not-ready", ["init", "suspected", "no-fabric-manager"]),
        ("jit-cache", ["compile", "proven", "jit-cache"]),
    ] {
        let flags = ["--json", "--driver", &format!("sim:{fault}")];
        let report = doctor(&flags, &[("CUDA_VISIBLE_DEVICES", "0")]).exits(3).json();
        assert_eq!(first_cause(&report), json!(expected), "{fault}");
        assert!(!report["findings"].to_string().contains("CUDA_VISIBLE_DEVICES"), "{report:#}");
    }
}

#[test]
fn a_list_that_hides_the_gpu_is_proven() {
    for list in ["", "-1", "7", "gpu0"] {
        let ran =
            doctor(&["--json", "--driver", "sim"], &[("CUDA_VISIBLE_DEVICES", list)]).exits(3);
        let message = ran.finding("start-up", "environment")["message"].to_string();
        assert!(message.contains("proven: CUDA_VISIBLE_DEVICES"), "{message}");
    }
}

#[test]
fn a_folder_that_hides_the_driver_is_proven() {
    let scratch = Scratch::new();
    let sound = scratch.layer("sound", "");
    scratch.file("damaged/libcuda.so.1", "no library");
    for (folder, expected) in [
        (scratch.layer("stubs", "int cuInit() { return 34; }"), ["init", "proven", "stub-library"]),
        (
            scratch.layer("compat", "int cuInit() { return 804; }"),
            ["init", "proven", "compat-not-supported"],
        ),
        (scratch.path("damaged"), ["load", "proven", "broken-library"]),
    ] {
        let ran =
            doctor(&["--json"], &[("LD_LIBRARY_PATH", &format!("{folder}:{sound}"))]).exits(3);
        assert_eq!(first_cause(&ran.json()), json!(expected));
        let finding = ran.finding("start-up", "environment").to_string();
        assert!(finding.contains("LD_LIBRARY_PATH") && finding.contains(&folder), "{finding}");
    }
}

#[test]
fn a_crash_in_the_jit_cache_is_proven_and_the_cache_is_left_alone() {
    let scratch = Scratch::new();
    let index = scratch.file("cache/index", "damaged");
    let driver = scratch.layer(
        "driver",
        "int cuModuleLoadData(void **m, void *image) { char path[4096];
         snprintf(path, sizeof path, \"%s/index\", getenv(\"CUDA_CACHE_PATH\"));
         if (!access(path, F_OK)) raise(SIGSEGV), abort(); return NEXT(cuModuleLoadData)(m, image); }",
    );
    let ran =
        doctor(&["--json", "--driver", &driver], &[("CUDA_CACHE_PATH", &scratch.path("cache"))]);
    assert_eq!(first_cause(&ran.exits(3).json()), json!(["compile", "proven", "jit-cache"]));
    assert_eq!(std::fs::read_to_string(index).unwrap(), "damaged");
}

#[test]
fn the_later_stages_are_told_apart() {
    let scratch = Scratch::new();
    for (stage, c) in [
        ("enumerate", "int cuDeviceGetCount() { return 304; }"),
        ("allocate", "int cuMemAlloc_v2() { return 304; }"),
        ("launch", "int cuLaunchKernel() { return 304; }"),
        ("read-back", "int cuLaunchKernel() { return 0; }"),
    ] {
        let report = doctor(&["--json", "--driver", &scratch.layer(stage, c)], &[]).exits(3).json();
        assert_eq!(report["stage"], stage, "{report:#}");
    }
}

#[test]
fn an_old_runtime_number_is_explained() {
    let text = cushake(["doctor", "--explain", "30"]).exits(0).stdout;
    assert!(
        ["999", "CUDA_ERROR_UNKNOWN", "cudaErrorUnknown", "nvidia-modprobe"]
            .iter()
            .all(|word| text.contains(word))
    );
    cushake(["doctor", "--explain", "no such status"]).exits(2);
}
