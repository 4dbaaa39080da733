ichor_yaml::rules! {
    /// What can go wrong around a run: on this machine, or at the Image Factory.
    pub static RULES;

    BACKUP_FAILED = Error "backup-failed" "A snapshot could not be taken with a talosconfig",
        "With `--talosconfig`, ichor asks each control plane node in turn, and uses the first one whose etcd has a \
         leader. The talosconfig needs the role `os:etcd:backup`, `os:operator` or `os:admin`.";

    BUCKET_FAILED = Error "bucket-failed" "A snapshot could not be stored in, or read from, an S3 bucket",
        "ichor takes the keys, the region and the server from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION \
         and AWS_ENDPOINT_URL. It reads each upload back, and deletes no older snapshot unless that succeeds.";

    LOG_UNAVAILABLE = Error "log-unavailable" "A node's log could not be read",
        "Logs come from the node's Talos API, and need the role `os:reader`. For a VM whose API is down, `ichor \
         console` shows the serial log.";


CANNOT_WRITE = Error "cannot-write" "A file or folder cannot be written",
        "ichor writes each file under a temporary name and then renames it, so it needs write access to the directory. \
         An interrupted write leaves the old file unchanged.";

    ALREADY_RUNNING = Error "already-running" "Another run is changing this cluster",
        "`up` and `down` hold a lock in `.ichor/`. The operating system releases it when the process ends for any \
         reason, so there is never a stale lock to remove.";

    API_REMOVED = Error "api-removed" "The cluster has objects of a kind that the new Kubernetes version removes",
        "After the upgrade the objects would remain in etcd, where they could no longer be read or deleted.";

    API_STILL_REQUESTED = Warning "api-still-requested" "A client uses an API that the new Kubernetes version removes",
        "Each API server counts the requests to deprecated APIs since it started. After the upgrade, such requests \
         fail.";

    MANIFESTS_PRUNED = Warning "manifests-pruned" "A Kubernetes upgrade deletes objects that are no longer in Talos's \
        manifests",
        "As with `talosctl upgrade-k8s`, an object that is no longer in Talos's bootstrap manifests is deleted. \
         Namespaces, CustomResourceDefinitions, PersistentVolumes and their claims are kept, and so is anything that \
         an add-on, Helm, Flux or Argo CD has taken over.";

    TOO_FEW_FILES = Error "too-few-open-files" "The limit on open files is too low for this cluster",
        "ichor keeps a connection to each node, and opens another for each step. It raises its own soft limit, but \
         cannot raise the hard limit.";

    CREDENTIALS_UNUSABLE = Error "credentials-unusable" "A client certificate cannot be issued from the secrets",
        "ichor signs its own short-lived client certificates with the CAs in the secrets bundle.";

    TALOSCONFIG_UNUSABLE = Error "talosconfig-unusable" "The talosconfig cannot be used to connect to any node",
        "The talosconfig's current context needs a CA, a client certificate with its key, and an address. The \
         certificate expires after a year by default, and Talos accepts it only if client authentication is its only \
         usage.";

    NOT_CONFIRMED = Error "not-confirmed" "A destructive step was not confirmed",
        "Before ichor erases a disk, or reboots or resets a node, it shows the plan and asks for confirmation. Answer \
         the prompt, or pass `--yes`. Without a terminal, ichor stops unless you pass `--yes`.";

    FACTORY_UNREACHABLE = Warning "factory-unreachable" "The Image Factory did not answer",
        "An Image Factory builds an installer only for a schematic that has been registered with it. If this one never \
         was, the node's image pull fails with 404 and the node returns to maintenance mode.";

    FACTORY_REFUSED = Error "factory-refused" "The Image Factory cannot build this image",
        "The factory rejected the schematic, does not have the Talos version or the overlay, or gave the schematic a \
         different ID, as a factory with authentication does.";

    UNKNOWN_EXTENSION = Error "unknown-extension" "The Image Factory has no such extension",
        "The factory accepts a schematic with any extension names, and fails only when a node pulls the image.";

    SNAPSHOT_UNUSABLE = Error "snapshot-unusable" "A snapshot cannot be decrypted, or is incomplete",
        "`restore` decrypts and verifies the whole file before it contacts the cluster. A snapshot must end in its \
         SHA-256 checksum, and a database that was copied from a node must be readable. ichor looks for decryption \
         keys in the same places as sops.";

    FOREIGN_SNAPSHOT = Error "foreign-snapshot" "The snapshot belongs to another cluster",
        "Restoring it would run that cluster's workloads here, with Secrets that this cluster's key cannot decrypt. \
         ichor identifies a snapshot by the cluster name in its header, and by the Kubernetes CA in its data.";

    SNAPSHOT_UNPROVEN = Warning "snapshot-unproven" "ichor cannot verify that the snapshot belongs to this cluster",
        "Kubernetes writes its CA into etcd when it first starts. This snapshot was taken before that, or is not from \
         a Kubernetes cluster.";

    TOOL_MISSING = Error "tool-missing" "An add-on needs a program that is not installed",
        "Charts are installed by `helm`, 3.13 or later, and kustomize folders are built by `kubectl`. ichor looks \
         for them on PATH before it changes anything, and needs helm only when a chart has to change.";

    ADDON_UNAVAILABLE = Error "addon-unavailable" "A chart or manifest cannot be fetched",
        "`up` fetches each chart and URL, and builds each kustomize directory, before it changes anything. That way \
         you find out about a wrong URL before the cluster is built.";
}
