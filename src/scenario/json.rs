//! Pieces of JSON that know where they are in the file.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::error::Problem;
use super::step::Offset;

/// A value that serde_json has checked but not yet interpreted. It borrows from the whole text, so
/// its address gives its position.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    whole: &'a str,
    text: &'a str,
}

/// A key and its value.
pub struct Member<'a> {
    pub name: Cow<'a, str>,
    pub key: Json<'a>,
    pub value: Json<'a>,
}

/// An object's members in order, repeated keys included.
struct Members<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

impl<'a> Json<'a> {
    /// The whole text, whose syntax is checked when it is first opened.
    pub fn root(whole: &'a str) -> Self {
        Self { whole, text: whole.trim_start_matches([' ', '\t', '\r', '\n']) }
    }

    /// The value as it is written.
    pub fn text(self) -> &'a str {
        self.text
    }

    fn start(self) -> usize {
        self.text.as_ptr().addr() - self.whole.as_ptr().addr()
    }

    /// Where it starts.
    pub fn at(self) -> Offset {
        Offset(Some(self.start() as u32))
    }

    /// A problem here.
    pub fn problem(self, cause: impl Into<String>) -> Problem {
        Problem::new(self.at(), cause)
    }

    /// The problem that `what` should have been `wanted`.
    pub fn mismatch(self, what: &str, wanted: &str) -> Problem {
        let found = match self.text.as_bytes().first() {
            Some(b'{') => "an object",
            Some(b'[') => "a list",
            Some(b'"') => "a string",
            Some(b'-' | b'0'..=b'9') => "a number",
            _ if ["true", "false", "null"].contains(&self.text) => self.text,
            _ => "something that is not JSON",
        };
        self.problem(format!("{what} must be {wanted}, but is {found}"))
    }

    fn parse<T: Deserialize<'a>>(self) -> Result<T, Problem> {
        serde_json::from_str(self.text).map_err(|error| {
            let lines = self.text.split_inclusive('\n').take(error.line().saturating_sub(1));
            let at = self.start()
                + lines.map(str::len).sum::<usize>()
                + error.column().saturating_sub(1);
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            Problem::at_byte(at, format!("this is not valid JSON: {cause}"))
        })
    }

    fn part(self, raw: &'a RawValue) -> Self {
        Self { whole: self.whole, text: raw.get() }
    }

    /// It as a string.
    pub fn string(self, what: &str) -> Result<Cow<'a, str>, Problem> {
        match self.text.strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
            Some(plain) if !plain.contains('\\') => Ok(plain.into()),
            Some(_) => self.parse::<String>().map(Cow::Owned),
            None => Err(self.mismatch(what, "a string")),
        }
    }

    /// It as true or false.
    pub fn flag(self, what: &str) -> Result<bool, Problem> {
        self.text.parse().map_err(|_| self.mismatch(what, "true or false"))
    }

    /// It as a list.
    pub fn list(self, what: &str) -> Result<impl Iterator<Item = Self>, Problem> {
        if !self.text.starts_with('[') {
            return Err(self.mismatch(what, "a list"));
        }
        Ok(self.parse::<Vec<&RawValue>>()?.into_iter().map(move |raw| self.part(raw)))
    }

    /// It as an object with no key twice. A member that is `null` counts as absent.
    pub fn object(self, what: &str) -> Result<Vec<Member<'a>>, Problem> {
        if !self.text.starts_with('{') {
            return Err(self.mismatch(what, "an object"));
        }
        let member = |(key, value)| {
            let (key, value) = (self.part(key), self.part(value));
            Ok(Member { name: key.string("a key")?, key, value })
        };
        let members = self.parse::<Members>()?.0.into_iter().map(member);
        let mut members = members.collect::<Result<Vec<_>, Problem>>()?;
        if let Some(Member { name, key, .. }) = repeated(&members) {
            return Err(key.problem(format!("duplicate key: `{name}` is given twice")));
        }
        members.retain(|member| member.value.text != "null");
        Ok(members)
    }
}

/// A member whose key an earlier one has. Sorting keeps this fast for an object of any size.
fn repeated<'m, 'a>(members: &'m [Member<'a>]) -> Option<&'m Member<'a>> {
    let mut sorted: smallvec::SmallVec<[&Member; 8]> = members.iter().collect();
    sorted.sort_by(|a, b| a.name.cmp(&b.name));
    sorted.windows(2).find(|pair| pair[0].name == pair[1].name).map(|pair| pair[1])
}
