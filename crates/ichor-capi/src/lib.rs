//! Virtual machines that Cluster API creates with KubeVirt. Its controllers own them, and ichor applies objects and
//! waits.
//!
//! Only `io` talks to the outside. The other modules are pure.

pub mod config;
mod doctor;
mod io;
pub mod plan;
mod starter;

pub use config::KIND;
pub use io::driver;
pub use starter::starter;
