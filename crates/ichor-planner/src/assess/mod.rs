//! Comparing one node of the spec with one machine.

mod blank;
mod disk;
mod fixed;
mod installer;
mod link;
mod member;
mod network_first;
mod readable;
mod versions;
mod volumes;

use ichor_spec::{Bindings, Host, NodeSpec};
use ichor_talos_config::{Config, KubernetesImages, Version};
use ichor_yaml::Findings;

pub(crate) use blank::{BlankAssessment, blank};
pub(crate) use fixed::Rebuild;
pub(crate) use member::{MemberAssessment, MemberConfig, member};
pub(crate) use versions::TalosSkew;

use crate::desired::Desired;

/// Attaches the node to each finding, and drops the findings that the node waives.
fn concerning(desired: &Desired, node: &NodeSpec, found: Findings) -> Findings {
    let named = found.into_iter().map(|finding| finding.object(node.name.as_str()));
    named.filter(|finding| !desired.waives(finding)).collect()
}

/// The version in an image's tag, without a suffix such as `-fat`.
pub(crate) fn version_of(image: &str) -> Option<Version> {
    let tag = image.split('@').next()?.rsplit_once(':')?.1;
    ["-fat", "-slim"].iter().find_map(|suffix| tag.strip_suffix(suffix)).unwrap_or(tag).parse().ok()
}

/// The running Kubernetes images whose version the spec would change.
///
/// An image that keeps its version is left to the spec, so that a patch can still move it to a mirror.
fn images_to_keep(running: &Config, wanted: &KubernetesImages) -> KubernetesImages {
    let mut kept = running.kubernetes_images();
    for (running, wanted) in [
        (&mut kept.api_server, &wanted.api_server),
        (&mut kept.controller_manager, &wanted.controller_manager),
        (&mut kept.scheduler, &wanted.scheduler),
        (&mut kept.proxy, &wanted.proxy),
        (&mut kept.kubelet, &wanted.kubelet),
    ] {
        match (running.as_deref().and_then(version_of), wanted.as_deref().and_then(version_of)) {
            (Some(runs), Some(wants)) if runs != wants => {}
            _ => *running = None,
        }
    }
    kept
}

/// Renders with `bindings`, keeping the Kubernetes version of `running`. Also returns the images that the spec asks
/// for.
fn render_beside(
    desired: &Desired,
    node: &NodeSpec,
    mut bindings: Bindings,
    running: Option<&Config>,
) -> (Config, KubernetesImages) {
    bindings.kubernetes_images = None;
    let mut config = desired.render(node, &bindings).config;
    let wanted = config.kubernetes_images();
    running.into_iter().for_each(|running| config.set_kubernetes_images(&images_to_keep(running, &wanted)));
    (config, wanted)
}

/// The config for a machine that does not exist yet. `running` is a control plane's config, and `service` has the
/// addresses of the Service in front of the control planes.
pub(crate) fn first_config(desired: &Desired, node: &NodeSpec, running: Option<&Config>, service: Vec<Host>) -> Config {
    render_beside(desired, node, Bindings { service, opens_apis: true, ..Bindings::default() }, running).0
}

/// The config that a member which cannot be asked is assumed to have.
pub(crate) fn assumed_config(desired: &Desired, node: &NodeSpec, service: Vec<Host>) -> Config {
    desired.render(node, &Bindings { service, ..Bindings::default() }).config
}

/// Formats a list for a help message, one item on each line.
fn listed(things: impl IntoIterator<Item = impl ToString>) -> String {
    let lines: String = things.into_iter().map(|thing| format!("\n  {}", thing.to_string())).collect();
    if lines.is_empty() { " none".to_owned() } else { lines }
}
