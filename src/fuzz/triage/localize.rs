//! Wrong data bears the name of the call that wrote the bytes last. An earlier call may have
//! spoiled them, or the one that read them back; either way one bug would show under many names.

use super::history::is_valid;
use super::{Failed, Halt, Replay};
use crate::execute::{Extent, RunError};
use crate::minimize::outline::Outline;
use crate::minimize::{Ending, Minimized};
use crate::oracle::Kind;
use crate::scenario::{Class, Name, Op, Role, Scenario, Step, Value};

/// The buffer that `step` writes.
pub fn target(step: &Step) -> Option<&Name> {
    let field = match step.op {
        Op::Fill | Op::Write | Op::Memset | Op::ArrayFill => "id",
        Op::Copy | Op::Copy2d | Op::Copy3d => "to",
        Op::Convolve => "out",
        // Each built-in kernel takes its result first.
        Op::Launch => {
            let mut ids = step.ids();
            return ids.find(|id| (id.0, id.1) == (Role::Uses, Class::Buffer)).map(|(.., id)| id);
        }
        _ => return None,
    };
    match step.get(field)? {
        Value::Text(id) | Value::Kept(id, _) => Some(id),
        _ => None,
    }
}

/// Shrinks `result` anew, if a plainer trace shows its wrong data under another name.
pub fn first_wrong_write(
    replay: &mut Replay,
    mut result: Minimized,
) -> Result<Minimized, RunError> {
    for probe in [with_checks, with_fills] {
        if result.finding.kind != Kind::WrongData || !matches!(result.ending, Ending::Confirmed) {
            break;
        }
        let candidate = probe(replay, &result.scenario);
        match renamed(replay, &result, candidate) {
            Ok(Some(failed)) => result = replay.shrink(failed)?,
            Ok(None) => {}
            Err(Halt::Ended(ending)) => result.ending = ending,
            Err(Halt::Failed(error)) => return Err(error),
        }
    }
    Ok(result)
}

/// `candidate` and its run, if it gives wrong data in the manner of `result` under another name.
fn renamed(
    replay: &mut Replay,
    result: &Minimized,
    candidate: Scenario,
) -> Result<Option<Failed>, Halt> {
    if candidate == result.scenario {
        return Ok(None);
    }
    let extent = Extent::asked(None, None, &result.scenario);
    let outcome = replay.run(&candidate, extent)?;
    let Some(found) = &outcome.finding else { return Ok(None) };
    if found.kind != Kind::WrongData || found.is_like(&result.finding) {
        return Ok(None);
    }
    // A steady failure must not be traded for a second bug that comes by chance.
    for _ in 0..if result.flakiness.is_none() { 2 } else { 0 } {
        let again = replay.run(&candidate, extent)?.finding;
        if !again.is_some_and(|again| (&again.step, &again.rounds) == (&found.step, &found.rounds))
        {
            return Ok(None);
        }
    }
    Ok(Some((candidate, outcome)))
}

/// Reads each result back as soon as it is written.
fn with_checks(replay: &Replay, scenario: &Scenario) -> Scenario {
    edit_writers(replay, scenario, |step, id| vec![step, Step::new(Op::Check).with("id", id)])
}

/// Writes each buffer by the plainest call there is.
fn with_fills(replay: &Replay, scenario: &Scenario) -> Scenario {
    edit_writers(replay, scenario, |_, id| vec![Step::new(Op::Fill).with("id", id)])
}

/// Replaces each step that writes a buffer, wherever that makes no mistake.
fn edit_writers(
    replay: &Replay,
    scenario: &Scenario,
    edit: impl Fn(Step, Name) -> Vec<Step>,
) -> Scenario {
    (0..scenario.step_count()).rev().fold(scenario.clone(), |scenario, writer| {
        let steps =
            Outline::new(&scenario.steps).rewrite(|index, step| match target(&step).cloned() {
                Some(id) if index == writer => edit(step, id),
                _ => vec![step],
            });
        let edited = scenario.with_steps(steps);
        if edited != scenario && is_valid(&edited, replay.settings) { edited } else { scenario }
    })
}
