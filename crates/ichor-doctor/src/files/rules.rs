//! The rules that more than one check raises. Every other rule is declared beside its check.

ichor_yaml::rules! {
    pub(super) static RULES;

    REFERENCE_DANGLING = Error "reference-dangling" "An object refers to another that does not exist",
        "Nothing checks a reference when an object is created, and its controller then waits forever. In files, this \
         is an error if they have the object under another name, or look complete without it. It is less severe if the \
         object may have been created some other way.",
        recovery: Curable;

    REFERENCE_NAMESPACE = Error "reference-namespace" "A referenced object is in a different namespace",
        "A cluster's objects, and a VM's Secrets and disks, must share a namespace. `clusterctl generate cluster` \
         rewrites every `metadata.namespace`, and none inside a reference; other ways of filling in a template \
         rewrite nothing.",
        recovery: Permanent;

    BOOTSTRAP_MISSING = Error "bootstrap-missing" "Nothing bootstraps etcd",
        "Configured control plane nodes wait until etcd is bootstrapped on one of them. Until then, port 6443 is \
         closed. The control plane provider makes the bootstrap call itself, unless `controlPlaneConfig.init` is set.",
        recovery: Permanent;

    BOOTSTRAP_REPEATED = Error "bootstrap-repeated" "etcd is bootstrapped on more than one node",
        "Each node that is bootstrapped, or has the type `init`, creates its own etcd cluster. Clients then see a \
         different Kubernetes cluster from one call to the next.",
        recovery: Permanent;

    VM_STOPPED = Error "vm-stopped" "A VM is not set to run",
        "With `runStrategy: Halted` or `Manual`, or `running: false`, the VM exists and nothing starts it. With \
         `RerunOnFailure` or `Once`, nothing restarts it after it has been shut down.",
        recovery: Curable;

    DISK_TOO_SMALL = Error "disk-too-small" "A volume is too small for its image or clone source",
        "CDI fails an import if the volume is smaller than the image's virtual size, which is about 1.2 GiB up to \
         Talos v1.9 and 4.2 GiB in v1.12. It also rejects a clone that is smaller than its source.",
        recovery: Permanent;

    PORT_NOT_FORWARDED = Error "port-not-forwarded" "A port that Talos needs does not reach the VM",
        "A `ports` list on a masquerade interface forwards only those ports. A Service forwards only its own, each to \
         its `targetPort`. The Talos API is on 50000 and the Kubernetes API on 6443.",
        recovery: Permanent;

    DISK_FAILED = Error "disk-not-ready" "A VM's disk is not provisioned, imported or cloned",
        "The VM starts only once all its DataVolumes have succeeded. The importer is a pod, which needs to reach the \
         image's URL and to have room for the unpacked image. It retries forever.",
        recovery: Curable;
}
