//! The Proxmox provider's options.

mod check;
mod patches;
mod read;
mod token;

use std::path::PathBuf;

use ichor_spec::provider::{Capabilities, Files, ProviderConfig, Report, Scope};
use ichor_spec::{Cluster, Delivery};
use ichor_talos_config::Secrets;
use ichor_yaml::Node;
use url::Url;

pub use self::read::KIND;
pub(crate) use self::token::{TOKEN_VARIABLE, Token, TokenProblem};
use crate::vm::{Image, Options, Wanted};

#[derive(Clone, Debug)]
pub(crate) struct Proxmox {
    /// Without `/api2/json`. `None` only in a spec that has errors.
    pub(crate) url: Option<Url>,
    /// A problem is reported only by the commands that need the token.
    pub(crate) token: Result<Token, TokenProblem>,
    pub(crate) trust: Trust,
    pub(crate) storage: String,
    pub(crate) image_storage: String,
    pub(crate) bridge: String,
    pub(crate) pool: Option<String>,
    pub(crate) hosts: Vec<String>,
    pub(crate) prefers_uefi: bool,
}

/// What makes the server's certificate valid.
#[derive(Clone, Debug)]
pub(crate) enum Trust {
    SystemRoots,
    CaFile(PathBuf),
    /// SHA-256 digests of certificates.
    Fingerprints(Vec<[u8; 32]>),
}

impl ProviderConfig for Proxmox {
    fn name(&self) -> &'static str {
        KIND.key.name
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            // A config on a cloud-init drive would be readable by anyone who may audit that storage.
            delivery: Delivery::Api,
            chooses_host: true,
            tags_vlan: true,
            sets_up_secure_boot: true,
            ..Capabilities::VIRTUAL_MACHINES
        }
    }

    fn read_vm_patches(
        &self,
        written: Option<&Node>,
        files: &Files<'_>,
        scope: &Scope<'_>,
    ) -> Option<Vec<serde_json::Value>> {
        Some(patches::read(written, files, scope))
    }

    fn check(&self, cluster: &Cluster, _pools: &Node, report: &Report) {
        check::check(cluster, report);
    }
}

/// The settings that each VM is created with, in the form that `qm config` prints.
pub fn render(cluster: &Cluster, _secrets: &Secrets) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for node in &cluster.nodes {
        let (Some(wanted), Some(image)) = (Wanted::of(cluster, node), Image::of(cluster, node)) else { continue };
        let mut settings = wanted.changes(&Options::new(), None, Some(&image.usual_volume())).set;
        settings.insert("tags".to_owned(), wanted.tags(&Options::new(), None));
        settings.insert("onboot".to_owned(), wanted.options["onboot"].clone());
        let mut text = format!("# The image is {}\n# The system disk has {}.\n", image.source, wanted.disk);
        for (key, value) in settings {
            text += &format!("{key}: {value}\n");
        }
        files.push((format!("vm-{}.conf", node.name), text));
    }
    files
}
