//! Splitting a change that needs a reboot, so that its network part can be applied in try mode first.

use std::sync::Arc;

use ichor_spec::NodeSpec;
use ichor_talos_config::{Change, Config, Impact, Target};
use ichor_yaml::Findings;

use crate::observed::Machine;

/// Settings that choose among a node's addresses, certify them, or resolve names. A new network may not work without
/// them: etcd, for one, would move to a new VLAN's address if `advertisedSubnets` came later.
const ADDRESS_SETTINGS: [&str; 9] = [
    "advertisedSubnets",
    "listenSubnets",
    "subnet",
    "nodeIP",
    "nodeAddressSortAlgorithm",
    "certSANs",
    "hostDNS",
    "KubeSpanEndpointsConfig",
    "StaticHostConfig",
];

/// The running config, with only its network changed.
pub(crate) struct NetworkChange {
    pub(crate) config: Arc<Config>,
    pub(crate) changes: Arc<[Change]>,
    pub(crate) impact: Arc<Impact>,
}

/// The network's part of a change, if it can stand alone and leaves nothing of the network to the rest.
pub(super) fn network_change(
    node: &NodeSpec,
    machine: &Machine,
    live: &Config,
    wanted: &Config,
    whole: &Impact,
) -> Option<NetworkChange> {
    // A risky change may depend on the network change, as a new endpoint depends on a new VIP.
    if !whole.risks.is_empty() {
        return None;
    }
    let talos = machine.talos.as_ref().unwrap_or(&node.image.version);
    let config = live.with_network_of(wanted);
    let errors = |config: &Config| {
        let mut found = Findings::new();
        config.check_fields(talos.minor(), &mut found);
        config.check(&Target::new(talos), &mut found);
        found.iter().filter(|finding| finding.is_error()).count()
    };
    let impact = live.impact(&config, talos.minor(), &machine.volumes);
    let rest = config.impact(wanted, talos.minor(), &machine.volumes);
    let is_separable = !impact.needs_reboot && impact.fixed.is_empty() && !rest.touches_network;
    if !is_separable
        || config.diff(wanted).iter().any(goes_with_network)
        || errors(&config) > errors(live).min(errors(wanted))
    {
        return None;
    }
    let changes = live.diff(&config).into();
    Some(NetworkChange { config: Arc::new(config), changes, impact: Arc::new(impact) })
}

fn goes_with_network(change: &Change) -> bool {
    // A section that is added or removed whole has the setting in its value, and not in its path.
    let place = format!("{} {}", change.document.as_deref().unwrap_or_default(), change.path);
    let mut is_named = place.split([' ', '.', '[']).any(|word| ADDRESS_SETTINGS.contains(&word));
    for value in change.old.iter().chain(&change.new) {
        value.visit(&mut |node| is_named |= ADDRESS_SETTINGS.iter().any(|key| node.get(key).is_some()));
    }
    is_named
}
