#![doc = include_str!("../docs/library.md")]

mod api;

#[doc(inline)]
pub use {
    api::{Error, Runner},
    driver::{DriverInfo, LibraryInfo},
    execute::Outcome,
    minimize::{Ending, Flakiness, Minimized},
    oracle::{Blame, Finding, Growth, Kind, Measure, Place, ThreadState},
    scenario::{Scenario, ScenarioError},
};

// The modules below are no promise. They are reachable only because the command, the simulator's
// library, the benchmarks and the fuzz targets are crates of their own.
#[doc(hidden)]
pub mod bisect;
#[doc(hidden)]
pub mod campaign;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod data;
#[doc(hidden)]
pub mod diff;
#[doc(hidden)]
pub mod disk;
#[doc(hidden)]
pub mod doctor;
#[doc(hidden)]
pub mod driver;
#[doc(hidden)]
pub mod execute;
#[doc(hidden)]
pub mod export;
#[doc(hidden)]
pub mod fuzz;
#[doc(hidden)]
pub mod images;
#[doc(hidden)]
pub mod interrupt;
#[doc(hidden)]
pub mod kernel;
#[doc(hidden)]
pub mod minimize;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod oracle;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod scenario;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod worker;
