#!/bin/sh
# The first process of a node. It starts in the node's root folder, makes that its root, and runs containerd.
set -eu
programs=$1
hostname=$2

mount --bind . .
cd "$(pwd -P)"
mkdir -p usr dev proc sys run tmp var/log etc/cni/net.d etc/kubernetes/manifests opt/programs old-root
for folder in bin sbin lib lib64; do
  ln -sfn "usr/$folder" "$folder"
done
ln -sfn ../run var/run
ln -sf /opt/programs/cni/bridge /opt/programs/cni/host-local /opt/programs/cni/loopback /opt/programs/cni/portmap opt/cni/bin

# The kubelet runs mount and umount, which come from this machine. The node's users can write to none of this.
mount --rbind /usr usr
mount --rbind /dev dev
mount --rbind "$programs" opt/programs
mount -t proc proc proc
mount --bind etc/boot-id proc/sys/kernel/random/boot_id
mount -t sysfs sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
pivot_root . old-root
umount --lazy /old-root
mount --make-rshared /
busybox hostname "$hostname"

# The network namespace outlives a boot, but what the last boot's pods did to it must not.
LD_LIBRARY_PATH=/opt/programs/lib nft flush ruleset
if [ -e /sys/class/net/cni0 ]; then
  ip link delete cni0
fi
echo 1 >/proc/sys/net/ipv4/ip_forward

# As the first process, this shell also reaps the shims that containerd leaves behind.
containerd --config /etc/containerd.toml &
wait $!
