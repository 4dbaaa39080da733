ichor_yaml::rules! {
    pub(crate) static RULES;

    UNREACHABLE = Error "proxmox-unreachable" "The Proxmox API does not answer",
        "ichor talks to one host, by default on port 8006, which forwards calls to the others. It changes nothing \
         without a list of the VMs.";
    UNTRUSTED = Error "proxmox-untrusted" "Proxmox's TLS certificate is not trusted",
        "The token is sent only to a server whose certificate is signed by a system root or by `ca`, or is listed in \
         `fingerprints`. Proxmox renews its own certificates every two years, which changes their fingerprints, so \
         prefer `ca`.";
    TOKEN = Error "proxmox-token" "The API token is missing, malformed or refused",
        "The token comes from `provider.proxmox.token`, or else from PROXMOX_VE_API_TOKEN. Its form is \
         `USER@REALM!NAME=SECRET`. ichor never sends a refused token again, so that it trips no login limit.";
    TOKEN_IN_SPEC = Warning "proxmox-token-in-spec" "The API token is in the spec in plain text",
        "A spec is meant for git. Take the token from the environment, or from an encrypted `varsFrom` file.";
    PRIVILEGES = Error "proxmox-privileges" "The API token lacks privileges",
        "Proxmox leaves out of its lists whatever a token may not see, so a missing privilege would look like a \
         missing VM. A token with privilege separation has only the privileges that both it and its user have.";
    TOO_OLD = Error "proxmox-too-old" "Proxmox VE is older than 8.4",
        "Before 8.4, an API token cannot import a disk image.";
    VM_UNKNOWN = Error "vm-unknown" "A VM is on a host that does not answer",
        "Such a VM may still run, or start again with its host. ichor never treats it as deleted, because a second \
         VM would then have its address. It recognises its own VMs there by their tags.";
    VM_TWIN = Error "vm-twin" "Two VMs claim to be the same node",
        "This happens when a backup is restored under its old VMID after the node was created again. ichor cannot \
         tell which of them has the data that you want, and touches neither.";
    VM_KEPT = Error "vm-kept" "A VM cannot be deleted",
        "Proxmox deletes every disk that belongs to a VM along with it, also one that ichor did not create. So ichor \
         does not delete a VM that has such a disk, nor one that is protected or locked.";
    VM_PAUSED = Warning "vm-paused" "A VM is paused",
        "Someone paused it, or QEMU did because its storage is full. ichor does not resume it.";
    VM_ELSEWHERE = Warning "vm-elsewhere" "A VM is on a host that the spec does not allow",
        "`hosts` decides only where a new VM is created. ichor never migrates a VM, and changes it where it is.";
    VM_UNTAGGED = Warning "vm-untagged" "A VM lacks the tags that ichor gave it",
        "While a host is down, the tags are all that shows whose its VMs are. Without them, ichor has to assume that \
         any VM there may be any of the cluster's. The datacenter's settings may forbid a token to set tags.";
    OPTION_UNKNOWN = Warning "vm-option-unknown" "A VM patch sets an option that ichor does not know",
        "It is sent all the same, since a newer Proxmox may have it. If Proxmox refuses it, the rollout stops at the \
         first VM.";
    NO_CONSOLE_LOG = Error "proxmox-no-console" "Proxmox keeps no log of a VM's console",
        "Watch the console in Proxmox's web interface instead. Once Talos answers, `ichor logs NODE` shows its logs.";
    ADDRESS_IN_USE = Error "address-in-use" "Something else has an address that a new VM needs",
        "ichor reads the cloud-init settings of the VMs that the token may see, and tries to connect to each new \
         address. A refused connection also shows that the address is in use. If a firewall refuses it instead, \
         waive this rule.";
    ONE_HOST_HAS_QUORUM = Warning "control-planes-share-host" "One host runs most of the control plane nodes",
        "If that host fails, etcd loses its quorum. ichor spreads the VMs when it creates them, but never migrates \
         them.";

    DISK_CONTROLLER = Warning "vm-disk-controller" "Talos may not see a disk on this SCSI controller",
        "Use the controller VirtIO SCSI, or a VirtIO Block disk. The default of `qm create` is an LSI 53C895A. Some \
         users have seen Talos hang with VirtIO SCSI single.";
    BOOT_ORDER = Error "vm-boot-order" "The VM does not boot Talos from its disk",
        "The disk must come first in the boot order. While it is empty, the firmware goes on to the ISO.";
    FIRMWARE = Error "vm-firmware" "The VM's firmware does not suit its Talos image",
        "Talos is not signed with Microsoft's keys, so Secure Boot with pre-enrolled keys rejects it with \"Access \
         Denied\". Talos's Secure Boot images need UEFI, and enrol their own keys into an empty EFI disk.";
    DYNAMIC_MEMORY = Warning "vm-dynamic-memory" "The VM's memory is ballooned or hot-plugged",
        "The kubelet schedules pods by the memory that it saw at its start, and ballooning takes some of that away. \
         Talos does not bring hot-plugged memory online, and so sees only 1 GiB.";
    NIC = Error "vm-nic" "The VM's network device is missing, disconnected or filtered",
        "Talos is managed only over the network. The IP filter of Proxmox's firewall drops the traffic of a VIP.";
    CLOUD_INIT_IGNORED = Warning "vm-cloud-init-ignored" "Talos does not get the VM's cloud-init settings",
        "Only Talos's nocloud images read Proxmox's cloud-init drive, and only in the `nocloud` format.";
    AGENT = Warning "vm-guest-agent" "The image has the QEMU guest agent, and the VM has no channel for it",
        "The extension's service waits for the channel, so Talos never finishes booting.";
    UNSAFE_CACHE = Warning "vm-disk-cache" "A disk ignores flushes",
        "With `cache=unsafe`, a crash of the host loses writes that etcd has confirmed.";
}
