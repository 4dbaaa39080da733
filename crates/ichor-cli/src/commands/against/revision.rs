//! `plan --against git:REV`: what the spec changes since a revision. Both are rendered with placeholder secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ichor_import::{Compared, Upgrade};
use ichor_spec::{Addon, Bindings, Chart, Cluster, Content, Location, Manifests, NodeSpec, Object, Origin};
use ichor_talos_config::Secrets;
use ichor_yaml::{Diagnostic, Findings, Indent, Node};

use super::checkout::Checkout;
use super::{Difference, settings};
use crate::Failure;
use crate::args::Selection;
use crate::project::{Project, environment, spec_path};
use crate::rules::{BAD_REVISION, VALUES_MASKED};

pub(super) fn compare(spec: Option<&Path>, revision: &str, selection: &Selection) -> Result<Difference, Failure> {
    let path = spec_path(spec)?;
    let checkout = Checkout::of(path.parent().unwrap_or(&path), revision)?;
    let old_path = checkout.path_of(&path).filter(|path| path.exists());
    let load = |is_masked: bool| {
        let environment = || if is_masked { environment().masking_encrypted_values() } else { environment() };
        let new = Project::load_with(Some(&path), environment(), ichor_spec::load)?;
        // The revision may be anyone's branch, so it runs nothing on this machine.
        let load = |path: &Path| {
            Project::load_with(Some(path), environment().with_outputs_of(&new.environment), ichor_spec::load)
        };
        let in_revision = |Failure(found): Failure| {
            let finding = BAD_REVISION.finding(format!("the spec does not load at {revision}, for the reasons below"));
            Failure(
                [finding.help("compare with a revision that passes `ichor check`")].into_iter().chain(found).collect(),
            )
        };
        let old = old_path.as_deref().map(load).transpose().map_err(in_revision)?;
        Ok((old, new))
    };
    let mut findings = Findings::new();
    let (old, new) = match load(false) {
        Err(Failure(found)) if found.iter().any(|finding| finding.is(&ichor_sops::rules::NO_KEY)) => {
            findings.push(masked());
            load(true).map_err(|Failure(found)| Failure([masked()].into_iter().chain(found).collect()))?
        }
        loaded => loaded?,
    };

    let (old, label) = (old.as_ref().map(|old| &old.cluster), format!("git:{revision}"));
    let (mut nodes, mut others) = (Vec::new(), Vec::new());
    for node in new.selected(selection)? {
        match old.and_then(|old| Some((old, earlier_self(old, &new.cluster, node)?))) {
            Some(before) => {
                nodes.push(compare_node(before, (&new.cluster, node), &label));
                others.extend(machine_changes(before.1, node));
            }
            None => others.push(format!("+ node {} ({}, {})", node.name, node.role, node.address)),
        }
    }
    if new.select(selection)?.is_none() {
        let kept: BTreeSet<_> =
            new.cluster.nodes.iter().filter_map(|node| Some(&earlier_self(old?, &new.cluster, node)?.name)).collect();
        let gone = old.iter().flat_map(|old| &old.nodes).filter(|node| !kept.contains(&node.name));
        others.extend(gone.map(|node| format!("- node {} (`ichor up --prune` wipes it)", node.name)));
        if let Some((old, old_path)) = old.zip(old_path.as_deref()) {
            others.extend(settings::changes((old, old_path), (&new.cluster, &path)));
        }
        others.extend(addon_changes(old.map_or(&[], |old| &old.addons), &new.cluster.addons, &checkout));
        if old.is_some() && new.cluster.secrets.file().is_some_and(|file| checkout.has_changed(file)) {
            others.push(format!("! {} has changed, and is not compared", new.cluster.secrets));
        }
    }
    findings.extend(new.warnings);
    let sameness = format!("the spec gives the same configs, machines, add-ons and settings as at {revision}");
    Ok(Difference { cluster: new.cluster.name, nodes, others, findings, sameness })
}

/// The node of the same name, or else the one that had this node's address and has lost its name.
fn earlier_self<'a>(old: &'a Cluster, new: &Cluster, node: &NodeSpec) -> Option<&'a NodeSpec> {
    let is_renamed = |it: &&NodeSpec| it.address == node.address && new.node(it.name.as_str()).is_none();
    old.node(node.name.as_str()).or_else(|| old.nodes.iter().find(is_renamed))
}

fn masked() -> Diagnostic {
    let finding = VALUES_MASKED.finding("there is no key for the encrypted files, so their values are placeholders");
    finding.help("a value that the spec must parse, such as an address, needs the key, or a file that is not encrypted")
}

fn compare_node(old: (&Cluster, &NodeSpec), new: (&Cluster, &NodeSpec), label: &str) -> Compared {
    let secrets = Secrets::placeholder();
    let [before, after] = [old, new].map(|(cluster, node)| cluster.render(node, &secrets, &Bindings::default()).config);
    let (from, to) = (&old.1.image, &new.1.image);
    let is_upgrade = from.version != to.version || from.schematic_id != to.schematic_id;
    Compared {
        node: new.1.name.clone(),
        file: label.into(),
        changes: before.diff(&after),
        impact: before.impact(&after, from.version.minor(), &[]),
        upgrade: is_upgrade.then(|| Upgrade { from: from.version.clone(), to: to.version.clone() }),
    }
}

/// What differs of a node and is not in its config.
fn machine_changes(old: &NodeSpec, new: &NodeSpec) -> Vec<String> {
    let describe = |node: &NodeSpec| {
        let vm = node.vm.as_ref();
        let disks = vm.iter().flat_map(|vm| &vm.data_disks).map(|(name, size)| format!("{name} {size}"));
        [
            ("address", node.address.to_string()),
            ("Talos", node.image.version.to_string()),
            ("maxUnavailable", node.rollout.max_unavailable.to_string()),
            ("maintenance", node.is_out_of_service.to_string()),
            ("cpus", vm.map(|vm| vm.cpus.to_string()).unwrap_or_default()),
            ("memory", vm.map(|vm| vm.memory.to_string()).unwrap_or_default()),
            ("disk", vm.map(|vm| vm.disk.to_string()).unwrap_or_default()),
            ("dataDisks", format!("[{}]", disks.collect::<Vec<_>>().join(", "))),
        ]
    };
    let pairs = describe(old).into_iter().zip(describe(new)).filter(|(old, new)| old != new);
    let mut lines: Vec<String> =
        pairs.map(|((what, from), (_, to))| format!("~ node {}: {what} {from} -> {to}", new.name)).collect();
    if old.name != new.name {
        lines.push(format!("~ node {0} is renamed to {1} (`ichor up --rebuild {1}` wipes it)", old.name, new.name));
    }
    if old.rollout.gates != new.rollout.gates {
        lines.push(format!("~ node {}: gates", new.name));
    }
    if old.vm.as_ref().map(|vm| &vm.patches) != new.vm.as_ref().map(|vm| &vm.patches) {
        lines.push(format!("~ node {}: vmPatches", new.name));
    }
    lines
}

fn addon_changes(old: &[Addon], new: &[Addon], checkout: &Checkout) -> Vec<String> {
    let mut lines = Vec::new();
    for addon in new {
        let details = match (old.iter().find(|it| it.name == addon.name).map(|it| &it.content), &addon.content) {
            (None, _) => {
                lines.push(format!("+ add-on {}", addon.name));
                continue;
            }
            (Some(Content::Chart(before)), Content::Chart(after)) => chart_changes(before, after, checkout),
            (Some(Content::Manifests(before)), Content::Manifests(after)) => manifest_changes(before, after, checkout),
            (Some(_), _) => vec!["~ it changes between a chart and manifests".to_owned()],
        };
        lines.extend((!details.is_empty()).then(|| format!("~ add-on {}", addon.name)));
        lines.extend(details.into_iter().map(|line| format!("       {line}")));
    }
    let gone = old.iter().filter(|addon| new.iter().all(|it| it.name != addon.name));
    lines.extend(gone.map(|addon| format!("- add-on {} (it stays installed)", addon.name)));
    lines
}

fn chart_changes(old: &Chart, new: &Chart, checkout: &Checkout) -> Vec<String> {
    let mut lines = Vec::new();
    let version = |chart: &Chart| chart.version.clone().unwrap_or_else(|| "unpinned".to_owned());
    if old.version != new.version {
        lines.push(format!("~ version: {} -> {}", version(old), version(new)));
    }
    let is_other_chart = match (&old.location, &new.location) {
        (Location::Local(_), Location::Local(path)) => checkout.has_changed(path),
        (before, after) => before != after,
    };
    if is_other_chart || (&old.release, &old.namespace) != (&new.release, &new.namespace) {
        lines.push("~ its chart, release name or namespace".to_owned());
    }
    lines.extend(value_changes(&old.values, &new.values));
    lines
}

fn value_changes(old: &Node, new: &Node) -> Vec<String> {
    let [before, after] = [old, new].map(|values| ichor_yaml::emit([&values.redacted()], Indent::Two));
    let diff = similar::TextDiff::from_lines(&before, &after);
    let hunks = diff.grouped_ops(2);
    let changes = hunks.iter().flatten().flat_map(|operation| diff.iter_changes(operation));
    let mut lines: Vec<String> = changes.map(|line| format!("{} {}", line.tag(), line.value().trim_end())).collect();
    if lines.is_empty() && old != new {
        lines.push("~ a secret value".to_owned());
    }
    lines
}

fn manifest_changes(old: &Manifests, new: &Manifests, checkout: &Checkout) -> Vec<String> {
    let (before, after) = match (&old.origin, &new.origin) {
        (Origin::Url(before), Origin::Url(after)) => return value_changes(before, after),
        (Origin::Kustomize(_), Origin::Kustomize(path)) => {
            return Vec::from_iter(checkout.has_changed(path).then(|| "~ the files of its kustomization".to_owned()));
        }
        _ => (old.objects.as_deref().unwrap_or_default(), new.objects.as_deref().unwrap_or_default()),
    };
    let by_name = |objects: &'_ [Object]| -> BTreeMap<String, Node> {
        let name = |it: &Object| {
            format!("{} {}/{}", it.kind, it.namespace.as_deref().unwrap_or_default(), it.name).replace(" /", " ")
        };
        objects.iter().map(|object| (name(object), object.body.clone())).collect()
    };
    let (before, after) = (by_name(before), by_name(after));
    let mut lines = Vec::new();
    for (name, body) in &after {
        match before.get(name) {
            None => lines.push(format!("+ {name}")),
            Some(earlier) if earlier != body => lines.push(format!("~ {name}")),
            Some(_) => {}
        }
    }
    lines.extend(before.keys().filter(|name| !after.contains_key(*name)).map(|name| format!("- {name}")));
    lines
}
