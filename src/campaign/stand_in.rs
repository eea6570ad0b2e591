//! Until the generator lands, a campaign replays its corpus.

use crate::execute::{Execute, Extent, RunError};
use crate::fuzz::{Batch, Explore, Settings, Suspect};
use crate::oracle::Finding;
use crate::scenario::Scenario;
use crate::worker::Options;

pub fn built_in_corpus() -> Vec<Scenario> {
    Vec::new()
}

pub fn to_c(_: &Scenario, _: &Options) -> Result<String, String> {
    Ok("int main(void) { return 3; }\n".into())
}

pub struct Explorer(Settings, usize);

impl Explorer {
    pub fn new(settings: Settings) -> Self {
        Self(settings, 0)
    }
}

impl Explore for Explorer {
    fn explore(&mut self, _: u64) -> Result<Batch, RunError> {
        let next = self.0.corpus.get(self.1 % self.0.corpus.len().max(1));
        let scenario = next.cloned().unwrap_or_default();
        self.1 += 1;
        let outcome = self.0.options.execute(&scenario, Extent::asked(None, None, &scenario))?;
        let suspect = outcome.finding.map(|finding| Suspect {
            finding,
            scenario,
            history: Box::new(Vec::new),
        });
        let (driver, calls, executions) =
            (outcome.driver, outcome.calls, outcome.executions.min(1));
        Ok(Batch { driver, calls, executions, scenarios: 1, suspect, ..Batch::default() })
    }

    fn avoid(&mut self, _: &Finding, _: &Scenario) {}
}
