//! The only list of the providers.

use std::sync::{Arc, LazyLock};

use clap::ValueEnum;
use clap::builder::PossibleValue;
use ichor_doctor::files::VmDumpReader;
use ichor_engine::{Direct, Driver};
use ichor_spec::provider::{METAL, ProviderKind, Starter};
use ichor_spec::{Cluster, Providers};
use ichor_talos_config::Secrets;

/// The name and the text of each file.
type Files = Vec<(String, String)>;

#[derive(Clone, Copy)]
pub(crate) struct Provider {
    kind: &'static ProviderKind,
    /// For `ichor init --help`.
    help: &'static str,
    /// `None` for a cluster that has another provider.
    driver: fn(&Cluster) -> Option<Arc<dyn Driver>>,
    /// The provider's objects that `ichor render` writes, apart from those for GitOps. Empty for another provider's
    /// cluster.
    objects: fn(&Cluster, &Secrets) -> Files,
    /// `None` for bare metal, whose starter can come from the machines themselves.
    pub(crate) starter: Option<fn(&str) -> Starter>,
    /// For `ichor doctor`, if the provider has a format of its own in which people share their VMs' settings.
    read_vm_dumps: Option<VmDumpReader>,
}

static ALL: &[Provider] = &[
    Provider {
        kind: &METAL,
        help: "Bare metal, or any machines that you boot into maintenance mode yourself",
        driver: |cluster| Some(Arc::new(Direct::of(cluster))),
        objects: |_, _| Files::new(),
        starter: None,
        read_vm_dumps: None,
    },
    Provider {
        kind: &ichor_proxmox::KIND,
        help: "Virtual machines that ichor creates on Proxmox VE",
        driver: ichor_proxmox::driver,
        objects: ichor_proxmox::render,
        starter: Some(ichor_proxmox::starter),
        read_vm_dumps: Some(ichor_proxmox::read_vm_dumps),
    },
    Provider {
        kind: &ichor_libvirt::KIND,
        help: "Virtual machines that ichor creates on a libvirt host",
        driver: ichor_libvirt::driver,
        objects: ichor_libvirt::config::render,
        starter: Some(ichor_libvirt::starter),
        read_vm_dumps: None,
    },
    Provider {
        kind: &ichor_kubevirt::KIND,
        help: "KubeVirt virtual machines that ichor creates in an existing Kubernetes cluster",
        driver: ichor_kubevirt::driver,
        objects: ichor_kubevirt::config::render,
        starter: Some(ichor_kubevirt::starter),
        read_vm_dumps: None,
    },
    Provider {
        kind: &ichor_capi::KIND,
        help: "KubeVirt virtual machines that Cluster API creates and manages",
        driver: ichor_capi::driver,
        objects: |_, _| Files::new(),
        starter: Some(ichor_capi::starter),
        read_vm_dumps: None,
    },
];

/// The values that a spec's `provider` key can have.
pub(crate) static IN_SPEC: LazyLock<Providers> =
    LazyLock::new(|| Providers::new(ALL.iter().map(|provider| provider.kind)));

fn of(cluster: &Cluster) -> &'static Provider {
    let provider = ALL.iter().find(|provider| provider.kind.key.name == cluster.provider.name());
    provider.expect("a spec can only name a provider in this list")
}

pub(crate) fn driver(cluster: &Cluster) -> Arc<dyn Driver> {
    (of(cluster).driver)(cluster).expect("a provider's driver takes that provider's options")
}

pub(crate) fn objects(cluster: &Cluster, secrets: &Secrets) -> Files {
    (of(cluster).objects)(cluster, secrets)
}

pub(crate) fn vm_dump_readers() -> Vec<VmDumpReader> {
    ALL.iter().filter_map(|provider| provider.read_vm_dumps).collect()
}

impl ValueEnum for Provider {
    fn value_variants<'a>() -> &'a [Self] {
        ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.kind.key.name).help(self.help))
    }
}

#[cfg(test)]
mod tests {
    const START: &str = "<!-- keys: generated; `ICHOR_BLESS=1 cargo test -p ichor-cli every_key` rewrites them -->\n";

    #[test]
    fn the_manual_lists_every_key() {
        let keys = ichor_spec::reference(&super::IN_SPEC);
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/spec.md");
        let manual = std::fs::read_to_string(path).unwrap();
        let (prose, listed) = manual.split_once(START).unwrap();
        if std::env::var_os("ICHOR_BLESS").is_some() {
            std::fs::write(path, format!("{prose}{START}{keys}")).unwrap();
        } else {
            assert_eq!(listed, keys, "docs/spec.md is stale; run this test with ICHOR_BLESS=1");
        }
    }
}
