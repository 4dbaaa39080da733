# The cluster that the workflows in this directory look after. See docs/automation.md.
version: 2
name: lab
provider: libvirt
talos:
  # renovate: datasource=github-releases depName=siderolabs/talos
  version: v1.14.9
kubernetes:
  # renovate: datasource=docker depName=ghcr.io/siderolabs/kubelet
  version: v1.36.6
backup:
  to: s3://backups/etcd
  keep: 14
pools:
  cp: {role: controlplane, count: 3}
  wk: {role: worker, count: 2}
