//! Virtual machines on Proxmox VE, through its API.
//!
//! Only `io` talks to the outside. The other modules are pure.

mod config;
mod doctor;
mod io;
mod plan;
mod rules;
mod starter;
mod vm;

pub use config::{KIND, render};
pub use doctor::read_vm_dumps;
pub use io::driver;
pub use starter::starter;
