//! Sorts the documents of files into Kubernetes objects, Talos configs and scripts.

mod embedded;
mod pasted;
mod project;
mod remarks;
mod script;
mod template;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use ichor_yaml::{Diagnostic, Node, Source, Span};

pub(super) use self::embedded::Embedded;
pub(super) use self::project::Project;
pub(super) use self::remarks::Remarks;
pub(super) use self::script::{Call, Script};
use self::template::Filled;
pub(super) use self::template::is_unknown;
use super::File;
use super::objects::Objects;
use super::report::{Found, Link};
use super::versions::Versions;
use super::vm_dump::{VmDump, VmDumpReader};

ichor_yaml::rules! {
    pub(super) static RULES;

    NOTHING_TO_EXAMINE = Warning "nothing-to-examine" "The input has nothing that the doctor can check",
        "The doctor reads Kubernetes objects, Talos machine configs and patches, and shell scripts that call talosctl. \
         It finds them in pasted text too, along with `clusterctl describe` output, controller logs and the output of \
         Proxmox's `qm config`. In a folder it opens the files that end in .yaml, .yml, .json, .sh, .conf, .txt or \
         .log, and skips hidden files.",
        recovery: Permanent;

    FILE_SKIPPED = Info "file-skipped" "A file, or part of one, was not examined",
        "Helm and Jinja templates, kustomize patches and encrypted values can be checked only after their own tool has \
         processed them. The doctor does not run those tools, so give it their output.";

    IMPORTABLE = Info "project-importable" "The files belong to a project that ichor can import",
        "talhelper, topf and talstomize build each node's config from a main file and patches. The doctor checks only \
         the patch files. `ichor import` converts the project without changing it, and `ichor check` then checks each \
         node's whole config.";

    VARIABLE_UNSET = Info "variable-unset" "A template's variable has no value",
        "`${NAME}` is taken from `--var`, then from the environment, then from its default. If it still has no value, \
         the namespace and the machine counts get clusterctl's defaults, and any other value is not checked.";
}

/// A file is worth examining only if it has one of these words.
const RELEVANT: [&str; 5] = ["kubevirt.io", "cluster.x-k8s.io", "machine:", "/machine/", "apiVersion: v1alpha1"];
/// These words suggest that something installs add-ons once the cluster is up.
const INSTALLERS: [&str; 6] = ["cilium", "calico", "kube-ovn", "ClusterResourceSet", "HelmChartProxy", "approver"];

/// The Talos documents of one file: a config, or a patch.
pub(super) struct Loose {
    pub(super) file: String,
    pub(super) documents: Vec<Node>,
}

#[derive(Default)]
pub(super) struct Inputs {
    pub(super) objects: Objects,
    pub(super) loose: Vec<Loose>,
    pub(super) scripts: Vec<Script>,
    pub(super) vm_dumps: Vec<VmDump>,
    pub(super) names: Vec<String>,
    /// Whether anything here may install a CNI or another add-on.
    pub(super) has_addons: bool,
    pub(super) projects: Vec<Project>,
    pub(super) remarks: Remarks,
    /// The text of each pasted object that could not be read.
    pub(super) unread: Vec<String>,
    /// What the user says that the nodes run.
    pub(super) versions: Versions,
}

pub(super) fn files(
    files: &[File],
    variable: &dyn Fn(&str) -> Option<String>,
    readers: &[VmDumpReader],
    found: &mut Found,
) -> Inputs {
    let mut inputs = Inputs::default();
    let (mut parsed, mut escaped) = (Vec::new(), Vec::new());
    for File { source, named } in files {
        let (name, text) = (source.name(), source.text());
        inputs.names.push(name.to_owned());
        let uncommented = || text.lines().filter(|line| !line.trim_start().starts_with('#'));
        inputs.has_addons |= INSTALLERS.iter().any(|it| name.contains(it) || uncommented().any(|on| on.contains(it)));
        let vm_dumps: Vec<VmDump> = readers.iter().flat_map(|read| read(source)).collect();
        let has_only_vms = !vm_dumps.is_empty() && !RELEVANT.iter().any(|word| text.contains(word));
        inputs.vm_dumps.extend(vm_dumps);
        if has_only_vms {
            if may_hold_secrets(text) {
                source.mark_sensitive();
            }
            continue;
        }
        if script::is_script(source) {
            inputs.scripts.push(Script::read(source));
            continue;
        }
        // talhelper and Flux substitute variables in a patch, so its `$patch` has to be escaped.
        if let Some(offset) = text.find("$$patch") {
            escaped.push(source.span(offset..offset));
        }
        let unescaped = text.contains("$$patch").then(|| Source::new(name, &text.replace("$$patch", "$patch")));
        let filled = template::fill(unescaped.as_ref().unwrap_or(source), variable);
        let matters = *named || RELEVANT.iter().any(|word| text.contains(word));
        if may_hold_secrets(text) {
            source.mark_sensitive();
            filled.source.mark_sensitive();
        }
        if is_pasted(&filled.source) {
            // In a folder, a text file that has no word of Talos or Cluster API is about something else.
            if !matters && !text.contains("Talos") {
                continue;
            }
            parsed.extend(inputs.take_pasted(&filled, found).into_iter().map(|block| (filled.clone(), block, *named)));
            continue;
        }
        match ichor_yaml::parse(&filled.source) {
            Ok(documents) => parsed.push((filled, documents, *named)),
            Err(error) if matters => found.add(Link::Input, unparsed(source, error)),
            Err(_) => {}
        }
    }
    let overlays: Vec<PathBuf> = parsed.iter().flat_map(|(it, documents, _)| overlays(&it.source, documents)).collect();
    for (filled, documents, _) in &parsed {
        inputs.projects.extend(documents.iter().find_map(|document| Project::read(&filled.source, document)));
    }
    for project in &mut inputs.projects {
        for (filled, documents, _) in &parsed {
            documents.first().into_iter().for_each(|document| project.complete(&filled.source, document));
        }
        found.add(Link::Input, project.pointer_to_import());
    }
    let mut unset = BTreeSet::new();
    let mut first_unset = None;
    for (filled, mut documents, named) in parsed {
        if overlays.contains(&normal(Path::new(filled.source.name()))) {
            let skipped = skipped(&filled.source, "is a kustomize patch, and so holds only parts of objects");
            found.add(Link::Input, skipped.help("examine the result: `kubectl kustomize DIR | ichor doctor -`"));
            continue;
        }
        documents.iter_mut().for_each(|document| filled.hide_secrets(document));
        if inputs.take(&filled.source, documents, named, found) {
            first_unset = first_unset.or(filled.unset.first().map(|(_, span)| span.clone()));
            unset.extend(filled.unset.into_iter().map(|(name, _)| name));
        }
    }
    if let Some(span) = first_unset {
        found.add(Link::Input, unset_variables(&unset, span));
    }
    let is_patch = |span: &Span| inputs.loose.iter().any(|loose| loose.file == span.source().name());
    if let Some(span) = escaped.into_iter().find(is_patch).filter(|_| inputs.projects.is_empty()) {
        let finding = IMPORTABLE.finding("`$$patch` is talhelper's escape, and was read as `$patch`").at(span, "");
        let help = "check the whole project with `ichor import talhelper DIR -o DIR`; talosctl itself needs `$patch`";
        found.add(Link::Input, finding.help(help));
    }
    let count = inputs.objects.len() + inputs.loose.len() + inputs.scripts.len() + inputs.vm_dumps.len();
    if count == 0 && inputs.remarks.is_empty() && found.is_empty() {
        let finding = NOTHING_TO_EXAMINE.finding("there is no Kubernetes object, Talos config or patch in the input");
        found.add(Link::Input, finding.help("name YAML or JSON files, a folder of them, or a dump of a VM's settings"));
    }
    inputs
}

impl Inputs {
    /// Reads the conditions and log lines in pasted text, and returns the documents of each file that was pasted.
    fn take_pasted(&mut self, filled: &Filled, found: &mut Found) -> Vec<Vec<Node>> {
        let source = &filled.source;
        let (pieces, prose) = pasted::split(source);
        self.remarks.read(source, &prose);
        let mut blocks: Vec<Vec<Node>> = Vec::new();
        for piece in pieces {
            if !piece.continues {
                blocks.push(Vec::new());
            }
            let is_object = |it: &Node| it.get("kind").is_some() && !is_talos(it);
            match piece.yaml.documents() {
                Ok(documents) if piece.is_abbreviated && documents.iter().any(is_object) => {
                    let finding = skipped(source, "has an object with lines left out").at(&documents[0], "");
                    found.add(Link::Input, finding.help("paste the whole object"));
                    self.unread.push(piece.yaml.text);
                }
                Ok(mut documents) => {
                    // A reference has a kind too, and no `metadata`.
                    documents.retain(|it| !is_object(it) || it.get("metadata").is_some() || it.get("items").is_some());
                    blocks.last_mut().into_iter().for_each(|block| block.append(&mut documents));
                }
                Err(error) if piece.is_meant() => {
                    // It is often a password that breaks YAML.
                    source.mark_sensitive();
                    match is_template(&piece.yaml.text) {
                        true => found.add(Link::Input, unparsed(source, error)),
                        false => found.garbled(error),
                    }
                    self.unread.push(piece.yaml.text);
                }
                Err(_) => {}
            }
        }
        blocks
    }

    /// Whether the file is in a project, and no project uses it.
    fn is_left_over(&self, file: &str) -> bool {
        self.projects.iter().any(|it| it.holds(file)) && !self.projects.iter().any(|it| it.may_use(file))
    }

    /// Whether the file had anything that rules are about.
    fn take(&mut self, source: &Arc<Source>, documents: Vec<Node>, named: bool, found: &mut Found) -> bool {
        let (mut talos, mut relevant, mut encrypted) = (Vec::new(), false, false);
        let mut pending: Vec<Node> = documents.into_iter().rev().collect();
        while let Some(mut document) = pending.pop() {
            if document.at("sops.mac").is_some() {
                encrypted = true;
                document.as_map_mut().map(|map| map.remove("sops"));
            }
            let api = document.str_at("apiVersion").unwrap_or_default();
            let kind = document.str_at("kind").unwrap_or_default();
            if let Some(items) = document.get("items").and_then(Node::as_list).filter(|_| kind.ends_with("List")) {
                // The items of a typed list omit their kind and API version, since the list states them.
                pending.extend(items.iter().rev().cloned().map(|mut item| {
                    if item.as_map().is_some() && item.get("kind").is_none() {
                        item.set("kind", kind.trim_end_matches("List"));
                        item.set("apiVersion", api);
                    }
                    item
                }));
            } else if is_talos(&document) {
                talos.push(document);
            } else if let Some(config) = config_resource(&document) {
                talos.extend(Embedded::text(config).and_then(|it| it.documents().ok()).unwrap_or_default());
            } else if !api.is_empty() && !kind.is_empty() {
                relevant |= RELEVANT.iter().any(|word| api.contains(word)) || kind == "Secret";
                self.objects.add(document, source.name());
            } else if let Some(items) = document.as_list() {
                pending.extend(items.iter().rev().filter(|item| item.get("apiVersion").is_some()).cloned());
            } else if named && document.get("pools").is_some() && document.get("provider").is_some() {
                let help = format!("run `ichor check -f {}`", source.name());
                found.add(Link::Input, skipped(source, "is an ichor spec").help(help));
            }
        }
        relevant |= !talos.is_empty();
        if encrypted && (relevant || named) {
            let skipped = skipped(source, "has encrypted values, which were not examined");
            found.add(Link::Input, skipped.help("to have them examined, give the output of `sops -d` as the file `-`"));
        }
        let has_keys = talos.iter().any(|document| document.at("machine.ca").is_some());
        if !talos.is_empty() && !named && !has_keys && self.is_left_over(source.name()) {
            let finding = skipped(source, "is a patch that the talhelper project does not use");
            found.add(Link::Input, finding.help("to check it anyway, name it on the command line"));
        } else if !talos.is_empty() {
            self.loose.push(Loose { file: source.name().to_owned(), documents: talos });
        }
        relevant
    }
}

/// Whether this is a document of a Talos config or patch. Other tools' files have `cluster` and `machine` keys too.
pub(super) fn is_talos(document: &Node) -> bool {
    const CLUSTER: &str = "controlPlane clusterName network apiServer controllerManager scheduler proxy etcd coreDNS \
                           discovery extraManifests extraManifestHeaders inlineManifests externalCloudProvider \
                           adminKubeconfig allowSchedulingOnControlPlanes allowSchedulingOnMasters";
    if let Some(operations) = document.as_list() {
        let mut paths = operations.iter().filter(|it| it.get("op").is_some()).filter_map(|it| it.str_at("path"));
        return paths.any(|path| path.split('/').take(2).any(|step| matches!(step, "machine" | "cluster")));
    }
    let Some(map) = document.as_map() else { return false };
    if map.get("kind").is_some() {
        return document.str_at("apiVersion") == Some("v1alpha1") && map.get("metadata").is_none();
    }
    let has_any = |section: &str, keys: &str| {
        document.get(section).is_some_and(|section| keys.split(' ').any(|key| section.get(key).is_some()))
    };
    let only_own = map.iter().all(|(key, _)| ["version", "debug", "persist", "machine", "cluster"].contains(&key));
    let is_versioned = document.str_at("version") == Some("v1alpha1");
    let has_machine = document.get("machine").is_some_and(|machine| machine.as_map().is_some());
    (has_machine && (only_own || is_versioned || has_any("machine", "install kubelet certSANs sysctls features")))
        || (has_any("cluster", CLUSTER) && (only_own || is_versioned))
}

/// The text of a config as `talosctl get machineconfig -o yaml` prints it.
fn config_resource(document: &Node) -> Option<&Node> {
    document.get("spec").filter(|_| document.str_at("metadata.type") == Some("MachineConfigs.config.talos.dev"))
}

/// This searches the raw text, because a file that does not parse may hold secrets too.
fn may_hold_secrets(text: &str) -> bool {
    const SIGNS: [&str; 8] =
        ["Secret\n", "Secret\"", "token", "key: LS0", "PRIVATE KEY", "password", "secret:", "secret\""];
    let has_login = |rest: &str| rest.split_whitespace().next().is_some_and(|url| url.contains(['@', '?']));
    let is_empty = |rest: &str| {
        let value = rest.trim_start_matches("Base64").trim_start_matches('"').strip_prefix(':').unwrap_or_default();
        value.trim_start_matches(' ').starts_with("\"\"") || value.trim_start_matches(' ').starts_with("''")
    };
    let has_user_data = text.split("userData").skip(1).any(|rest| !is_empty(rest));
    has_user_data || SIGNS.iter().any(|sign| text.contains(sign)) || text.split("://").skip(1).any(has_login)
}

/// Whether the text is prose, a log or a table, perhaps with YAML in it, and not a file of YAML.
fn is_pasted(source: &Arc<Source>) -> bool {
    let ending = Path::new(source.name()).extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if ["yaml", "yml", "json"].contains(&ending.as_str()) {
        // These marks cannot start a line of YAML.
        return source.text().lines().any(|line| line.starts_with("```") || line.starts_with("├─"));
    }
    // Prose often happens to be valid YAML. A copy is parsed, since a failure marks the source as sensitive.
    let is_known = |it: &Node| {
        let is_plain = it.entries().all(|(key, _)| !key.spelling().contains(' '));
        it.is_null()
            || (is_plain
                && (is_talos(it) || ["kind", "metadata", "nodes", "pools"].iter().any(|key| it.get(key).is_some())))
    };
    if ichor_yaml::parse(&Source::new("", source.text())).is_ok_and(|all| all.iter().all(is_known)) {
        return false;
    }
    let (pieces, prose) = pasted::split(source);
    let is_prose = ["md", "markdown", "txt", "log"].contains(&ending.as_str());
    let mut remarks = Remarks::default();
    remarks.read(source, &prose);
    // A stream that starts as YAML and has no sentence in it is YAML with a syntax error.
    let is_sentence = |line: &pasted::Line| line.text.starts_with(|it: char| it.is_uppercase() || "`$<*".contains(it));
    is_prose || !remarks.is_empty() || (!pieces.is_empty() && prose.iter().any(is_sentence))
}

fn is_template(text: &str) -> bool {
    let text = text.replace("${{", "");
    ["{{", "{%", "%{", "#%"].iter().any(|mark| text.contains(mark))
}

fn unparsed(source: &Arc<Source>, error: Diagnostic) -> Diagnostic {
    if is_template(source.text()) {
        let finding = skipped(source, "is a template for another tool, and not YAML until that has run");
        return finding.help("examine the result, as in `helm template . | ichor doctor -`");
    }
    error
}

fn skipped(source: &Arc<Source>, why: &str) -> Diagnostic {
    FILE_SKIPPED.finding(format!("{} {why}", source.name()))
}

fn unset_variables(names: &BTreeSet<String>, first: Span) -> Diagnostic {
    let list = names.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    let flags: Vec<String> = names.iter().take(3).map(|name| format!("--var {name}=...")).collect();
    VARIABLE_UNSET
        .finding(format!("placeholders stand in for {list}"))
        .at(first, "")
        .help(format!("to check their real values, add `{}`, or export them", flags.join(" ")))
}

/// The files that a kustomization applies as patches.
fn overlays(source: &Source, documents: &[Node]) -> Vec<PathBuf> {
    let path = Path::new(source.name());
    let documents = documents.iter().filter(|_| path.file_stem().is_some_and(|stem| stem == "kustomization"));
    let patches = documents.flat_map(|it| it.items_at("patches").iter().chain(it.items_at("patchesStrategicMerge")));
    let names = patches.filter_map(|patch| patch.str_at("path").or(patch.as_str()));
    names.map(|name| normal(&path.with_file_name(name))).collect()
}

fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components().filter(|part| *part != Component::CurDir) {
        if part != Component::ParentDir || !normal.pop() {
            normal.push(part);
        }
    }
    normal
}
