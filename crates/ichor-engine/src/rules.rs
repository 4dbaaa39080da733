ichor_yaml::rules! {
    /// What can go wrong around a run: on this machine, or at the Image Factory.
    pub static RULES;

    CANNOT_WRITE = Error "cannot-write" "A file or folder cannot be written",
        "ichor writes each file under a temporary name beside it and then renames it, so it needs to write to the \
         folder. An interrupted write leaves the old file as it was.";

    ALREADY_RUNNING = Error "already-running" "Another run is changing this cluster",
        "`up` and `down` hold a lock in `.ichor/`. The operating system drops it when the process ends, however that \
         happens, so there is never a stale lock to remove.";

    API_REMOVED = Error "api-removed" "The cluster has objects of a kind that the new Kubernetes removes",
        "They would stay in etcd, where nothing can read or delete them any more.";

    API_STILL_REQUESTED = Warning "api-still-requested" "A client uses an API that the new Kubernetes removes",
        "Each API server counts the requests for deprecated APIs since it started. After the upgrade they fail.";

    MANIFESTS_PRUNED = Warning "manifests-pruned" "An upgrade of Kubernetes deletes objects that Talos once created",
        "As with `talosctl upgrade-k8s`, an object that is no longer in Talos's bootstrap manifests is deleted. \
         Namespaces, CustomResourceDefinitions, volumes and claims stay, and so does what an add-on, Helm, Flux or \
         Argo CD has taken over.";

    TOO_FEW_FILES = Error "too-few-open-files" "The limit on open files is too low for this cluster",
        "ichor keeps a connection to each node, and opens another for each step. It raises its own soft limit, and \
         cannot raise the hard one.";

    CREDENTIALS_UNUSABLE = Error "credentials-unusable" "No client certificate can be made from the secrets",
        "ichor signs its own short-lived client certificates with the CAs in the secrets bundle.";

    TALOSCONFIG_UNUSABLE = Error "talosconfig-unusable" "The talosconfig opens no node",
        "Its current context needs a CA, a client certificate with its key, and an address. The certificate lasts a \
         year by default, and Talos takes it only if it is for client authentication and nothing else.";

    NOT_CONFIRMED = Error "not-confirmed" "A destructive step was not agreed to",
        "Erasing a disk, rebooting and resetting are shown first and need consent: an answer at the prompt, or \
         `--yes`. Without a terminal, nothing is assumed.";

    FACTORY_UNREACHABLE = Warning "factory-unreachable" "The Image Factory did not answer",
        "A factory builds an installer only for a schematic that somebody has sent to it. If nobody ever sent this \
         one, the node's pull fails with 404 and it returns to maintenance mode.";

    FACTORY_REFUSED = Error "factory-refused" "The Image Factory cannot build this image",
        "The factory refused the schematic, lacks the Talos version or the overlay, or names the schematic by \
         another ID, as one with authentication does.";

    UNKNOWN_EXTENSION = Error "unknown-extension" "The Image Factory has no such extension",
        "The factory accepts a schematic with any names in it, and fails only when a node pulls the image.";

    SNAPSHOT_UNUSABLE = Error "snapshot-unusable" "A snapshot cannot be opened, or is not whole",
        "`restore` decrypts and checks all of the file before it looks at the cluster. A snapshot must end in its \
         SHA-256, and a database that was copied from a node must be readable. Keys are looked for where sops looks.";

    FOREIGN_SNAPSHOT = Error "foreign-snapshot" "The snapshot is another cluster's",
        "Restoring it would run that cluster's workloads here, with Secrets that this cluster's key cannot decrypt. A \
         snapshot is known by the cluster's name in its header, and by the Kubernetes CA in its data.";

    SNAPSHOT_UNPROVEN = Warning "snapshot-unproven" "The snapshot does not show which secrets it belongs to",
        "Kubernetes writes its CA into etcd as it first starts. This snapshot is from before that, or is not of a \
         Kubernetes cluster.";

    TOOL_MISSING = Error "tool-missing" "An add-on needs a program that is not installed",
        "Charts are installed by `helm`, 3.13 or later, and kustomize folders are built by `kubectl`. ichor looks \
         for them on PATH before it changes anything, and needs helm only when a chart has to change.";

    ADDON_UNAVAILABLE = Error "addon-unavailable" "A chart or manifest cannot be had",
        "`up` fetches each chart and URL, and builds each kustomize folder, before it changes anything, so that a \
         wrong address does not show only after the cluster is built.";
}
