//! `addons.manifests` as a patch, for a cluster on which nobody runs `up`.

use ichor_spec::{Addon, Cluster, Manifests, Object, Origin};
use ichor_yaml::{Diagnostic, Findings, Indent, Node, emit, map};

use super::rules::{NEEDS_UP, SECRET_IN_PATCH};

const HEADING: &str = "# addons.manifests\n";

/// Whether this is a patch that [`carried_manifests`] generated.
pub fn is_carrier(patch: &str) -> bool {
    patch.starts_with(HEADING)
}

/// The control planes' patch that has Talos apply the manifests, and a finding for each add-on that is not in it.
pub fn carried_manifests(cluster: &Cluster) -> (Option<String>, Findings) {
    let (mut inline, mut urls, mut found) = (Vec::new(), Vec::new(), Findings::new());
    for addon in &cluster.addons {
        match addon.manifests().map(|manifests| (manifests, &manifests.origin)) {
            Some((_, Origin::Url(url))) if url.secret || holds_secret(cluster, url) => {
                found.push(secret(addon, url, "its URL is secret"))
            }
            Some((manifests, Origin::Url(url))) if manifests.namespace == "default" => urls.push(url.clone()),
            Some((manifests, Origin::Files)) => {
                found.extend(addon.objects().iter().find_map(|object| secret_in(cluster, addon, object)));
                let bodies: Vec<Node> = addon.objects().iter().map(|object| placed(object, manifests)).collect();
                // Talos applies them in the order of their names, after its own.
                let name = format!("ichor-{:02}", inline.len() + 1);
                inline.push(map! { "name" => name, "contents" => emit(&bodies, Indent::Two) });
            }
            _ => found.push(left_out(addon)),
        }
    }
    let mut patch = Node::null();
    for (field, items) in [("cluster.inlineManifests", inline), ("cluster.extraManifests", urls)] {
        if !items.is_empty() {
            patch.set(field, Node::list(items));
        }
    }
    ((!patch.is_null()).then(|| HEADING.to_owned() + &emit([&patch], Indent::Two)), found)
}

/// Sets the namespace, since Talos has no default for an object without one. The API server drops it if the kind has
/// none.
fn placed(object: &Object, manifests: &Manifests) -> Node {
    let mut body = object.body.clone();
    let is_global = object.is_definition() || object.kind == "Namespace" || object.kind.starts_with("ClusterRole");
    if object.namespace.is_none() && !is_global {
        body.set("metadata.namespace", &manifests.namespace);
    }
    body
}

/// A secret that is detected only by its name or its form may be waived.
fn holds_secret(cluster: &Cluster, url: &Node) -> bool {
    !cluster.waived(SECRET_IN_PATCH.code, None) && ichor_secrecy::holds_secret(url.spelling())
}

fn secret_in(cluster: &Cluster, addon: &Addon, object: &Object) -> Option<Diagnostic> {
    let mut body = object.body.clone();
    if !cluster.waived(SECRET_IN_PATCH.code, None) && !object.is_definition() {
        ichor_secrecy::mark(&mut body);
    }
    let mut first = None;
    body.visit(&mut |node| first = first.or(node.secret.then_some(node)));
    Some(secret(addon, first?, &format!("its {} holds a secret", object.kind)))
}

fn secret(addon: &Addon, place: &Node, why: &str) -> Diagnostic {
    SECRET_IN_PATCH
        .finding(format!("{} cannot be embedded in the machine config: {why}", addon.name))
        .at(place, "")
        .at(addon.span.clone(), "listed here")
        .help("remove it from `addons`, and deliver it to the new cluster another way; or use `ichor up`")
}

fn left_out(addon: &Addon) -> Diagnostic {
    let effect = if addon.is_cni { ", and nodes stay NotReady without it" } else { "" };
    NEEDS_UP
        .finding(format!("{} is not in these manifests{effect}", addon.name))
        .at(addon.span.clone(), "")
        .help("save its objects to a file, as `helm template` or `kubectl kustomize` does, and list that instead")
}
