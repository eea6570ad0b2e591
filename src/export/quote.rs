//! Text as C that stays text.

use std::fmt::Write;

/// The columns that generated lines fill.
const WIDTH: usize = 96;

/// A string literal of these bytes. Octal escapes have a fixed length, so nothing joins them, and
/// an escaped `?` starts no trigraph.
pub fn string(bytes: &[u8]) -> String {
    let mut text = String::from('"');
    for &byte in bytes {
        match byte {
            b'"' | b'\\' | b'?' => text.extend(['\\', byte.into()]),
            b'\n' => text += "\\n",
            b'\t' => text += "\\t",
            b' '..=b'~' => text.push(byte.into()),
            _ => drop(write!(text, "\\{byte:03o}")),
        }
    }
    text + "\""
}

/// Lines of a block comment, in plain ASCII that can neither end it nor join two lines.
pub fn comment(text: &str) -> String {
    let (mut safe, mut last) = (String::new(), ' ');
    for c in text.chars() {
        let is_syntax = c == '\\' || matches!((last, c), ('*', '/') | ('/', '*') | ('?', '?'));
        match c {
            '\n' | '\t' => safe.push(' '),
            ' '..='~' if !is_syntax => safe.push(c),
            _ => drop(write!(safe, "<U+{:04X}>", u32::from(c))),
        }
        last = c;
    }
    filled(safe.split_whitespace()).iter().map(|line| format!(" * {line}\n")).collect()
}

/// What may follow a prefix in an identifier. Different texts can give the same.
pub fn identifier(text: &str) -> String {
    text.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

/// An integer constant.
pub fn number(value: u64) -> String {
    if i64::try_from(value).is_ok() { value.to_string() } else { format!("{value}ULL") }
}

/// `{a, b, c}` on one line.
pub fn braces(items: impl IntoIterator<Item = String>) -> String {
    format!("{{{}}}", items.into_iter().collect::<Vec<_>>().join(", "))
}

/// The same over as many lines as it needs.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    match &filled(items.into_iter().map(|item| item + ","))[..] {
        [line] => format!("{{{}}}", &line[..line.len() - 1]),
        lines => format!("{{\n    {}\n}}", lines.join("\n    ")),
    }
}

fn filled(words: impl Iterator<Item = impl AsRef<str>>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match (lines.last_mut(), word.as_ref()) {
            (Some(line), word) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
            (_, word) => lines.push(word.to_owned()),
        }
    }
    lines
}
