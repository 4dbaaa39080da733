//! Putting this cluster's entries into a kubeconfig or talosconfig, beside those of other clusters.

use ichor_yaml::{Map, Node};

/// Each list of a kubeconfig, and the key under which its entries have their settings.
const SECTIONS: [(&str, &str); 3] = [("clusters", "cluster"), ("users", "user"), ("contexts", "context")];
const CA: &str = "cluster.certificate-authority-data";
/// A user with one of these logs in some other way than with a certificate from ichor.
const OTHER_LOGINS: [&str; 6] = ["token", "tokenFile", "exec", "auth-provider", "username", "client-certificate"];

pub(super) fn is_kubeconfig(file: &Node) -> bool {
    let is_list = |section: &str| file.get(section).is_none_or(|entries| entries.as_list().is_some());
    let has_a_key = ["clusters", "users", "current-context"].iter().any(|key| file.get(key).is_some());
    let is_one = file.str_at("kind") == Some("Config") || has_a_key || file.as_map().is_some_and(Map::is_empty);
    is_one && SECTIONS.iter().all(|(section, _)| is_list(section))
}

pub(super) fn is_talosconfig(file: &Node) -> bool {
    match file.get("contexts") {
        Some(contexts) => contexts.as_map().is_some(),
        None => file.get("context").is_some() || file.as_map().is_some_and(Map::is_empty),
    }
}

/// `name`, `name-2`, `name-3`, ...
fn numbered(name: &str, number: u32) -> String {
    if number == 1 { name.to_owned() } else { format!("{name}-{number}") }
}

/// Sets each of our keys, and keeps those that the user added.
fn update(theirs: &mut Node, ours: &Node) {
    for (key, value) in ours.entries() {
        theirs.set(key.spelling(), value);
    }
}

/// Returns the context's name. An existing context with our name is ours only if it has our CA.
pub(super) fn merge_talosconfig(theirs: &mut Node, ours: &Node) -> String {
    let own_name = ours.str_at("context").unwrap_or_default();
    let own = ours.get("contexts").and_then(|contexts| contexts.get(own_name)).cloned().unwrap_or_else(Node::null);
    let mut contexts = theirs.get("contexts").and_then(Node::as_map).cloned().unwrap_or_else(Map::new);
    let mut number = 1;
    while contexts.get(&numbered(own_name, number)).is_some_and(|taken| taken.get("ca") != own.get("ca")) {
        number += 1;
    }
    let name = numbered(own_name, number);
    let mut context = contexts.get(&name).cloned().unwrap_or_else(|| Map::new().into());
    update(&mut context, &own);
    contexts.insert(&name, context);
    theirs.set("context", &name);
    theirs.set("contexts", contexts);
    name
}

/// The names of a cluster, a user and a context, in the order of [`SECTIONS`].
type Names = [String; 3];

/// Returns the index of the file that has the context, and the context's name.
///
/// kubectl reads all of `files` as one, and the first to have a name wins. So a name must be free in every file, and
/// an entry is updated in the file that it is in.
pub(super) fn merge_kubeconfig(files: &mut [Node], ours: &Node) -> (usize, String) {
    let own = |section: &str| ours.items_at(section).first().cloned().unwrap_or_else(Node::null);
    let names_with =
        |number| SECTIONS.map(|(section, _)| numbered(own(section).str_at("name").unwrap_or_default(), number));
    let mut number = 1;
    while !may_use(files, &names_with(number), &own("clusters")) {
        number += 1;
    }
    let names = names_with(number);
    let [cluster, user, context] = &names;

    let mut holder = 0;
    for ((section, key), name) in SECTIONS.into_iter().zip(&names) {
        let mut settings = own(section).get(key).cloned().unwrap_or_else(Node::null);
        let existing = find(files, section, name);
        holder = existing.map_or(0, |(file, _)| file);
        let mut entry = existing.map_or_else(|| ichor_yaml::map! { "name" => name }, |(_, entry)| entry.clone());
        if section == "contexts" {
            settings.set("cluster", cluster);
            settings.set("user", user);
            if let Some(chosen) = entry.at("context.namespace") {
                settings.set("namespace", chosen);
            }
        }
        let mut merged = entry.get(key).cloned().unwrap_or_else(|| Map::new().into());
        update(&mut merged, &settings);
        entry.set(key, merged);
        put(&mut files[holder], section, entry);
    }

    let has_current = |file: &Node| file.str_at("current-context").is_some_and(|current| !current.is_empty());
    let first_with_current = files.iter().position(has_current).unwrap_or(holder);
    files[first_with_current.min(holder)].set("current-context", context);
    (holder, context.clone())
}

/// Whether each name is free or already ours, so that no context of the user's changes its meaning.
fn may_use(files: &[Node], [cluster, user, context]: &Names, own_cluster: &Node) -> bool {
    let is_our_cluster =
        |name: &str| find(files, "clusters", name).is_some_and(|(_, it)| it.at(CA) == own_cluster.at(CA));
    let has_cluster = find(files, "clusters", cluster).is_some();
    if has_cluster && !is_our_cluster(cluster) {
        return false;
    }
    if let Some((_, entry)) = find(files, "users", user) {
        let has_other_login = OTHER_LOGINS.iter().any(|key| entry.get("user").and_then(|it| it.get(key)).is_some());
        if has_other_login || !has_cluster {
            return false;
        }
    }
    for entry in files.iter().flat_map(|file| file.items_at("contexts")) {
        let its_cluster = entry.str_at("context.cluster").unwrap_or_default();
        let uses_user = entry.str_at("context.user") == Some(user);
        if entry.str_at("name") == Some(context) && !(uses_user && its_cluster == cluster) {
            return false;
        }
        if uses_user && its_cluster != cluster && !is_our_cluster(its_cluster) {
            return false;
        }
    }
    true
}

/// The entry that kubectl would use, and the index of its file.
fn find<'a>(files: &'a [Node], section: &str, name: &str) -> Option<(usize, &'a Node)> {
    files.iter().enumerate().find_map(|(index, file)| {
        let entry = file.items_at(section).iter().find(|entry| entry.str_at("name") == Some(name))?;
        Some((index, entry))
    })
}

/// Replaces the entry of that name in place, or adds it at the end.
fn put(file: &mut Node, section: &str, entry: Node) {
    if file.as_map().is_some_and(Map::is_empty) {
        *file = ichor_yaml::map! { "apiVersion" => "v1", "kind" => "Config" };
    }
    let mut entries = file.items_at(section).to_vec();
    match entries.iter_mut().find(|other| other.str_at("name") == entry.str_at("name")) {
        Some(old) => *old = entry,
        None => entries.push(entry),
    }
    file.set(section, Node::list(entries));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn yaml(text: &str) -> Node {
        ichor_yaml::parse_str("f", text).unwrap()
    }

    fn kube(ca: &str, key: &str) -> Node {
        yaml(&format!(
            "{{kind: Config, clusters: [{{name: lab, cluster: {{certificate-authority-data: {ca}}}}}], \
             users: [{{name: admin@lab, user: {{key: {key}}}}}], \
             contexts: [{{name: admin@lab, context: {{cluster: lab, user: admin@lab, namespace: default}}}}]}}"
        ))
    }

    #[test]
    fn a_kubeconfig_entry_is_replaced_only_if_it_is_this_clusters() {
        let mut theirs = [kube("other", "theirs")];
        assert_eq!(merge_kubeconfig(&mut theirs, &kube("ours", "old")).1, "admin@lab-2");
        assert_eq!(merge_kubeconfig(&mut theirs, &kube("ours", "new")).1, "admin@lab-2");
        let keys: Vec<_> = theirs[0].items_at("users").iter().map(|user| user.str_at("user.key").unwrap()).collect();
        assert_eq!(keys, ["theirs", "new"]);
        assert_eq!(theirs[0].items_at("contexts")[1].str_at("context.cluster"), Some("lab-2"));
    }

    #[test]
    fn no_name_is_taken_that_means_something_else_in_any_file() {
        let ours = "clusters: [{name: lab, cluster: {certificate-authority-data: ours}}]";
        for second in [
            "{clusters: [{name: lab, cluster: {server: elsewhere}}]}".to_owned(),
            "{users: [{name: admin@lab, user: {key: theirs}}]}".to_owned(),
            format!("{{{ours}, users: [{{name: admin@lab, user: {{exec: {{command: sso}}}}}}]}}"),
            format!("{{{ours}, contexts: [{{name: admin@lab, context: {{cluster: lab, user: sso}}}}]}}"),
            format!("{{{ours}, contexts: [{{name: work, context: {{cluster: work, user: admin@lab}}}}]}}"),
        ] {
            let mut files = [yaml("{}"), yaml(&second)];
            assert_eq!(merge_kubeconfig(&mut files, &kube("ours", "key")), (0, "admin@lab-2".into()), "{second}");
            assert_eq!(files[1], yaml(&second));
        }
    }

    #[test]
    fn our_entry_is_renewed_where_it_is_and_keeps_what_the_user_added() {
        let with_additions = |key: &str| {
            yaml(&format!(
                "{{clusters: [{{name: lab, cluster: {{certificate-authority-data: ours, proxy-url: 'socks5://jump'}}}}], \
                 users: [{{name: admin@lab, user: {{key: {key}, as: viewer}}}}], \
                 contexts: [{{name: admin@lab, context: {{cluster: lab, user: admin@lab, namespace: web}}}}]}}"
            ))
        };
        let mut files = [yaml("current-context: work"), with_additions("old")];
        assert_eq!(merge_kubeconfig(&mut files, &kube("ours", "new")), (1, "admin@lab".into()));
        assert_eq!(files, [yaml("current-context: admin@lab"), with_additions("new")]);
    }

    #[test]
    fn a_talosconfig_context_is_replaced_only_if_it_is_this_clusters() {
        let config = |settings: &str| yaml(&format!("{{context: lab, contexts: {{lab: {{{settings}}}}}}}"));
        let mut theirs = config("ca: other, key: theirs");
        merge_talosconfig(&mut theirs, &config("ca: ours, key: old, cluster: added"));
        merge_talosconfig(&mut theirs, &config("ca: ours, key: new"));
        let contexts = "{lab: {ca: other, key: theirs}, lab-2: {ca: ours, key: new, cluster: added}}";
        assert_eq!(theirs, yaml(&format!("{{context: lab-2, contexts: {contexts}}}")));
    }

    #[test]
    fn another_kind_of_file_is_not_merged_into() {
        for text in ["version: 1", "[a]", "{kind: Config, clusters: 3, contexts: 3}"] {
            assert!(!is_kubeconfig(&yaml(text)) && !is_talosconfig(&yaml(text)), "{text}");
        }
        assert!(!is_talosconfig(&kube("ours", "key")) && !is_kubeconfig(&yaml("{context: a, contexts: {a: {}}}")));
    }
}
