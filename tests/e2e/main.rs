//! End-to-end tests of the `cushake` command. They are one binary, since linking is slow.

mod bisect;
mod burial;
mod campaign;
mod diff;
mod doctor;
mod export;
mod faults;
mod formats;
mod library;
mod listing;
mod manual;
mod minimize;
mod page;
mod support;
mod survival;
