//! Virtual machines in a Kubernetes cluster that runs KubeVirt and CDI.
//!
//! Only `io` talks to the outside. The other modules are pure.

pub mod config;
mod doctor;
pub mod io;
pub mod plan;
pub mod starter;

pub use config::KIND;
pub use io::driver;
pub use starter::starter;
