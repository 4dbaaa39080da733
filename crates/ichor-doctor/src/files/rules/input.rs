ichor_yaml::rules! {
    pub(super) static RULES;

    NOTHING_TO_EXAMINE = Warning "nothing-to-examine" "The input holds nothing that the doctor knows",
        "It reads Kubernetes objects, Talos machine configs and patches, and shell scripts that call talosctl. In a \
         folder it opens the files that end in .yaml, .yml, .json or .sh, and passes over hidden ones.",
        recovery: Permanent;

    FILE_SKIPPED = Info "file-skipped" "A file, or part of one, was not examined",
        "Helm and Jinja templates, kustomize patches and encrypted values mean something only once their own tool has \
         run. The doctor runs nothing; give it that tool's output.";

    VARIABLE_UNSET = Info "variable-unset" "A template's variable has no value",
        "`${NAME}` is taken from `--var`, then from the environment, then from its default. Failing those, the \
         namespace and the machine counts are clusterctl's defaults, and any other value is left unjudged.";

    API_VERSION = Error "api-version" "An object or reference names an API that does not serve its kind",
        "The API server finds a kind by group and version. References have `apiVersion` in Cluster API v1beta1 and \
         `apiGroup` in v1beta2; the `infrastructureTemplate` of a TalosControlPlane has `apiVersion` under both. A \
         version that is merely unknown to ichor gives a warning.",
        recovery: Permanent;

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

    SCRIPT_FILE_MISSING = Error "script-file-missing" "A script gives talosctl a patch under the wrong name",
        "talosctl stops on a patch that it cannot open and writes no config. A script that goes on regardless applies \
         whatever config an earlier run left behind.",
        recovery: Permanent;

    BOOTSTRAP_MISSING = Error "bootstrap-missing" "Nothing bootstraps etcd",
        "Configured control planes wait until one of them is told to found etcd. Until then port 6443 is closed. The \
         control-plane provider makes that call itself, unless `controlPlaneConfig.init` is set.",
        recovery: Permanent;

    BOOTSTRAP_REPEATED = Error "bootstrap-repeated" "More than one control plane founds etcd",
        "Each node that is bootstrapped, or has the type `init`, founds a cluster of its own. Clients then see one \
         Kubernetes or the other, from call to call.",
        recovery: Permanent;

    SECRETS_DIFFER = Error "secrets-differ" "Nodes of one cluster have different certificate authorities",
        "`talosctl gen config` makes new secrets on each run unless it is given `--with-secrets`. A node made from \
         other secrets is refused by the rest, with \"certificate signed by unknown authority\".",
        recovery: Permanent;
}
