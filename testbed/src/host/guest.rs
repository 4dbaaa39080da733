//! What a guest makes of its virtual hardware: its image's platform decides where it looks for a config.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::api::{ATTACHMENT, Api, CLAIM, SECRET, bytes, items, name, namespace, text, uid};
use super::cdi::{CONTENT, DISK_SIZE};
use crate::config::Config;
use crate::config::validate::Refusal;
use crate::handle::Node;
use crate::machine::{BootMedium, Disk, Link, Machine, minor};
use crate::world::{NodeState, Platform, Power};

const CLOUD_INIT: [(&str, &str); 2] = [("cloudInitNoCloud", "nocloud"), ("cloudInitConfigDrive", "openstack")];

/// A Talos disk image, as its URL tells: `.../[SCHEMATIC/]VERSION/PLATFORM-ARCH.FORMAT`.
pub(crate) struct Image {
    pub(crate) schematic: Option<String>,
    pub(crate) version: String,
    pub(crate) platform: String,
}

impl Image {
    pub(crate) fn at(url: &str) -> Option<Self> {
        let mut parts = url.rsplit('/');
        let (platform, _) = parts.next()?.split_once('-').filter(|(_, rest)| !rest.ends_with(".iso"))?;
        let version = parts.next().filter(|version| minor(version).is_some())?;
        let schematic = parts.next().filter(|id| id.len() == 64).map(str::to_owned);
        let image = Self { schematic, version: version.to_owned(), platform: platform.to_owned() };
        ["metal", "nocloud", "openstack"].contains(&platform).then_some(image)
    }

    /// That of the disk in it.
    pub(crate) fn size(&self) -> u64 {
        if minor(&self.version) < Some(10) { 1246 << 20 } else { 4247 << 20 }
    }
}

pub(super) struct Card {
    pub(super) name: String,
    pub(super) mac: String,
    /// What DHCP gives the guest.
    pub(super) lease: Option<IpNet>,
    /// Where the host has it. Behind masquerade that is not the lease; and no guest agent tells of static addresses.
    pub(super) reported: Option<IpAddr>,
}

impl Card {
    pub(super) fn status(&self) -> Value {
        match self.reported {
            Some(ip) => json!({"name": self.name, "mac": self.mac, "ipAddress": ip, "ipAddresses": [ip]}),
            None => json!({"name": self.name, "mac": self.mac}),
        }
    }
}

/// For each Multus network by its name in the instance, the subnet of its IPAM, if it has one.
pub(super) fn attachments(api: &Api, instance: &Value) -> Result<HashMap<String, Option<IpNet>>, String> {
    let attached = items(&instance["spec"]["networks"]).iter().filter(|network| network["multus"].is_object());
    let look_up = |network: &Value| {
        let named = text(&network["multus"]["networkName"]);
        let (within, own) = named.split_once('/').unwrap_or((namespace(instance), named));
        let missing = format!("failed to locate network attachment definition {within}/{own}");
        let config: Value =
            text(&api.find(ATTACHMENT, within, own).ok_or(missing)?["spec"]["config"]).parse().unwrap_or_default();
        let subnet = ["subnet", "range"].into_iter().find_map(|key| text(&config["ipam"][key]).parse().ok());
        Ok((text(&network["name"]).to_owned(), subnet))
    };
    attached.map(look_up).collect()
}

/// The Secrets that the instance's pod mounts.
pub(super) fn secrets(spec: &Value) -> impl Iterator<Item = &str> {
    let sources = items(&spec["volumes"]).iter().flat_map(|volume| CLOUD_INIT.map(|(kind, _)| &volume[kind]));
    sources.flat_map(|it| [&it["secretRef"], &it["networkDataSecretRef"]]).filter_map(|it| it["name"].as_str())
}

/// An instance's disks, the first of which has Talos on it.
pub(super) struct Boot {
    /// The UID of that one's claim.
    pub(super) claim: String,
    image: Image,
    disks: Vec<Disk>,
}

impl Boot {
    pub(super) fn of(api: &Api, instance: &Value) -> Option<Self> {
        let claim_of = |disk: &Value| {
            let volume = items(&instance["spec"]["volumes"]).iter().find(|volume| volume["name"] == disk["name"])?;
            let claim = super::api::claim_of(volume)?;
            Some((disk.clone(), api.find(CLAIM, namespace(instance), claim)?))
        };
        let mut claims: Vec<_> =
            items(&instance["spec"]["domain"]["devices"]["disks"]).iter().filter_map(claim_of).collect();
        claims.sort_by_key(|(disk, _)| disk["bootOrder"].as_u64().unwrap_or(u64::MAX));
        let disk = |((disk, claim), letter): (&(Value, Value), char)| {
            let bus = if disk["disk"]["bus"] == "virtio" { "vd" } else { "sd" };
            let size = text(&claim["metadata"]["annotations"][DISK_SIZE]).parse();
            Disk::new(
                &format!("/dev/{bus}{letter}"),
                size.unwrap_or_else(|_| bytes(&claim["status"]["capacity"]["storage"])),
                text(&disk["serial"]),
            )
        };
        let (_, first) = claims.first()?;
        let image = Image::at(text(&first["metadata"]["annotations"][CONTENT]))?;
        Some(Self { claim: uid(first).to_owned(), image, disks: claims.iter().zip('a'..='z').map(disk).collect() })
    }

    pub(super) async fn power_on(self, api: &Api, instance: &Value, cards: &[Card], node: &Node, is_blank: bool) {
        let link = |(card, number): (&Card, u8)| Link {
            dhcp: card.lease.into_iter().collect(),
            driver: "virtio_net".into(),
            ..Link::new(&format!("eth{number}"), &card.mac)
        };
        let platform = self.platform(api, instance, cards, node).await;
        let machine = Machine {
            talos_version: self.image.version,
            schematic: self.image.schematic,
            uuid: instance["spec"]["domain"]["firmware"]["uuid"].as_str().unwrap_or(&self.claim).to_owned(),
            links: cards.iter().zip(0..).map(link).collect(),
            medium: BootMedium::DiskImage { dev_path: self.disks[0].dev_path.clone() },
            disks: self.disks,
            ..Machine::new("192.0.2.1/24")
        };
        node.0.update(|state| {
            if is_blank {
                *state = NodeState::new(machine);
            } else {
                state.machine = machine;
            }
            (state.platform, state.power) = (platform, Power::On);
        });
    }

    /// Each platform reads only its own kind of cloud-init volume.
    async fn platform(&self, api: &Api, instance: &Value, cards: &[Card], node: &Node) -> Platform {
        let source =
            cloud_init(instance).filter(|(_, reader)| *reader == self.image.platform).map(|(source, _)| source);
        let is_openstack = self.image.platform == "openstack";
        let has_network_data =
            |source: &Value| source.as_object().is_some_and(|it| it.keys().any(|key| key.starts_with("networkData")));
        // KubeVirt's DHCP sends the name wherever it gives a lease.
        let is_named = cards.iter().any(|card| card.lease.is_some())
            || source.is_some_and(|it| is_openstack || has_network_data(it));
        let hostname = instance["spec"]["hostname"].as_str().unwrap_or(name(instance));
        let user_data = source.map(|source| user_data(api, namespace(instance), source));
        let config = match user_data {
            None if is_openstack => Some(Err("the metadata service does not answer".to_owned())),
            Some(text) if !text.is_empty() && !text.starts_with("#cloud-config") => Some(self.load(&text, node).await),
            _ => None,
        };
        let nat =
            cards.iter().find(|card| card.reported != card.lease.map(|it| it.addr())).and_then(|card| card.reported);
        Platform { hostname: is_named.then(|| hostname.to_owned()), config, nat }
    }

    async fn load(&self, text: &str, node: &Node) -> Result<Arc<Config>, String> {
        let (shared, minor, config) =
            (&node.0.shared, minor(&self.image.version).unwrap_or_default(), Config::parse(text)?);
        match shared
            .validators
            .check(&config, minor, false, shared.folder.path())
            .await
            .and(config.validate(minor, None))
        {
            Err(Refusal::Parse(why) | Refusal::Invalid(why)) => Err(why),
            Ok(()) => Ok(Arc::new(config)),
        }
    }
}

/// The first such volume, which is the only one that KubeVirt makes, and the platform that reads it.
fn cloud_init(instance: &Value) -> Option<(&Value, &'static str)> {
    let mut volumes = items(&instance["spec"]["volumes"]).iter();
    volumes.find_map(|volume| CLOUD_INIT.iter().find_map(|(kind, reader)| Some((volume.get(kind)?, *reader))))
}

/// A Secret with any other key passes for an empty one.
fn user_data(api: &Api, within: &str, source: &Value) -> String {
    let secret = api.find(SECRET, within, text(&source["secretRef"]["name"])).unwrap_or_default();
    let encoded = [&secret["data"]["userdata"], &secret["data"]["userData"], &source["userDataBase64"]];
    let decoded =
        encoded.into_iter().find_map(|it| base64::engine::general_purpose::STANDARD.decode(it.as_str()?).ok());
    decoded.map_or_else(|| text(&source["userData"]).to_owned(), |bytes| String::from_utf8_lossy(&bytes).into_owned())
}
