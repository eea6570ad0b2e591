#![doc = include_str!("../docs/library.md")]

mod api;
mod bisect;
mod campaign;
mod data;
mod diff;
mod disk;
mod doctor;
mod export;
mod interrupt;
mod kernel;
mod minimize;
mod model;
mod oracle;
mod plan;
mod report;
mod text;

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
// library, the tests, the benchmarks and the fuzz targets are crates of their own.
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod cuda;
#[doc(hidden)]
pub mod driver;
#[doc(hidden)]
pub mod execute;
#[doc(hidden)]
pub mod fuzz;
#[doc(hidden)]
pub mod images;
#[doc(hidden)]
pub mod scenario;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod worker;
