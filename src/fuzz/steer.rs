//! Steering away from known bugs, and from calls that this driver lacks.

use super::cost::Platform;
use super::repair::repair;
use crate::cuda::Entry;
use crate::model::{Model, Script, Settings, Thread};
use crate::oracle::{Finding, Kind};
use crate::plan::Plan;
use crate::scenario::{Op, Scenario, Step};
use crate::worker::{Options, Part};

/// A set of entry points, with a bit for each.
pub type Calls = u128;

/// Stands for `parallel` in a set, which no one call does.
const THREADS: Calls = 1 << (Calls::BITS - 1);
const _: () = assert!(Entry::ALL.len() < Calls::BITS as usize);

/// For how many scenarios a bug is avoided when it is first seen. Each return doubles that. So it
/// costs ever less, and yet a second bug behind the same calls gets its chance.
const FIRST_REST: u64 = 50_000;
/// A bug that comes back so many times while it is being avoided has a wider cause than its trace shows.
const RETURNS: u32 = 3;

fn bit(entry: Entry) -> Calls {
    1 << entry as u32
}

/// The entry points that are `wanted`.
pub fn calls_where(wanted: impl Fn(Entry) -> bool) -> Calls {
    union(Entry::ALL.iter().copied().filter(|&entry| wanted(entry)).map(bit))
}

/// The calls that a worker with these options refuses.
pub fn left_out(options: &Options) -> Calls {
    let threads = if options.without.contains(&Part::Threads) { THREADS } else { 0 };
    threads | calls_where(|entry| options.leaves_out(entry).is_some())
}

fn union(sets: impl IntoIterator<Item = Calls>) -> Calls {
    sets.into_iter().fold(0, |all, calls| all | calls)
}

/// The calls that `scenario` makes.
pub fn calls_of(scenario: &Scenario, platform: Platform) -> Calls {
    union(calls_by_step(scenario, platform))
}

/// The calls that each step makes, by the step's index, from one pass through the model.
fn calls_by_step(scenario: &Scenario, platform: Platform) -> Vec<Calls> {
    let Ok(plan) = Plan::new(scenario) else { return Vec::new() };
    let (mut model, mut thread, mut script) =
        (Model::new(Settings::dry(platform.memory)), Thread::default(), Script::default());
    model.set_up(&plan, &mut thread, &mut script);
    let calls = |index: u32| match plan.lines[index as usize].instruction.op() {
        Op::Parallel => THREADS,
        Op::Repeat | Op::Every | Op::Barrier => 0,
        // A step that is refused out of its round or thread still shows what it has got to.
        _ => {
            let _ = model.step(&plan, index, &mut thread, &mut script);
            union(script.entries().map(bit))
        }
    };
    plan.whole().map(calls).collect()
}

/// Keeps scenarios from making `key` where they make all of `together`.
#[derive(Clone, Debug)]
pub struct Rule {
    signature: String,
    together: Calls,
    key: Calls,
    /// The number of the scenario from which it no longer applies.
    until: u64,
    rest: u64,
    returns: u32,
}

/// The rules in force.
#[derive(Clone, Debug, Default)]
pub struct Steering {
    rules: Vec<Rule>,
    banned: Calls,
}

impl Steering {
    /// Leaves these calls out for good.
    pub fn ban(&mut self, calls: Calls) {
        self.banned |= calls;
    }

    /// Avoids the bug that `shortest` shows, from scenario number `now` on.
    pub fn avoid(&mut self, finding: &Finding, shortest: &Scenario, now: u64, platform: Platform) {
        let by_step = calls_by_step(shortest, platform);
        let together = union(by_step.iter().copied());
        let of = |place: &Option<crate::oracle::Place>| {
            place.as_ref().and_then(|place| by_step.get(place.index as usize)).copied()
        };
        let named = finding
            .call
            .as_deref()
            .and_then(Entry::named)
            .map(bit)
            .filter(|call| call & together != 0);
        // For a leak, the last call in the trace is the one that has the least to do with its set-up.
        let last = || by_step.iter().rev().copied().find(|&calls| calls != 0);
        let blamed = named
            .or(of(&finding.culprit))
            .or(of(&finding.step))
            .filter(|&calls| calls != 0)
            .or_else(last);
        let Some(key) = blamed else { return };
        // In a race, it is enough to keep the threads out.
        let key = if together & THREADS != 0 { THREADS } else { key };
        let key = if finding.growth.is_some() {
            first_in_loop(shortest, &by_step).unwrap_or(key)
        } else {
            key
        };
        let first_rest = if finding.kind == Kind::Hang { 100 * FIRST_REST } else { FIRST_REST };
        match self
            .rules
            .iter_mut()
            .find(|rule| rule.signature == finding.signature && rule.key == key)
        {
            None => self.rules.push(Rule {
                signature: finding.signature.clone(),
                together,
                key,
                until: now + first_rest,
                rest: first_rest,
                returns: 0,
            }),
            Some(rule) => {
                rule.returns += u32::from(now < rule.until);
                if rule.returns >= RETURNS || finding.kind == Kind::Hang {
                    rule.together = rule.key | named.unwrap_or(0);
                }
                rule.rest = rule.rest.saturating_mul(2);
                rule.until = now.saturating_add(rule.rest);
            }
        }
    }

    /// `scenario`, which is number `now`, without the steps that a rule is against.
    pub fn apply(&self, scenario: Scenario, now: u64, platform: Platform) -> Scenario {
        let rules = || self.rules.iter().filter(|rule| now < rule.until);
        if self.banned == 0 && rules().next().is_none() {
            return scenario;
        }
        let by_step = calls_by_step(&scenario, platform);
        let all = union(by_step.iter().copied());
        let against = rules()
            .filter(|rule| all & rule.together == rule.together)
            .fold(self.banned, |keys, rule| keys | rule.key);
        if all & against == 0 {
            return scenario;
        }
        Scenario::of(repair(without(scenario.steps, against, &mut by_step.into_iter()), platform))
    }
}

/// The calls of the first step inside a loop, which makes what a leak is of.
fn first_in_loop(scenario: &Scenario, by_step: &[Calls]) -> Option<Calls> {
    let start = crate::scenario::walk(&scenario.steps).position(|step| step.op == Op::Repeat)?;
    by_step.get(start..)?.iter().copied().find(|&calls| calls != 0)
}

fn without(
    steps: Vec<Step>,
    against: Calls,
    by_step: &mut impl Iterator<Item = Calls>,
) -> Vec<Step> {
    let keep = |mut step: Step| {
        let calls = by_step.next().unwrap_or(0);
        step.bodies = step.bodies.into_iter().map(|body| without(body, against, by_step)).collect();
        (calls & against == 0).then_some(step)
    };
    steps.into_iter().filter_map(keep).collect()
}
