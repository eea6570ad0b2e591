//! The generator: scenarios from bytes. It proposes steps, and keeps those that the model allows.

mod builder;
mod kernels;
mod memory;
mod moves;
mod objects;
mod structure;
mod transfers;

use builder::Builder;
use moves::{MOVES, Move};

use super::cost::Platform;
use super::dice::Dice;
use super::repair::repair;
use crate::scenario::{Scenario, Step};

/// The least and the most rounds of an endurance run, where they fit its time.
const ROUNDS: (u64, u64) = (1000, 200_000);
/// The rounds of a pair's first turn: past where a 16-bit counter wraps.
const FIRST_ROUNDS: u64 = 70_000;
/// How many resources a turn keeps alive: past a table of 2,048, and within the budget.
const PILE: u64 = 2100;

/// What kind of scenario to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Theme {
    /// A few small steps.
    Short,
    /// Large sizes, many live resources, busy threads and slow calls.
    Heavy,
    /// A short balanced sequence, repeated thousands of times.
    Endurance,
    /// The nth of the turns in which each move is repeated by itself.
    Turn(usize),
}

/// What each move gets a turn at, in order: the pairs of a creation and its release, piles of each
/// kind of resource, and then every other move.
fn turns() -> impl Iterator<Item = (&'static Move, bool)> + Clone {
    let those = |wanted: fn(&&Move) -> bool, piles| {
        MOVES.iter().filter(wanted).map(move |one| (one, piles))
    };
    those(|one| one.creates, false)
        .chain(those(|one| one.piles_up(), true))
        .chain(those(|one| !one.creates, false))
}

/// How many of the turns are about creating, and are taken before any other endurance run.
pub fn early_turns() -> usize {
    turns().filter(|(one, _)| one.creates).count()
}

fn take_turn(builder: &mut Builder, nth: usize) {
    let (chosen, piles) = turns().cycle().nth(nth % turns().count()).expect("a cycle has no end");
    if piles {
        builder.keep_many(PILE, |builder| builder.make(chosen));
        return;
    } else if !chosen.creates {
        // What it needs is made once, outside the loop.
        builder.make(chosen);
    }
    builder.endure(if nth < early_turns() { FIRST_ROUNDS } else { ROUNDS.1 }, |builder| {
        builder.make(chosen)
    });
}

/// A valid scenario, whose only mistakes are those with a documented status, which it expects.
pub fn generate(dice: &mut Dice, theme: Theme, platform: Platform) -> Scenario {
    let mut builder = Builder::new(dice, theme, platform);
    // With one small allocation alive, others skip the driver's map and unmap path. Both matter.
    if !builder.dice.one_in(6) {
        builder.anchor();
    }
    match theme {
        Theme::Short | Theme::Heavy => {
            let moves = builder.dice.between(2, if theme == Theme::Short { 6 } else { 12 });
            builder.make_moves(moves);
            builder.check_all();
        }
        Theme::Endurance => {
            let (moves, rounds) =
                (builder.dice.between(1, 3), builder.dice.magnitude(ROUNDS.0, ROUNDS.1));
            let before = builder.dice.between(0, 4);
            builder.make_moves(before);
            builder.endure(rounds, |builder| builder.make_moves(moves));
        }
        Theme::Turn(nth) => take_turn(&mut builder, nth),
    }
    finish(builder.into_steps(), platform)
}

/// The model has seen only one round of each loop, and the threads one after another.
fn finish(steps: Vec<Step>, platform: Platform) -> Scenario {
    let is_straight = steps.iter().all(|step| step.bodies.is_empty());
    Scenario::of(if is_straight { steps } else { repair(steps, platform) })
}
