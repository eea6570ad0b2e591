//! The scenario as a C function: a line for each step, loops as loops, and a function for each thread.

use std::fmt::Write;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::images::Images;
use super::link::Features;
use super::quote::{identifier, list, number};
use crate::plan::{Instruction, Plan};

/// The arguments of the built-in kernel that has most.
const BUILT_IN_ARGUMENTS: usize = 11;

/// The scenario's part of the program, and what it needs of the rest.
#[derive(Default)]
pub struct Script {
    pub text: String,
    /// The constant for each slot.
    pub(super) names: Vec<String>,
    pub features: Features,
    pub images: Images,
    pub most_threads: usize,
    pub most_loops: usize,
    pub most_arguments: usize,
}

/// How deep some lines stand in blocks, and in loops.
#[derive(Clone, Copy)]
struct Depth {
    blocks: usize,
    loops: usize,
}

impl Script {
    pub fn of(plan: &Plan) -> Self {
        let mut script =
            Self { names: names(plan), most_arguments: BUILT_IN_ARGUMENTS, ..Self::default() };
        script.function(plan, "scenario", plan.whole(), 0);
        script
    }

    /// The declaration of the ids.
    pub fn ids(&self) -> String {
        let names = self.names.iter().cloned();
        format!(
            "enum {};",
            list(["NO_ID".to_owned()].into_iter().chain(names).chain(["IDS".to_owned()]))
        )
    }

    /// Adds a function, after those of the threads that it starts.
    fn function(&mut self, plan: &Plan, name: &str, lines: Range<u32>, loops: usize) {
        let mut body = String::new();
        self.block(plan, lines, Depth { blocks: 1, loops }, &mut body);
        let gap = if self.text.is_empty() { "" } else { "\n" };
        let _ = write!(self.text, "{gap}static void {name}(void) {{\n{body}}}\n");
    }

    fn block(&mut self, plan: &Plan, lines: Range<u32>, depth: Depth, out: &mut String) {
        let indent = "    ".repeat(depth.blocks);
        self.most_loops = self.most_loops.max(depth.loops);
        for index in plan.children(lines) {
            let (step, inside) = (index + 1, index + 1..plan.after(index));
            let (opening, loops) = match &plan.lines[index as usize].instruction {
                // The runner skips an empty loop, however many rounds it has.
                Instruction::Repeat(_) if inside.is_empty() => continue,
                Instruction::Repeat(repeat) => {
                    self.features.insert("REPEAT".into());
                    (format!("REPEAT({step}, {})", number(repeat.times)), depth.loops + 1)
                }
                Instruction::Every(every) => (format!("EVERY({})", number(every.n)), depth.loops),
                _ => {
                    let _ = writeln!(out, "{indent}{};", self.statement(plan, index, depth.loops));
                    continue;
                }
            };
            let _ = writeln!(out, "{indent}{opening} {{");
            self.block(plan, inside, Depth { blocks: depth.blocks + 1, loops }, out);
            let _ = writeln!(out, "{indent}}}");
        }
    }

    fn statement(&mut self, plan: &Plan, index: u32, loops: usize) -> String {
        let (line, step) = (&plan.lines[index as usize], index + 1);
        match &line.instruction {
            Instruction::Barrier(_) => format!("BARRIER({step})"),
            Instruction::Parallel(_) => {
                self.most_threads = self.most_threads.max(line.bodies.len());
                let threads = (1..).zip(&line.bodies).map(|(number, body)| {
                    let name = format!("step_{step}_thread_{number}");
                    self.function(plan, &name, body.clone(), loops);
                    format!(", {name}")
                });
                format!("PARALLEL({step}{})", threads.collect::<String>())
            }
            instruction => {
                let (op, fields) = (instruction.op().name(), self.fields(instruction).0);
                self.features
                    .extend(fields.iter().map(|(name, _)| *name).chain([op]).map(String::from));
                let fields: String =
                    fields.iter().map(|(name, value)| format!(", .{name} = {value}")).collect();
                match line.expect {
                    Some(status) => format!("EXPECT({status}, {step}, {op}{fields})"),
                    None => format!("STEP({step}, {op}{fields})"),
                }
            }
        }
    }
}

/// A constant for each slot. The prefix keeps it apart from C's keywords and the runtime's names.
fn names(plan: &Plan) -> Vec<String> {
    let mut names = vec!["id_default_stream".to_owned(), "id_default_context".to_owned()];
    // The C library has a type of that name.
    let mut taken: FxHashSet<_> = names.iter().cloned().chain(["id_t".to_owned()]).collect();
    for (index, slot) in plan.slots.iter().enumerate().skip(names.len()) {
        let mut name = format!("id_{}", identifier(&slot.name));
        while !taken.insert(name.clone()) {
            let _ = write!(name, "_{index}");
        }
        names.push(name);
    }
    names
}
