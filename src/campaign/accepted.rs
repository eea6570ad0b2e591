//! The file of accepted signatures.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::{Error, stored};

/// The reason for accepting each signature.
pub type Accepted = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "format")]
    _format: u32,
    accepted: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a `signature` and a `reason`")]
struct Entry {
    signature: String,
    reason: String,
}

/// Reads the file, if one is given.
pub fn read(path: Option<&Path>) -> Result<Accepted, Error> {
    let Some(path) = path else { return Ok(Accepted::new()) };
    let is_list = std::fs::read(path).is_ok_and(|text| text.trim_ascii_start().starts_with(b"["));
    if is_list {
        let shape = r#"{"format": 1, "accepted": [{"signature": "...", "reason": "..."}]}"#;
        return Err(Error::bad_input(path, format!("is a bare list; write {shape}")));
    }
    let entries = stored::read::<File>(path)?.accepted.into_iter();
    let checked = entries.map(|Entry { signature, reason }| match reason.trim() {
        "" => Err(Error::bad_input(path, format!("gives no reason for accepting `{signature}`"))),
        _ => Ok((signature, reason)),
    });
    checked.collect()
}
