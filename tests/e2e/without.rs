//! `fuzz --without`: what it leaves out never reaches the driver.

use crate::support::{Ran, Scratch, cushake};
use crate::trial::before;

const PARTS: [(&str, &[&str]); 7] = [
    ("async-memory", &["cuMemAllocAsync", "cuMemFreeAsync", "cuMemPoolCreate", "cuMemPoolTrimTo"]),
    ("virtual-memory", &["cuMemAddressReserve", "cuMemCreate", "cuMemMap"]),
    ("page-locking", &["cuMemHostAlloc", "cuMemHostRegister_v2"]),
    ("contexts", &["cuCtxDestroy_v2", "cuDevicePrimaryCtxRetain"]),
    ("graphs", &["cuStreamBeginCapture_v2", "cuGraphLaunch"]),
    ("cufft", &["cufftPlanMany"]),
    ("cudnn", &["cudnnCreate"]),
];

fn fuzz(scratch: &Scratch, driver: &str, out: &str, flags: &[&str]) -> Ran {
    let out = scratch.path(out);
    let usual = ["fuzz", "--json", "--seed=1", "--short-only", "--executions=1500"];
    cushake(usual.iter().chain(&["--driver", driver, "--out", &out]).chain(flags))
}

#[test]
fn no_call_of_a_part_that_is_left_out_is_made() {
    for (part, entries) in PARTS {
        let scratch = Scratch::new();
        let layer: String = entries.iter().map(|entry| before(entry, "abort()")).collect();
        let driver = scratch.layer("driver", &layer);
        let result = fuzz(&scratch, &driver, "out", &["--without", part]).exits(0).json();
        assert_eq!(result["executions"], 1500, "{part}");
        assert!(!result["notes"].to_string().contains("skipped"), "{part}: {result}");
    }
}

#[test]
fn no_thread_calls_when_threads_are_left_out() {
    let scratch = Scratch::new();
    let layer = "int cuCtxSetCurrent(u64 context) { if (gettid() != getpid()) abort(); \
        return NEXT(cuCtxSetCurrent)(context); }";
    let driver = scratch.layer("driver", layer);
    fuzz(&scratch, &driver, "without", &["--without=threads"]).exits(0);
    fuzz(&scratch, &driver, "with", &[]).exits(1);
}

#[test]
fn an_earlier_finding_that_needs_the_part_is_not_replayed() {
    let scratch = Scratch::new();
    let driver = scratch.layer("driver", &before("cuMemPoolCreate", "abort()"));
    fuzz(&scratch, &driver, "first", &[]).exits(1);
    let flags = ["--without=async-memory", "--baseline", &scratch.path("first")];
    let baseline = &fuzz(&scratch, &driver, "second", &flags).exits(0).json()["baseline"];
    assert_eq!(baseline[0]["why"], "the scenario needs what `--without async-memory` leaves out");
}
