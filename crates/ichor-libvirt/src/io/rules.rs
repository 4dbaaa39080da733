ichor_yaml::rules! {
    /// What can keep ichor from talking to a provider.
    pub(crate) static RULES;

    VIRSH_MISSING = Error "virsh-missing" "`virsh` is not installed",
        "ichor drives libvirt through `virsh`, which supports every libvirt transport and uses your SSH settings.";

    LIBVIRT_DENIED = Error "libvirt-denied" "This user may not manage libvirt",
        "Only root and members of the `libvirt` group may use the system's libvirt.";

    LIBVIRT_UNREACHABLE = Error "libvirt-unreachable" "libvirt does not answer",
        "`libvirtd` or the modular daemons, such as `virtqemud`, must run. An SSH login must work without a prompt.";

    LIBVIRT_FAILED = Error "libvirt-failed" "A libvirt query failed",
        "ichor changes nothing without a complete inventory, because an object that it cannot read may still exist.";
}
