# The libvirt example with KVM and a real Talos image. Not yet run on GitHub, nor anywhere else.
name: Real Talos
on:
  workflow_dispatch:
  schedule:
    - cron: "17 4 * * 1"
permissions:
  contents: read
jobs:
  libvirt:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Install libvirt and ichor
        run: |
          sudo apt-get update
          sudo apt-get install -y libvirt-daemon-system libvirt-clients qemu-system-x86 qemu-utils dnsmasq-base
          test -c /dev/kvm
          sudo setfacl -m "u:$USER:rw" /run/libvirt/libvirt-sock
          rustup toolchain install 1.95 --profile minimal
          cargo +1.95 install --locked --path crates/ichor-cli
      - name: Bring the cluster up
        working-directory: examples/libvirt
        run: |
          sed -i '/memory:/d' cluster.yaml # as it is, it needs 17 GiB, and a runner has 16
          ichor init
          ichor up --yes
          ichor exec -- kubectl wait nodes --all --for=condition=Ready
          ichor plan --exit-code
          ichor doctor
      - name: Say why not
        if: failure()
        working-directory: examples/libvirt
        run: ichor doctor
      - name: Take it away
        if: always()
        working-directory: examples/libvirt
        run: |
          ichor down --yes
          test -z "$(virsh -c qemu:///system list --all --name)"
