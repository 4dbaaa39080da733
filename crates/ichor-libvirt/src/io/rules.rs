ichor_yaml::rules! {
    /// What can keep ichor from talking to a provider.
    pub(crate) static RULES;

    VIRSH_MISSING = Error "virsh-missing" "`virsh` is not installed",
        "ichor drives libvirt through `virsh`, which brings every transport and your own SSH settings with it.";

    LIBVIRT_DENIED = Error "libvirt-denied" "This user may not manage libvirt",
        "The system's libvirt takes orders from root and from members of the group `libvirt`.";

    LIBVIRT_UNREACHABLE = Error "libvirt-unreachable" "libvirt does not answer",
        "The daemon is `libvirtd`, or `virtqemud` and its kin. Over SSH, the login must work without a prompt.";

    LIBVIRT_FAILED = Error "libvirt-failed" "libvirt would not say what it has",
        "ichor acts only on a whole inventory: an object that it cannot see is not taken to be absent.";
}
