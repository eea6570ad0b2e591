//! What a campaign runs scenarios with. Tests and benchmarks put fakes in its place.

use crate::execute::{Execute, Extent, Outcome, RunError};
use crate::fuzz::{Explore, Settings};
use crate::fuzz::{Explorer, built_in_corpus};
use crate::scenario::Scenario;
use crate::worker::Options;

pub trait Rig: Sync {
    /// An explorer for one GPU. It stays on the thread that asked for it.
    fn explorer(&self, settings: Settings) -> Box<dyn Explore + '_>;

    /// Runs `scenario` from a fresh start.
    fn execute(
        &self,
        options: &Options,
        scenario: &Scenario,
        extent: Extent,
    ) -> Result<Outcome, RunError>;

    /// Where a campaign starts if it is given no corpus.
    fn corpus(&self) -> Vec<Scenario> {
        Vec::new()
    }
}

/// The real thing: the generator, and worker processes.
pub struct Workers;

impl Rig for Workers {
    fn explorer(&self, settings: Settings) -> Box<dyn Explore + '_> {
        Box::new(Explorer::new(settings))
    }

    fn execute(
        &self,
        options: &Options,
        scenario: &Scenario,
        extent: Extent,
    ) -> Result<Outcome, RunError> {
        options.execute(scenario, extent)
    }

    fn corpus(&self) -> Vec<Scenario> {
        built_in_corpus()
    }
}
