//! The provider's part of the spec that `ichor init` writes.

use ichor_spec::provider::Starter;
use ichor_yaml::emit_inline;

/// The spec has one control plane. On the pod network of a single-node host, three are less resilient than one.
pub fn starter(name: &str) -> Starter {
    let context = context_line();
    let service = crate::config::Names::new(name).service();
    Starter {
        name: name.to_owned(),
        provider: format!(
            "
  kubevirt:
    {context}
    namespace: default # part of the endpoint
    # storageClass: local-path # default: the host cluster's default class"
        ),
        endpoint: Some(format!("https://{service}.default.svc.cluster.local:6443 # a Service that ichor creates")),
        rest: "  podSubnets: [10.243.0.0/16] # these three must differ from the host cluster's
  serviceSubnets: [10.95.0.0/16]
  dnsDomain: cluster.internal
# defaults: # for every node; pools take the same keys
#   patches: [patches/]
pools:
  cp: {role: controlplane, count: 1, cpus: 2, memory: 4GiB, disk: 20GiB}
  wk: {role: worker, count: 2, cpus: 2, memory: 2GiB, disk: 20GiB}
"
        .to_owned(),
    }
}

/// The context is written out, so that the cluster stays where it is when kubectl's current context changes.
pub fn context_line() -> String {
    match crate::io::host::current_context() {
        Some(context) => format!("context: {}", emit_inline(&context.into())),
        None => "# context: my-host # default: kubectl's current context".to_owned(),
    }
}
