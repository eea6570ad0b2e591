//! Finding failures unaided.

mod explore;
pub mod triage;

pub use explore::{Batch, Explore, FEATURE_VERSION, Kept, Settings, Suspect};
