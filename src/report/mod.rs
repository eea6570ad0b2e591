//! Rendering for people and for machines.

mod progress;
mod summary;
mod terminal;

pub use progress::progress_bar;
pub use summary::{Summary, Verdict};
pub use terminal::FindingText;
