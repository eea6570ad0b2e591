//! Cuts the C runtime down to what one scenario reaches.
//!
//! The runtime is written for this. Blank lines part its items and stand nowhere else. Lines between
//! `#if USES(a, b)` and `#endif` are kept if the scenario has one of those features.

use rustc_hash::{FxHashMap, FxHashSet};

/// The steps, fields, choices and other things that a scenario has.
pub type Features = FxHashSet<String>;

/// The names that only the C library uses.
const ROOTS: [&str; 2] = ["_GNU_SOURCE", "main"];

/// Those items of `parts` that `main` or `script` reaches, in order.
pub fn link<'a>(parts: impl Iterator<Item = &'a str>, features: &Features, script: &str) -> String {
    let parts: Vec<_> = parts.map(|part| selected(part, features)).collect();
    let items = || parts.iter().flat_map(|part| items_of(part));
    let mut definitions = FxHashMap::<_, Vec<_>>::default();
    let mut wanted: Vec<_> = uses(script).chain(ROOTS).collect();
    for item in items().filter(|item| step_of(item).is_none()) {
        let names = defines(item);
        wanted.extend(uses(item).filter(|_| names.is_empty()));
        names.into_iter().for_each(|name| definitions.entry(name).or_default().push(item));
    }
    let mut reached = FxHashSet::default();
    // A step's name counts only in the script, since `free` and `write` are also the C library's.
    let mut next: Vec<_> =
        items().filter(|item| step_of(item).is_some_and(|op| features.contains(op))).collect();
    while !(next.is_empty() && wanted.is_empty()) {
        next.extend(wanted.drain(..).filter_map(|name| definitions.remove(name)).flatten());
        wanted.extend(next.drain(..).filter(|item| reached.insert(*item)).flat_map(uses));
    }
    let is_kept = |item: &&str| {
        reached.contains(item) || (step_of(item).is_none() && defines(item).is_empty())
    };
    let kept = parts.iter().map(|part| items_of(part).filter(is_kept).collect::<Vec<_>>());
    let is_only_heading = |items: &[&str]| items.iter().all(|item| tokens(item).next().is_none());
    kept.filter(|items| !is_only_heading(items)).flatten().flat_map(|item| [item, "\n\n"]).collect()
}

fn items_of(part: &str) -> impl Iterator<Item = &str> {
    part.split("\n\n").map(str::trim).filter(|item| !item.is_empty())
}

/// `part` with its `#if USES` resolved. Other conditionals stay.
fn selected(part: &str, features: &Features) -> String {
    let (mut open, mut text) = (Vec::new(), String::new());
    for line in part.lines() {
        let is_ours = if let Some(names) = line.strip_prefix("#if USES(") {
            open.push(Some(tokens(names).any(|name| features.contains(name))));
            true
        } else if line.starts_with("#if") {
            open.push(None);
            false
        } else {
            line == "#endif" && open.pop().flatten().is_some()
        };
        if !is_ours && !open.contains(&Some(false)) {
            text.extend([line, "\n"]);
        }
    }
    text
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The words and signs of some C, without its comments and literals.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            text = text.trim_start();
            let (first, mut is_escaped) = (text.chars().next()?, false);
            let length = match first {
                '/' if text.starts_with("/*") => text.find("*/")? + 2,
                '"' | '\'' => {
                    let ends = |c| {
                        !std::mem::take(&mut is_escaped) && {
                            is_escaped = c == '\\';
                            c == first
                        }
                    };
                    text[1..].find(ends)? + 2
                }
                '-' if text.starts_with("->") => 2,
                _ => text.find(|c| !is_word(c)).unwrap_or(text.len()).max(first.len_utf8()),
            };
            let token;
            (token, text) = text.split_at(length);
            if !token.starts_with(['"', '\'']) && !token.starts_with("/*") {
                return Some(token);
            }
        }
    })
}

/// The names that `text` mentions, other than as a structure's members.
pub fn uses(text: &str) -> impl Iterator<Item = &str> {
    let mut last = "";
    tokens(text).filter(move |token| {
        !matches!(std::mem::replace(&mut last, token), "." | "->") && token.starts_with(is_word)
    })
}

/// The kind of step that `item` defines.
fn step_of(item: &str) -> Option<&str> {
    let mut tokens = tokens(item);
    (tokens.next() == Some("DEFINE")).then(|| tokens.nth(1)).flatten()
}

/// The macros, constants, types, variables and functions that `item` declares.
fn defines(item: &str) -> Vec<&str> {
    let macros = item.lines().filter_map(|line| tokens(line.strip_prefix("#define ")?).next());
    let code: Vec<_> = tokens(item).take_while(|token| *token != "#").collect();
    let (mut names, mut depth) = (macros.collect::<Vec<_>>(), 0);
    for three in code.windows(3) {
        let [before, token, after] = [three[0], three[1], three[2]];
        depth += i32::from(matches!(token, "(" | "[" | "{"))
            - i32::from(matches!(token, ")" | "]" | "}"));
        let is_declared = match code[0] {
            "enum" => matches!(before, "{" | ","),
            _ => depth == 0 && matches!(after, "(" | "[" | "=" | "," | ";" | "__attribute__"),
        };
        names.extend((is_declared && before != "=" && token.starts_with(is_word)).then_some(token));
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::Op;

    #[test]
    fn only_what_is_reached_stays() {
        let part = "/* A heading */\n\nstatic int kept, other;\n\nstatic int member;\n\n\
            /* kept */\nstatic int lost(void) { return kept; }\n\n#define LATE 1\n\n\
            DEFINE(free, int id) {\n#if USES(lock, sync)\n    s->member = LATE;\n#endif\n\
            #if USES(lock)\n    lost();\n#endif\n}\n\nDEFINE(write, int id) { lost(); }\n\n\
            int main(void) { write(\"\\\"lost\"); return kept; }";
        let parts = [part, "/* Another */\n\nenum { A, B };"].into_iter();
        assert_eq!(
            link(parts, &["free", "sync"].map(String::from).into_iter().collect(), ""),
            "/* A heading */\n\nstatic int kept, other;\n\n#define LATE 1\n\n\
            DEFINE(free, int id) {\n    s->member = LATE;\n}\n\n\
            int main(void) { write(\"\\\"lost\"); return kept; }\n\n"
        );
    }

    #[test]
    fn the_runtime_has_every_step() {
        let runtime = crate::export::RUNTIME.iter().flat_map(|part| items_of(part));
        let defined: FxHashSet<_> = runtime.filter_map(step_of).collect();
        let is_flow = |op: &&Op| op.body_key().is_some() || **op == Op::Barrier;
        let steps = Op::ALL.iter().filter(|op| !is_flow(op)).map(|op| op.name());
        assert_eq!(defined, steps.collect());
    }
}
