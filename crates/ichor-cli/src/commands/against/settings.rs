//! What differs between two revisions of a spec, and belongs to no node or add-on.

use std::path::Path;

use ichor_spec::Cluster;
use ichor_yaml::{Node, Source};

/// Each side is a cluster and the path of its spec.
pub(super) fn changes(old: (&Cluster, &Path), new: (&Cluster, &Path)) -> Vec<String> {
    let pairs = describe(old.0).into_iter().zip(describe(new.0)).filter(|(old, new)| old != new);
    let mut lines: Vec<String> = pairs.map(|((key, from), (_, to))| format!("~ {key}: {from} -> {to}")).collect();
    let keys = ["provider", "secrets", "waive"].into_iter();
    lines.extend(keys.filter(|key| as_written(old, key) != as_written(new, key)).map(|key| format!("~ {key}")));
    lines
}

fn describe(cluster: &Cluster) -> [(&'static str, String); 5] {
    let (backups, unset) = (&cluster.backups, || "unset".to_owned());
    let folder = backups.folder.strip_prefix(&cluster.dir).unwrap_or(&backups.folder);
    [
        ("protect", cluster.protect.to_string()),
        ("backup.folder", folder.display().to_string()),
        ("backup.to", backups.to.as_ref().map_or_else(unset, ToString::to_string)),
        ("backup.keep", backups.keep.map_or_else(unset, |keep| keep.to_string())),
        ("backup.recipients", format!("[{}]", backups.recipients.join(", "))),
    ]
}

/// The key's values in the spec and its bases. Once loaded, they would hold paths, which differ between two checkouts.
fn as_written((cluster, spec): (&Cluster, &Path), key: &str) -> Vec<Node> {
    let files = cluster.bases.iter().map(AsRef::as_ref).chain([spec]);
    let documents = files.filter_map(|file| ichor_yaml::parse(&Source::read(file).ok()?).ok()).flatten();
    documents.filter_map(|document| document.get(key).cloned()).collect()
}
