//! The provider's part of the spec that `ichor init` writes.

use ichor_spec::provider::Starter;

pub fn starter(name: &str) -> Starter {
    Starter {
        name: name.to_owned(),
        provider: "
  proxmox: # export PROXMOX_VE_API_TOKEN='USER@REALM!NAME=SECRET'; `ichor plan` prints the privileges that it lacks
    url: https://pve.example.net:8006 # fill in: any host of your Proxmox cluster
    storage: local-lvm # fill in: the storage for the VMs' disks
    pool: talos # the resource pool for the VMs, so that the token needs no access to your other VMs
    # ca: pve-root-ca.pem # a copy of /etc/pve/pve-root-ca.pem, unless the host has a public certificate
    # imageStorage: local
    # bridge: vmbr0"
            .to_owned(),
        endpoint: None,
        rest: "network:
  subnet: 192.168.1.0/24 # fill in: the bridge's network; the gateway is its first address unless you set `gateway`
  vip: 192.168.1.10 # fill in: a free address that the control planes share

defaults: # for every node; pools take the same keys
  image: {extensions: [qemu-guest-agent]}
  # link: {vlan: 20}
  # vmPatches: [{cpu: host}] # any option of `qm set`

pools: # fill in: each pool's nodes get consecutive addresses, which must be free and outside the DHCP range
  cp: {role: controlplane, count: 3, firstAddress: 192.168.1.11, cpus: 2, memory: 4GiB, disk: 20GiB}
  wk: {role: worker, count: 2, firstAddress: 192.168.1.21, cpus: 2, memory: 4GiB, disk: 20GiB}
"
        .to_owned(),
    }
}
