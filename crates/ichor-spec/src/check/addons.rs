//! Checks add-ons and the audit webhook against a control plane node's config.

use ichor_talos_config::rules::{CNI_MISSING, KUBELET_CERTIFICATE_UNAPPROVED};
use ichor_talos_config::{Cni, Config};
use ichor_yaml::Diagnostic;

use super::{audit, cilium};
use crate::addons::rules::TWO_CNIS;
use crate::addons::{Addon, Content, Location};
use crate::model::Cluster;
use crate::report::Report;

pub(super) fn check(cluster: &mut Cluster, config: &Config, report: &Report) {
    cilium::check(cluster, config, report);
    let findings = [second_cni(cluster, config), audit::check(cluster, config)];
    findings.into_iter().flatten().chain(cluster.contested_objects()).for_each(|finding| report.add(finding, None));
}

/// Whether a finding from the config rules, which know nothing of add-ons, still applies.
pub(super) fn stands(finding: &Diagnostic, cluster: &Cluster) -> bool {
    match finding.rule() {
        // A CNI may be installed by other means, and `up` reports it if none is.
        rule if rule == &CNI_MISSING => false,
        rule if rule == &KUBELET_CERTIFICATE_UNAPPROVED => !cluster.addons.iter().any(may_approve),
        _ => true,
    }
}

/// Flux and Argo CD may install anything, and manifests that have not been fetched may contain anything.
fn may_approve(addon: &Addon) -> bool {
    let suggests = |name: &str| ["approver", "cloud-controller", "flux", "argo"].iter().any(|word| name.contains(word));
    match &addon.content {
        Content::Chart(chart) => {
            let named = match &chart.location {
                Location::Local(path) => path.file_name().unwrap_or_default().to_string_lossy(),
                Location::Url(chart) | Location::Repository { chart, .. } => chart.into(),
            };
            suggests(&chart.release) || suggests(&named)
        }
        Content::Manifests(manifests) => {
            manifests.objects.as_ref().is_none_or(|objects| objects.iter().any(|object| suggests(&object.name)))
        }
    }
}

fn second_cni(cluster: &Cluster, config: &Config) -> Option<Diagnostic> {
    let (ours, talos) = (cluster.recipe.addons.cni.as_ref()?, config.cni());
    (talos.value != Cni::None).then(|| {
        TWO_CNIS
            .finding(format!("this makes Talos install a CNI ({}) in addition to the add-on's", talos.value))
            .at(&talos.node, "")
            .at(ours, "the other CNI")
            .help("remove one of the two")
    })
}
