//! The checks on statuses, data, leaks and slowdowns, and the findings that they make.

mod finding;
pub mod pattern;

pub use finding::{Blame, Finding, Growth, Kind, Measure, Place, SIGNATURE_VERSION, ThreadState};
