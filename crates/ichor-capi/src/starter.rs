//! The provider's part of the spec that `ichor init` writes.

use ichor_spec::provider::Starter;

/// The endpoint is not written out: it follows from the name and the namespace, which are the cluster's identity.
pub fn starter(name: &str) -> Starter {
    let context = ichor_kubevirt::starter::context_line();
    let starts_with_digit = name.starts_with(|first: char| first.is_ascii_digit());
    Starter {
        name: if starts_with_digit { format!("cluster-{name}") } else { name.to_owned() },
        provider: format!(
            "
  capi: # Cluster API, with the KubeVirt provider and the two Talos providers
    namespace: default
    {context}
    # storageClass: local-path # default: the host cluster's default class"
        ),
        endpoint: None,
        rest: "# defaults: # for every machine; pools take the same keys
#   image: {extensions: [qemu-guest-agent]}
#   patches: [patches/]
pools:
  cp: {role: controlplane, count: 1, cpus: 2, memory: 4GiB, disk: 20GiB}
  wk: {role: worker, count: 2, cpus: 2, memory: 2GiB, disk: 20GiB}
"
        .to_owned(),
    }
}
