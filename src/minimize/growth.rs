//! The rounds of a leak or a slowdown, which no record gives: only a trend shows one.

use super::judge::Going;
use super::outline::{Outline, times, with_times};
use super::search::{Best, Reach, Search};
use crate::oracle::Kind;

/// The rounds that the oracle needed, and those that were made, of the loop that showed the growth.
fn rounds(best: &Best) -> Option<(u64, u64)> {
    let needed = best.finding.growth.as_ref()?.rounds_needed.max(1);
    let each = best.failing().map_or(1, |index| Outline::new(&best.scenario.steps).rounds(index));
    Some((needed, each.saturating_mul(best.executions)))
}

impl Search<'_> {
    /// Makes the rounds `factor` times what the oracle needs, and no more than the input had.
    pub fn fit_growth(&mut self, factor: u64) -> Going {
        let (Some((needed, made)), Some((_, most))) = (rounds(&self.best), rounds(&self.input))
        else {
            return Ok(());
        };
        let wanted = needed.saturating_mul(factor).min(most.max(made));
        let (mut scenario, mut executions) = (self.best.scenario.clone(), wanted);
        if let Some(index) = self.best.failing() {
            let outline = Outline::new(&scenario.steps);
            let node = &outline.nodes[index];
            executions = wanted.div_ceil(outline.rounds(index).max(1)).min(self.best.executions);
            if executions == 1 && times(node.step).is_some() {
                scenario.steps =
                    with_times(&scenario.steps, index, wanted.div_ceil(node.runs.max(1)));
            }
        }
        if scenario != self.best.scenario || executions != self.best.executions {
            let extent = self.extent(&scenario.steps, Reach::Exactly(executions));
            if self.gate.admits(&scenario.steps) {
                let outcome = self.judge.verdicts(&[(&scenario, extent)], false)?.remove(0);
                self.alike(scenario, outcome).into_iter().for_each(|best| self.adopt(best));
            }
        }
        Ok(())
    }

    /// Whether `failed` still has twice the rounds that it needs, or needs no more than the best.
    /// Without this a leak's size would shrink until the oracle could barely see it.
    pub fn leaves_margin(&self, failed: &Best) -> bool {
        match (rounds(failed), rounds(&self.best)) {
            // What a slowdown needs differs too much from run to run to be compared.
            _ if failed.finding.kind == Kind::Slowdown => true,
            (Some((needed, made)), Some((needed_before, made_before))) => {
                needed <= made / 2
                    || needed as f64 / made as f64 <= needed_before as f64 / made_before as f64
            }
            _ => true,
        }
    }
}
