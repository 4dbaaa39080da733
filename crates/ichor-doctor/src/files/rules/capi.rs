ichor_yaml::rules! {
    pub(super) static RULES;

    TEMPLATE_NAMESPACE = Error "template-namespace-missing" "A TalosControlPlane's machine template has no namespace",
        "The control-plane provider v0.5.8 to v0.5.11 looks the template up with an empty namespace, fails, and stops \
         before it sets a condition or makes a Machine or a kubeconfig. The Cluster shows `WaitingForControlPlane` for \
         ever, and only the provider's log has the error. Other releases fill the namespace in, and all accept it.",
        recovery: Permanent;

    CAPI_INVALID = Error "capi-invalid" "A Cluster API object is refused",
        "Beyond the schema, admission webhooks demand subnets that parse, names that fit in a label, whole versions, \
         a source of bootstrap data, and a selector that matches the template's labels.",
        recovery: Permanent;

    CLUSTER_PAUSED = Warning "cluster-paused" "Reconciliation is paused",
        "No controller acts on a Cluster with `spec.paused`, or on an object with the annotation \
         `cluster.x-k8s.io/paused`. An interrupted `clusterctl move` leaves clusters paused.",
        recovery: Permanent;

    TEMPLATE_UNUSED = Warning "template-unused" "Nothing refers to a template",
        "A template makes no machine by itself. Workers come from a MachineDeployment that names a machine template \
         and a TalosConfigTemplate; control planes take their config from the TalosControlPlane itself.",
        recovery: Permanent;

    BOOTSTRAP_INVALID = Error "bootstrap-invalid" "The bootstrap provider cannot make a config from these settings",
        "`generateType` is `controlplane`, `worker` (or `join`), `init`, or `none` with a whole config in `data`, and \
         must fit the machines' role. `strategicPatches` holds strings. Most of this is first looked at when a \
         Machine exists, which then waits for its bootstrap data.",
        recovery: Permanent;

    CONTRACT_UNPINNED = Warning "talos-version-unpinned" "The config is generated for the provider's newest Talos",
        "Without `talosVersion`, upgrading the bootstrap provider changes what new machines get, and an older image \
         refuses fields that it does not know. From provider v0.6.11 the config has several documents: \
         `configPatches` then fail, and `hostname.source` sets the hostname twice.",
        recovery: Permanent;

    JSON_PATCHES = Error "config-patches-unsupported" "`configPatches` cannot be applied from Talos v1.12",
        "RFC 6902 patches work on a single document, and from `talosVersion: v1.12` the generated config has several. \
         The provider reports `DataSecretGenerationFailed`, and no VM is made.",
        recovery: Permanent;

    NODE_NAME = Error "node-name-mismatch" "A Node is not named after its KubevirtMachine",
        "The KubeVirt provider sets the provider ID on the Node that has the KubevirtMachine's name. A \
         TalosControlPlane gives a Machine and its KubevirtMachine different random suffixes, so with \
         `hostname.source: MachineName`, or any fixed hostname, the Machine never gets its Node.",
        recovery: Permanent;

    CLUSTER_SECRET = Error "cluster-secret-invalid" "A Secret that the providers read is missing or has the wrong keys",
        "`<cluster>-talos` holds `bundle`, `<cluster>-ca` holds `tls.crt` and `tls.key`, `<cluster>-talosconfig` holds \
         `talosconfig`, and the Secret for another host cluster holds `kubeconfig`. With `generateType: none` you \
         supply `<cluster>-talosconfig`, or etcd is never bootstrapped.",
        recovery: Permanent;

    HOST_REMOTE = Warning "host-cluster-remote" "The VMs are on the pod network of another cluster",
        "The control-plane provider dials each machine's own address on port 50000, from its pod in the management \
         cluster. Another cluster's pod addresses are usually not routed from there, so etcd is never bootstrapped.",
        recovery: Permanent;
}
