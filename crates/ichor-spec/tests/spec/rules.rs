//! Specs that read well and cannot work, and their near misses that can.

use crate::{check_findings, cluster, loaded};

/// A spec with one pool of control planes and one of workers, a node to a line.
fn with_nodes(top: &str, control_planes: &[&str], workers: &[&str]) -> String {
    let pool = |role: &str, nodes: &[&str]| {
        let lines: String = nodes.iter().map(|node| format!("\n      {node}")).collect();
        if nodes.is_empty() { lines } else { format!("\n  {role}:\n    role: {role}\n    nodes:{lines}") }
    };
    let pools = if top.contains("pools:") { "" } else { "\npools:" };
    format!("{top}{pools}{}{}", pool("controlplane", control_planes), pool("worker", workers))
}

const A: &str = "a: {address: 192.0.2.11}";
const THREE: &[&str] = &[A, "b: {address: 192.0.2.12}", "c: {address: 192.0.2.13}"];
const VIP: &str = "network: {subnet: 192.0.2.0/24, vip: 192.0.2.10}";
const DHCP: &str = "network: {}\nwaive: [control-plane-dhcp]";

fn addressed(name: &str, keys: &str, address: &str) -> String {
    format!(
        "{name}: {{{keys} patches: [machine: {{network: {{interfaces: [{{interface: eth0, addresses: [{address}]}}]}}}}]}}"
    )
}

#[test]
fn nodes_are_checked_against_each_other() {
    let by_patch = addressed("w", "", "192.0.2.11/24") + " # duplicate-address";
    let mistyped = addressed("a", "address: 192.0.2.11,", "192.0.2.12/24") + " # address-not-assigned";
    let behind_nat = addressed("a", "address: 198.51.100.1,", "192.0.2.12/24") + " # address-not-assigned?";
    let cases: &[(&str, &[&str], &[&str])] = &[
        (VIP, THREE, &["w: {address: 192.0.2.21}"]),
        ("pools: # no-control-plane", &[], &[A]),
        ("pools: # no-shared-endpoint network: {vip", THREE, &[]),
        (&format!("{VIP}\npools: # even-control-planes?"), &THREE[..2], &[]),
        ("kubernetes: {version: v1.35.2, endpoint: 'https://k8s.example.net:6443'}", THREE, &[]),
        ("kubernetes: {version: v1.35.2, endpoint: 'https://192.0.2.11:6443'} # no-shared-endpoint?", THREE, &[]),
        (
            "kubernetes: {version: v1.35.2, endpoint: 'https://192.0.2.21:6443'} # endpoint-unserved?",
            &[A],
            &["w: {address: 192.0.2.21}"],
        ),
        (
            &format!(
                "{VIP}\nkubernetes: {{version: v1.35.2, endpoint: 'https://192.0.2.9:6443'}} # endpoint-unserved?"
            ),
            THREE,
            &[],
        ),
        ("finalPatches: [cluster: {controlPlane: {endpoint: 'https://k8s.example.net:6443'}}]", THREE, &[]),
        ("", &[A], &["w: {address: 192.0.2.11} # duplicate-address also a's"]),
        ("", &[A], &[&by_patch]),
        (VIP, &[A], &["w: {address: 192.0.2.10} # duplicate-address the VIP"]),
        ("network: {subnet: 192.0.2.0/24, vip: 192.0.2.11} # vip-in-use", &[A], &[]),
        ("network: {subnet: 192.0.2.0/24, gateway: 198.51.100.1} # gateway-outside-subnet", &[A], &[]),
        ("", &[A], &["w: {address: 198.51.100.2} # address-outside-subnet"]),
        ("", &[A], &["w: {address: w.example.net} # address-outside-subnet"]),
        ("", &[A], &["w: {address: 198.51.100.2, link: {dhcp: true}}"]),
        (
            "",
            &["a: {address: 192.0.2.11, bootAddress: 192.0.2.99}"],
            &["w: {address: 192.0.2.21, bootAddress: 192.0.2.99} # duplicate-address"],
        ),
        ("", &[A], &["w: {address: 192.0.2.21, bootAddress: 192.0.2.11} # duplicate-address?"]),
        (
            "",
            &["a: {address: 192.0.2.11, link: {mac: 52:54:00:aa:bb:01}}"],
            &["w: {address: 192.0.2.21, link: {mac: 5254.00AA.BB01}} # duplicate-hardware"],
        ),
        ("", &[A], &["a: {address: 192.0.2.21} # duplicate-hostname two nodes"]),
        ("", &["a.one.test: {address: 192.0.2.11}"], &["a.two.test: {address: 192.0.2.21} # duplicate-hostname"]),
        (
            "finalPatches: [machine: {kubelet: {registerWithFQDN: true}}]",
            &["a.one.test: {address: 192.0.2.11}"],
            &["a.two.test: {address: 192.0.2.21}"],
        ),
        (
            "finalPatches: [machine: {kubelet: {registerWithFQDN: true}}]\nnetwork: {subnet: 192.0.2.0/24, vip: 192.0.2.10}",
            &[
                "a.one.test: {address: 192.0.2.11}",
                "a.two.test: {address: 192.0.2.12} # duplicate-hostname",
                "b.one.test: {address: 192.0.2.13}",
            ],
            &[],
        ),
        (
            "finalPatches: [{apiVersion: v1alpha1, kind: HostnameConfig, hostname: x}] # duplicate-hostname",
            &[A],
            &["w: {address: 192.0.2.21}"],
        ),
        ("network: {}", &["a: {address: 192.0.2.11} # control-plane-dhcp?"], &["w: {address: w.example.net}"]),
        (DHCP, &[A], &["w: {address: 10.100.0.5} # node-in-cluster-subnet"]),
        ("", &["a: {address: 198.51.100.2} # address-outside-subnet"], &[]),
        (
            &format!("{DHCP}\ntalos: {{version: v1.12.6, contract: v1.11}}"),
            &["a: {address: 192.0.2.11, link: {dhcp: false}} # node-unaddressed"],
            &[],
        ),
        (DHCP, &["a: {address: 192.0.2.11, link: {dhcp: false}} # no-address"], &[]),
        (DHCP, &[&mistyped], &[]),
        (DHCP, &[&behind_nat], &[]),
        ("network: {subnet: 'fd00::/64'}", &["a: {address: 'fd00::11'} # address-family"], &[]),
        (
            "",
            &["a: {address: 192.0.2.11, patches: [cluster: {network: {dnsDomain: x.test}}]} # nodes-disagree?"],
            &["w: {address: 192.0.2.21}"],
        ),
        (&format!("{VIP} # vip-unused?\nwaive: [control-plane-dhcp]\ndefaults: {{auto: {{link: false}}}}"), &[A], &[]),
    ];
    for (top, control_planes, workers) in cases {
        check_findings(&with_nodes(top, control_planes, workers));
    }
}

#[test]
fn a_patch_cannot_change_a_role() {
    let text = with_nodes("", &[A], &["w: {address: 192.0.2.21, patches: [machine: {type: controlplane}]}"]);
    assert!(loaded(&text).findings.iter().any(|it| it.code() == "role-changed" && it.object_name() == Some("w")));
}

#[test]
fn a_shared_finding_is_given_once_and_names_the_nodes_that_do_not_waive_it() {
    let bad = "finalPatches: [machine: {files: [{path: /etc/a, op: create, content: x, permissions: 0o644}]}]";
    let objects = |text: &str| -> Vec<String> {
        loaded(text).findings.iter().map(|it| format!("{} {}", it.code(), it.object_name().unwrap())).collect()
    };
    let workers = ["v: {address: 192.0.2.21, waive: [file-outside-var]}", "w: {address: 192.0.2.22}"];
    assert_eq!(objects(&with_nodes(bad, &[A], &workers)), ["file-outside-var a, w"]);
    let many =
        objects(&format!("{bad}\npools: {{c: {{role: controlplane, count: 1}}, w: {{role: worker, count: 40}}}}"));
    assert!(matches!(many.as_slice(), [one] if one.ends_with(" and 31 more")), "{many:?}");

    let waived = cluster(&with_nodes(
        &format!("{bad}\nwaive: [file-outside-var]"),
        &[A],
        &["v: {address: 192.0.2.21, waive: [no-address]}"],
    ));
    let [a, v] = ["a", "v"].map(|name| Some(&waived.node(name).unwrap().name));
    assert!(waived.waived("file-outside-var", None) && waived.waived("no-address", v));
    assert!(!waived.waived("no-address", a) && !waived.waived("no-address", None));
}

#[test]
fn the_rules_of_other_crates_can_be_made_waivable() {
    ichor_yaml::rules! {
        static LIVE;
        ON_FIRE = Error "on-fire" "The machine is on fire", "It is.";
    }
    let env = crate::environment().with_rules(LIVE.iter().copied());
    let cluster = crate::valid(ichor_spec::load_text("c.yaml", &crate::complete("waive: [on-fire]"), &env));
    assert!(cluster.waived(ON_FIRE.code, None));
}
