//! The checks on leaks and slowdowns, and the findings that all checks make.

mod finding;
mod reading;
mod series;
mod trend;
mod watch;

pub use finding::{Blame, Finding, Growth, Kind, Measure, Place, SIGNATURE_VERSION, ThreadState};
pub use reading::{Gauges, Held, Reading};
pub use watch::Watch;
