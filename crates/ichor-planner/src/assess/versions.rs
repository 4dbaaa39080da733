//! How the Talos and the Kubernetes that a machine runs differ from the spec's.

use std::sync::Arc;

use ichor_spec::NodeSpec;
use ichor_talos_config::{Config, KubernetesImages, Schematic, Version, compatibility};
use ichor_yaml::{Diagnostic, Findings};

use super::version_of;
use crate::observed::Machine;
use crate::rules::UPGRADE_UNSUPPORTED;
use crate::upgrade::{Component, ComponentSkew};

/// A machine whose installed Talos is of another version or schematic than the node's image.
#[derive(Clone, Debug)]
pub(crate) struct TalosSkew {
    pub(crate) runs: Version,
    pub(crate) wants: Version,
    /// Such as "Talos v1.12.6, not v1.13.9".
    pub(crate) difference: String,
    /// What closes it, and the schematic that the machine then runs.
    pub(crate) installer: String,
    pub(crate) schematic: Option<String>,
    /// What is to be said of that installer, if the upgrade is made.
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
    // A tag with a suffix, such as `v1.13.9-zfs`, is somebody's name for a build and not what it calls itself.
    let tagged = version_of(&node.image.installer).filter(|tagged| !tagged.to_string().contains('-'));
    let wants = tagged.unwrap_or_else(|| node.image.version.clone());
    let difference = match (&machine.schematic, &node.image.schematic_id) {
        _ if runs != wants => format!("Talos {runs}, not {wants}"),
        _ if !node.image.names_schematic => return None,
        (Some(runs), Some(wanted)) if runs != wanted => format!("the schematic {runs}, not {wanted}"),
        // An image that is not a factory's is as good as a factory's with nothing added.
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

/// A new node takes the Kubernetes that the cluster runs, which the spec's Talos may be too new for.
pub(super) fn unsupported(node: &NodeSpec, config: &Config) -> Option<Diagnostic> {
    let (talos, (_, kubernetes)) = (&node.image.version, configured(config).pop()?);
    let range = compatibility::kubernetes_range(talos.minor())?;
    (kubernetes.minor() < *range.start()).then(|| {
        let message =
            format!("{} would join with Kubernetes {kubernetes}, which Talos {talos} does not support", node.name);
        UPGRADE_UNSUPPORTED.finding(message).help("upgrade the cluster first, and add the node in a later run")
    })
}

/// `wanted` are the images of the spec's config, so that a patch that pins one counts.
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
