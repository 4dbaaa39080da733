//! Probing one address repeatedly.

use std::sync::Arc;
use std::time::Duration;

use ichor_planner::{Answer, Machine, Member, Observed, Silence, Time};
use ichor_spec::Host;
use ichor_talos_api::{Client, Error, Peer, ResourceKind, Watch};
use ichor_talos_config::{Minor, Role};
use tokio::time::timeout;

use super::control_plane;
use super::downloads::Downloads;
use super::member::{self, ConfigCache};
use super::{hardware, optional, volumes};
use crate::access::Access;

const READ_TIMEOUT: Duration = Duration::from_secs(8);

/// What one probe found.
pub(super) enum Look {
    Machine(Box<Machine>),
    Other(Host, Answer, Time),
}

impl Look {
    pub(super) fn record(self, observed: &mut Observed) {
        match self {
            Self::Machine(machine) => observed.saw_machine(*machine),
            Self::Other(address, answer, at) => drop(observed.saw(address, answer, at)),
        }
    }
}

pub(super) struct Probe {
    address: Host,
    /// Kept only for a configured node. A connection to maintenance mode might keep answering after the node has left
    /// it.
    connection: Option<Connection>,
    configs: ConfigCache,
    control_plane: control_plane::Reader,
    downloads: Downloads,
}

/// A connection lasts no longer than a boot, so whatever is constant during a boot is read once.
struct Connection {
    client: Client,
    machine: Machine,
    boot_id: String,
    status_changes: Option<Watch>,
}

impl Probe {
    pub(super) fn new(address: Host) -> Self {
        Self {
            address,
            connection: None,
            configs: ConfigCache::default(),
            control_plane: control_plane::Reader::default(),
            downloads: Downloads::default(),
        }
    }

    pub(super) async fn look(&mut self, access: &Access, at: Time) -> Look {
        let mut look = self.ask_talos(access, at).await;
        if let Look::Machine(machine) = &mut look
            && let Some(member) = &mut machine.member
            && let Err(answer) = within_deadline(self.look_closer(access, member, at)).await
        {
            return Look::Other(self.address.clone(), answer, at);
        }
        look
    }

    /// Adds what Talos's own status lacks: image downloads, and the state of the control plane.
    async fn look_closer(&mut self, access: &Access, member: &mut Member, at: Time) -> Result<(), Error> {
        let Some(Connection { client, .. }) = &self.connection else { return Ok(()) };
        member.downloaded_at = self.downloads.progressed_at(client, at).await;
        if member.role() == Some(Role::ControlPlane)
            && let Some((endpoint, name)) = access.kubernetes.as_ref().zip(member.node_name.as_deref())
        {
            member.control_plane = Some(self.control_plane.read(client, endpoint, &self.address, name).await?);
        }
        Ok(())
    }

    async fn ask_talos(&mut self, access: &Access, at: Time) -> Look {
        if let Some(connection) = self.connection.take()
            && let Ok(machine) = within_deadline(self.read_member(connection, at)).await
        {
            return Look::Machine(Box::new(machine));
        }
        let read = match access.talos_or_relay(&self.address).await {
            Err(answer) => Err(answer),
            Ok(Peer::Foreign { name }) => Err(Answer::Foreign(name)),
            Ok(Peer::Maintenance { client, fingerprint }) => {
                let machine = within_deadline(read_machine(&client, &self.address, at)).await;
                machine.map(|mut machine| {
                    machine.fingerprint = Some(fingerprint.to_string());
                    machine
                })
            }
            Ok(Peer::Ours(client)) => within_deadline(self.meet_member(client, at)).await,
        };
        read.map_or_else(|answer| Look::Other(self.address.clone(), answer, at), |it| Look::Machine(Box::new(it)))
    }

    /// Returns when the node's status changes or its connection ends. It never returns for a node that is not
    /// configured.
    pub(super) async fn changed(&mut self) {
        let Some(connection) = &mut self.connection else { return std::future::pending().await };
        let watch = match &mut connection.status_changes {
            Some(watch) => watch,
            slot => match connection.client.watch(ResourceKind::MACHINE_STATUS, Some("machine")).await {
                Ok(watch) => slot.insert(watch),
                Err(_) => return std::future::pending().await,
            },
        };
        if watch.next().await.is_err() {
            self.connection = None;
        }
    }

    async fn meet_member(&mut self, client: Client, at: Time) -> Result<Machine, Error> {
        let security = async { optional(client.security_state().await) };
        let (mut machine, boot_id, security) =
            tokio::try_join!(read_machine(&client, &self.address, at), client.boot_id(), security)?;
        if let Some(security) = security.flatten() {
            let tells_uki = machine.talos.as_ref().is_some_and(|talos| talos.minor() >= Minor::v1(10));
            machine.boot.secure_boot = security.secure_boot;
            machine.boot.uki = tells_uki.then_some(security.booted_with_uki);
        }
        self.read_member(Connection { client, machine, boot_id, status_changes: None }, at).await
    }

    async fn read_member(&mut self, connection: Connection, at: Time) -> Result<Machine, Error> {
        let mut machine = connection.machine.clone();
        let (member, volumes) = tokio::try_join!(
            member::read(&connection.client, &connection.boot_id, &mut self.configs),
            volumes::read(&connection.client, &machine.hardware)
        )?;
        // A connection to a control plane outlives the boots of the worker that it relays to.
        if connection.client.is_relayed() && connection.client.boot_id().await? != connection.boot_id {
            return Err(Error::Lost("the node has rebooted".to_owned()));
        }
        machine.volumes = volumes;
        // Early in a boot, links and disks are still being found.
        self.connection = member.runtime_up.then_some(connection);
        (machine.at, machine.member) = (at, Some(member));
        Ok(machine)
    }
}

pub(crate) async fn read_machine(client: &Client, address: &Host, at: Time) -> Result<Machine, Error> {
    let (hardware, version, schematic) = tokio::join!(hardware::read(client), client.version(), client.schematic());
    let version = optional(version)?;
    let mut machine = Machine::new(address.clone(), at, Arc::new(hardware?));
    machine.talos = version.as_ref().and_then(|version| version.tag.parse().ok());
    machine.boot.platform = version.and_then(|version| version.platform);
    machine.schematic = optional(schematic)?.flatten();
    Ok(machine)
}

async fn within_deadline<T>(read: impl Future<Output = Result<T, Error>>) -> Result<T, Answer> {
    let unreachable = |reason| Answer::Silent(Silence::Unreachable(reason));
    match timeout(READ_TIMEOUT, read).await {
        Ok(Ok(read)) => Ok(read),
        Ok(Err(lost @ Error::Lost(_))) => Err(unreachable(lost.to_string())),
        Ok(Err(error)) => Err(Answer::Unusable(error.to_string())),
        Err(_) => Err(unreachable("it stopped answering".to_owned())),
    }
}
