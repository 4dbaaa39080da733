//! Rules that find out why a Talos cluster does not come up. They are pure functions, and do no I/O.

pub mod cpu;
pub mod files;
pub mod live;
pub mod pod_network;

pub use live::{RULES, explain_wait};
