//! Long plain loops skip the model. They must behave as if it had taken every step.

use crate::trial::{Trial, before, repeat};

/// A `check` anywhere makes the model take every step. This one makes no call.
const WITH_MODEL: &str = "{'op':'alloc','id':'z','bytes':8,'kind':'host'},{'op':'check','id':'z'},";

const SETTING: &str = "{'op':'alloc','id':'x','bytes':512},{'op':'alloc','id':'y','bytes':512},
    {'op':'stream_create','id':'s'},{'op':'event_create','id':'e'},";

const TRACE: &str = "{'op':'alloc','id':'a','bytes':512},{'op':'fill','id':'a','seed':7},
    {'op':'convolve','signal':'a','filter':'x','out':'y','points':9,'taps':3,'stream':'s'},
    {'op':'event_record','id':'e','stream':'s'},{'op':'event_sync','id':'e'},{'op':'free','id':'a'}";

fn looped(body: &str) -> String {
    format!("{SETTING}{},{{'op':'memset','id':'x','value':1}}", repeat(600, body))
}

#[test]
fn the_calls_and_their_data_are_the_models() {
    let bodies = [
        TRACE,
        // Each of these is alike in every round only by its steps.
        "{'op':'free','id':'x'},{'op':'alloc','id':'t','bytes':64},
         {'op':'alloc','id':'x','bytes':512},{'op':'free','id':'t'}",
        "{'op':'alloc','id':'x','bytes':8},{'op':'free','id':{'kept':'x','index':0}}",
        "{'op':'event_create','id':'e'}",
        "{'op':'fill','id':'x'}",
    ];
    let spy = "fprintf(stderr, \"sent %llu\\n\", *(u64 *)b)";
    let trial = Trial::layer(&before("cuMemcpyHtoD_v2", spy));
    for body in bodies {
        let [skipping, taking] = ["", WITH_MODEL].map(|start| {
            let ran = trial.run(&(start.to_owned() + &looped(body)), &["--trace"]).exits(0);
            // Addresses differ from one process to the next, so a call counts by its name.
            let lines = ran.stderr.lines().map(|line| line.split('(').next().unwrap_or(line));
            lines.map(str::to_owned).collect::<Vec<_>>()
        });
        assert!(skipping.len() > 600 && skipping == taking, "{body}");
    }
}

#[test]
fn a_failure_has_its_step_round_and_blame() {
    for (fault, kind) in [("return 1", "status"), ("abort()", "crash")] {
        let trial = Trial::layer(&before("cuEventRecord", &format!("if (n == 555) {fault}")));
        let finding = trial.run(&looped(TRACE), &[]).exits(1).finding(kind, "driver");
        assert_eq!(finding["rounds"], serde_json::json!([555]));
        assert_eq!(finding["step"]["op"], "event_record");
    }
}
