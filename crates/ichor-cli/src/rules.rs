//! The command line's own rules, and the list of every crate's rules.

use ichor_yaml::Rule;

ichor_yaml::rules! {
    static RULES;

    NO_SPEC = Error "no-spec" "There is no cluster.yaml here",
        "Without `-f`, ichor looks for `cluster.yaml` in the current directory and then in each parent directory.";

    PROJECT_EXISTS = Error "project-exists" "`init` would overwrite something",
        "`init` only adds missing files. It never replaces a spec. It never replaces secrets either, because a cluster \
         is accessible only with the secrets that it was created with.";

    BAD_ARGUMENT = Error "bad-argument" "An argument is invalid, or would overwrite a file",
        "Use the node and pool names from the spec, which `ichor nodes` lists. Unless you pass `--force`, `-o` \
         overwrites only an empty file, or one that ichor wrote for this cluster. It never overwrites the spec or the \
         secrets.";

    SECRETS_LOST = Error "secrets-lost" "The secrets file is missing, and the cluster may already exist",
        "`up` generates new secrets only if it can see that no node is configured yet. New secrets would not give \
         access to an existing cluster.";

    SECRETS_SHARED = Error "secrets-shared" "Two clusters would share one secrets bundle",
        "The secrets bundle is a cluster's identity. If two clusters share one, each cluster's credentials work on the \
         other, and Talos's discovery service introduces their nodes to each other. A new control plane node can then \
         join the other cluster's etcd.";

    ROTATION_UNFINISHED = Error "rotation-unfinished" "A rotation was begun and has not finished",
        "While the file with the new secrets exists, some nodes may have the old credential and some the new. `up`, \
         `plan` and `render` are refused, because they would put the old one back. Do not delete that file: it may \
         have the only copy of a key that the nodes already use.";

    CANNOT_ROTATE = Error "cannot-rotate" "This cannot be rotated, or not from this project",
        "Talos has no overlap of old and new for the etcd CA or the cluster secret. A rotation also has to write the \
         secrets file, and must not change the secrets of another cluster.";

    CERTIFICATE_EXPIRING = Warning "certificate-expiring" "A CA or a client certificate expires soon",
        "`status` warns a year before a CA expires, and 30 days before the certificate in a talosconfig does. Talos \
         renews the nodes' own certificates, but never a CA.";

    BAD_REVISION = Error "bad-revision" "The git revision cannot be read",
        "`plan --against git:REV` runs git to get the project's files as they were. A shallow clone, which is the \
         default in CI, may lack that revision.";

    VALUES_MASKED = Info "encrypted-values-masked" "Encrypted values were compared without being decrypted",
        "With no key, each encrypted value is replaced by a placeholder that changes when its ciphertext does. A \
         changed number or boolean is not seen, and a file that was encrypted again looks changed everywhere.";


NOTHING_FOUND = Error "nothing-found" "No machine in maintenance mode was found",
        "A machine booted from a Talos image gets an address from DHCP, shows it on its console, and waits for a \
         config on port 50000.";

    LEFT_UNBOUND = Info "left-unbound" "A rendered config lacks values that depend on the machine's hardware",
        "Without `installDisk` or `link`, `up` chooses them from the machine's actual hardware. A config that is \
         rendered offline selects no disk at all, and selects the machine's only physical link.";

    LEFT_BEHIND = Warning "left-behind" "The output directory has files that the spec no longer generates",
        "`render` overwrites its own files, but deletes none. The config or objects of a node that was removed from \
         the spec remain, so applying the whole directory would bring that node back.";

    SECRET_LEFT_OUT = Warning "capi-secret-left-out" "The rendered manifests lack the cluster's secrets",
        "`render` writes the secrets bundle as a Secret only if it can keep it encrypted. Without that Secret, the \
         bootstrap provider generates its own secrets, and ichor's credentials do not work on the cluster.";

    CANNOT_MERGE = Error "cannot-merge" "The file to merge into is not a kubeconfig or talosconfig",
        "`--merge` adds one context to a file and keeps the rest, so it must be able to parse the file. Like kubectl, \
         it holds `FILE.lock` while it writes.";

    NO_CONSOLE = Error "no-console" "There is no serial log for this node",
        "Only a VM that ichor created has a serial log. The log is cleared each time the VM is powered on.";

    CANNOT_LISTEN = Error "cannot-listen" "A tunnel could not be opened",
        "A tunnel listens only on 127.0.0.1. Only one `ichor tunnel` can run for each cluster. `ichor exec` opens its \
         own tunnel.";

    CANNOT_RUN = Error "cannot-run" "A program could not be started",
        "`ichor exec` looks the program up on PATH, and runs it with `KUBECONFIG` and `TALOSCONFIG` set.";
}

/// The rules that the spec's own crate does not know.
pub(crate) fn live() -> impl Iterator<Item = &'static Rule> {
    [ichor_planner::RULES, ichor_planner::HOST_RULES, ichor_planner::IDENTITY_RULES]
        .into_iter()
        .chain([ichor_doctor::RULES, ichor_engine::RULES, ichor_import::RULES, ichor_migrate::RULES, RULES])
        .flatten()
        .copied()
        .chain(ichor_doctor::files::rules())
}

/// Every rule, by code.
pub(crate) fn all() -> Vec<&'static Rule> {
    let mut all: Vec<&Rule> = ichor_spec::all_rules().chain(crate::providers::IN_SPEC.rules()).chain(live()).collect();
    all.sort_by_key(|rule| rule.code);
    all
}

#[cfg(test)]
mod tests {
    #[test]
    fn codes_are_distinct() {
        for pair in super::all().windows(2) {
            assert_ne!(pair[0].code, pair[1].code);
        }
    }
}
