//! The management cluster that `cargo xtask testbed` starts on a machine that has none of upstream's CRDs.

use ichor_testbed::{ClusterApi, HostCluster, HostOptions, Mode, isolated};

use super::{healthy_nodes, project};

#[test]
fn a_cluster_comes_up_without_upstreams_crds() {
    isolated(|| {
        let options = HostOptions { reference: None, ..HostOptions::new(Mode::Light, 2) };
        let Some(host) = HostCluster::with_cluster_api(options, ClusterApi::default(), None) else { return };
        let project = project(&host.kubeconfig());

        project.run("up --yes").succeeds();
        assert_eq!(healthy_nodes(&project).len(), 2);
    });
}
