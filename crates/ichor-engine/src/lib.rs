//! Observes a Talos cluster and carries out the planner's steps. It decides nothing.

mod access;
mod addons;
mod console;
mod converge;
mod examine;
mod execute;
mod factory;
mod forward;
mod image;
mod kubernetes;
mod lease;
mod observe;
mod program;
mod provider;
mod rules;
mod stall;
mod state;
mod tasks;
mod tunnel;

pub use access::{Access, describe, prepare_tls};
pub use addons::{check_charts, check_helm, gather_manifests};
pub use console::console;
pub use converge::{Audience, Event, Report, converge, not_confirmed};
pub use examine::{Talosconfig, examine, examine_strangers};
pub use factory::{check_images, register_schematics};
pub use forward::Forward;
pub use image::{ImageCache, LocalImage, Meter, Transfer};
pub use observe::{Watcher, discover};
pub use provider::{Provider, Stream};
pub use rules::RULES;
pub use state::{Lock, Overwrite, StateFolder, cannot_write, create_private_folder, write_private};
pub use tasks::{Recipients, check_snapshot};
pub use tunnel::Tunnel;
