//! Fuzzing and stress tests for CUDA.

#[doc(hidden)]
pub mod driver;
#[doc(hidden)]
pub mod images;
#[doc(hidden)]
pub mod sim;
#[doc(hidden)]
pub mod text;
