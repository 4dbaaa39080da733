//! A node's identity and health.

use std::time::SystemTime;

use serde::Deserialize;

use crate::client::only;
use crate::error::optional;
use crate::proto::machine as wire;
use crate::{Client, Error, ResourceKind};

/// The Talos that a node runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    /// Such as `v1.13.9`.
    pub tag: String,
    /// `amd64` or `arm64`. Maintenance mode does not say before Talos 1.13.
    pub arch: Option<String>,
    /// `metal`, `nocloud` and so on. Maintenance mode does not say before Talos 1.13.
    pub platform: Option<String>,
}

/// What the firmware says the machine is. Any of it may be empty, or the same on every machine of a model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct SystemInformation {
    pub uuid: String,
    #[serde(rename = "serialnumber")]
    pub serial: String,
    pub manufacturer: String,
    #[serde(rename = "productName")]
    pub product: String,
}

/// The node's lifecycle stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Booting,
    Installing,
    Maintenance,
    Running,
    Rebooting,
    #[serde(rename = "shutting down")]
    ShuttingDown,
    Resetting,
    Upgrading,
    #[serde(other)]
    Unknown,
}

/// A node's own view of its health.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MachineStatus {
    pub stage: Stage,
    /// Only evaluated while booting and running: in every other stage it is true.
    pub ready: bool,
    pub unmet_conditions: Vec<UnmetCondition>,
}

/// Why a node is not ready.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct UnmetCondition {
    /// `time`, `network`, `services`, `staticPods` or `nodeReady`.
    pub name: String,
    pub reason: String,
}

/// Whether the clock is set. etcd, the kubelet and bootstrap wait for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TimeStatus {
    pub synced: bool,
    pub sync_disabled: bool,
}

/// A system extension in the running image.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Extension {
    pub name: String,
    pub version: String,
}

/// One of Talos's own services, such as `cri`, `etcd` or `kubelet`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub id: String,
    /// `Waiting`, `Preparing`, `Running`, `Failed`, `Finished` and so on.
    pub state: String,
    /// `None` while unknown, and for a service with no health check.
    pub healthy: Option<bool>,
    /// When that last changed, by the node's clock.
    pub health_changed: Option<SystemTime>,
    /// What it last did or waits for.
    pub last_event: String,
    /// Why the last health check failed.
    pub health_message: String,
}

/// A control plane pod's status, up to 15 seconds old. The kubelet reports it only while some API server responds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticPodStatus {
    /// Such as `kube-system/kube-apiserver-cp1`.
    pub id: String,
    pub phase: String,
    pub ready: bool,
    pub containers: Vec<ContainerStatus>,
}

/// A container of a [`StaticPodStatus`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerStatus {
    pub name: String,
    pub image: String,
    /// It changes each time the container starts.
    pub id: String,
    pub restarts: u32,
    /// Why it is not running, such as `CrashLoopBackOff` or `ImagePullBackOff`.
    pub waiting: Option<String>,
    /// When it was started, in RFC 3339, if it is running.
    pub started_at: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    phase: String,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodCondition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerSpec {
    name: String,
    image: String,
    #[serde(rename = "containerID")]
    container_id: String,
    restart_count: u32,
    state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Waiting>,
    running: Option<Running>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Running {
    started_at: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
}

impl Client {
    /// [`Error::NotSupported`] in maintenance mode before Talos 1.10, where no call reports the version.
    pub async fn version(&self) -> Result<Version, Error> {
        #[derive(Deserialize)]
        struct Spec {
            version: String,
        }
        match self.unary::<_, wire::VersionResponse>("/machine.MachineService/Version", ()).await {
            Ok(reply) => {
                let reply = only(reply.messages)?;
                let version = reply.version.ok_or_else(|| Error::Malformed("no version".into()))?;
                let platform = reply.platform.map(|platform| platform.name);
                Ok(Version { tag: version.tag, arch: Some(version.arch), platform })
            }
            Err(Error::NotSupported(_)) => {
                let (_, spec) = only(self.list_specs::<Spec>(ResourceKind::VERSION).await?)?;
                Ok(Version { tag: spec.version, arch: None, platform: None })
            }
            Err(error) => Err(error),
        }
    }

    /// `None` on boards with no SMBIOS.
    pub async fn system_information(&self) -> Result<Option<SystemInformation>, Error> {
        optional(self.get_spec(ResourceKind::SYSTEM_INFORMATION, "systeminformation").await)
    }

    pub async fn machine_status(&self) -> Result<MachineStatus, Error> {
        #[derive(Deserialize)]
        struct Spec {
            stage: Stage,
            status: Readiness,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Readiness {
            ready: bool,
            unmet_conditions: Vec<UnmetCondition>,
        }
        let Spec { stage, status } = self.get_spec(ResourceKind::MACHINE_STATUS, "machine").await?;
        Ok(MachineStatus { stage, ready: status.ready, unmet_conditions: status.unmet_conditions })
    }

    /// `None` very early in a boot.
    pub async fn time_status(&self) -> Result<Option<TimeStatus>, Error> {
        optional(self.get_spec(ResourceKind::TIME, "node").await)
    }

    /// The image's extensions, with the entry that names its schematic.
    pub async fn extensions(&self) -> Result<Vec<Extension>, Error> {
        #[derive(Deserialize)]
        struct Spec {
            metadata: Extension,
        }
        Ok(self.list_specs::<Spec>(ResourceKind::EXTENSION).await?.into_iter().map(|(_, spec)| spec.metadata).collect())
    }

    /// The running image's schematic ID. `None` if the image is not from an Image Factory.
    pub async fn schematic(&self) -> Result<Option<String>, Error> {
        Ok(self.extensions().await?.into_iter().find(|entry| entry.name == "schematic").map(|entry| entry.version))
    }

    pub async fn services(&self) -> Result<Vec<Service>, Error> {
        let reply: wire::ServiceListResponse = self.unary("/machine.MachineService/ServiceList", ()).await?;
        let service = |info: wire::ServiceInfo| Service {
            id: info.id,
            state: info.state,
            healthy: info.health.as_ref().filter(|health| !health.unknown).map(|health| health.healthy),
            health_changed: info.health.as_ref().and_then(|health| health.last_change?.try_into().ok()),
            last_event: info.events.and_then(|mut log| log.events.pop()).map(|event| event.msg).unwrap_or_default(),
            health_message: info.health.map(|health| health.last_message).unwrap_or_default(),
        };
        Ok(only(reply.messages)?.services.into_iter().map(service).collect())
    }

    pub async fn static_pods(&self) -> Result<Vec<StaticPodStatus>, Error> {
        let container = |spec: ContainerSpec| ContainerStatus {
            name: spec.name,
            image: spec.image,
            id: spec.container_id,
            restarts: spec.restart_count,
            started_at: spec.state.running.and_then(|running| running.started_at),
            waiting: spec.state.waiting.map(|waiting| waiting.reason),
        };
        let pod = |(id, spec): (String, PodSpec)| StaticPodStatus {
            id,
            phase: spec.phase,
            ready: spec.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True"),
            containers: spec.container_statuses.into_iter().map(container).collect(),
        };
        Ok(self.list_specs(ResourceKind::STATIC_POD).await?.into_iter().map(pod).collect())
    }
}
