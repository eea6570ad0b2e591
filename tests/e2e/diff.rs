//! `diff`.

use serde_json::json;

use crate::support::{Scratch, cushake, simcuda};

const COPY: &str = "{'op': 'alloc', 'id': 'a', 'bytes': 64}, {'op': 'fill', 'id': 'a'}, {'op': 'check', 'id': 'a'}";

#[test]
fn only_the_scenarios_that_differ_are_listed() {
    let scratch = Scratch::new();
    scratch.scenario("all/same.json", COPY);
    scratch.scenario(
        "all/streams.json",
        "{'op': 'repeat', 'times': 6, 'steps': [{'op': 'stream_create', 'id': 's'}]}",
    );
    let all = scratch.path("all");
    let diff = ["diff", &all, "--driver", "sim", "--driver", simcuda().to_str().unwrap()];
    assert!(cushake(diff).exits(0).stdout.contains("0 differences in 2 scenarios"));

    let diff = [&diff[..], &["--driver", "sim:six-streams"]].concat();
    let text = cushake(&diff).exits(1).stdout;
    assert!(
        text.contains("streams.json")
            && text.contains("OPERATING_SYSTEM")
            && !text.contains("same.json"),
        "{text}"
    );
    let ran = cushake([&diff[..], &["--json"]].concat()).exits(1);
    ran.finding("status", "driver");
    let differences = [0, 1].map(|row| ran.json()["scenarios"][row]["difference"].clone());
    assert_eq!(json!(differences), json!([null, "verdict"]));
}

#[test]
fn a_failure_differs_only_from_another_failure() {
    let scratch = Scratch::new();
    let refusing = |code| {
        scratch.layer(&format!("{code}"), &format!("int cuMemAlloc_v2() {{ return {code}; }}"))
    };
    let (scenario, one, other) =
        (scratch.scenario("copy.json", COPY), refusing(205), refusing(304));
    cushake(["diff", &scenario, "--driver", &one, "--driver", &one]).exits(0);
    let report = cushake(["diff", &scenario, "--driver", &one, "--driver", &other, "--json"])
        .exits(1)
        .json();
    assert_eq!(report["scenarios"][0]["difference"], "status");
}

#[test]
fn the_results_of_a_users_kernel_are_compared() {
    let scratch = Scratch::new();
    // The simulator cannot run a user's kernel, so each layer stands in for it.
    let writing = |byte: u8| {
        let c = format!(
            "int cuMemsetD8_v2(u64, unsigned char, size_t);
             int cuLaunchKernel(void *f, int a, int b, int c, int d, int e, int g, int h, void *s, void **args) {{
                 return cuMemsetD8_v2(*(u64 *)args[0], {byte}, 64); }}"
        );
        scratch.mock_hardware(&format!("writes-{byte}"), &c)
    };
    scratch.file("k.ptx", ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry k(.param .u64 out)\n{\nret;\n}\n");
    let scenario = scratch.scenario(
        "kernel.json",
        "{'op': 'alloc', 'id': 'a', 'bytes': 64}, {'op': 'memset', 'id': 'a', 'value': 0},
         {'op': 'module_load', 'id': 'm', 'file': 'k.ptx'},
         {'op': 'launch', 'module': 'm', 'kernel': 'k', 'args': [{'buffer': 'a'}]}, {'op': 'check', 'id': 'a'}",
    );
    let (one, other) = (writing(1), writing(2));
    cushake(["diff", &scenario, "--driver", &one, "--driver", &one]).exits(0);
    let report = cushake(["diff", &scenario, "--driver", &one, "--driver", &other, "--json"])
        .exits(1)
        .json();
    assert_eq!(report["scenarios"][0]["difference"], "data");
}

#[test]
fn nothing_is_compared_with_one_driver_or_one_that_does_not_start() {
    let scratch = Scratch::new();
    let scenario = scratch.scenario("copy.json", COPY);
    cushake(["diff", &scenario, "--driver", "sim"]).exits(2);
    let ran =
        cushake(["diff", &scenario, "--driver", "sim", "--driver", "sim:init-mismatch"]).exits(3);
    assert!(ran.stdout.contains("cushake doctor --driver sim:init-mismatch"), "{}", ran.stdout);
}

#[test]
fn bytes_that_were_never_written_are_no_difference() {
    let scratch = Scratch::new();
    let dirty = scratch.layer(
        "dirty",
        "int cuMemsetD8_v2(u64, unsigned char, size_t);
         int cuMemAlloc_v2(u64 *p, size_t n) { return NEXT(cuMemAlloc_v2)(p, n) ?: cuMemsetD8_v2(*p, 77, n); }",
    );
    let steps = "{'op': 'alloc', 'id': 'a', 'bytes': 64}, {'op': 'check', 'id': 'a'}";
    cushake([
        "diff",
        &scratch.scenario("unset.json", steps),
        "--driver",
        "sim",
        "--driver",
        &dirty,
    ])
    .exits(0);
}
