//! Runs a scenario, and if it fails prints its shortest trace.
//!
//! ```sh
//! cargo run --example shrink -- scenarios/faults/big-copy.json sim:big-copy
//! ```

use std::error::Error;

use cushake::{Runner, Scenario};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [file, driver] = &arguments[..] else { return Err("usage: shrink FILE DRIVER".into()) };
    let (scenario, runner) = (Scenario::load(file)?, Runner::new(driver)?);

    let outcome = runner.run(&scenario)?;
    match outcome.finding {
        None => println!("{} calls passed on {}", outcome.calls, outcome.driver),
        // Shrinking would provoke it again, on a GPU that others may be using.
        Some(finding) if finding.may_fault_device => println!("{finding}"),
        Some(_) => {
            let shortest = runner.minimize(&scenario)?;
            println!("{}\n{}", shortest.finding, shortest.scenario);
        }
    }
    Ok(())
}
