//! Reading and watching a node's resources.

use std::fmt;
use std::time::SystemTime;

use serde::de::DeserializeOwned;

use crate::proto::cosi as wire;
use crate::{Client, Error};

/// A namespace and a full type name. Aliases are resolved by talosctl, not by the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ResourceKind {
    namespace: &'static str,
    name: &'static str,
}

impl ResourceKind {
    pub const ADDRESS: Self = Self::new("network", "AddressStatuses.net.talos.dev");
    pub(crate) const BLOCK_DEVICE: Self = Self::new("runtime", "BlockDevices.block.talos.dev");
    pub(crate) const DISCOVERED_VOLUME: Self = Self::new("runtime", "DiscoveredVolumes.block.talos.dev");
    pub const DISK: Self = Self::new("runtime", "Disks.block.talos.dev");
    pub(crate) const EXTENSION: Self = Self::new("runtime", "ExtensionStatuses.runtime.talos.dev");
    pub const HOSTNAME: Self = Self::new("network", "HostnameStatuses.net.talos.dev");
    pub const LINK: Self = Self::new("network", "LinkStatuses.net.talos.dev");
    pub const MACHINE_CONFIG: Self = Self::new("config", "MachineConfigs.config.talos.dev");
    pub const MACHINE_STATUS: Self = Self::new("runtime", "MachineStatuses.runtime.talos.dev");
    pub const MANIFEST: Self = Self::new("controlplane", "Manifests.kubernetes.talos.dev");
    pub const NODE_NAME: Self = Self::new("k8s", "Nodenames.kubernetes.talos.dev");
    pub const SERVICE: Self = Self::new("runtime", "Services.v1alpha1.talos.dev");
    pub const STATIC_POD: Self = Self::new("k8s", "StaticPodStatuses.kubernetes.talos.dev");
    pub const SYSTEM_DISK: Self = Self::new("runtime", "SystemDisks.block.talos.dev");
    pub(crate) const SYSTEM_INFORMATION: Self = Self::new("hardware", "SystemInformations.hardware.talos.dev");
    pub const TIME: Self = Self::new("runtime", "TimeStatuses.v1alpha1.talos.dev");
    pub const VERSION: Self = Self::new("runtime", "Versions.runtime.talos.dev");
    pub const VOLUME: Self = Self::new("runtime", "VolumeStatuses.block.talos.dev");

    pub const fn new(namespace: &'static str, name: &'static str) -> Self {
        Self { namespace, name }
    }
}

/// One resource. `Debug` leaves out its spec, which may hold secrets.
#[derive(Clone, PartialEq, Eq)]
pub struct Resource {
    pub id: String,
    /// Counts changes since the node booted.
    pub version: String,
    /// When it last changed, by the node's clock. `None` if it is unchanged since it was created.
    pub changed: Option<SystemTime>,
    /// The spec, as `talosctl get -o yaml` shows it.
    pub yaml: String,
    pub(crate) proto: Vec<u8>,
}

impl fmt::Debug for Resource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Resource").field("id", &self.id).field("version", &self.version).finish_non_exhaustive()
    }
}

impl Resource {
    /// Reads the spec into a type of the caller's.
    pub fn spec<T: DeserializeOwned>(&self) -> Result<T, Error> {
        // Strings from firmware may not be UTF-8. Talos then sends base64, and one such serial must not hide every
        // disk.
        let options =
            serde_saphyr::options! { strict_booleans: true, with_snippet: false, ignore_binary_tag_for_string: true };
        serde_saphyr::from_str_with_options(&self.yaml, options)
            .map_err(|error| Error::Malformed(format!("resource `{}`: {error}", self.id)))
    }

    fn from_wire(resource: Option<wire::Resource>) -> Result<Self, Error> {
        let Some(wire::Resource { metadata: Some(metadata), spec }) = resource else {
            return Err(Error::Malformed("a resource has no metadata".into()));
        };
        let spec = spec.unwrap_or_default();
        let changed = metadata.updated.filter(|_| metadata.version != "1").and_then(|time| time.try_into().ok());
        Ok(Self { id: metadata.id, version: metadata.version, changed, yaml: spec.yaml_spec, proto: spec.proto_spec })
    }
}

/// What a [`Watch`] saw.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResourceEvent {
    /// The resource was there when the watch began, or has appeared or changed since.
    Present(Resource),
    /// The resource was deleted or, as the first event in a watch of one id, never existed.
    Absent { id: String },
    /// In a watch of a whole kind: every resource that existed at the start has been reported.
    CaughtUp,
}

/// The changes to one resource, or to all of a kind.
#[derive(Debug)]
pub struct Watch {
    stream: tonic::Streaming<wire::WatchResponse>,
    pending: std::vec::IntoIter<wire::Event>,
    _keeps_open: Client,
}

impl Watch {
    /// Waits for the next event. A watch ends only with an error. Safe to cancel.
    pub async fn next(&mut self) -> Result<ResourceEvent, Error> {
        loop {
            for event in self.pending.by_ref() {
                return match wire::EventType::try_from(event.event_type) {
                    Ok(wire::EventType::Created | wire::EventType::Updated) => {
                        Resource::from_wire(event.resource).map(ResourceEvent::Present)
                    }
                    Ok(wire::EventType::Destroyed) => {
                        Resource::from_wire(event.resource).map(|gone| ResourceEvent::Absent { id: gone.id })
                    }
                    Ok(wire::EventType::Bootstrapped) => Ok(ResourceEvent::CaughtUp),
                    Ok(wire::EventType::Errored) => Err(Error::Lost(event.error.unwrap_or_default())),
                    Ok(wire::EventType::Noop) | Err(_) => continue,
                };
            }
            let batch = self.stream.message().await.map_err(Error::from_status)?;
            self.pending = batch.ok_or_else(|| Error::Lost("the node ended the watch".into()))?.event.into_iter();
        }
    }
}

impl Client {
    /// One resource, or [`Error::NotFound`].
    pub async fn get(&self, kind: ResourceKind, id: &str) -> Result<Resource, Error> {
        let request = wire::GetRequest { namespace: kind.namespace.into(), r#type: kind.name.into(), id: id.into() };
        let reply: wire::GetResponse = self.unary("/cosi.resource.State/Get", request).await?;
        Resource::from_wire(reply.resource)
    }

    /// Every resource of a kind.
    pub async fn list(&self, kind: ResourceKind) -> Result<Vec<Resource>, Error> {
        let request = wire::ListRequest { namespace: kind.namespace.into(), r#type: kind.name.into() };
        let items: Vec<wire::ListResponse> = self.collect("/cosi.resource.State/List", request).await?;
        items.into_iter().map(|item| Resource::from_wire(item.resource)).collect()
    }

    /// Reports the current state of one resource, or of all of a kind, and then each change.
    pub async fn watch(&self, kind: ResourceKind, id: Option<&str>) -> Result<Watch, Error> {
        let request = wire::WatchRequest {
            namespace: kind.namespace.into(),
            r#type: kind.name.into(),
            id: id.map(str::to_owned),
            options: Some(wire::WatchOptions { bootstrap_contents: id.is_none() }),
            // Version 0 drops the events that say "caught up" and "failed".
            api_version: 1,
        };
        let stream = self.stream("/cosi.resource.State/Watch", request).await?;
        Ok(Watch { stream, pending: Vec::new().into_iter(), _keeps_open: self.clone() })
    }

    pub(crate) async fn get_spec<T: DeserializeOwned>(&self, kind: ResourceKind, id: &str) -> Result<T, Error> {
        self.get(kind, id).await?.spec()
    }

    /// Each resource's id and spec.
    pub(crate) async fn list_specs<T: DeserializeOwned>(&self, kind: ResourceKind) -> Result<Vec<(String, T)>, Error> {
        self.list(kind).await?.into_iter().map(|resource| resource.spec().map(|spec| (resource.id, spec))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Address, DiscoveredVolume, Disk};

    fn read<T: DeserializeOwned>(yaml: &str) -> T {
        Resource { id: "x".into(), version: "1".into(), changed: None, yaml: yaml.into(), proto: Vec::new() }
            .spec()
            .unwrap()
    }

    #[test]
    fn text_is_read_however_go_spells_it() {
        for (spelled, serial) in
            [("\"0123\"", "0123"), ("12:34:56", "12:34:56"), ("\"A\\0\"", "A\0"), ("!!binary /0E=", "/0E=")]
        {
            assert_eq!(read::<Disk>(&format!("size: 1\nserial: {spelled}\n")).serial, serial);
        }
        assert_eq!(read::<Address>("address: ::1/128\nlinkName: lo\n").address.prefix_len(), 128);
        for key in ["partitionLabel", "partition_label"] {
            assert_eq!(read::<DiscoveredVolume>(&format!("{key}: EFI\n")).partition_label, "EFI");
        }
    }
}
