//! The size of a disk as the node sees it, on file storage.

use ichor_testbed::{HostCluster, HostOptions, Mode, isolated};
use serde_json::json;

use super::{CORE, project, restart, up_as_planned};

fn gib_seen_by(host: &HostCluster, name: &str) -> u64 {
    let mut size = 0;
    host.node(name).unwrap().change_machine(|machine| size = machine.disks[0].size);
    size >> 30
}

#[test]
fn a_disk_has_the_size_that_the_spec_gives_it() {
    isolated(|| {
        let Some(host) = HostCluster::start(HostOptions::new(Mode::Light, 2)) else { return };
        let project = project(&host.kubeconfig(), &[("worker, count: 1", "worker, count: 1, disk: 12GiB")]);
        project.run("up").succeeds();
        assert_eq!([gib_seen_by(&host, "lab-cp-1"), gib_seen_by(&host, "lab-wk-1")], [20, 12]);

        project.edit("12GiB", "30GiB");
        project.run("up --yes").fails("vm-fixed").says("does not allow volume expansion");
        let class = "/apis/storage.k8s.io/v1/storageclasses/local-path";
        assert_eq!(host.request("PATCH", class, &json!({"allowVolumeExpansion": true})).0, 200);

        // The volume grows, and the file in it does not.
        project.run("up --yes").fails("disk-not-grown").says("ExpandDisks").never_says("matches the spec");
        let boots = host.node("lab-wk-1").unwrap().inspect().boots;
        project.run("up --yes").fails("disk-not-grown");
        assert_eq!(host.node("lab-wk-1").unwrap().inspect().boots, boots);
        host.set_expand_disks(true);
        restart(&host, "lab-wk-1");
        assert_eq!(up_as_planned(&project), [""; 0]);

        project.edit("30GiB", "40GiB");
        let steps = up_as_planned(&project);
        assert!(steps.contains(&"disk lab-wk-1-system grow-disk".to_owned()), "{steps:?}");
        assert!(gib_seen_by(&host, "lab-wk-1") >= 40);
        let claim = host.get(&format!("{CORE}/persistentvolumeclaims/lab-cp-1-system"));
        assert_eq!(claim["spec"]["resources"]["requests"]["storage"], "20Gi");
    });
}
