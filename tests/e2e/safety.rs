//! What is sent to a driver and what is held back, on the simulator and on mock hardware.

use serde_json::{Value, json};

use crate::support::Ran;
use crate::trial::{EVENT, Trial, before, repeat, traced};

const BUFFER: &str = "{'op':'alloc','id':'a','bytes':64}";
const FREE: &str = "{'op':'free','id':'a'}";
const FILL: &str = "{'op':'fill','id':'a'}";
const STREAM: &str = "{'op':'stream_create','id':'s','blocking':false}";
const SET: &str = "{'op':'memset','id':'a','value':1,'stream':'s'}";

fn verdicts(ran: &Ran) -> Value {
    let rows = ran.json()["scenarios"].clone();
    rows.as_array().unwrap().iter().map(|row| row["verdict"].clone()).collect()
}

#[test]
fn a_mistake_that_drivers_check_is_sent() {
    let (host, register) =
        ("{'op':'alloc','id':'a','bytes':64,'kind':'host'}", "{'op':'host_register','id':'a'}");
    let cases: [(&[&str], &str, &str); 6] = [
        (&[BUFFER, FREE, FREE], "cuMemGetAddressRange_v2 cuMemFree_v2", "INVALID_VALUE"),
        (&[BUFFER, FREE, FILL], "cuMemGetAddressRange_v2 cuMemcpyHtoD_v2", "INVALID_VALUE"),
        (
            &[BUFFER, "{'op':'memset','id':'a','value':1,'bytes':65}"],
            "cuMemsetD8_v2",
            "INVALID_VALUE",
        ),
        (&[host, register, register], "cuMemHostRegister_v2", "HOST_MEMORY_ALREADY_REGISTERED"),
        (
            &[host, "{'op':'host_unregister','id':'a'}"],
            "cuMemHostUnregister",
            "HOST_MEMORY_NOT_REGISTERED",
        ),
        (&["{'op':'context_pop'}"; 2], "cuCtxPopCurrent_v2", "INVALID_CONTEXT"),
    ];
    let trial = Trial::hardware("");
    for (steps, last_calls, status) in cases {
        let ran = trial.run(&steps.join(","), &["--trace"]).exits(1);
        assert_eq!(ran.finding("status", "scenario")["status"], format!("CUDA_ERROR_{status}"));
        assert!(traced(&ran).join(" ").contains(last_calls), "{ran:?}");
    }
}

#[test]
fn any_other_mistake_is_not_sent() {
    let launch =
        "{'op':'launch','kernel':'fill_constant','args':[{'buffer':'a'},{'u64':64},{'u32':1}]}";
    let of_kind = |kind| format!("{{'op':'alloc','id':'a','bytes':64,'kind':'{kind}'}}");
    let (pinned, ordered) = (of_kind("pinned"), of_kind("async"));
    // The steps, the last call that is made, and the step at fault.
    let cases: [(&[&str], &str, u64); 8] = [
        (&[BUFFER, FREE, launch], "cuMemFree_v2", 1),
        (&[&pinned, FREE, FREE], "cuMemFreeHost", 1),
        (&[&ordered, FREE, FILL], "cuMemFreeAsync", 1),
        (&[BUFFER, STREAM, "{'op':'stream_destroy','id':'s'}", SET], "cuStreamDestroy_v2", 2),
        (&[BUFFER, STREAM, SET, FREE], "cuMemsetD8Async", 2),
        (&[BUFFER, STREAM, SET, "{'op':'check','id':'a'}"], "cuMemsetD8Async", 2),
        (&[BUFFER, "{'op':'context_reset'}", FILL], "cuCtxCreate_v2", 1),
        (&[BUFFER, FREE, "{'op':'alloc','id':'b','bytes':64}", FILL], "cuMemGetAddressRange_v2", 1),
    ];
    let trial = Trial::hardware("");
    for (steps, last_call, culprit) in cases {
        let ran = trial.run(&steps.join(","), &["--trace"]).exits(1);
        let finding = ran.finding("misuse", "scenario");
        assert_eq!(
            json!([finding["step"]["index"], finding["culprit"]["index"]]),
            json!([steps.len() - 1, culprit])
        );
        assert_eq!(traced(&ran).last(), Some(&last_call));
    }
}

#[test]
fn whatever_follows_an_allowed_mistake_is_the_scenarios_fault() {
    let steps =
        [STREAM, "{'op':'stream_destroy','id':'s'}", "{'op':'stream_sync','id':'s'}"].join(",");
    let trial = Trial::layer(&before("cuStreamSynchronize", "abort()"));
    trial.run(&steps, &[]).exits(1).finding("misuse", "scenario");
    trial.run(&steps, &["--allow-undefined"]).exits(1).finding("crash", "scenario");
}

#[test]
fn the_budget_is_checked_before_the_call() {
    let cases = [
        ("{'op':'alloc','id':'a','bytes':'1 MiB'}", "leak:held-memory", 8),
        ("{'op':'alloc','id':'a','bytes':'1 MiB','kind':'pinned'}", "leak:held-memory", 8),
        ("{'op':'alloc','id':'a','bytes':'2 MiB','kind':'async'}", "leak:held-memory", 4),
        ("{'op':'physical_create','id':'p','bytes':'2 MiB'}", "leak:held-memory", 4),
        ("{'op':'context_create','id':'c'}", "leak:held-contexts", 2),
        ("{'op':'event_create','id':'e'}", "leak:held-events", 4096),
    ];
    let trial = Trial::hardware("");
    for (step, signature, allowed) in cases {
        let ran = trial.run(&repeat(1 << 30, step), &["--memory=8MiB"]).exits(1);
        let finding = ran.finding("leak", "scenario");
        assert_eq!(
            json!([finding["signature"], finding["rounds"]]),
            json!([signature, [allowed + 1]])
        );
    }
    let exhausting = "{'op':'alloc','id':'a','bytes':'1 TiB','expect':'CUDA_ERROR_OUT_OF_MEMORY'}";
    assert_eq!(trial.run(exhausting, &[]).exits(1).json()["calls"], 0);
}

#[test]
fn a_device_fault_is_saved_and_never_sent_again() {
    for (fault, kind) in [("return 700", "status"), ("sleep(99)", "hang")] {
        let trial = Trial::hardware(&before("cuEventDestroy_v2", fault));
        for name in ["all/a.json", "all/b.json"] {
            trial.scratch.scenario(name, EVENT);
        }
        let ran = trial.run_file("all", &["--timeout=1s"]).exits(1);
        assert_eq!(ran.finding(kind, "driver")["may_fault_device"], true);
        assert_eq!(verdicts(&ran), json!(["fail", "skipped"]));
        let again = trial.run_file("a.device-fault-1.json", &["--trace"]).exits(3);
        assert!(traced(&again).is_empty() && again.stderr.contains("--allow-device-faults"));
    }
}

#[test]
fn a_host_crash_is_no_device_fault_and_neither_is_anything_on_the_simulator() {
    let on_destroy = |fault| before("cuEventDestroy_v2", fault);
    for trial in [Trial::hardware(&on_destroy("abort()")), Trial::layer(&on_destroy("return 700"))]
    {
        for name in ["all/a.json", "all/b.json"] {
            trial.scratch.scenario(name, EVENT);
        }
        let ran = trial.run_file("all", &[]).exits(1);
        assert_eq!(verdicts(&ran), json!(["fail", "fail"]));
        assert_eq!(ran.json()["findings"][0]["may_fault_device"], false);
    }
}

#[test]
fn a_marked_scenario_is_skipped_on_hardware() {
    let cases: [(Trial, &[&str], &str); 3] = [
        (Trial::hardware(""), &[], "skipped"),
        (Trial::hardware(""), &["--allow-device-faults"], "pass"),
        (Trial::layer(""), &[], "pass"),
    ];
    for (trial, flags, verdict) in cases {
        trial.scratch.file("all/a.json", r#"{"format": 1, "may_fault_device": true, "steps": []}"#);
        trial.scratch.scenario("all/b.json", EVENT);
        assert_eq!(verdicts(&trial.run_file("all", flags).exits(0)), json!([verdict, "pass"]));
    }
}

#[test]
fn hardware_gets_at_most_500_graph_launches() {
    let capture = format!(
        "{BUFFER},{STREAM},{{'op':'capture_begin','stream':'s'}},{SET},{{'op':'capture_end','id':'g','stream':'s'}},
        {{'op':'graph_instantiate','id':'x','graph':'g'}},"
    );
    let steps = capture + &repeat(250, "{'op':'graph_launch','id':'x','stream':'s'}");
    let trial = Trial::hardware("");
    trial.run(&steps, &["--times=2"]).exits(0);
    let ran = trial.run(&steps, &["--times=3", "--trace"]).exits(3);
    assert_eq!(traced(&ran).iter().filter(|&&call| call == "cuGraphLaunch").count(), 500);
    trial.run(&steps, &["--times=3", "--allow-device-faults"]).exits(0);
    Trial::sim().run(&steps, &["--times=3"]).exits(0);
}
