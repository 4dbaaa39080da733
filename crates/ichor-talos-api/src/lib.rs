//! A client for the Talos gRPC API, over a stream that it is given.
//!
//! [`connect`] does one TLS handshake and reports what it found: a node in maintenance mode, one of ours, or another
//! cluster's. The [`Client`] stays on that one stream and never reconnects, so all of its reads and changes go to the
//! same machine. Calls have no deadline of their own: the caller sets it.

mod block;
mod client;
mod containers;
mod cosi;
mod credentials;
mod diagnosis;
mod error;
mod etcd;
mod files;
mod handshake;
mod kubelet;
mod lifecycle;
mod liveness;
mod logs;
mod network;
#[doc(hidden)]
pub mod proto;
mod snapshot;
mod status;
mod upgrade;
mod volumes;

pub use block::{DiscoveredVolume, Disk};
pub use client::Client;
pub use containers::{ContainerState, PodContainer, ServiceExits};
pub use cosi::{Resource, ResourceEvent, ResourceKind, Watch};
pub use credentials::{Credentials, Fingerprint, InvalidCredentials, InvalidFingerprint};
pub use diagnosis::{DiscoveredMember, NodeDiagnostic};
pub use error::{Code, ConnectError, Error};
pub use etcd::{EtcdMember, EtcdStatus};
pub use handshake::{ConnectOptions, Peer, connect};
pub use kubelet::StaticPodManifest;
pub use lifecycle::{Applied, ApplyMode, ConfigSlot, RebootMode, Reset, Wipe};
pub use logs::{LogLines, LogSource};
pub use network::{Address, Hostname, Link};
pub use snapshot::{Snapshot, SnapshotCheck};
pub use status::{
    ContainerStatus, Extension, MachineStatus, Service, Stage, StaticPodStatus, SystemInformation, TimeStatus,
    UnmetCondition, Version,
};
pub use upgrade::{ImageStore, SelfUpgrade};
pub use volumes::{SecurityState, VolumeStatus};

/// The port of the Talos API.
pub const PORT: u16 = 50000;
