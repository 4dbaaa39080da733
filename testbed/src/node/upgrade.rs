//! What an installer does to a node's disk.

use crate::config::install::installed_by;
use crate::hooks::UpgradeFailure;
use crate::machine::minor;
use crate::world::NodeState;

/// The new Talos runs from the next boot. The checks are the installer's own.
pub(crate) fn install(state: &mut NodeState, image: &str) -> Result<(), String> {
    let (version, schematic) = installed_by(image);
    let version = version.unwrap_or_else(|| state.boot.version.clone());
    let (from, to) = (state.minor(), minor(&version).unwrap_or_default());
    let kubernetes = state.boot.config.as_ref().and_then(|config| minor(&config.version_of("kubelet")));
    let oldest = match to {
        ..=8 => to.saturating_sub(3),
        9 => 8,
        _ => to - 2,
    };
    state.tally.upgrades += 1;
    let failure = state.upgrade_failure.take();
    let result = if !(oldest..=to + 1).contains(&from) {
        Err(format!("host version {} is not supported by Talos {version}", state.boot.version))
    } else if let Some(kubernetes) = kubernetes.filter(|it| !(to + 18..=to + 23).contains(it)) {
        Err(format!("Kubernetes 1.{kubernetes} is not supported by Talos {version}"))
    } else if failure == Some(UpgradeFailure::Installer) {
        Err("no space left on device".to_owned())
    } else {
        Ok(())
    };
    state.log(format!("upgrade to {version}: {result:?}"));
    if let Some(installed) = state.installed.as_mut().filter(|_| result.is_ok() && failure.is_none()) {
        (installed.version, installed.schematic) = (version, schematic);
        state.upgraded_with = Some(image.to_owned());
    }
    state.boot.has_installed |= result.is_ok();
    result
}

/// A factory's installer brings its platform along, as in `nocloud-installer`.
pub(crate) fn platform(state: &NodeState) -> String {
    let kind = state.upgraded_with.as_deref().and_then(|image| image.rsplit('/').nth(1));
    let named = kind.and_then(|kind| kind.split_once("-installer")).map(|(platform, _)| platform);
    named.unwrap_or(&state.machine.platform).to_owned()
}
