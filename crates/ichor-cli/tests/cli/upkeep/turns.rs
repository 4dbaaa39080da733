//! Whose turn it is: the cluster's lock, gates and cordons.

use ichor_testbed::{Phase, Point, isolated, wait_until};
use serde_json::{Value, json};

use super::{LOCK, NODES, cordoned, edit, kill_once_said};
use crate::project::{Project, Ran, counts, running};

#[test]
fn two_checkouts_do_not_both_roll_nodes_and_a_dead_runs_lock_runs_out() {
    isolated(|| {
        let (ours, testbed) = running();
        let theirs = Project::empty();
        ["cluster.yaml", "secrets.yaml"].into_iter().for_each(|file| theirs.write(file, &ours.read(file)));
        let hold = testbed.hold(Point::Phase(Phase::Rebooting));
        let mut first = ours.start("reboot --yes --node wk1");
        hold.wait();
        theirs.run("reboot --yes --node wk2").fails("cluster-locked").says("is changing this cluster");
        assert_eq!(counts(&testbed, |node| node.reboots), [0, 0, 0, 1, 0]);

        first.kill().unwrap();
        first.wait().unwrap();
        drop(hold);
        theirs.run("up --yes").succeeds().says("to expire").says("uncordon");
        assert_eq!((cordoned(&testbed).len(), testbed.kubernetes("GET", LOCK, &Value::Null).0), (0, 404));
    });
}

#[test]
fn a_killed_reboot_carries_on_once_and_only_for_the_same_nodes() {
    isolated(|| {
        let (project, testbed) = running();
        let reboots = || counts(&testbed, |node| node.reboots);
        let interrupt = || {
            let hold = testbed.node(3).hold(Point::Phase(Phase::Rebooting));
            let mut run = project.start("reboot --yes --node cp2,wk1,wk2");
            hold.wait();
            run.kill().unwrap();
            run.wait().unwrap();
        };
        interrupt();
        project.run("reboot --yes --node cp2,wk1,wk2").succeeds().says("has already rebooted cp2");
        assert_eq!(reboots(), [0, 1, 0, 1, 1]);

        interrupt();
        project.run("reboot --yes --node cp2").succeeds().never_says("reboot-resumed");
        assert_eq!(reboots(), [0, 3, 0, 2, 1]);
    });
}

#[test]
fn gates_hold_each_node_and_a_cordon_that_was_there_stays() {
    isolated(|| {
        let (project, testbed) = running();
        project.write(
            "gate.sh",
            "echo $ICHOR_NODE >> asked; test -s \"$KUBECONFIG\" -a -e open || { echo rebalancing >&2; exit 1; }",
        );
        project.edit(
            "role: worker\n",
            "role: worker\n    gates:\n    - command: [sh, gate.sh]\n    - {apiVersion: v1, kind: Node, condition: Ready}\n    \
             - {apiVersion: v1, kind: Node, name: cp1, field: metadata.labels.storage, equals: [ok, idle]}\n",
        );
        project.run("reboot --pool wk").fails("not-confirmed").says("every Node is Ready");
        kill_once_said(&project, "reboot --pool wk --yes", "`sh gate.sh`: rebalancing");
        project.write("open", "");
        kill_once_said(&project, "reboot --pool wk --yes", "cp1 has no such field");
        project.edit("[sh, gate.sh]", "[./absent.sh]");
        project.run("reboot --pool wk --yes").fails("gate-closed").says("no program `./absent.sh`");
        project.edit("[./absent.sh]", "[sh, gate.sh]");
        assert_eq!((counts(&testbed, |node| node.reboots), cordoned(&testbed).len()), (vec![0; 5], 0));

        edit(&testbed, &format!("{NODES}/wk2"), |node| node["spec"]["unschedulable"] = json!(true));
        project.write("asked", "");
        let reboot = project.start("reboot --pool wk --yes");
        wait_until("a second try", || project.read("asked").lines().count() > 1);
        edit(&testbed, &format!("{NODES}/cp1"), |node| node["metadata"]["labels"]["storage"] = json!("idle"));
        Ran::of(reboot).succeeds();
        assert!(project.read("asked").ends_with("wk1\nwk2\n"));
        assert_eq!(
            (counts(&testbed, |node| node.reboots), cordoned(&testbed)),
            (vec![0, 0, 0, 1, 1], vec!["wk2".to_owned()])
        );
    });
}
