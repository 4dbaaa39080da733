//! A cluster as another tool describes it: for each node, its settings and its patches in order.

use ichor_spec::NodeName;
use ichor_talos_config::settings::{KUBERNETES_DOCUMENTS, Settings};
use ichor_talos_config::{Base, Config, DiskAttributes, DiskSelector, Minor, NEWEST_KNOWN, Patch, Role, Secrets};
use ichor_yaml::{Findings, Map, Node, Source, map};

use crate::rules::NOT_CARRIED;
use crate::variables::{Variables, all_same, before_marks, has_mark, map_scalars, written, written_text};
use crate::work::Work;

pub(crate) struct Project {
    /// The spec's keys for the whole cluster.
    pub(crate) head: Node,
    /// Variables for every node. Those that nothing refers to are left out.
    pub(crate) vars: Map,
    pub(crate) machines: Vec<Machine>,
    /// Secrets that were recovered, and are to be encrypted.
    pub(crate) secrets: Option<Secrets>,
    /// Whether the tool applies every file in a folder, as the spec then should.
    pub(crate) by_folder: bool,
}

impl Project {
    /// For machines that exist.
    pub(crate) fn new(name: &Node, secrets: &str) -> Self {
        let head =
            map! { "version" => 1, "name" => name, "provider" => "metal", "protect" => true, "secrets" => secrets };
        Self { head, vars: Map::new(), machines: Vec::new(), secrets: None, by_folder: false }
    }

    /// Where a patch lets pods run on control planes, a key that says otherwise would only mislead.
    pub(crate) fn state_scheduling(&mut self) {
        let allows = |machine: &Machine| {
            machine.expected.as_ref().and_then(|it| it.at("cluster.allowSchedulingOnControlPlanes")?.as_bool())
                == Some(true)
        };
        if self.machines.iter().filter(|machine| machine.role == Role::ControlPlane).map(allows).min() == Some(true) {
            self.head.set("kubernetes.scheduleOnControlPlanes", true);
        }
    }

    /// Talos accepts any text as a cluster name. A spec's name is more restricted, so a patch keeps the nodes' name.
    pub(crate) fn simplify_name(&mut self, work: &mut Work<'_>) {
        let Some(written) = self.head.get("name").filter(|_| !self.machines.is_empty()).cloned() else { return };
        let name = work.variables.expand(&written);
        let plain = name.spelling().replace(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it), "-");
        let plain: String = plain.trim_start_matches(['-', '_', '.']).chars().take(63).collect();
        if plain == name.spelling() || name.secret || has_mark(name.spelling()) {
            return;
        }
        let plain = if plain.is_empty() { "cluster" } else { &plain };
        self.head.set("name", plain);
        for machine in &mut self.machines {
            let Some(config) = machine.expected.as_ref().filter(|config| config.cluster_name().is_some()) else {
                continue;
            };
            let (mut patch, path) = match config.of_kind("KubeClusterConfig").next() {
                Some(_) => (document("KubeClusterConfig", None), "clusterName"),
                None => (map! {}, "cluster.clusterName"),
            };
            patch.set(path, &written);
            machine.patches.insert(0, Use::made("cluster-name", Reach::All, vec![patch]));
        }
        let finding =
            NOT_CARRIED.finding(format!("`{}` is not a valid spec name, so the spec is named `{plain}`", name.shown()));
        work.note(finding.at(&written, "").help("no action is needed: a patch keeps the name in the nodes' configs"));
    }

    /// A name that no node has yet, made from `wanted` or else from `fallback`.
    pub(crate) fn node_name(&self, wanted: &str, fallback: &str) -> String {
        let plain =
            before_marks(wanted).to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "-");
        let plain = plain.trim_matches(['-', '.']);
        let stem = if plain.parse::<NodeName>().is_ok() { plain } else { fallback };
        unused(stem, "-", |name| self.machines.iter().any(|machine| machine.name == name))
    }
}

/// `stem`, or else the first of `stem-2`, `stem-3` and so on that is free.
pub(crate) fn unused(stem: &str, joint: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{stem}{joint}{number}"));
    std::iter::once(stem.to_owned()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

#[derive(Clone)]
pub(crate) struct Machine {
    pub(crate) name: String,
    pub(crate) role: Role,
    /// The spec's node settings, but for `patches`.
    pub(crate) settings: Node,
    pub(crate) patches: Vec<Use>,
    /// What the old tool renders, with placeholders for secrets that were not recovered.
    pub(crate) expected: Option<Config>,
}

impl Machine {
    /// No other tool adds names to certificates by default.
    pub(crate) fn new(name: String, role: Role, address: &Node) -> Self {
        let settings = map! { "address" => address, "auto" => map! { "certSANs" => false } };
        Self { name, role, settings, patches: Vec::new(), expected: None }
    }

    /// The config with the patches so far. None for a contract whose shape is not known.
    pub(crate) fn config(&self, head: &Node, variables: &Variables, secrets: &Secrets) -> Option<Config> {
        let has_disk = self.settings.get("installDisk").is_some() || self.patches.iter().any(Use::names_disk);
        self.config_with(head, variables, secrets, has_disk)
    }

    /// From contract 1.14, a config that names no disk has no installer either.
    pub(crate) fn config_with(
        &self,
        head: &Node,
        variables: &Variables,
        secrets: &Secrets,
        has_disk: bool,
    ) -> Option<Config> {
        let (head, keys) = (variables.expand(head), variables.expand(&self.settings));
        let contract: Minor = head.str_at("talos.contract")?.parse().ok()?;
        let kubernetes = head.get("kubernetes")?;
        let version = kubernetes.str_at("version")?.parse().ok()?;
        let mut base = Base::new(contract, self.role, head.get("name")?, kubernetes.get("endpoint")?, version).ok()?;
        base.pod_subnets = kubernetes.items_at("podSubnets").to_vec();
        base.service_subnets = kubernetes.items_at("serviceSubnets").to_vec();
        base.dns_domain = kubernetes.get("dnsDomain").cloned();
        base.schedule_on_control_planes =
            kubernetes.get("scheduleOnControlPlanes").and_then(Node::as_bool) == Some(true);
        if has_disk || contract < KUBERNETES_DOCUMENTS {
            base.installer = variables.get("node.installer").map(|installer| variables.expand(installer));
        }

        let mut settings = Settings::new(contract, contract, self.role);
        if keys.at("auto.hostname").is_none() {
            settings.hostname(&Node::from(&self.name));
        }
        settings.api_server_cert_sans(kubernetes.items_at("certSANs"));
        keys.get("labels").into_iter().for_each(|labels| settings.labels(labels));
        keys.get("annotations").into_iter().for_each(|annotations| settings.annotations(annotations));
        keys.get("taints").into_iter().for_each(|taints| settings.taints(taints));
        let disk = keys.get("installDisk").and_then(|disk| match disk.as_str() {
            Some(path) => Some(DiskSelector::Path(path.to_owned())),
            None => DiskAttributes::from_yaml(disk).map(DiskSelector::Attributes),
        });
        disk.iter().for_each(|disk| settings.install_disk(disk, None));

        let mut config = Config::generate(&base, secrets);
        apply(&mut config, settings.into_documents());
        for patch in &self.patches {
            apply(&mut config, patch.documents.iter().map(|document| variables.expand(document)).collect());
        }
        Some(config)
    }
}

/// Returns whether the whole patch applied. Errors in the patch are left for `check` to report.
pub(crate) fn apply(config: &mut Config, documents: Vec<Node>) -> bool {
    let mut found = Findings::new();
    config.apply(&Patch::parse(documents, NEWEST_KNOWN, &mut found), &mut found);
    !found.iter().any(ichor_yaml::Diagnostic::is_error)
}

/// Where a patch comes from. Those of one origin are one patch, though they may differ from node to node.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    /// The path that it is to have.
    File(String),
    /// Its text in the old project.
    Inline(String),
    /// What it is about, for a patch that stands for the old tool's own keys.
    Made(String),
}

/// Which nodes a patch was meant for, and so which new nodes should get it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    Node,
    Role,
    All,
    /// Every node, after its own patches.
    Final,
}

/// One patch on one node.
#[derive(Clone)]
pub(crate) struct Use {
    pub(crate) origin: Origin,
    pub(crate) reach: Reach,
    pub(crate) documents: Vec<Node>,
    /// The same as a person wrote it, with comments, or encrypted. Ready to be written.
    pub(crate) text: Option<String>,
    /// What it holds is not known: it is missing, or cannot be decrypted.
    pub(crate) is_opaque: bool,
    /// The old project keeps its file out of git.
    pub(crate) is_private: bool,
}

impl Use {
    pub(crate) fn new(origin: Origin, reach: Reach, mut documents: Vec<Node>) -> Self {
        documents.retain(|document| !document.is_null());
        Self { origin, reach, documents, text: None, is_opaque: false, is_private: false }
    }

    pub(crate) fn made(about: &str, reach: Reach, documents: Vec<Node>) -> Self {
        Self::new(Origin::Made(about.to_owned()), reach, documents)
    }

    /// Keeps `text`, which contains variable marks, if it is equivalent to the documents.
    pub(crate) fn spelled(mut self, text: &str) -> Self {
        let wanted: Vec<Node> = self.documents.iter().map(written).collect();
        let says_it = |text: &String| {
            let read = ichor_yaml::parse(&Source::new("", text)).unwrap_or_default();
            all_same(&read.into_iter().filter(|document| !document.is_null()).collect::<Vec<_>>(), &wanted)
        };
        let text = written_text(text) + if text.ends_with('\n') { "" } else { "\n" };
        // A block of text at the very end had no final line break, and must not gain one with the file's.
        let stripped = text.rfind(" |\n").map(|at| format!("{} |-{}", &text[..at], &text[at + 2..]));
        self.text = [text].into_iter().chain(stripped).find(says_it).filter(|_| !wanted.iter().any(Node::holds_secret));
        self
    }

    /// Whether the spec would take this patch's disk in place of an `installDisk` key, rather than merge the two.
    pub(crate) fn names_disk(&self) -> bool {
        let places = ["machine.install.disk", "machine.install.diskSelector"];
        self.documents.iter().any(|document| match document.as_list() {
            Some(operations) => operations
                .iter()
                .filter_map(|it| it.str_at("path"))
                .any(|path| path == "/machine/install" || path.starts_with("/machine/install/disk")),
            None if document.str_at("kind") == Some("UnattendedInstallConfig") => {
                document.at("provisioning.diskSelector").is_some()
            }
            None => places.iter().any(|place| document.at(place).is_some()),
        })
    }
}

/// Whether `installDisk` gives just this `diskSelector`. It spells a size its own way.
pub(crate) fn is_disk_key(selector: &Node) -> bool {
    let spelled = |tree: &Node| map_scalars(tree, &mut |node| node.spelling().into());
    let as_key = DiskAttributes::from_yaml(selector).filter(|it| it.name.is_none() && *it != DiskAttributes::default());
    as_key.is_some_and(|it| it.to_yaml() == spelled(selector))
}

/// A patch that sets one value in the main document.
pub(crate) fn setting(path: &str, value: impl Into<Node>) -> Node {
    let mut patch = map! {};
    patch.set(path, value);
    patch
}

/// The head of a typed document, with its name if it has one.
pub(crate) fn document(kind: &str, name: Option<&Node>) -> Node {
    let mut document = map! { "apiVersion" => "v1alpha1", "kind" => kind };
    name.into_iter().for_each(|name| document.set("name", name));
    document
}

pub(crate) fn delete() -> Node {
    map! { "$patch" => "delete" }
}
