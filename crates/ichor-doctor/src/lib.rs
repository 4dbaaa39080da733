//! Rules that name why a Talos cluster does not come up. They are pure: all that they know, they are given.

pub mod cpu;
pub mod files;
pub mod live;
pub mod pod_network;

pub use live::{RULES, explain_wait};
