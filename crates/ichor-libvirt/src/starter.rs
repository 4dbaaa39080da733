//! The provider's part of the spec that `ichor init` writes.

use ichor_spec::provider::Starter;

pub fn starter(name: &str) -> Starter {
    let (subnet, vip) = crate::config::default_network(name);
    Starter {
        name: name.to_owned(),
        provider: " libvirt # on another host: {libvirt: {uri: \"qemu+ssh://user@host/system\"}}".to_owned(),
        endpoint: Some(format!("https://{vip}:6443 # the VIP")),
        rest: format!(
            "network: # ichor creates it, behind the host's NAT
  subnet: {subnet}
  vip: {vip}
# defaults: # for every node; pools take the same keys
#   image: {{extensions: [qemu-guest-agent]}}
#   patches: [patches/]
pools:
  cp: {{role: controlplane, count: 3, cpus: 2, memory: 3GiB, disk: 20GiB}}
  wk: {{role: worker, count: 2, cpus: 2, memory: 2GiB, disk: 20GiB}}
"
        ),
    }
}
