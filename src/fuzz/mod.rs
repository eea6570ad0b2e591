//! Finding failures unaided.

mod explore;

pub use explore::{Batch, Explore, FEATURE_VERSION, Kept, Settings, Suspect};
