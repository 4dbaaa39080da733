//! Observes a Talos cluster and carries out the planner's steps. It decides nothing.

mod access;
mod addons;
mod bucket;

mod console;
mod converge;
mod database;
mod direct;
mod driver;
mod examine;
mod execute;
mod factory;
mod files;
mod forward;
mod image;
mod inspect;
mod kube_api;
mod kubernetes;
mod lease;
mod log;
mod observe;
mod open_files;
pub mod program;
mod relay;
mod rules;
mod stall;
mod state;
mod step_error;
mod tasks;
mod tunnel;
mod upgrade_checks;
mod volumes;

pub use access::{Access, prepare_tls};
pub use addons::{check_charts, check_helm, gather_manifests};
pub use bucket::Bucket;

pub use console::console;
pub use converge::{Event, Report, Reporter, converge, not_confirmed};
pub use direct::{Direct, dial_directly};
pub use driver::{Driver, Stream, own_operation};
pub use examine::{Talosconfig, examine, examine_with_talosconfig};
pub use factory::{check_images, register_schematics};
pub use files::{Destination, Overwrite, Readers, StagedFile, cannot_write, create_private_folder, write_private};
pub use forward::Forward;
pub use image::{ImageCache, LocalImage, Meter, Transfer};
pub use inspect::{Inspector, Log};
pub use kube::api::ListParams;
pub use kube_api::{ApiError, Collection, DryRun, KubeClient, List};
pub use log::LogRequests;
pub use observe::{Watcher, discover};
pub use open_files::raise_open_file_limit;
pub use rules::{ALREADY_RUNNING, RULES};
pub use state::{Lock, StateFolder};
pub use step_error::{StepError, StepErrorKind};
pub use tasks::{
    Recipients, Sealing, check_snapshot, check_snapshot_owner, configured_recipients, owner_mark, snapshot_directly,
};
pub use tunnel::Tunnel;
pub use upgrade_checks::check_kubernetes_upgrade;

/// Locks a mutex, even one whose last holder panicked. No value in one is ever left half updated.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
