//! Real `talosctl rotate-ca`, against the stand-in, and what ichor makes of its work.

use ichor_test_support::tool;
use ichor_testbed::isolated;

use super::assert_no_node_is_locked_out;
use crate::project::running;

#[test]
fn a_rotation_that_talosctl_made_is_adopted() {
    isolated(|| {
        let Some(_) = tool("talosctl") else { return };
        let (project, testbed) = running();
        project.run("talosconfig -o old").succeeds();
        project
            .shell(
                "talosctl --talosconfig old -n 192.168.1.11 rotate-ca --dry-run=false --output new \
                 --control-plane-nodes 192.168.1.11,192.168.1.12,192.168.1.13 --worker-nodes 192.168.1.21,192.168.1.22",
            )
            .succeeds();
        project.run("plan").exits(1).says("ichor rotate --adopt");
        project.run("rotate --adopt --yes").fails("cannot-rotate").says("--talosconfig");

        project.run("rotate --adopt --talosconfig new --yes").succeeds().says("Rotated talos-ca, kubernetes-ca");
        assert_no_node_is_locked_out(&project, &testbed);
        // The bundle is still one that talosctl reads.
        project
            .shell("talosctl gen config lab https://192.168.1.10:6443 --with-secrets secrets.yaml -o made")
            .succeeds();
    });
}
