//! Stand-in Talos nodes in a private network.
//!
//! Each [`Machine`] runs on a thread with its own network namespace, joined to a bridge that the test can dial. It
//! follows Talos's API per version, and records a violation when its client breaks one of ichor's promises.
//!
//! ```no_run
//! use ichor_testbed::{Machine, Point, Rpc, Testbed, isolated};
//!
//! isolated(|| {
//!     let testbed = Testbed::light([Machine::new("192.168.1.11/24")]);
//!     let hold = testbed.hold(Point::After(Rpc::Bootstrap));
//!     // Start a client here. `wait` returns once Bootstrap has taken effect, and before the client hears of it.
//!     let node = hold.wait();
//!     assert_eq!(node.inspect().bootstraps, 1);
//! });
//! ```

mod api;
mod config;
mod factory;
mod handle;
mod hold;
mod hooks;
mod host;
mod isolation;
mod kubernetes;
mod layout;
mod libvirt;
mod machine;
mod node;
mod pki;
mod process;
mod promises;
mod proxmox;
mod testbed;
mod transport;
mod waiting;
mod wire;
mod workload;
mod world;

pub use factory::Factory;
pub use handle::{Node, Snapshot};
pub use hold::Hold;
pub use hooks::{Fault, Phase, Point, Rpc, UpgradeFailure};
pub use host::{ClusterApi, Crd, HostCluster, HostOptions};
pub use isolation::{add_host, enter_isolation, isolated, isolation_command};
pub use layout::Layout;
pub use libvirt::{GuestBoot, GuestImages, Guests, LibvirtHost};
pub use machine::{BootMedium, Delays, Disk, Link, Machine};
pub use node::troubles::Surroundings;
pub use proxmox::{Datacenter, Proxmox, Vm};
pub use testbed::{Mode, Options, Testbed};
pub use waiting::wait_until;
pub use workload::Writer;
pub use world::Stage;
