# Five virtual machines on a Proxmox VE cluster. The API token comes from PROXMOX_VE_API_TOKEN.
version: 2
name: lab
provider:
  proxmox:
    url: https://pve.example.net:8006
    storage: local-lvm
    pool: talos # the token needs no access to VMs outside this resource pool
    # ca: pve-root-ca.pem # unless the host has a public certificate
talos: {version: v1.14.9}
kubernetes: {version: v1.36.6}
network: {subnet: 192.168.1.0/24, vip: 192.168.1.10}
defaults:
  image: {extensions: [qemu-guest-agent]} # lets Proxmox show each VM's addresses
pools:
  cp: {role: controlplane, count: 3, firstAddress: 192.168.1.11, memory: 4GiB} # spread over the hosts
  wk:
    role: worker
    count: 2
    firstAddress: 192.168.1.21
    hosts: [pve2, pve3]
    cpus: 4
    memory: 8GiB
    dataDisks: {storage: 100GiB} # appears as /dev/disk/by-id/virtio-storage
    vmPatches: [{cpu: host}] # any option of `qm set`
