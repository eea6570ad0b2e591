//! Which scenario comes next: recipes, drawn a block at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};

use super::cost::{Cost, ENDURANCE_LIMIT, Platform, cost, largest_buffer};
use super::dice::Dice;
use super::generate::{Theme, early_turns, generate};
use super::mutate::mutate;
use super::steer::Steering;
use crate::scenario::{Op, Scenario, Step};

/// How many scenarios are drawn at once.
pub const BLOCK: u64 = 128;
/// The random bytes that one scenario is made from. Few use them all.
const DICE_BYTES: usize = 1024;
/// The time that heavy and endurance scenarios get, in percent of what short ones take.
const HEAVY_SHARE: u64 = 150;
const ENDURANCE_SHARE: u64 = 60;
/// The most that the corpus holds, so that memory stays flat.
const MAX_CORPUS: usize = 8192;

/// Longer scenarios are slow to repair, and their mutants say little.
const MAX_PARENT_STEPS: usize = 32;

/// Where a scenario comes from.
#[derive(Clone, Debug)]
pub enum Origin {
    Given(Arc<Scenario>),
    Fresh(Theme),
    Mutant(Arc<Scenario>, Arc<Scenario>),
}

/// All that is needed to make a scenario again, so that a worker's history is small.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub number: u64,
    pub origin: Origin,
    pub steering: Arc<Steering>,
    /// The campaign's seed and stream.
    source: [u64; 2],
}

/// A scenario that is ready to be sent.
pub struct Drawn {
    pub recipe: Recipe,
    pub scenario: Scenario,
    pub cost: Cost,
}

pub fn cost_of(scenario: &Scenario, platform: Platform) -> Cost {
    cost(&scenario.steps, largest_buffer(&scenario.steps), platform)
}

/// The longest that a short scenario may take: on hardware, and on the simulator.
fn short_limit(platform: Platform) -> u64 {
    [1_000_000, 300_000][usize::from(platform.is_simulated)]
}

/// Whether `cost` is within `limit` and within what one worker may be given.
pub fn is_affordable(cost: Cost, limit: u64, platform: Platform) -> bool {
    let is_risky = cost.has_pool_in_threads || (cost.ends_context && cost.uses_engine);
    cost.nanoseconds <= limit
        && cost.graph_launches <= platform.graph_launches()
        && (platform.is_simulated || !is_risky)
}

impl Recipe {
    pub fn draw(self, platform: Platform) -> Drawn {
        let seed: [u64; 4] = [self.source[0], self.source[1], self.number, 0];
        let (mut rng, mut bytes) =
            (StdRng::from_seed(bytemuck::cast(seed.map(u64::to_le))), [0; DICE_BYTES]);
        let long = 3 * ENDURANCE_LIMIT[usize::from(platform.is_simulated)];
        for attempt in 0..8 {
            rng.fill_bytes(&mut bytes);
            let dice = &mut Dice::new(&bytes);
            let (scenario, limit) = match &self.origin {
                Origin::Given(scenario) if attempt == 0 => ((**scenario).clone(), u64::MAX),
                Origin::Mutant(parent, other) if attempt < 2 => {
                    (mutate(parent, other, dice, platform), short_limit(platform))
                }
                Origin::Fresh(theme) if *theme != Theme::Short && attempt < 4 => {
                    (generate(dice, *theme, platform), long)
                }
                _ => (generate(dice, Theme::Short, platform), short_limit(platform)),
            };
            let scenario = self.steering.apply(scenario, self.number, platform);
            let cost = cost_of(&scenario, platform);
            if !scenario.steps.is_empty() && is_affordable(cost, limit, platform) {
                return Drawn { recipe: self, scenario, cost };
            }
        }
        Drawn {
            recipe: self,
            scenario: Scenario::of(vec![Step::new(Op::Sync)]),
            cost: Cost::default(),
        }
    }
}

/// Shares the time between short, heavy and endurance scenarios, and between fresh ones and mutants.
pub struct Schedule {
    platform: Platform,
    source: [u64; 2],
    rng: StdRng,
    next: u64,
    /// The corpus that it started from, which is run first.
    given: VecDeque<Arc<Scenario>>,
    parents: Vec<Arc<Scenario>>,
    turns: usize,
    /// The estimated time that has gone to short, heavy and endurance scenarios, and their numbers.
    spent: [(u64, u64); 3],
    /// Whether to draw nothing but short scenarios.
    pub is_short_only: bool,
    pub steering: Arc<Steering>,
}

impl Schedule {
    pub fn new(seed: u64, stream: u64, given: Vec<Scenario>, platform: Platform) -> Self {
        let rng = StdRng::from_seed(bytemuck::cast([seed, stream, 0, 1].map(u64::to_le)));
        let (given, parents, steering) =
            (given.into_iter().map(Arc::new).collect(), Vec::new(), Arc::default());
        Self {
            platform,
            source: [seed, stream],
            rng,
            next: 0,
            given,
            parents,
            turns: 0,
            spent: [(0, 0); 3],
            is_short_only: false,
            steering,
        }
    }

    /// How many recipes it has given out.
    pub fn drawn(&self) -> u64 {
        self.next
    }

    /// Makes a scenario with a new feature a parent of later ones, if it is quick.
    pub fn adopt(&mut self, drawn: &Drawn) {
        if drawn.cost.nanoseconds <= short_limit(self.platform) / 2
            && drawn.scenario.step_count() <= MAX_PARENT_STEPS
        {
            let parent = Arc::new(drawn.scenario.clone());
            match self.parents.len() < MAX_CORPUS {
                true => self.parents.push(parent),
                false => self.parents[self.rng.random_range(0..MAX_CORPUS)] = parent,
            }
        }
    }

    /// Counts the time of a scenario that has been drawn.
    pub fn charge(&mut self, drawn: &Drawn) {
        let lane = match drawn.recipe.origin {
            Origin::Given(_) => return,
            Origin::Fresh(Theme::Turn(nth)) if nth < early_turns() => return,
            Origin::Fresh(Theme::Short) | Origin::Mutant(..) => 0,
            Origin::Fresh(Theme::Heavy) => 1,
            Origin::Fresh(_) => 2,
        };
        self.spent[lane] =
            (self.spent[lane].0.saturating_add(drawn.cost.nanoseconds), self.spent[lane].1 + 1);
    }

    /// How many scenarios of a lane fit into what it is owed, up to `most`.
    fn owed(&self, lane: usize, share: u64, most: u64) -> u64 {
        let (spent, count) = self.spent[lane];
        let owed = (self.spent[0].0 / 100 * share).saturating_sub(spent);
        owed.div_ceil((spent / count.max(1)).max(1)).min(if self.is_short_only { 0 } else { most })
    }

    pub fn block(&mut self) -> Vec<Recipe> {
        let mut origins: Vec<_> =
            self.given.drain(..self.given.len().min(BLOCK as usize)).map(Origin::Given).collect();
        let is_first_turn = self.turns < early_turns() && !self.is_short_only;
        let endurance = (is_first_turn || self.owed(2, ENDURANCE_SHARE, 1) > 0).then(|| {
            match is_first_turn || self.rng.random_ratio(1, 2) {
                true => Theme::Turn(self.turns),
                false => Theme::Endurance,
            }
        });
        let heavy = std::iter::repeat_n(Theme::Heavy, self.owed(1, HEAVY_SHARE, 16) as usize);
        let long: Vec<_> = heavy.chain(endurance).take(BLOCK as usize - origins.len()).collect();
        self.turns += usize::from(matches!(long.last(), Some(Theme::Turn(_))));
        while origins.len() + long.len() < BLOCK as usize {
            let mut parent = || self.parents[self.rng.random_range(0..self.parents.len())].clone();
            let is_mutant = !self.parents.is_empty() && origins.len() % 8 == 7;
            origins.push(if is_mutant {
                Origin::Mutant(parent(), parent())
            } else {
                Origin::Fresh(Theme::Short)
            });
        }
        origins.extend(long.into_iter().map(Origin::Fresh));
        let recipe = |(number, origin)| Recipe {
            number,
            origin,
            steering: self.steering.clone(),
            source: self.source,
        };
        let recipes = (self.next..).zip(origins).map(recipe).collect();
        self.next += BLOCK;
        recipes
    }
}
