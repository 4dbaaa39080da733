<domain type="kvm">
  <name>lab-cp-1</name>
  <uuid>15058d11-c099-82f1-8052-bfe13f3f7ea8</uuid>
  <metadata>
    <ichor:mark xmlns:ichor="urn:ichor:libvirt:1" cluster="lab" address="10.166.250.11" keys="24e16da8206ac791"/>
    <seed:pending xmlns:seed="urn:ichor:libvirt:1:seed"/>
  </metadata>
  <memory unit="KiB">3145728</memory>
  <vcpu>2</vcpu>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
  </os>
  <features>
    <acpi/>
    <apic/>
  </features>
  <cpu mode="host-passthrough"/>
  <clock offset="utc"/>
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2" discard="unmap"/>
      <source file="/var/lib/libvirt/images/ichor/lab-cp-1.ichor-d499cb892a.system.qcow2"/>
      <target dev="vda" bus="virtio"/>
      <boot order="1"/>
    </disk>
    <disk type="file" device="disk">
      <driver name="qemu" type="raw"/>
      <source file="/var/lib/libvirt/images/ichor/lab-cp-1.ichor-d499cb892a.cidata.iso"/>
      <target dev="vdz" bus="virtio"/>
      <readonly/>
    </disk>
    <interface type="network">
      <mac address="52:5e:6b:0f:3e:9e"/>
      <source network="ichor-lab"/>
      <model type="virtio"/>
      <rom enabled="no"/>
    </interface>
    <serial type="pty">
      <log file="/var/log/libvirt/qemu/lab-cp-1.ichor-d499cb892a.serial.log" append="off"/>
    </serial>
    <channel type="unix">
      <target type="virtio" name="org.qemu.guest_agent.0"/>
    </channel>
    <rng model="virtio">
      <backend model="random">/dev/urandom</backend>
    </rng>
    <memballoon model="virtio"/>
  </devices>
</domain>
