//! Adding a context to the user's own kubeconfig or talosconfig.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ichor_engine::{Overwrite, write_private};
use ichor_yaml::{Diagnostic, Indent, Map, Node, Source};

use super::Client;
use crate::rules::CANNOT_MERGE;

/// Returns the file and the context's name.
pub(crate) fn into_file(client: Client, ours: &Node, given: Option<&Path>) -> Result<(PathBuf, String), Diagnostic> {
    let path = given.map_or_else(|| usual_file(client), |path| Ok(path.to_owned()))?;
    // A link into a dotfiles folder stays a link.
    let path = path.canonicalize().unwrap_or(path);
    let mut documents = Vec::new();
    if path.exists() {
        let source = Source::read(&path)?;
        source.mark_sensitive();
        documents = ichor_yaml::parse(&source)?;
        documents.retain(|document| !document.is_null());
    }
    let merged = match (client, documents.as_mut_slice()) {
        (Client::Kubernetes, []) => ours.str_at("current-context").map(|name| (ours.clone(), name.to_owned())),
        (Client::Talos(_), []) => ours.str_at("context").map(|name| (ours.clone(), name.to_owned())),
        (Client::Kubernetes, [theirs]) => kubeconfig(theirs, ours).map(|name| (theirs.clone(), name)),
        (Client::Talos(_), [theirs]) => talosconfig(theirs, ours).map(|name| (theirs.clone(), name)),
        _ => None,
    };
    let (merged, context) = merged.ok_or_else(|| {
        CANNOT_MERGE
            .finding(format!("{} is not a {}, and was left as it is", path.display(), client.file_name()))
            .help("name another file with `-o FILE`")
    })?;
    // If this fails, so does the write, which says why.
    let _ = path.parent().map(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder));
    write_private(&path, &ichor_yaml::emit([&merged], Indent::Two), Overwrite::Durably)?;
    Ok((path, context))
}

/// Where the tool itself looks, passing over what `ichor env` pointed it at.
fn usual_file(client: Client) -> Result<PathBuf, Diagnostic> {
    let listed = std::env::var_os(client.variable()).unwrap_or_default();
    let is_theirs = |path: &PathBuf| !path.as_os_str().is_empty() && path.iter().all(|part| part != ".ichor");
    let folder = if matches!(client, Client::Kubernetes) { ".kube" } else { ".talos" };
    let in_home = || Some(std::env::home_dir()?.join(folder).join("config"));
    std::env::split_paths(&listed).find(is_theirs).or_else(in_home).ok_or_else(|| {
        CANNOT_MERGE.finding("this user has no home folder").help("name the file to merge into with `-o FILE`")
    })
}

/// `name`, `name-2`, `name-3`, ...
fn suffixes() -> impl Iterator<Item = String> {
    std::iter::once(String::new()).chain((2..).map(|number: u32| format!("-{number}")))
}

/// An entry with our name is replaced only if it has our CA: another cluster may well have the same name.
fn talosconfig(theirs: &mut Node, ours: &Node) -> Option<String> {
    let (name, context) = ours.get("contexts")?.as_map()?.iter().next()?;
    theirs.as_map().filter(|map| map.is_empty() || map.get("contexts").is_some() || map.get("context").is_some())?;
    let mut contexts = theirs.get("contexts").map_or(Some(Map::new()), |contexts| contexts.as_map().cloned())?;
    let is_free = |name: &String| contexts.get(name).is_none_or(|taken| taken.get("ca") == context.get("ca"));
    let name = suffixes().map(|suffix| format!("{name}{suffix}")).find(is_free)?;
    contexts.insert(&name, context);
    theirs.set("contexts", contexts);
    theirs.set("context", &name);
    Some(name)
}

fn kubeconfig(theirs: &mut Node, ours: &Node) -> Option<String> {
    const SECTIONS: [&str; 3] = ["clusters", "users", "contexts"];
    const CA: &str = "cluster.certificate-authority-data";
    let is_list = |section: &&str| theirs.get(section).is_none_or(|entries| entries.as_list().is_some());
    let is_kubeconfig = theirs.str_at("kind") == Some("Config") || theirs.get("clusters").is_some();
    if !(is_kubeconfig || theirs.as_map()?.is_empty()) || !SECTIONS.iter().all(is_list) {
        return None;
    }
    let our = |section: &str| ours.items_at(section).first();
    let name = |section: &str, suffix: &str| Some(format!("{}{suffix}", our(section)?.str_at("name")?));
    let named = |section: &str, suffix: &str| {
        theirs.items_at(section).iter().find(|entry| entry.str_at("name") == name(section, suffix).as_deref())
    };
    let suffix = suffixes().find(|suffix| match named("clusters", suffix) {
        Some(taken) => taken.at(CA) == our("clusters").and_then(|cluster| cluster.at(CA)),
        None => SECTIONS.iter().all(|section| named(section, suffix).is_none()),
    })?;
    // The namespace that the user chose stays.
    let namespace = named("contexts", &suffix).and_then(|context| context.at("context.namespace")).cloned();
    for section in SECTIONS {
        let mut entry = our(section)?.clone();
        entry.set("name", name(section, &suffix)?);
        if section == "contexts" {
            entry.set("context.cluster", name("clusters", &suffix)?);
            entry.set("context.user", name("users", &suffix)?);
            namespace.iter().for_each(|namespace| entry.set("context.namespace", namespace));
        }
        let others = theirs.items_at(section).iter().filter(|other| other.get("name") != entry.get("name"));
        theirs.set(section, Node::list(others.chain([&entry])));
    }
    let context = name("contexts", &suffix)?;
    theirs.set("current-context", &context);
    Some(context)
}

#[cfg(test)]
mod tests {
    use ichor_yaml::parse_str;

    use super::*;

    fn kube(ca: &str, key: &str) -> Node {
        let text = format!(
            "{{kind: Config, clusters: [{{name: lab, cluster: {{certificate-authority-data: {ca}}}}}], \
             users: [{{name: admin@lab, user: {{key: {key}}}}}], \
             contexts: [{{name: admin@lab, context: {{cluster: lab, user: admin@lab}}}}]}}"
        );
        parse_str("f", &text).unwrap()
    }

    #[test]
    fn a_kubeconfig_entry_is_replaced_only_if_it_is_this_clusters() {
        let mut theirs = kube("other", "theirs");
        assert_eq!(kubeconfig(&mut theirs, &kube("ours", "old")).as_deref(), Some("admin@lab-2"));
        assert_eq!(kubeconfig(&mut theirs, &kube("ours", "new")).as_deref(), Some("admin@lab-2"));
        let keys: Vec<_> = theirs.items_at("users").iter().map(|user| user.str_at("user.key").unwrap()).collect();
        assert_eq!(keys, ["theirs", "new"]);
        assert_eq!(theirs.items_at("contexts")[1].str_at("context.cluster"), Some("lab-2"));
    }

    #[test]
    fn a_talosconfig_context_is_replaced_only_if_it_is_this_clusters() {
        let config =
            |ca: &str, key: &str| parse_str("f", &format!("contexts: {{lab: {{ca: {ca}, key: {key}}}}}")).unwrap();
        let mut theirs = config("other", "theirs");
        talosconfig(&mut theirs, &config("ours", "old"));
        talosconfig(&mut theirs, &config("ours", "new"));
        let expected = "{contexts: {lab: {ca: other, key: theirs}, lab-2: {ca: ours, key: new}}, context: lab-2}";
        assert_eq!(theirs, parse_str("f", expected).unwrap());
    }

    #[test]
    fn another_kind_of_file_is_not_merged_into() {
        for text in ["version: 1", "[a]", "{kind: Config, clusters: 3, contexts: 3}"] {
            let mut theirs = parse_str("f", text).unwrap();
            assert_eq!(kubeconfig(&mut theirs, &kube("ours", "key")), None, "{text}");
            assert_eq!(talosconfig(&mut theirs, &parse_str("f", "contexts: {lab: {}}").unwrap()), None, "{text}");
        }
    }
}
