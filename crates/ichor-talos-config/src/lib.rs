//! Talos secrets, machine configs, patches, rules and schematics. Nothing here does I/O.

pub mod compatibility;
mod config;
mod credentials;
mod decode;
mod diff;
mod fields;
mod generate;
mod hardware;
mod image;
mod known_bugs;
mod migration;
mod moved;
mod patch;
mod rotation;
pub mod rules;
mod schematic;
mod secrets;
pub mod settings;
mod url;
mod version;
mod view;

pub use config::{Config, Role};
pub use credentials::{ClientCertificate, InvalidTalosRole, TalosRole, kubeconfig, talosconfig};
pub use decode::secrecy::mark_secrets;
pub use diff::{
    Change, Concealed, Fixed, FixedSetting, Impact, NEVER_PRUNED, Risk, Taint, TaintChanges, VolumePhase, VolumeStatus,
};
pub use fields::{NEWEST_KNOWN, OLDEST_KNOWN, Release, first_release_with};
pub use generate::{Base, CONTRACTS, UnknownContract};

pub use hardware::{
    ByteSize, Comparison, DeviceSelector, Disk, DiskAttributes, DiskSelector, DiskType, InvalidMac, InvalidSize, Link,
    LinkSelector, Mac, SizeCondition,
};
pub use image::{Arch, Factory, ImageAddresses, InvalidImagePart, Platform};
pub use known_bugs::KnownBug;
pub use migration::{Format, LEGACY_FIELDS, Legacy, Obstacle, Section};
pub use patch::rules::PATCH_RULES;
pub use patch::{DerivedPatch, Patch};
pub use rotation::{Credential, RotatedField, Rotation, RotationPhase};
pub use rules::{CONFIG_RULES, Target};
pub use schematic::{SCHEMATIC_RULES, Schematic};
pub use secrets::{CertificateError, Pem, Retired, SECRETS_RULES, Secrets};
pub use version::{InvalidVersion, Minor, Version};
pub use view::{
    Cni, ComponentImage, Firewall, IpPort, KubernetesImages, Located, PASSES_TRUSTD_CHECK, POD_SECURITY_LABEL, PodSpec,
    USER_VOLUMES, Volume, denied_capability, is_off_the_host, is_privileged_namespace,
};
