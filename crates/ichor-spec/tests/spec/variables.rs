//! `${{ ... }}`, in the spec's own values and in patches.

use crate::{check_findings, cluster, config, loaded, value};

const VARS: &str = "vars: {zone: attic, port: 80, on: true, list: [1, b], net: {host: h, url: 'http://${{ vars.net.host }}'}, \
                    raw: '$${{ vars.zone }}', yaml: \"x: [\\n\"}";

#[test]
fn variables_give_their_values_and_types() {
    for (written, expected) in [
        ("'${{ vars.zone }}'", r#""attic""#),
        ("'${{vars.port}}'", "80"),
        ("'${{ vars.on }}'", "true"),
        ("'${{ vars.list }}'", r#"[1,"b"]"#),
        ("'${{ vars.net }}'", r#"{"host":"h","url":"http://h"}"#),
        ("'${{ vars.net.url }}:${{ vars.port }}'", r#""http://h:80""#),
        ("'${{ vars.port }}${{ vars.port }}'", r#""8080""#),
        ("'${{ vars.yaml }}'", r#""x: [\n""#),
        ("{'${{ node.name }}': 1}", r#"{"a":1}"#),
        (
            "'${{ node.name }} ${{ node.address }} ${{ node.role }} ${{ node.pool }}'",
            r#""a 192.0.2.11 controlplane cp""#,
        ),
        ("'${{ env.ZONE }}'", r#""attic""#),
        ("'${{ env.COUNT }}'", "3"),
        ("'${{ env.NOTHING }}'", r#""null""#),
        ("'$${{ vars.zone }} ${HOME} {{ x }}'", r#""${{ vars.zone }} ${HOME} {{ x }}""#),
        ("'${{ vars.raw }}'", r#""${{ vars.zone }}""#),
    ] {
        let text = format!("defaults: {{{VARS}, patches: [machine: {{kubelet: {{extraConfig: {{x: {written}}}}}}}]}}");
        let config = config(&cluster(&text), "a");
        assert_eq!(config.at("machine.kubelet.extraConfig.x").unwrap().to_json().to_string(), expected, "{written}");
    }
}

#[test]
fn the_specs_own_values_take_variables() {
    let cluster = cluster(
        "name: '${{ env.ZONE }}'\n\
         talos: '${{ vars.talos }}'\n\
         network: {subnet: '${{ vars.net }}.0/24', vip: '${{ vars.net }}.10'}\n\
         defaults:\n  \
           vars: {talos: {version: 1.12.6}, net: 192.0.2, workers: {w: {address: '${{ vars.net }}.30'}}, raw: '$${{'}\n  \
           annotations: {installer: '${{ node.installer }}', raw: '${{ vars.raw }}'}\n\
         pools:\n  \
           cp: {role: controlplane, count: '${{ env.COUNT }}'}\n  \
           wk: {role: worker, nodes: '${{ vars.workers }}'}",
    );
    let nodes: Vec<_> = cluster.nodes.iter().map(|node| format!("{} {}", node.name, node.address)).collect();
    assert_eq!(nodes, ["attic-cp-1 192.0.2.11", "attic-cp-2 192.0.2.12", "attic-cp-3 192.0.2.13", "w 192.0.2.30"]);
    let config = config(&cluster, "w");
    assert_eq!(
        config.main().unwrap().str_at("machine.nodeAnnotations.installer"),
        Some(&*cluster.nodes[3].image.installer)
    );
    assert_eq!(config.main().unwrap().str_at("machine.nodeAnnotations.raw"), Some("${{"));
}

#[test]
fn a_shared_patch_follows_each_nodes_variables() {
    let cluster = cluster(
        "defaults: {vars: {v: 1.1}, patches: [machine: {nodeAnnotations: {v: '${{ vars.v }}'}}]}\n\
         pools:\n  \
           cp: {role: controlplane, nodes: {a: {address: 192.0.2.11}}}\n  \
           wk: {role: worker, nodes: {b: {address: 192.0.2.12, vars: {v: 1.10}}, c: {address: 192.0.2.13}}}",
    );
    let seen = ["a", "b", "c"]
        .map(|name| config(&cluster, name).at("machine.nodeAnnotations.v").unwrap().shown().into_owned());
    assert_eq!(seen, ["1.1", "1.10", "1.1"]);
}

#[test]
fn misused_variables_are_reported_at_their_line() {
    for text in [
        "defaults:\n  vars: {zone: a}\n  labels: {a: '${{ vars.zoen }}'} # variable-unknown write `zone`",
        "defaults: {labels: {a: '${{ env.ABSENT }}'}} # variable-unknown environment",
        "defaults: {labels: {a: '${{ node.mac }}'}} # variable-unknown `installer`",
        "defaults: {labels: {a: '${{ github.sha }}'}} # variable-unknown $${{",
        "defaults: {labels: {a: '${{ vars.a | upper }}'}} # variable-invalid",
        "defaults: {labels: {a: '${{ vars.a'}} # variable-invalid",
        "defaults:\n  vars: {l: [1]}\n  labels: {a: 'x${{ vars.l }}'} # variable-invalid a list",
        "defaults:\n  vars: {a: '${{ vars.a }}'} # variable-invalid itself\n  labels: {a: '${{ vars.a }}'}",
        "defaults:\n  vars: {m: 9}  # spec-invalid-value\n  link: {mtu: '${{ vars.m }}'}",
        "defaults: {image: {kernelArgs: ['${{ node.installer }}']}} # variable-unknown derived from",
        "defaults: {image: {kernelArgs: ['p=${{ env.DB_PASSWORD }}']}} # schematic-secret",
        "name: '${{ node.name }}' # variable-unknown a single node",
        "provider: '${{ env.ZONE }}' # spec-invalid-value",
        "talos: {version: '${{ env.ABSENT }}'} # variable-unknown",
        "defaults: {patches: ['${{ env.DB_PASSWORD }}']} # spec-invalid-value `(secret)` is not",
        "defaults:\n  vars: {p: {machine: {kubelett: {}}}} # patch-unknown-field\n  patches: ['${{ vars.p }}']",
    ] {
        check_findings(text);
    }
}

#[test]
fn secrecy_goes_wherever_the_value_does() {
    let text = "defaults: {annotations: {a: 'db://${{ env.DB_PASSWORD }}@h', b: '${{ env.ZONE }}'}}";
    let cluster = cluster(text);
    let config = config(&cluster, "a");
    assert_eq!(value(&config, "machine.nodeAnnotations"), "{a: (secret), b: attic}");
    assert!(config.to_yaml().contains("db://hunter2@h"));
    assert!(!format!("{cluster:?}").contains("hunter2"));
    let refused = loaded("defaults: {link: {mac: '${{ env.DB_PASSWORD }}'}}");
    assert!(refused.cluster.is_none() && !format!("{refused:?}").contains("hunter2"));
}

#[test]
fn runaway_variables_are_refused() {
    let chain = |length: usize, next: &dyn Fn(String) -> String| {
        let steps = (0..length).map(|step| format!("v{step}: {}, ", next(format!("${{{{ vars.v{} }}}}", step + 1))));
        format!(
            "defaults: {{vars: {{{}v{length}: end}}, annotations: {{a: '${{{{ vars.v0 }}}}'}}}}",
            steps.collect::<String>()
        )
    };
    let doubling = chain(50, &|next| format!("'{next}{next}{}'", "x".repeat(1000)));
    for text in [doubling, chain(1000, &|next| format!("'{next}'"))] {
        check_findings(&format!("{text} # spec-too-large"));
    }
}
