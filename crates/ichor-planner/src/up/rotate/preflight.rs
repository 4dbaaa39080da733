//! What is refused before a rotation, and what the user is warned of.

use ichor_talos_config::{Credential, Minor, Rotation};
use ichor_yaml::Diagnostic;

use super::configs::talos_of;
use crate::decision::Decision;
use crate::locate::Found;
use crate::observed::Member;
use crate::rules::{ROTATION_DISRUPTS, ROTATION_UNSAFE};
use crate::situation::{Node, Situation};

const WITHOUT_THE_NODE: &str = "remove the node from the spec until the rotation is done, and then replace it";

pub(super) fn check(situation: &Situation<'_>, rotation: &Rotation, decision: &mut Decision) {
    for credential in rotation.credentials() {
        let mut members = situation.nodes.iter().filter_map(|node| Some((node, node.member()?)));
        decision.refusals.extend(members.find_map(|(node, member)| unfit(rotation, credential, node, member)));
        decision.findings.extend(disruption(credential));
    }
    for node in situation.nodes.iter().filter(|node| matches!(node.found, Found::Blank(_))) {
        let finding = ROTATION_UNSAFE.finding(format!("{} is in maintenance mode", node.spec.name));
        decision.refusals.push(finding.help(format!("boot it from its disk, or {WITHOUT_THE_NODE}")));
    }

    // A Node is known to be missing from the spec only once every node in the spec has reported its name.
    let names: Option<Vec<&String>> = situation.nodes.iter().map(|node| node.member()?.node_name.as_ref()).collect();
    let Some((names, listed)) = names.zip(situation.observed.api().nodes()) else { return };
    for other in listed.iter().filter(|listed| listed.is_talos && !names.contains(&&listed.name)) {
        let message = format!("{} is not in the spec, and the rotation would lock it out", other.name);
        decision.add_finding(match other.ready {
            true => ROTATION_UNSAFE.finding(message).help("add it to the spec, or remove it with `ichor up --prune`"),
            false => ROTATION_DISRUPTS
                .finding(message)
                .help("it is not Ready; if it is only off, start it and add it to the spec first"),
        });
    }
}

fn unfit(rotation: &Rotation, credential: Credential, node: &Node<'_>, member: &Member) -> Option<Diagnostic> {
    let name = &node.spec.name;
    let document = match credential {
        Credential::TalosCa | Credential::KubernetesCa | Credential::Tokens => None,
        _ if !node.is_control_plane() => return None,
        Credential::ServiceAccount => Some("KubeServiceAccountConfig"),
        Credential::Secretbox => Some("KubeEtcdEncryptionConfig"),
    };
    let fields = credential.fields();
    let field = fields.first()?;
    if credential != Credential::Tokens && talos_of(node) < Minor::v1(7) {
        let message = format!("{name} runs Talos {}, which cannot accept a second {field}", talos_of(node));
        return Some(ROTATION_UNSAFE.finding(message).help("upgrade Talos first"));
    }
    if document.is_some_and(|kind| member.config.of_kind(kind).next().is_none()) {
        let harm = match credential {
            Credential::Secretbox => "make every Secret unreadable",
            _ => "invalidate every service account token at once",
        };
        let message = format!("the config of {name} can hold only one {field}, and replacing it would {harm}");
        let help = "upgrade to Talos 1.14 or later, then run `ichor migrate --contract v1.14 --write` and `ichor up`";
        return Some(ROTATION_UNSAFE.finding(message).help(help));
    }
    let field = fields.iter().find(|field| rotation.phase_of(**field, &member.config).is_none())?;
    let message = format!("the {field} of {name} is neither the one in the secrets nor the new one");
    Some(ROTATION_UNSAFE.finding(message).help(
        "if talosctl has rotated it, run `ichor rotate --adopt`; if a patch sets it, remove that and run `ichor up`",
    ))
}

fn disruption(credential: Credential) -> Option<Diagnostic> {
    let (message, help) = match credential {
        Credential::TalosCa => (
            "every existing talosconfig stops working",
            "issue new ones with `ichor talosconfig`, and restart the pods that use the Talos API",
        ),
        Credential::KubernetesCa => (
            "every existing kubeconfig stops working, and pods that use the Kubernetes API lose it until they restart",
            "afterwards, restart your controllers and operators, and issue new kubeconfigs with `ichor kubeconfig`",
        ),
        Credential::ServiceAccount => (
            "pods that use the Kubernetes API lose it for up to an hour, and long-lived tokens stop working for good",
            "afterwards, restart your controllers and operators, and recreate each service account token Secret",
        ),
        Credential::Tokens | Credential::Secretbox => return None,
    };
    Some(ROTATION_DISRUPTS.finding(message).help(help))
}
