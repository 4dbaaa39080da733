//! Reads cluster.yaml, checks it and renders machine configs.

mod addons;
mod check;
mod command;
mod environment;
mod extends;
mod firewall;
mod keys;
mod limits;
mod load;
mod model;
mod names;
mod needs;
mod ports;
pub mod provider;
mod read;
mod render;
mod report;
mod rollout;
pub mod rules;
mod variables;
mod vm;

pub use addons::{Addon, Chart, Content, Location, Manage, Manifests, Object, Origin, is_same_chart_version};
pub use command::{CommandRunner, SecretsSource, SourceCommand};
pub use environment::Environment;
pub use ichor_talos_config::settings::Port;
pub use keys::{reference, schema};
pub use load::{Loaded, Partial, load, load_needed, load_text};
pub use model::{
    Auto, Bindings, Bond, Cluster, Image, Implicit, Kubernetes, LinkSpec, Network, NodeSpec, Rendered, SpecVersion,
    Talos, Unbound,
};
pub use names::{Endpoint, Host, InvalidName, NodeName};
pub use needs::Need;
pub use provider::{Lifecycle, Provider, Providers};
pub use read::{PatchOrigin, WrittenPatch, default_contract};
pub use render::{NodeRecipe, Recipe};
pub use rollout::{Backups, BucketPath, Gate, GateTest, ObjectGate, Rollout};
pub use rules::{RULES, all_rules};
pub use vm::{
    Delivery, ImageFormat, ImageLocation, SYSTEM_DISK, Source, VIP_OFFSET, Vm, derived_uuid, digest, fingerprint,
    has_fingerprint, short_digest, vm_name_prefix,
};
