//! Pods mode: each node runs a real kubelet and containerd, in a user namespace that has no power over this machine.

pub(super) mod control_plane;
mod images;
mod kube_prism;
mod kubelet;
pub(crate) mod manifests;
mod node_object;
mod registry;
mod sandbox;
mod static_pods;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context as _, Result};
use ichor_test_support::notice;

use self::images::Images;
pub(crate) use self::kubelet::RealKubelet;
use self::sandbox::{Sandbox, UserNamespace};
use crate::isolation::{SCRATCH, mount};
use crate::node::{Context, kubelet_service};

/// Names the folder that `cargo xtask` fills: `bin`, `cni`, `lib`, and one folder for each Kubernetes release.
const PROGRAMS_VARIABLE: &str = "ICHOR_POD_PROGRAMS";

/// What the nodes of one testbed need to run pods.
pub(crate) struct Pods {
    programs: PathBuf,
    images: Arc<Images>,
    /// One for each node.
    namespaces: Vec<UserNamespace>,
}

impl Pods {
    /// Returns `None`, and says why, where pods cannot run.
    pub(crate) fn prepare(node_count: usize) -> Result<Option<Self>> {
        let Some(installed) = env::var_os(PROGRAMS_VARIABLE) else {
            notice(&format!("{PROGRAMS_VARIABLE} is not set: `cargo xtask` sets it for root on Debian amd64"));
            return Ok(None);
        };
        if !sandbox::can_map_ids() {
            notice("real pods need root, to give each node a range of user ids");
            return Ok(None);
        }
        // A node's root user is nobody to this machine, and may be unable to enter the folders above the programs.
        let programs = Path::new(SCRATCH).join("pod-programs");
        if !programs.exists() {
            fs::create_dir(&programs)?;
            mount(&["--bind".as_ref(), "--read-only".as_ref(), &installed, programs.as_os_str()])?;
        }
        let images = Images::assemble(&programs).context("assembling images")?;
        let namespaces = (0..node_count).map(|_| UserNamespace::create()).collect::<Result<_>>()?;
        Ok(Some(Self { programs, images: Arc::new(images), namespaces }))
    }

    /// The network namespace of a node. Its user namespace owns it, so that its pods may change it.
    pub(crate) fn network_namespace(&self, index: usize) -> Result<fs::File> {
        self.namespaces[index].network()
    }

    /// A Kubernetes program of one release, such as `v1.34.3`, if that release is installed.
    fn program(&self, name: &str, version: &str) -> Option<PathBuf> {
        Some(self.programs.join(version).join(name)).filter(|program| program.is_file())
    }

    /// The program of a component. For a release that is not installed it never returns, like a failing image pull.
    pub(super) async fn pull(&self, node: &Context, name: &str, version: &str) -> PathBuf {
        if let Some(program) = self.program(name, version) {
            return program;
        }
        node.log(format!("failed to pull image \"{name}:{version}\": not found"));
        std::future::pending().await
    }
}

/// Runs a node's containerd and kubelet, and does for them what Talos does, until the boot ends.
pub(crate) async fn run(node: Context) -> Result<()> {
    let pods = node.shared.pods().context("the testbed is not in pods mode")?;
    let images = pods.images.clone();
    node.spawn("registry", |node| registry::serve(node, images));
    node.spawn("KubePrism", kube_prism::serve);

    let sandbox = Sandbox::start(&node, &pods.namespaces[node.index], &pods.programs).await?;
    let kubelet = RealKubelet { node: &node, pods, sandbox: &sandbox };
    tokio::try_join!(
        kubelet_service::supervise(&node, Some(&kubelet)),
        static_pods::follow(&node, &sandbox),
        node_object::follow(&node, &sandbox),
    )?;
    Ok(())
}
