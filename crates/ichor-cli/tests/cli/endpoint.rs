//! The node that the cluster's endpoint leads to is not taken away unannounced.

use ichor_testbed::{Testbed, add_host, isolated};

use crate::project::{FIVE_NODES, Project, five_machines};

const NAME: &str = "k8s.lab.example.net";
const CP1: &str = "      cp1: {address: 192.168.1.11}\n";

fn three_control_planes(endpoint: &str) -> String {
    let kubernetes = format!("{{version: v1.34.3, endpoint: 'https://{endpoint}:6443'}}");
    FIVE_NODES[..FIVE_NODES.find("  wk:").unwrap()].replace("{version: v1.34.3}", &kubernetes)
}

fn without_vip(endpoint: &str) -> String {
    three_control_planes(endpoint).replace(", vip: 192.168.1.10", "")
}

fn bring_up(spec: &str, addresses_of_name: &[&str]) -> (Project, Testbed) {
    for address in addresses_of_name {
        add_host(NAME, address.parse().unwrap());
    }
    let (project, testbed) = (Project::new(spec), Testbed::light(five_machines().into_iter().take(3)));
    project.run("up --yes").succeeds();
    (project, testbed)
}

#[test]
fn the_node_whose_address_is_the_endpoint_is_not_removed_and_its_shutdown_is_announced() {
    isolated(|| {
        let three = without_vip("192.168.1.11");
        let (project, testbed) = bring_up(&three, &[]);

        project.edit("192.168.1.11}", "192.168.1.11, encryption: nodeID}");
        project.run("up --yes --timeout 15s --rebuild cp1").fails("endpoint-would-be-lost");
        project.edit("      cp1: {address: 192.168.1.11, encryption: nodeID}\n", "");
        project.run("up --yes --timeout 15s --prune").fails("endpoint-would-be-lost");
        project.edit("192.168.1.11:6443", "192.168.1.12:6443");
        project.run("up --yes --timeout 15s --prune").fails("endpoint-would-be-lost");
        assert_eq!(testbed.etcd_clusters()[0].len(), 3);

        project.write("cluster.yaml", &three);
        project.run("shutdown --node cp2").fails("not-confirmed").never_says("will be down");
        project.run("shutdown --node cp1").fails("not-confirmed").says("the Kubernetes API will be down");

        // This is what the error's help says to do.
        project.edit("192.168.1.11:6443", "192.168.1.12:6443");
        project.run("up --yes").succeeds();
        project.edit(CP1, "");
        project.run("up --yes --prune").succeeds();
    });
}

#[test]
fn a_dns_name_with_one_nodes_address_counts_as_that_address() {
    isolated(|| {
        let (project, testbed) = bring_up(&without_vip(NAME), &["192.168.1.11"]);
        project.run("shutdown --node cp2").fails("not-confirmed").never_says("will be down");
        project.run("shutdown --node cp1").fails("not-confirmed").says("the Kubernetes API will be down");

        project.edit(CP1, "");
        let refused = project.run("up --yes --timeout 15s --prune");
        refused.fails("endpoint-would-be-lost").says(&format!("the DNS record of {NAME}"));
        // The other nodes still use the name.
        project.edit(NAME, "192.168.1.12");
        project.run("up --yes --timeout 15s --prune").fails("endpoint-would-be-lost");
        assert_eq!(testbed.etcd_clusters()[0].len(), 3);

        project.write("cluster.yaml", &without_vip(NAME));
        project.patch("machine: {env: {NOTE: hello}}");
        project.run("plan --node cp1").succeeds().says("the Kubernetes API will be down");
        project.run("plan --node cp2").succeeds().never_says("will be down");

        // With a second record, clients have somewhere else to go.
        add_host(NAME, "192.168.1.12".parse().unwrap());
        project.run("plan --node cp1").succeeds().never_says("will be down");
        project.write("cluster.yaml", &without_vip(NAME).replace(CP1, ""));
        project.run("plan --prune").succeeds();
    });
}

#[test]
fn a_dns_name_with_the_vips_address_counts_as_the_vip() {
    isolated(|| {
        let (project, _testbed) = bring_up(&three_control_planes(NAME), &["192.168.1.10"]);
        project.write("cluster.yaml", &without_vip(NAME));
        project.run("plan").fails("endpoint-would-be-lost");

        project.write("cluster.yaml", &three_control_planes(NAME));
        project.patch("cluster: {apiServer: {extraArgs: {v: '2'}}}");
        let is_announced = |node: &&str| {
            project.run(&format!("plan --node {node}")).succeeds().stdout.contains("the Kubernetes API will be down")
        };
        assert_eq!(["cp1", "cp2", "cp3"].into_iter().filter(is_announced).count(), 1);
    });
}

#[test]
fn a_dns_record_counts_only_if_it_leads_to_a_node_that_stays() {
    isolated(|| {
        // The first two records are left over from nodes that are gone.
        let (project, _testbed) = bring_up(&without_vip(NAME), &["192.168.1.8", "192.168.1.9", "192.168.1.11"]);
        project.run("shutdown --node cp1").fails("not-confirmed").says("the Kubernetes API will be down");
        project.edit(CP1, "");
        project.run("plan --prune").fails("endpoint-would-be-lost");

        add_host(NAME, "192.168.1.12".parse().unwrap());
        project.run("plan --prune").succeeds();
        project.edit(&CP1.replace("cp1", "cp2").replace(".11", ".12"), "");
        project.run("plan --prune").fails("endpoint-would-be-lost");
    });
}

#[test]
fn the_vip_is_not_removed_while_the_endpoint_does_not_resolve() {
    isolated(|| {
        let (project, _testbed) = bring_up(&three_control_planes("192.168.1.10"), &[]);
        project.write("cluster.yaml", &without_vip(NAME));
        project.run("plan").fails("endpoint-would-be-lost").says(&format!("{NAME} does not resolve"));
        add_host(NAME, "192.168.1.12".parse().unwrap());
        project.run("plan").succeeds();
    });
}
