//! The supervisor, which never initializes CUDA, and the worker process that does.

mod options;

pub use options::Options;

use crate::execute::{Execute, Extent, Outcome, RunError};
use crate::scenario::Scenario;

impl Execute for Options {
    fn execute(&self, _: &Scenario, _: Extent) -> Result<Outcome, RunError> {
        Err(RunError::Worker("the worker has not landed yet".into()))
    }
}
