//! A simulated driver.

use std::ffi::c_void;

/// A fault that can be planted in the simulator.
#[derive(Debug, serde::Serialize)]
pub struct Fault {
    /// Its name in `--driver sim:NAME`.
    pub name: &'static str,
    /// What goes wrong.
    pub about: &'static str,
    /// A file under `scenarios/` that shows it, from the repository's root.
    pub scenario: &'static str,
}

/// Every fault that can be planted.
pub static FAULTS: &[Fault] = &[];

/// Plants these faults in this process's simulator.
pub fn plant(_names: &[String]) -> Result<(), String> {
    Ok(())
}

/// The simulator's function for an exported name.
pub fn lookup(_name: &str) -> Option<*const c_void> {
    None
}
