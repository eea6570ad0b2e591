//! Buries a scenario's steps among valid ones. The minimizer's tests and its benchmark share this.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

/// Short valid stories, a step a line. `@` is a name of the story's own, and `#` a size.
const STORIES: [&str; 8] = [
    "'op':'alloc','id':'@','bytes':#
     'op':'fill','id':'@'
     'op':'memset','id':'@','value':7,'offset':1,'bytes':3
     'op':'check','id':'@'
     'op':'free','id':'@'",
    "'op':'alloc','id':'@a','bytes':#
     'op':'alloc','id':'@b','bytes':#
     'op':'fill','id':'@a','seed':5
     'op':'copy','from':'@a','to':'@b'
     'op':'check','id':'@b'
     'op':'free','id':'@a'
     'op':'free','id':'@b'",
    "'op':'stream_create','id':'@','blocking':false
     'op':'alloc','id':'@','bytes':#,'kind':'async','stream':'@'
     'op':'memset','id':'@','value':1,'stream':'@'
     'op':'free','id':'@','stream':'@'
     'op':'stream_sync','id':'@'
     'op':'stream_destroy','id':'@'",
    "'op':'event_create','id':'@'
     'op':'event_record','id':'@'
     'op':'event_sync','id':'@'
     'op':'event_destroy','id':'@'",
    "'op':'module_load','id':'@','image':'transpose','form':'cubin'
     'op':'function_get','id':'@','module':'@','name':'transpose'
     'op':'module_unload','id':'@'",
    "'op':'alloc','id':'@','bytes':#,'kind':'host'
     'op':'host_register','id':'@'
     'op':'host_unregister','id':'@'
     'op':'free','id':'@'",
    "'op':'alloc','id':'@h','bytes':#,'kind':'pinned'
     'op':'alloc','id':'@d','bytes':#
     'op':'launch','kernel':'fill_constant','args':[{'buffer':'@d'},{'u64':#},{'u32':9}]
     'op':'copy','from':'@d','to':'@h'
     'op':'check','id':'@h'
     'op':'free','id':'@d'
     'op':'free','id':'@h'",
    "'op':'memory_query'
     'op':'sync'",
];

/// How many stories are under way at once.
const OPEN_STORIES: usize = 3;

/// At least `length` steps of stories that are told at once.
fn noise(length: usize, rng: &mut StdRng) -> Vec<Value> {
    let (mut steps, mut open) = (Vec::new(), Vec::<Vec<Value>>::new());
    while steps.len() < length || !open.is_empty() {
        if steps.len() < length && open.len() < OPEN_STORIES {
            let story = STORIES[rng.random_range(0..STORIES.len())]
                .replace('@', &format!("noise{}_{}", steps.len(), open.len()))
                .replace('#', &rng.random_range(4..5000).to_string())
                .replace('\'', "\"");
            open.push(
                story.lines().rev().map(|line| format!("{{{line}}}").parse().unwrap()).collect(),
            );
        }
        let story = rng.random_range(0..open.len());
        steps.extend(open[story].pop());
        open.retain(|story| !story.is_empty());
    }
    steps
}

/// The text of `scenario` with `length` more steps before, between and after its own.
pub fn bury(scenario: &str, length: usize, seed: u64) -> String {
    let mut scenario: Value = scenario.parse().unwrap();
    let own = scenario["steps"].as_array().unwrap().clone();
    let mut rng = StdRng::seed_from_u64(seed);
    let mut noise = noise(length, &mut rng).into_iter();
    let mut steps = Vec::from_iter(noise.by_ref().take(length / 3));
    for step in &own {
        steps.push(step.clone());
        // Steps after these would end a capture, find no context, or wait for work that must be pending.
        let is_delicate = step.to_string().contains("\"stream\"") || step["op"] == "context_pop";
        steps.extend(noise.by_ref().take(if is_delicate { 0 } else { length / 3 / own.len() }));
    }
    scenario["steps"] = steps.into_iter().chain(noise).collect();
    scenario.to_string()
}
