//! Running a few steps on one driver, in a folder of their own.

use std::process::Command;

use crate::support::{Ran, Scratch, command};

/// One round that every fault in `cuEventDestroy_v2` shows in.
pub const EVENT: &str = "{'op':'event_create','id':'e'},{'op':'event_destroy','id':'e'}";

/// A loop of `steps`.
pub fn repeat(times: u64, steps: &str) -> String {
    format!("{{'op':'repeat','times':{times},'steps':[{steps}]}}")
}

/// C that runs `body` before each call of `entry`, with `n` counting those calls from 1 and the
/// arguments in `a` to `k`.
pub fn before(entry: &str, body: &str) -> String {
    format!(
        "int {entry}(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g, u64 h, u64 i, u64 j, u64 k) {{
            static u64 n; n++; {body}; return NEXT({entry})(a, b, c, d, e, f, g, h, i, j, k); }}\n"
    )
}

/// A driver, and a folder in which the command runs.
pub struct Trial {
    pub scratch: Scratch,
    driver: String,
}

impl Trial {
    pub fn sim() -> Self {
        Self { scratch: Scratch::new(), driver: "sim".to_owned() }
    }

    pub fn layer(c: &str) -> Self {
        let scratch = Scratch::new();
        Self { driver: scratch.layer("driver", c), scratch }
    }

    pub fn hardware(c: &str) -> Self {
        let scratch = Scratch::new();
        Self { driver: scratch.mock_hardware("driver", c), scratch }
    }

    /// `run` on a path, not yet started.
    pub fn command(&self, path: &str, flags: &[&str]) -> Command {
        let mut run = command(["run", path, "--driver", &self.driver]);
        run.args(flags).current_dir(self.scratch.path(""));
        run
    }

    /// Runs `steps`, with `--json`.
    pub fn run(&self, steps: &str, flags: &[&str]) -> Ran {
        println!("{steps} {flags:?}");
        self.run_file(&self.scratch.scenario("steps.json", steps), flags)
    }

    pub fn run_file(&self, path: &str, flags: &[&str]) -> Ran {
        Ran::of(self.command(path, flags).arg("--json"))
    }
}

/// The entry points that `--trace` printed after the start-up.
pub fn traced(ran: &Ran) -> Vec<&str> {
    let calls = ran.stderr.lines().filter_map(|line| Some(line.split_once('(')?.0));
    calls.skip_while(|&call| call != "cuCtxCreate_v2").skip(1).collect()
}
