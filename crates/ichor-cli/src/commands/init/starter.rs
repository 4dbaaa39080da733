//! The specs that `init` starts a project with.

use ichor_planner::Machine;
use ichor_spec::default_contract;
use ichor_talos_config::{Version, compatibility};
use ichor_yaml::{Diagnostic, emit_inline};

use crate::commands::discover;
use crate::show::machines;

const TALOS: Version = Version::new(1, 13, 9);
const KUBERNETES: Version = Version::new(1, 36, 3);
const METAL: &str = "metal # machines that you boot from a Talos image; `ichor image` says which";
pub(super) const SCHEMA_NAME: &str = "cluster.schema.json";

/// The defaults that depend on other keys are written out, so that they cannot move under the cluster.
fn head(name: &str, provider: &str, talos: &Version, endpoint: &str, has_workers: bool) -> String {
    let newest = compatibility::newest_kubernetes(talos.minor());
    let kubernetes = if newest.minor() < KUBERNETES.minor() { newest } else { KUBERNETES };
    format!(
        "# yaml-language-server: $schema={SCHEMA_NAME}
version: 1
name: {name}
provider: {provider}
talos:
  version: {talos}
  contract: {contract} # the shape of the configs; keep it when you upgrade
kubernetes:
  version: {kubernetes}
  endpoint: {endpoint}
  scheduleOnControlPlanes: {schedule}
",
        name = emit_inline(&name.into()),
        contract = default_contract(talos),
        schedule = !has_workers,
    )
}

/// Written out, so that the cluster stays where it is when kubectl is pointed elsewhere.
fn context_line(context: Option<String>) -> String {
    match context {
        Some(context) => format!("context: {}", emit_inline(&context.into())),
        None => "# context: my-host # default: kubectl's current one".to_owned(),
    }
}

/// A starter with a bundle of its own.
pub(super) fn with_secrets(spec: &str, file: &str) -> String {
    spec.replacen("\ntalos:\n", &format!("\nsecrets: {file}\ntalos:\n"), 1)
}

pub(super) fn metal(name: &str) -> String {
    head(name, METAL, &TALOS, "https://192.168.1.10:6443 # the VIP", true)
        + "network: # without `subnet`, addresses are left to DHCP
  subnet: 192.168.1.0/24
  vip: 192.168.1.10 # a free address that the control planes share
# defaults: # for every node; pools and nodes take the same keys
#   image: {extensions: [iscsi-tools]}
#   patches: [patches/]
pools: # `ichor discover 192.168.1.0/24 --yaml` prints entries for your machines
  cp:
    role: controlplane
    # installDisk: /dev/sda # left out, `up` asks before it erases the only disk
    nodes:
      cp1: {address: 192.168.1.11} # add `bootAddress` if DHCP put it elsewhere for now
      cp2: {address: 192.168.1.12}
      cp3: {address: 192.168.1.13}
  wk:
    role: worker
    nodes:
      wk1: {address: 192.168.1.21}
"
}

pub(super) fn libvirt(name: &str) -> String {
    let (subnet, vip) = ichor_spec::libvirt::default_network(name);
    let provider = "libvirt # on another host: {libvirt: {uri: \"qemu+ssh://user@host/system\"}}";
    head(name, provider, &TALOS, &format!("https://{vip}:6443 # the VIP"), true)
        + &format!(
            "network: # ichor makes it, behind the host's NAT
  subnet: {subnet}
  vip: {vip}
# defaults: # for every node; pools take the same keys
#   image: {{extensions: [qemu-guest-agent]}}
#   patches: [patches/]
pools:
  cp: {{role: controlplane, count: 3, cpus: 2, memory: 3GiB, disk: 20GiB}}
  wk: {{role: worker, count: 2, cpus: 2, memory: 2GiB, disk: 20GiB}}
"
        )
}

/// One control plane: on the pod network, three survive less than one does if their host is a single machine.
pub(super) fn kubevirt(name: &str, context: Option<String>) -> String {
    let context = context_line(context);
    let provider = &format!(
        "
  kubevirt:
    {context}
    namespace: default # part of the endpoint
    # storageClass: local-path # default: the host's"
    );
    let service = ichor_spec::kubevirt::Names::new(name).service();
    let endpoint = format!("https://{service}.default.svc.cluster.local:6443 # a Service that ichor makes");
    head(name, provider, &TALOS, &endpoint, true).replace("provider: \n", "provider:\n")
        + "  podSubnets: [10.243.0.0/16] # these three must differ from the host's
  serviceSubnets: [10.95.0.0/16]
  dnsDomain: cluster.internal
# defaults: # for every node; pools take the same keys
#   patches: [patches/]
pools:
  cp: {role: controlplane, count: 1, cpus: 2, memory: 4GiB, disk: 20GiB}
  wk: {role: worker, count: 2, cpus: 2, memory: 2GiB, disk: 20GiB}
"
}

/// The endpoint is not written out: it follows from the name and the namespace, which are the cluster's identity.
pub(super) fn capi(name: &str, context: Option<String>) -> String {
    let name = if name.starts_with(|first: char| first.is_ascii_digit()) { &format!("cluster-{name}") } else { name };
    let context = context_line(context);
    let provider = &format!(
        "
  capi: # Cluster API, with the KubeVirt provider and Talos's two
    namespace: default
    {context}
    # storageClass: local-path # default: the host's"
    );
    head(name, provider, &TALOS, "", true).replace("provider: \n", "provider:\n").replace("  endpoint: \n", "")
        + "# defaults: # for every machine; pools take the same keys
#   image: {extensions: [qemu-guest-agent]}
#   patches: [patches/]
pools:
  cp: {role: controlplane, count: 1, cpus: 2, memory: 4GiB, disk: 20GiB}
  wk: {role: worker, count: 2, cpus: 2, memory: 2GiB, disk: 20GiB}
"
}

/// One control plane, since which address is free for a VIP cannot be known from here.
pub(super) fn discovered(name: &str, targets: &[String]) -> Result<String, Diagnostic> {
    let observed = discover::look(targets)?;
    let waiting = discover::waiting(&observed);
    let (first, others): (&&Machine, _) = waiting.split_first().ok_or_else(|| discover::nothing_found(&observed))?;
    let oldest = waiting.iter().filter_map(|machine| machine.talos.clone()).min().unwrap_or(TALOS);
    let mut text =
        head(name, METAL, &oldest, &format!("https://{}", first.address.with_port(6443)), !others.is_empty());
    text += "# Addresses are left to DHCP. With `subnet`, each node keeps the one below for good.
# For three control planes, move two more nodes into `cp`, and make a free address the `vip` and the endpoint.
# network:
#   subnet: 192.168.1.0/24
#   vip: 192.168.1.10
pools:
  cp:
    role: controlplane
    nodes:
";
    text += &machines::entry("node1", first, 6);
    if !others.is_empty() {
        text += "  wk:\n    role: worker\n    nodes:\n";
    }
    text.extend((2..).zip(others).map(|(number, machine)| machines::entry(&format!("node{number}"), machine, 6)));
    Ok(text)
}
