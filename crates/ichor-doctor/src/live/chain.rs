//! The checks that a cluster depends on, and which failure explains which. In this module, a link is one such check.

use std::fmt;

use ichor_talos_config::Role;
use ichor_yaml::{Diagnostic, Findings, Recovery};

use super::evidence::Evidence;

/// The checks, in dependency order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Link {
    Provider,
    ClusterApi,
    Vm,
    Disk,
    TalosApi,
    Network,
    Time,
    Images,
    Boot,
    Etcd,
    ApiServer,
    Endpoint,
    Cni,
    Node,
}

impl Link {
    /// Its name in JSON.
    pub fn id(self) -> String {
        self.to_string().to_lowercase().replace(' ', "-")
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Provider => "provider",
            Self::ClusterApi => "Cluster API",
            Self::Vm => "VM",
            Self::Disk => "disk",
            Self::TalosApi => "Talos API",
            Self::Network => "network",
            Self::Time => "time",
            Self::Images => "image pulls",
            Self::Boot => "boot",
            Self::Etcd => "etcd",
            Self::ApiServer => "API server",
            Self::Endpoint => "endpoint",
            Self::Cni => "CNI",
            Self::Node => "Node",
        })
    }
}

/// The result of one check, for one node or for the whole cluster.
#[derive(Clone, Debug)]
#[must_use]
pub struct Check {
    link: Link,
    node: Option<String>,
    verdict: Verdict,
    is_incurable: bool,
    /// The last control plane check whose failure would have this effect.
    upstream: Option<Link>,
    /// The symptoms that are already known to follow from it.
    symptoms: Vec<Diagnostic>,
}

#[derive(Clone, Debug)]
enum Verdict {
    Sound,
    Unseen(String),
    Broken(Weight, Diagnostic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Weight {
    Cause,
    Symptom,
    Aside,
}

impl Check {
    fn new(link: Link, verdict: Verdict) -> Self {
        Self { link, node: None, verdict, is_incurable: false, upstream: None, symptoms: Vec::new() }
    }

    pub fn sound(link: Link) -> Self {
        Self::new(link, Verdict::Sound)
    }

    pub fn unseen(link: Link, why: impl Into<String>) -> Self {
        Self::new(link, Verdict::Unseen(why.into()))
    }

    /// A failure that is a root cause. The finding's rule says whether waiting can fix it.
    pub fn cause(link: Link, finding: Diagnostic) -> Self {
        let is_incurable = finding.rule().recovery == Recovery::Permanent;
        Self { is_incurable, ..Self::new(link, Verdict::Broken(Weight::Cause, finding)) }
    }

    /// A failure that an earlier check could explain. If none does, it counts as a cause.
    pub fn symptom(link: Link, finding: Diagnostic) -> Self {
        Self::new(link, Verdict::Broken(Weight::Symptom, finding))
    }

    /// A problem that has no effect on other checks.
    pub fn aside(link: Link, finding: Diagnostic) -> Self {
        Self::new(link, Verdict::Broken(Weight::Aside, finding))
    }

    /// Says which node this check is about.
    pub fn on(self, node: &str) -> Self {
        Self { node: Some(node.to_owned()), ..self }
    }

    /// Says that waiting cannot fix this case, although it may fix others of the same rule.
    pub fn incurable(self) -> Self {
        self.incurable_if(true)
    }

    pub(super) fn incurable_if(self, is_incurable: bool) -> Self {
        Self { is_incurable: self.is_incurable || is_incurable, ..self }
    }

    pub(super) fn with_symptoms(self, symptoms: Vec<Diagnostic>) -> Self {
        Self { symptoms, ..self }
    }

    pub fn after(self, upstream: Option<Link>) -> Self {
        Self { upstream, ..self }
    }
}

/// A failed check that nothing else explains.
#[derive(Clone, Debug)]
pub struct Cause {
    pub link: Link,
    pub node: Option<String>,
    pub finding: Diagnostic,
    pub is_incurable: bool,
    pub symptoms: Vec<Symptom>,
    weight: Weight,
}

#[derive(Clone, Debug)]
pub struct Symptom {
    pub link: Link,
    pub node: Option<String>,
    pub finding: Diagnostic,
}

/// Where one check passed, and where it could not be run.
#[derive(Clone, Debug)]
pub struct LinkState {
    pub link: Link,
    /// The nodes on which the check passed. `None` is the whole cluster.
    pub sound: Vec<Option<String>>,
    /// Where the check could not be run, and why.
    pub unseen: Vec<(Option<String>, String)>,
}

#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    pub cluster: String,
    /// Each check that applies, in order.
    pub links: Vec<LinkState>,
    /// The most likely root cause first, and warnings last.
    pub causes: Vec<Cause>,
    /// Whether some control plane still has etcd's data, which `restore` can rebuild the cluster from.
    pub(super) has_survivor: bool,
}

impl Cause {
    /// Whether there is evidence of a real fault, rather than of a cluster that is still starting.
    pub fn is_certain(&self) -> bool {
        self.weight != Weight::Symptom && self.finding.is_error()
    }

    /// Whether this cause, or one of its symptoms, is on the given node. `None` is the whole cluster.
    pub(super) fn reaches(&self, node: Option<&str>) -> bool {
        self.node.as_deref() == node || self.symptoms.iter().any(|symptom| symptom.node.as_deref() == node)
    }

    /// How directly it would explain `check`, the lowest first.
    fn distance(&self, check: &Check, evidence: &Evidence) -> Option<u8> {
        let is_upstream = check.upstream.is_some_and(|upstream| self.link <= upstream);
        let is_own = self.node == check.node && self.link <= check.link.max(Link::Disk);
        let is_control_plane = |name: &String| {
            let node = evidence.nodes.iter().find(|node| node.name == *name);
            node.is_none_or(|node| node.role != Some(Role::Worker))
        };
        match &self.node {
            _ if self.weight == Weight::Aside || !self.finding.is_error() => None,
            _ if is_own => Some(0),
            None if is_upstream || self.link <= Link::Disk => Some(1),
            Some(name) if is_upstream && is_control_plane(name) => Some(2),
            _ => None,
        }
    }
}

impl Diagnosis {
    pub(super) fn fold(evidence: &Evidence, mut checks: Vec<Check>) -> Self {
        let has_survivor = super::etcd::has_survivor(evidence);
        let mut diagnosis = Self { cluster: evidence.cluster.clone(), has_survivor, ..Self::default() };
        checks.sort_by_key(|check| check.link);
        for checks in checks.chunk_by(|one, other| one.link == other.link) {
            diagnosis.links.push(LinkState::of(checks));
        }
        // Causes come first. A worker's API depends on later checks, so a symptom is placed only after all that it
        // depends on.
        let place = |check: &Check| match &check.verdict {
            Verdict::Broken(Weight::Symptom, _) => {
                Some((check.link.max(check.upstream.unwrap_or(check.link)), check.upstream > Some(check.link)))
            }
            _ => None,
        };
        checks.sort_by_key(place);
        for check in checks {
            let Verdict::Broken(weight, finding) = &check.verdict else { continue };
            let finding = placed(finding.clone(), check.node.as_deref(), evidence);
            let candidates = diagnosis.causes.iter_mut().filter(|_| *weight == Weight::Symptom);
            let ranked = candidates.filter_map(|cause| Some(((cause.distance(&check, evidence)?, cause.link), cause)));
            let Check { link, node, is_incurable, symptoms, .. } = check.clone();
            let symptom = |finding| Symptom { link, node: node.clone(), finding };
            let symptoms: Vec<Symptom> = symptoms.into_iter().map(symptom).collect();
            match ranked.min_by_key(|(rank, _)| *rank) {
                Some((_, cause)) => cause.symptoms.extend([symptom(finding)].into_iter().chain(symptoms)),
                None => {
                    diagnosis.causes.push(Cause { link, node, finding, is_incurable, symptoms, weight: *weight });
                }
            }
        }
        diagnosis.causes.iter_mut().for_each(|cause| cause.symptoms.sort_by_key(|symptom| symptom.link));
        diagnosis.causes.sort_by_key(|cause| {
            (cause.finding.severity(), !cause.reaches(None), cause.weight == Weight::Aside, cause.link)
        });
        diagnosis
    }

    /// The causes' findings, without their symptoms.
    pub fn findings(&self) -> Findings {
        self.causes.iter().map(|cause| cause.finding.clone()).collect()
    }
}

impl LinkState {
    fn of(checks: &[Check]) -> Self {
        let mut state = Self { link: checks[0].link, sound: Vec::new(), unseen: Vec::new() };
        let is_broken = |node: &Option<String>| {
            let is_error = |check: &Check| matches!(&check.verdict, Verdict::Broken(_, finding) if finding.is_error());
            checks.iter().any(|check| check.node == *node && is_error(check))
        };
        for check in checks.iter().filter(|check| !is_broken(&check.node)) {
            match &check.verdict {
                Verdict::Sound if !state.sound.contains(&check.node) => state.sound.push(check.node.clone()),
                Verdict::Unseen(why) => state.unseen.push((check.node.clone(), why.clone())),
                _ => {}
            }
        }
        state
    }
}

/// Names the node, and its line in the spec, unless the finding is about something more exact.
fn placed(mut finding: Diagnostic, node: Option<&str>, evidence: &Evidence) -> Diagnostic {
    let Some(name) = node else { return finding };
    if finding.span().is_none() {
        finding = finding.at(evidence.nodes.iter().find(|it| it.name == name).and_then(|it| it.span.clone()), "");
    }
    if finding.object_name().is_none() { finding.object(name) } else { finding }
}

#[cfg(test)]
mod tests {
    use super::{Check, Link};

    ichor_yaml::rules! {
        static RULES;

        SILENT = Error "silent" "It says nothing about recovery", "So it is curable.";
        STAGED = Error "staged" "It has only a stage", "So it is curable too.", stage: Boot;
        PERMANENT = Error "permanent" "It lasts", "Waiting does not help.", recovery: Permanent;
    }

    #[test]
    fn a_cause_is_incurable_only_if_its_rule_says_so() {
        for rule in RULES {
            let check = Check::cause(Link::Vm, rule.finding("it is broken"));
            assert_eq!(check.is_incurable, *rule == &PERMANENT, "{}", rule.code);
        }
    }
}
