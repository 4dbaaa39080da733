//! What a config says about the machine itself.

use ichor_yaml::Node;

use super::{Located, parsed};
use crate::{Config, DiskAttributes, DiskSelector, Role};

impl Config {
    pub fn role(&self) -> Option<Located<Role>> {
        let node = self.at("machine.type")?;
        match node.as_str()? {
            "controlplane" | "init" => Some(Located::new(Role::ControlPlane, node)),
            "worker" | "join" => Some(Located::new(Role::Worker, node)),
            _ => None,
        }
    }

    /// None where the name is left to DHCP, the platform or Talos.
    pub fn hostname(&self) -> Option<Located<String>> {
        parsed(self.moved("HostnameConfig", "hostname", "machine.network.hostname")?)
    }

    /// The name that the kubelet registers: the host name in lower case, with its domain only if the config asks.
    pub fn node_name(&self) -> Option<String> {
        let hostname = self.hostname()?.value.to_lowercase();
        let in_document = self.of_kind("KubeNodeConfig").find_map(|document| document.get("registerWithFQDN"));
        let with_domain = in_document.or(self.at("machine.kubelet.registerWithFQDN")).and_then(Node::as_bool);
        match hostname.split_once('.') {
            Some((label, _)) if with_domain != Some(true) => Some(label.to_owned()),
            _ => Some(hostname),
        }
    }

    pub fn node_annotations(&self) -> Option<&Node> {
        self.moved("KubeNodeConfig", "annotations", "machine.nodeAnnotations")
    }

    pub fn names_nameservers(&self) -> bool {
        self.moved("ResolverConfig", "nameservers", "machine.network.nameservers").is_some()
    }

    pub fn installer(&self) -> Option<Located<String>> {
        parsed(self.moved("UnattendedInstallConfig", "installer.image", "machine.install.image")?)
    }

    /// Replaces the installer where the config names one.
    pub fn set_installer(&mut self, installer: &str) {
        for document in &mut self.documents {
            let path = match super::kind(document) {
                "" => "machine.install.image",
                "UnattendedInstallConfig" => "installer.image",
                _ => continue,
            };
            if let Some(old) = document.at(path) {
                let new = Node::from(installer).derived_from(old);
                document.set(path, new);
            }
        }
    }

    /// The selector of the disk to erase. As in Talos, even an empty selector takes precedence over a path.
    pub fn install_disk(&self) -> Option<Located<DiskSelector>> {
        let from_text = |node, selector: fn(String) -> DiskSelector| {
            parsed(node).map(|Located { value, node }| Located { value: selector(value), node })
        };
        if let Some(document) = self.single("UnattendedInstallConfig") {
            from_text(document.at("provisioning.diskSelector.match")?, DiskSelector::Cel)
        } else if let Some(node) = self.at("machine.install.diskSelector") {
            Some(Located::new(DiskSelector::Attributes(DiskAttributes::from_yaml(node)?), node))
        } else {
            from_text(self.at("machine.install.disk")?, DiskSelector::Path)
        }
    }

    /// The names and addresses that the Talos API's certificate has beyond the node's own.
    pub fn talos_cert_sans(&self) -> Vec<Located<String>> {
        self.at("machine.certSANs").and_then(Node::as_list).unwrap_or_default().iter().filter_map(parsed).collect()
    }
}
