//! How a machine's Talos and Kubernetes versions differ from the spec's.

use std::sync::Arc;

use ichor_spec::NodeSpec;
use ichor_talos_config::{Config, KubernetesImages, Schematic, Version, compatibility};
use ichor_yaml::{Diagnostic, Findings};

use super::version_of;
use crate::observed::Machine;
use crate::rules::UPGRADE_UNSUPPORTED;
use crate::upgrade::{Component, ComponentSkew};

/// A difference in version or schematic between a machine's installed Talos and the node's image.
#[derive(Clone, Debug)]
pub(crate) struct TalosSkew {
    pub(crate) runs: Version,
    pub(crate) wants: Version,
    /// Such as "Talos v1.12.6, not v1.13.9".
    pub(crate) difference: String,
    /// The installer to upgrade with, and the schematic that the machine then runs.
    pub(crate) installer: String,
    pub(crate) schematic: Option<String>,
    /// Findings about that installer, which are reported only if the upgrade goes ahead.
    pub(crate) findings: Findings,
}

impl TalosSkew {
    pub(super) fn new(node: &NodeSpec, runs: Version, wants: Version, difference: String) -> Self {
        let (installer, schematic) = (node.image.installer.clone(), node.image.schematic_id.clone());
        Self { runs, wants, difference, installer, schematic, findings: Findings::new() }
    }
}

pub(super) fn talos_skew(node: &NodeSpec, machine: &Machine) -> Option<TalosSkew> {
    // Until it has installed, a machine runs its boot image.
    machine.hardware.system_drive()?;
    let runs = machine.talos.clone()?;
    // A tag with a suffix, such as `v1.13.9-zfs`, names a custom build and is not the version that Talos reports.
    let tagged = version_of(&node.image.installer).filter(|tagged| !tagged.to_string().contains('-'));
    let wants = tagged.unwrap_or_else(|| node.image.version.clone());
    let difference = match (&machine.schematic, &node.image.schematic_id) {
        _ if runs != wants => format!("Talos {runs}, not {wants}"),
        _ if !node.image.names_schematic => return None,
        (Some(runs), Some(wanted)) if runs != wanted => format!("the schematic {runs}, not {wanted}"),
        // An image that is not from an Image Factory is equivalent to the default schematic.
        (None, Some(wanted)) if *wanted != Schematic::default().id() => format!("no schematic, not {wanted}"),
        _ => return None,
    };
    Some(TalosSkew::new(node, runs, wants, difference))
}

const COMPONENTS: [Component; 5] =
    [Component::ApiServer, Component::ControllerManager, Component::Scheduler, Component::Proxy, Component::Kubelet];

fn image_of(images: &mut KubernetesImages, component: Component) -> &mut Option<String> {
    match component {
        Component::ApiServer => &mut images.api_server,
        Component::ControllerManager => &mut images.controller_manager,
        Component::Scheduler => &mut images.scheduler,
        Component::Proxy => &mut images.proxy,
        Component::Kubelet => &mut images.kubelet,
    }
}

/// The version of each component that the config names.
pub(super) fn configured(config: &Config) -> Vec<(Component, Version)> {
    let mut images = config.kubernetes_images();
    let version = |component| Some((component, version_of(image_of(&mut images, component).as_ref()?)?));
    COMPONENTS.into_iter().filter_map(version).collect()
}

/// A new node gets the cluster's current Kubernetes version, which may be too old for the spec's Talos.
pub(super) fn unsupported(node: &NodeSpec, config: &Config) -> Option<Diagnostic> {
    let (talos, (_, kubernetes)) = (&node.image.version, configured(config).pop()?);
    let range = compatibility::kubernetes_range(talos.minor())?;
    (kubernetes.minor() < *range.start()).then(|| {
        let message =
            format!("{} would join with Kubernetes {kubernetes}, which Talos {talos} does not support", node.name);
        UPGRADE_UNSUPPORTED.finding(message).help("upgrade the cluster first, and add the node in a later run")
    })
}

/// `wanted` has the images of the rendered config, so that a patch that pins an image is respected.
pub(super) fn component_skews(live: &Config, mut wanted: KubernetesImages) -> Vec<Arc<ComponentSkew>> {
    let skew = |(component, runs): (Component, Version)| {
        let image = image_of(&mut wanted, component).take()?;
        let wants = version_of(&image).filter(|wants| *wants != runs)?;
        let (mut config, mut only) = (live.clone(), KubernetesImages::default());
        *image_of(&mut only, component) = Some(image.clone());
        config.set_kubernetes_images(&only);
        Some(Arc::new(ComponentSkew { component, runs, wants, image, config: Arc::new(config) }))
    };
    configured(live).into_iter().filter_map(skew).collect()
}
