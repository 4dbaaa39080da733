//! The rules that more than one check raises. Every other rule is declared beside its check.

ichor_yaml::rules! {
    pub(super) static RULES;

    REFERENCE_DANGLING = Error "reference-dangling" "An object refers to one that is not there",
        "Nothing checks a reference when an object is created, and its controller then waits without end. From \
         files this is an error where they hold the object under another name or look complete without it, and less \
         where it may well have been made some other way.",
        recovery: Curable;

    REFERENCE_NAMESPACE = Error "reference-namespace" "An object is in another namespace than the one that needs it",
        "A cluster's objects, and a VM's Secrets and disks, must share a namespace. `clusterctl generate cluster` \
         rewrites every `metadata.namespace`, and none inside a reference; other ways of filling in a template \
         rewrite nothing.",
        recovery: Permanent;

    BOOTSTRAP_MISSING = Error "bootstrap-missing" "Nothing bootstraps etcd",
        "Configured control planes wait until one of them is told to found etcd. Until then port 6443 is closed. The \
         control-plane provider makes that call itself, unless `controlPlaneConfig.init` is set.",
        recovery: Permanent;

    BOOTSTRAP_REPEATED = Error "bootstrap-repeated" "More than one control plane founds etcd",
        "Each node that is bootstrapped, or has the type `init`, founds a cluster of its own. Clients then see one \
         Kubernetes or the other, from call to call.",
        recovery: Permanent;

    VM_STOPPED = Error "vm-stopped" "A VM is not set to run",
        "With `runStrategy: Halted` or `Manual`, or `running: false`, the VM exists and nothing starts it. Nor \
         does anything with `RerunOnFailure` or `Once`, once it has been shut down.",
        recovery: Curable;

    DISK_TOO_SMALL = Error "disk-too-small" "A volume is smaller than what goes into it",
        "CDI fails an import into less than the image's virtual size, about 1.2 GiB up to Talos v1.9 and 4.2 GiB in \
         v1.12, and refuses a clone that is smaller than its source.",
        recovery: Permanent;

    PORT_NOT_FORWARDED = Error "port-not-forwarded" "A port that Talos needs does not reach the VM",
        "A `ports` list on a masquerade interface forwards only those ports. A Service forwards only its own, each to \
         its `targetPort`. The Talos API is on 50000 and the Kubernetes API on 6443.",
        recovery: Permanent;

    DISK_FAILED = Error "disk-not-ready" "A VM's disk is not provisioned, imported or cloned",
        "The VM starts only once all its DataVolumes have succeeded. The importer is a pod, which needs to reach the \
         image's URL and to have room for the unpacked image; it tries again for ever.",
        recovery: Curable;
}
