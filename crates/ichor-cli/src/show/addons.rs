//! The status of add-ons, and the values that their charts get.

use ichor_planner::{AddonState, AddonStatus};
use ichor_spec::Chart;
use ichor_yaml::Indent;
use serde_json::{Value, json};

use super::table;

/// Empty for a spec without add-ons.
pub(crate) fn text(addons: &[AddonStatus<'_>]) -> String {
    let row = |addon: &AddonStatus<'_>| {
        let release = addon.release.map(|(version, revision)| [version.to_owned(), revision.to_string()]);
        let [version, revision] = release.unwrap_or_else(|| ["-", "-"].map(str::to_owned));
        [addon.spec.name.clone(), addon.state.to_string(), version, revision, note(addon).unwrap_or_default()]
    };
    let header = ["ADD-ON", "STATE", "VERSION", "REVISION", "NOTE"];
    if addons.is_empty() { String::new() } else { format!("\n{}", table(header, addons.iter().map(row))) }
}

pub(crate) fn json(addons: &[AddonStatus<'_>]) -> Vec<Value> {
    let addon = |addon: &AddonStatus<'_>| {
        json!({
            "name": addon.spec.name,
            "state": addon.state.to_string(),
            "version": addon.release.map(|(version, _)| version),
            "revision": addon.release.map(|(_, revision)| revision),
            "note": note(addon),
        })
    };
    addons.iter().map(addon).collect()
}

/// Like a node's config, an add-on that differs from the spec may work well.
pub(crate) fn is_healthy(addon: &AddonStatus<'_>) -> bool {
    matches!(addon.state, AddonState::Current | AddonState::Changed | AddonState::Kept | AddonState::HandedOver(_))
}

fn note(addon: &AddonStatus<'_>) -> Option<String> {
    match &addon.state {
        AddonState::Unknown(reason) => Some(reason.clone()),
        AddonState::HandedOver(adopter) => Some(format!("{adopter} manages it")),
        AddonState::Kept => Some("manage: once".to_owned()),
        _ => None,
    }
}

/// A file that can be committed for Flux or Argo CD, and so holds no secret.
pub(crate) fn values(chart: &Chart) -> String {
    let shown = chart.values.redacted();
    let version = chart.version.as_ref().or(chart.first_version.as_ref());
    let version = version.map(|version| format!(", chart version {}", version.escape_debug())).unwrap_or_default();
    let hidden = if shown == chart.values { "" } else { "# Secrets are hidden.\n" };
    let (release, namespace, values) = (&chart.release, &chart.namespace, ichor_yaml::emit([&shown], Indent::Two));
    format!("# Values of the release {release} in {namespace}{version}.\n{hidden}{values}")
}
