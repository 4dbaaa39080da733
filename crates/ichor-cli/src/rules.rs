//! The command line's own rules, and the list of everybody's.

use ichor_yaml::Rule;

ichor_yaml::rules! {
    static RULES;

    NO_SPEC = Error "no-spec" "There is no cluster.yaml here",
        "Without `-f`, ichor looks for `cluster.yaml` in the current folder and then in each one above it.";

    PROJECT_EXISTS = Error "project-exists" "`init` would overwrite something",
        "`init` only adds what is missing. It never replaces a spec, and never replaces secrets, since a cluster can \
         be reached only with those that it was made from.";

    BAD_ARGUMENT = Error "bad-argument" "An argument names something that is not there, or is in the way",
        "Nodes and pools are named as in the spec; `ichor nodes` lists them. `-o` replaces only a file that is empty, or \
         that ichor wrote for this cluster, unless `--force` is given. It never replaces the spec or the secrets.";

    SECRETS_LOST = Error "secrets-lost" "There are no secrets, and there may be a cluster",
        "`up` makes new secrets only while every node is seen to be blank. New ones cannot open an existing cluster.";

    SECRETS_SHARED = Error "secrets-shared" "Two clusters would have one secrets bundle",
        "The bundle is a cluster's identity. With one bundle, each cluster's credentials open the other, and Talos's \
         discovery service introduces their nodes to each other, so that a new control plane joins the other's etcd.";

    NOTHING_FOUND = Error "nothing-found" "No machine waits in maintenance mode there",
        "A machine booted from a Talos image takes an address from DHCP, shows it on its console, and waits on port \
         50000 for a config.";

    LEFT_UNBOUND = Info "left-unbound" "A rendered config lacks what only the machine can tell",
        "With no `installDisk` or `link`, `up` chooses from the machine's real hardware. Offline, the config selects \
         no disk at all, and the machine's only physical link.";

    LEFT_BEHIND = Warning "left-behind" "The output folder holds files that the spec no longer gives",
        "`render` replaces its own files and deletes none. The config or the objects of a node that has left the spec \
         stay, and whoever applies the whole folder would bring that node back.";

    SECRET_LEFT_OUT = Warning "capi-secret-left-out" "The rendered manifests lack the cluster's secrets",
        "`render` writes the bundle as a Secret only when it can keep it encrypted. Without that Secret, the bootstrap \
         provider makes secrets of its own, and ichor's credentials do not open the cluster.";

    CANNOT_MERGE = Error "cannot-merge" "The file to merge into is not a kubeconfig or talosconfig",
        "`--merge` adds one context to a file and keeps the rest, which it can do only if it can read the file. \
         Like kubectl, it holds `FILE.lock` while it writes.";

    NO_CONSOLE = Error "no-console" "There is no serial log of this node",
        "Only a virtual machine that ichor made has one. It starts anew each time the machine is switched on.";

    CANNOT_LISTEN = Error "cannot-listen" "A tunnel could not be opened",
        "A tunnel listens on 127.0.0.1 only. `ichor tunnel` runs once for each cluster; `ichor exec` opens its own.";

    CANNOT_RUN = Error "cannot-run" "A program could not be started",
        "`ichor exec` looks the program up on PATH, and runs it with `KUBECONFIG` and `TALOSCONFIG` set.";
}

/// The rules that the spec's own crate does not know.
pub(crate) fn live() -> impl Iterator<Item = &'static Rule> {
    [ichor_planner::RULES, ichor_planner::HOST_RULES, ichor_planner::IDENTITY_RULES]
        .into_iter()
        .chain([ichor_doctor::RULES, ichor_engine::RULES, ichor_import::RULES, RULES])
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
