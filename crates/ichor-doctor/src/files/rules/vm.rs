ichor_yaml::rules! {
    pub(super) static RULES;

    VM_INVALID = Error "vm-invalid" "KubeVirt refuses a VM's settings",
        "Its webhook demands one of `running` and `runStrategy`, an amount of memory, requests within limits, one \
         boot loader, and SMM for Secure Boot. The schema checks none of that, and a VM inside a machine template \
         meets the webhook only when it is made, as `VMCreateFailed`.",
        recovery: Permanent;

    VOLUME_INVALID = Error "vm-volume-invalid" "KubeVirt refuses a VM's disks or volumes",
        "Each disk needs a volume of its name, each volume exactly one source, and each entry of \
         `dataVolumeTemplates` a volume that uses it. Names and boot orders are distinct. There is no IDE bus, and no \
         CD-ROM on virtio.",
        recovery: Permanent;

    CLOUD_INIT_INVALID = Error "cloud-init-invalid" "KubeVirt refuses a cloud-init volume",
        "The volume needs user data or network data, each from one source, and empty text is no source. Inline data \
         may have 2,048 bytes, which is less than any generated Talos config: that has to be in a Secret.",
        recovery: Permanent;

    CLOUD_INIT_HIDDEN = Error "cloud-init-hidden" "One cloud-init volume hides another",
        "KubeVirt fills only a VM's first cloud-init volume. The KubeVirt provider of Cluster API appends its own, \
         with the machine config, so any in the template takes its place and the node is never configured.",
        recovery: Permanent;

    DATA_VOLUME_INVALID = Error "data-volume-invalid" "CDI refuses a DataVolume",
        "A DataVolume has one source, and one of `pvc` and `storage`. `pvc` needs a size and exactly one access mode. \
         `storage` may leave out the size of a clone, and the access mode where CDI knows the provisioner, which it \
         does not for local-path.",
        recovery: Permanent;

    VM_STOPPED = Error "vm-stopped" "A VM is not set to run",
        "With `runStrategy: Halted` or `Manual`, or `running: false`, the VM exists and nothing starts it. Nor \
         does anything with `RerunOnFailure` or `Once`, once it has been shut down.",
        recovery: Curable;

    IMAGE_PLATFORM = Error "image-platform" "The Talos image does not read the config that the VM is given",
        "An image's platform decides where it looks. `nocloud` reads a `cloudInitNoCloud` volume, `openstack` a \
         `cloudInitConfigDrive`, and `metal` neither. The KubeVirt provider of Cluster API always attaches a config \
         drive, so it needs `openstack`. The wrong image boots and waits for ever, with no error anywhere.",
        recovery: Permanent;

    IMAGE_UNBOOTABLE = Error "image-unbootable" "The VM cannot boot its Talos image",
        "An installer is a container image for upgrades and holds no disk. An image must have the VM's architecture. \
         `efi: {}` turns Secure Boot on, under which the firmware refuses an ordinary Talos image.",
        recovery: Permanent;

    CONFIG_BY_API = Info "config-by-api" "A VM is given no machine config",
        "It boots into maintenance mode and waits on port 50000 until somebody applies a config.";

    USER_DATA_IGNORED = Error "user-data-ignored" "Talos does not get a config from the VM's user data",
        "The user data must be the bare machine config. Talos passes over text that starts with `#cloud-config`, and \
         fails again and again on anything else. In a Secret, KubeVirt reads the key `userdata` or `userData` \
         (`networkdata` or `networkData` for the network), and says nothing about any other.",
        recovery: Permanent;

    INSTALL_DISK_ABSENT = Error "install-disk-absent" "The VM has no such disk to install on",
        "Booted from an ISO, Talos installs on `machine.install.disk`. Disks on the virtio bus are /dev/vda, /dev/vdb \
         and so on; on sata, scsi or usb they are /dev/sda and so on.",
        recovery: Permanent;

    ISO_BOOTS_FIRST = Warning "iso-boots-first" "The ISO comes before the disk in the boot order",
        "After the installation the firmware starts the ISO again, which from Talos v1.8 halts when it finds Talos on \
         a disk. With the disk first, the firmware falls through to the ISO only while the disk is blank.",
        recovery: Permanent;

    CPU_MODEL = Error "cpu-model-too-old" "The VM's CPU model is below x86-64-v2",
        "From v1.7, Talos stops at once on such a CPU, and the VM resets in a loop. Only the serial console says why.",
        recovery: Permanent;

    GRACE_PERIOD = Warning "vm-power-cut" "Stopping the VM cuts its power",
        "With `terminationGracePeriodSeconds: 0`, KubeVirt kills the VM without asking it to shut down. etcd and the \
         file systems get no chance to finish their writes.",
        recovery: Permanent;

    DISK_TOO_SMALL = Error "disk-too-small" "A volume is smaller than what goes into it",
        "CDI fails an import into less than the image's virtual size, about 1.2 GiB up to Talos v1.9 and 4.2 GiB in \
         v1.12, and refuses a clone that is smaller than its source.",
        recovery: Permanent;

    DISK_SHARED = Error "disk-shared" "Several VMs would use one disk",
        "Only the entries of `dataVolumeTemplates` are made anew for each machine of a template; any other volume is \
         the same one for all. A second VM either cannot attach it or corrupts it, and a replacement boots with its \
         predecessor's identity.",
        recovery: Permanent;

    DISK_EPHEMERAL = Warning "disk-ephemeral" "A control plane's disk does not outlive its VM",
        "What is written to a `containerDisk` or an `ephemeral` volume is lost when the VM stops, etcd's data included.",
        recovery: Permanent;

    STORAGE_CLASS = Warning "storage-class-missing" "A claim has no storage class to provision it",
        "`storageClassName: \"\"` does not mean the default class, but no class at all. Such a claim stays Pending, \
         like one whose class does not exist, unless somebody has made a matching volume by hand.",
        recovery: Permanent;

    IMPORT_WAITS = Warning "import-waits-for-consumer" "An image that is only cloned may never be imported",
        "On a class with `WaitForFirstConsumer`, CDI imports once a pod uses the volume, and none ever uses a golden \
         image. The annotation `cdi.kubevirt.io/storage.bind.immediate.requested` starts the import. It does not \
         belong on the clones, which should be bound where their VMs are scheduled.",
        recovery: Permanent;

    CLONE_FORBIDDEN = Warning "clone-across-namespaces" "A disk is cloned from another namespace",
        "The VM's service account needs the right to create `datavolumes/source` in the source's namespace. Without \
         it, KubeVirt makes no DataVolume and the VM stays stopped.",
        recovery: Permanent;

    IMAGE_DOWNLOADS = Info "image-downloaded-per-vm" "Each VM downloads the image",
        "Every new machine then depends on the image's server, and waits for the download. One imported DataVolume can \
         be cloned instead.";

    NOT_MIGRATABLE = Warning "vm-not-migratable" "A VM must be migrated on eviction, and cannot be",
        "KubeVirt migrates only a VM whose disks are ReadWriteMany and which is not bridged to the pod network. With \
         `evictionStrategy: LiveMigrate`, any other blocks the drain of its host.",
        recovery: Permanent;
}
