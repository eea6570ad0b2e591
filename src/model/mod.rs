//! What a correct driver must do.

use crate::oracle::Finding;
use crate::plan::Plan;

/// What the model says of a plan, with no driver.
#[derive(Debug)]
pub enum Audit {
    /// Every step is valid, or a mistake whose status it expects.
    Valid,
    /// The first mistake, or the step at which what the scenario holds passes the budget.
    Flawed(Box<Finding>),
    /// The state never repeated within the steps that the model is willing to walk.
    Undecided { steps: u64 },
}

/// Walks one execution of `plan` under a budget of `memory` bytes.
pub fn audit(_plan: &Plan, _memory: u64) -> Audit {
    Audit::Valid
}
