//! Builds the config that a machine ends up with, and applies `check`'s rules to it.

use ichor_talos_config::rules::{CNI_MISSING, INSTALL_DISK_MISSING, INSTALLER_VERSION, KUBERNETES_VERSION};
use ichor_talos_config::{Base, CONTRACTS, Config, Minor, Patch, Role, Secrets, Target, Version, compatibility};
use ichor_yaml::{Diagnostic, Findings, Node, Rule, Span, Stage, map};

use super::machine::Machine;
use super::pool::Pool;
use crate::files::field::Field;
use crate::files::read::Embedded;
use crate::files::report::{Found, Grade, Link};

/// The releases to try where nothing says which one runs: the usual one, then one of each era of the config's shape.
pub(super) const GUESSES: [Minor; 4] = [Minor::v1(13), Minor::v1(11), Minor::v1(14), Minor::v1(8)];
/// The last contract whose config is a single document.
pub(super) const SINGLE_DOCUMENT: Minor = Minor::v1(11);

/// A machine's config, and where it came from.
pub(in crate::files) struct Setup<'a> {
    pub(in crate::files) config: Config,
    /// It was given whole. Otherwise its secrets and endpoint are stand-ins.
    pub(in crate::files) is_whole: bool,
    /// The field that holds it or its patches.
    pub(in crate::files) owner: Option<Field<'a>>,
    /// Where to point about a setting that it lacks.
    pub(in crate::files) start: Option<Span>,
    /// The Cluster's `clusterNetwork`, if the subnets come from there.
    pub(in crate::files) network: Option<Field<'a>>,
    /// False if the subnets come from a Cluster that is not here.
    pub(in crate::files) knows_network: bool,
}

impl Setup<'_> {
    /// A finding about the setting at `path`, whose value is `node` if it has one.
    pub(in crate::files) fn finding(
        &self,
        rule: &'static Rule,
        path: &str,
        node: Option<&Node>,
        message: impl Into<String>,
    ) -> Diagnostic {
        let span = node.and_then(|node| node.span.clone()).or(self.start.clone());
        self.owned(rule.finding(message).at(span, "").field(path))
    }

    pub(in crate::files) fn hostname_path(&self) -> &'static str {
        if self.config.at("machine.network.hostname").is_some() {
            "machine.network.hostname"
        } else {
            "HostnameConfig.hostname"
        }
    }

    fn owned(&self, finding: Diagnostic) -> Diagnostic {
        let Some(owner) = &self.owner else { return finding };
        let finding = if finding.span().is_none() { finding.at(owner, "") } else { finding };
        let finding = if finding.field_path().is_none() { finding.field(owner.path.as_str()) } else { finding };
        finding.object(owner.object.title())
    }

    pub(super) fn report(&self, findings: Findings, found: &mut Found) {
        for finding in findings {
            let link = match finding.rule().stage {
                // These faults show only once the node has taken its config and answers.
                Some(Stage::Boot | Stage::ApiServer | Stage::Endpoint | Stage::Kubernetes) => Link::Kubernetes,
                Some(Stage::Patch | Stage::Install) | None => Link::TalosApi,
            };
            found.add(link, self.owned(finding));
        }
    }
}

/// What is known of the machine that a config is for.
#[derive(Clone, Default)]
pub(super) struct Surroundings {
    pub(super) talos: Option<Version>,
    /// Whether it boots a metal image.
    pub(super) metal: Option<bool>,
    /// Whether its disk holds Talos from the start, so that `machine.install` is not used.
    preinstalled: bool,
    secure_boot: bool,
    has_addons: bool,
}

impl Surroundings {
    pub(super) fn new(machine: Option<&Machine>, has_addons: bool) -> Self {
        let image = machine.and_then(|machine| machine.image.as_ref());
        Self {
            talos: image.and_then(|image| image.version.clone()),
            metal: machine.map(|_| image.is_some_and(|image| image.platform == Some("metal"))),
            preinstalled: machine.is_some() && !image.is_some_and(|image| image.is_iso),
            secure_boot: image.is_some_and(|image| image.secure_boot),
            has_addons,
        }
    }

    pub(super) fn check(&self, config: &Config, talos: &Version, found: &mut Findings) {
        let mut target = Target::new(talos);
        target.metal = self.metal.unwrap_or(true);
        target.secure_boot = self.secure_boot;
        target.without_addons = !self.has_addons;
        let mut all = Findings::new();
        config.check(&target, &mut all);
        for mut finding in all {
            if finding.is(&INSTALLER_VERSION) && (self.preinstalled || self.talos.is_none()) {
                continue;
            }
            if finding.is(&INSTALL_DISK_MISSING) && self.metal.is_none() {
                finding = finding.error_if(false);
            }
            if finding.is(&CNI_MISSING) {
                // Whoever also turns kube-proxy off has a CNI in mind.
                finding = finding.info_if(!config.kube_proxy_enabled().value);
            }
            found.push(finding);
        }
    }
}

/// The latest patch release of a line, so that no fault of an early one is held against a config.
pub(super) fn latest(minor: Minor) -> Version {
    Version::new(minor.major, minor.minor, 99)
}

/// The outcome under the first of these releases that has the fewest errors. A guess must raise no alarm.
pub(super) fn kindest<T>(releases: &[Version], judge: impl Fn(&Version) -> (T, Findings)) -> Option<(T, Findings)> {
    let errors = |findings: &Findings| findings.iter().filter(|finding| finding.is_error()).count();
    let mut best: Option<(T, Findings)> = None;
    for release in releases {
        if best.as_ref().is_some_and(|(_, findings)| errors(findings) == 0) {
            break;
        }
        let outcome = judge(release);
        best = Some(best.filter(|(_, findings)| errors(findings) <= errors(&outcome.1)).unwrap_or(outcome));
    }
    best
}

pub(super) fn installer_version(image: &str) -> Option<Version> {
    let (name, tag) = image.split('@').next()?.rsplit_once(':')?;
    tag.parse().ok().filter(|_| name.contains("installer"))
}

/// What `talosctl gen config` starts from, with stand-ins for all that it must be told.
pub(super) fn base(contract: Minor, talos: Minor, role: Role) -> Option<Base> {
    let kubernetes = compatibility::kubernetes_range(talos).map_or(Minor::v1(37), |range| *range.end());
    let contract = contract.clamp(*CONTRACTS.start(), *CONTRACTS.end());
    Base::new(contract, role, "cluster", "https://cluster.invalid:6443", latest(kubernetes)).ok()
}

/// Reads a patch. Up to contract v1.11, older generators wrote an empty `registries` for operations to fill.
pub(super) fn apply(config: &mut Config, documents: &[Node], talos: Minor, found: &mut Findings) {
    if documents.iter().any(|it| it.as_list().is_some()) && config.at("machine.registries").is_none() {
        let add = map! { "op" => "add", "path" => "/machine/registries", "value" => map! {} };
        config.apply(&Patch::parse(vec![Node::list([add])], talos, &mut Findings::new()), &mut Findings::new());
    }
    config.apply(&Patch::parse(documents.to_vec(), talos, found), found);
}

pub(super) fn whole<'a>(
    documents: &[Node],
    owner: Option<Field<'a>>,
    around: &Surroundings,
    found: &mut Found,
) -> Setup<'a> {
    let config = Config::from_documents(documents.to_vec());
    // People take the keys out before they commit or share a config. Only a VM's own user data must have some.
    let authority = documents.iter().find_map(|document| document.str_at("machine.ca.crt")).unwrap_or_default();
    let is_stripped = !authority.starts_with("LS0t") && (owner.is_none() || !authority.is_empty());
    let known = around.talos.clone().or_else(|| installer_version(&config.installer()?.value));
    let guesses = GUESSES.into_iter().filter(|guess| guess >= config.contracts().start()).map(latest);
    let releases: Vec<Version> = known.map_or_else(|| guesses.collect(), |known| vec![known]);
    let judged = kindest(&releases, |talos| {
        let mut findings = Findings::new();
        // Decoding it as a patch finds unknown fields and values of the wrong type.
        Patch::parse(documents.to_vec(), talos.minor(), &mut findings);
        around.check(&config, talos, &mut findings);
        findings.retain(|finding| !(is_stripped && is_about_secrets(finding)));
        ((), findings)
    });
    let start = documents.iter().find_map(|document| document.get("machine")?.span.clone());
    let setup = Setup { config, is_whole: true, owner, start, network: None, knows_network: true };
    setup.report(judged.map(|((), findings)| findings).unwrap_or_default(), found);
    setup
}

fn is_about_secrets(finding: &Diagnostic) -> bool {
    let last = finding.field_path().and_then(|path| path.rsplit('.').next()).unwrap_or_default();
    ["machine", "ca", "aggregatorCA", "crt", "key", "token", "id", "secret"].contains(&last) || last.ends_with("Secret")
}

/// The config that the bootstrap provider makes from `settings`.
pub(super) fn generated<'a>(
    pool: &Pool<'a>,
    settings: &Field<'a>,
    around: &Surroundings,
    found: &mut Found,
) -> Option<Setup<'a>> {
    let mut embedded = |field: &Field| {
        let documents = Embedded::text(field.node?)?.documents();
        let placed = |error: Diagnostic| error.object(field.object.title()).field(field.path.as_str());
        let documents = documents.map_err(|error| found.add(Link::Bootstrap, placed(error))).ok()?;
        Some(documents).filter(|documents| !(field.is_unknown() && documents.iter().all(|it| it.as_scalar().is_some())))
    };
    let operations = settings.get("configPatches").node.filter(|list| list.as_list().is_some_and(|it| !it.is_empty()));
    let mut patches: Vec<Vec<Node>> = operations.map(|list| vec![list.clone()]).into_iter().collect();
    patches.extend(settings.items("strategicPatches").iter().filter_map(&mut embedded));
    let (role, data) = match settings.text_at("generateType")? {
        "none" => (pool.role, Some(embedded(&settings.get("data"))?)),
        "controlplane" | "init" => (Role::ControlPlane, None),
        "worker" | "join" => (Role::Worker, None),
        _ => (pool.role, None),
    };
    let around = Surroundings { metal: Some(around.metal == Some(true) && !around.preinstalled), ..around.clone() };
    let pinned: Option<Minor> = settings.text_at("talosVersion").and_then(|version| version.parse().ok());
    let newer = GUESSES.into_iter().filter(|guess| pinned.is_none_or(|pinned| *guess > pinned));
    let releases: Vec<Version> =
        around.talos.clone().map_or_else(|| pinned.into_iter().chain(newer).map(latest).collect(), |known| vec![known]);
    let network = pool.cluster.map(|cluster| cluster.get("spec.clusterNetwork"));
    let version = pool.spec.get("version");
    let ((config, unpatched), findings) = kindest(&releases, |talos| {
        let unpinned = if operations.is_some() { talos.minor().min(SINGLE_DOCUMENT) } else { talos.minor() };
        let mut findings = Findings::new();
        let mut config = match (&data, base(pinned.unwrap_or(unpinned), talos.minor(), role)) {
            (None, Some(base)) => {
                Config::generate(&of_cluster(base, network.as_ref(), &version), &Secrets::placeholder())
            }
            (data, _) => {
                Patch::parse(data.clone().unwrap_or_default(), talos.minor(), &mut findings);
                Config::from_documents(data.clone().unwrap_or_default())
            }
        };
        let unpatched = (config.pod_subnets(), config.service_subnets());
        patches.iter().for_each(|patch| apply(&mut config, patch, talos.minor(), &mut findings));
        around.check(&config, talos, &mut findings);
        ((config, unpatched), findings)
    })?;
    let from_cluster = data.is_none() && unpatched == (config.pod_subnets(), config.service_subnets());
    let setup = Setup {
        config,
        is_whole: data.is_some(),
        owner: Some(settings.clone()),
        start: settings.span.cloned(),
        knows_network: !from_cluster || network.as_ref().is_some_and(is_settled),
        network: network.filter(|_| from_cluster),
    };
    for finding in findings {
        let path = finding.field_path().unwrap_or_default();
        let origin = match finding.is(&KUBERNETES_VERSION) {
            true if finding.span() == version.span || !version.exists() => Some(&version),
            _ => setup.network.as_ref().filter(|_| path.contains("Subnets") && path.contains("etwork")),
        };
        match origin {
            Some(origin) => {
                found.add(Link::TalosApi, finding.object(origin.object.title()).field(origin.path.as_str()))
            }
            None if finding.rule().stage == Some(Stage::Patch) => found.add(Link::Bootstrap, setup.owned(finding)),
            None => setup.report(vec![finding], found),
        }
    }
    Some(setup)
}

fn blocks<'a>(network: &Field<'a>, of: &str) -> Vec<Field<'a>> {
    network.get(of).items("cidrBlocks")
}

/// Whether every subnet that a Cluster names is one.
fn is_settled(network: &Field) -> bool {
    let mut all = ["pods", "services"].into_iter().flat_map(|of| blocks(network, of));
    all.all(|block| block.text().is_some_and(|text| text.parse::<ipnet::IpNet>().is_ok()))
}

fn of_cluster(mut base: Base, network: Option<&Field>, version: &Field) -> Base {
    if let Some(kubernetes) = version.text().and_then(|text| text.parse().ok()) {
        base.kubernetes = kubernetes;
        base.kubernetes_origin = version.span.cloned();
    }
    if let Some(network) = network.filter(|network| is_settled(network)) {
        let nodes = |of| blocks(network, of).into_iter().filter_map(|block| block.node.cloned()).collect();
        (base.pod_subnets, base.service_subnets) = (nodes("pods"), nodes("services"));
        base.dns_domain = network.get("serviceDomain").node.cloned();
    }
    base
}
