//! Calls that are needed only to diagnose an unhealthy node.

use std::io::Read;
use std::net::IpAddr;

use serde::Deserialize;

use crate::files::join;
use crate::{Client, Error, ResourceKind};

const DIAGNOSTIC: ResourceKind = ResourceKind::new("runtime", "Diagnostics.runtime.talos.dev");
const MEMBER: ResourceKind = ResourceKind::new("cluster", "Members.cluster.talos.dev");
const RESOLVER: ResourceKind = ResourceKind::new("network", "ResolverStatuses.net.talos.dev");
const TIME_SERVER: ResourceKind = ResourceKind::new("network", "TimeServerStatuses.net.talos.dev");

/// Far more than a kubeconfig takes.
const LARGEST_KUBECONFIG: u64 = 1 << 20;

/// A fault that Talos has noticed by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct NodeDiagnostic {
    /// `address-overlap` or `kubelet-csr`.
    #[serde(skip)]
    pub id: String,
    pub message: String,
    pub details: Vec<String>,
}

/// A node as cluster discovery knows it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct DiscoveredMember {
    pub hostname: String,
    pub addresses: Vec<IpAddr>,
    /// `controlplane` or `worker`.
    #[serde(rename = "machineType")]
    pub machine_type: String,
}

impl Client {
    /// [`Error::NotSupported`] before Talos 1.8.
    pub async fn diagnostics(&self) -> Result<Vec<NodeDiagnostic>, Error> {
        Ok(self.list_specs(DIAGNOSTIC).await?.into_iter().map(|(id, spec)| NodeDiagnostic { id, ..spec }).collect())
    }

    /// Empty if discovery is off.
    pub async fn discovered_members(&self) -> Result<Vec<DiscoveredMember>, Error> {
        Ok(self.list_specs(MEMBER).await?.into_iter().map(|(_, member)| member).collect())
    }

    pub async fn nameservers(&self) -> Result<Vec<IpAddr>, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            dns_servers: Vec<IpAddr>,
        }
        Ok(self.list_specs::<Spec>(RESOLVER).await?.into_iter().flat_map(|(_, spec)| spec.dns_servers).collect())
    }

    pub async fn time_servers(&self) -> Result<Vec<String>, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            time_servers: Vec<String>,
        }
        Ok(self.list_specs::<Spec>(TIME_SERVER).await?.into_iter().flat_map(|(_, spec)| spec.time_servers).collect())
    }

    /// The id of each volume that has failed, with the reason. [`Error::NotSupported`] before Talos 1.8.
    pub async fn failed_volumes(&self) -> Result<Vec<(String, String)>, Error> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            phase: String,
            error_message: String,
        }
        let volumes = self.list_specs::<Spec>(ResourceKind::VOLUME).await?.into_iter();
        Ok(volumes.filter(|(_, spec)| spec.phase == "failed").map(|(id, spec)| (id, spec.error_message)).collect())
    }

    /// A new admin kubeconfig, which a control plane node generates from its config alone.
    pub async fn kubeconfig(&self) -> Result<String, Error> {
        let packed = join(self.collect("/machine.MachineService/Kubeconfig", ()).await?);
        let unpack = || {
            let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&packed[..]));
            let entry = archive.entries()?.next().ok_or(std::io::ErrorKind::UnexpectedEof)??;
            std::io::read_to_string(entry.take(LARGEST_KUBECONFIG))
        };
        unpack().map_err(|error| Error::Malformed(format!("the kubeconfig's archive: {error}")))
    }
}
