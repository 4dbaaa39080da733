//! What KubeVirt's webhook refuses in a VM's interfaces and networks.

use ichor_talos_config::Mac;

use super::admission::Refusals;
use crate::files::field::Field;
use crate::files::model::{Binding, Machine, Model};
use crate::files::report::Found;

ichor_yaml::rules! {
    pub(super) static RULES;

    INTERFACE_INVALID = Error "vm-network-invalid" "A VM's interfaces or networks are refused, or it has none",
        "Interfaces and networks are paired by name, and each interface has one binding. A VM can have at most one pod \
         network, and only that network supports masquerade. The KubeVirt resource can forbid bridge bindings on the \
         pod network.",
        recovery: Permanent;
}

const BINDINGS: [&str; 8] = ["bridge", "masquerade", "sriov", "binding", "passtBinding", "passt", "macvtap", "slirp"];

pub(super) fn check(model: &Model, machine: &Machine, found: &mut Found) {
    let (interfaces, networks) = (machine.spec.items("domain.devices.interfaces"), machine.spec.items("networks"));
    let automatic = machine.spec.get("domain.devices.autoattachPodInterface");
    if machine.is_talos && networks.is_empty() && interfaces.is_empty() && automatic.bool() == Some(false) {
        let finding = automatic.finding(&INTERFACE_INVALID, format!("{} has no network", machine.object.title()));
        found.add(machine.admission(), finding.help("remove this, or list an interface and its network"));
    }
    let mut refuse = Refusals { rule: &INTERFACE_INVALID, link: machine.admission(), found };
    refuse.distinct(&interfaces, "name", "interfaces");
    refuse.distinct(&networks, "name", "networks");
    let partner =
        |own: &Field, others: &[Field]| others.iter().position(|it| it.text_at("name") == own.text_at("name"));
    for interface in &interfaces {
        let name = interface.get("name");
        match partner(interface, &networks) {
            Some(index) => binding(interface, &networks[index], &mut refuse),
            None => {
                let help =
                    format!("add `{{name: {}, pod: {{}}}}` under `networks`, or give both the same name", name.shown());
                refuse.add(&name, format!("the interface `{}` has no network of that name", name.shown()), help);
            }
        }
        settings(interface, &mut refuse);
    }
    let is_renamed = interfaces.iter().any(|interface| partner(interface, &networks).is_none());
    for name in networks.iter().filter(|it| !is_renamed && partner(it, &interfaces).is_none()).map(|it| it.get("name"))
    {
        let help = format!("add `{{name: {}, bridge: {{}}}}` under `domain.devices.interfaces`", name.shown());
        refuse.add(&name, format!("the network `{}` has no interface of that name", name.shown()), help);
    }
    for network in networks.iter().filter(|network| network.has("pod") == network.has("multus")) {
        refuse.add(
            network,
            "a network is either `pod` or `multus`",
            "write `pod: {}`, or `multus: {networkName: ...}`",
        );
    }
    let is_default = |network: &&Field| network.has("pod") || network.get("multus.default").bool() == Some(true);
    if let Some(second) = networks.iter().filter(is_default).nth(1) {
        refuse.add(second, "it has two default networks", "keep one pod network, or one Multus network with `default`");
    }
    let permission = "spec.configuration.network.permitBridgeInterfaceOnPodNetwork";
    let is_forbidden = model.objects.of("KubeVirt").any(|it| it.get(permission).bool() == Some(false));
    if is_forbidden && machine.binding == Binding::PodBridge {
        let help = format!("use a Multus network, or set `{permission}: true` in the KubeVirt resource");
        refuse.add(
            machine.interface.as_ref().unwrap_or(&machine.spec),
            "this KubeVirt does not allow a bridge on the pod network",
            help,
        );
    }
}

fn binding(interface: &Field, network: &Field, refuse: &mut Refusals) {
    if let Some(second) = BINDINGS.iter().filter_map(|key| interface.get(key).present()).nth(1) {
        refuse.add(&second, "an interface has two bindings", "keep only `bridge: {}`");
    } else if interface.has("masquerade") && network.has("multus") {
        refuse.add(&interface.get("masquerade"), "masquerade works only on the pod network", "write `bridge: {}`");
    }
}

fn settings(interface: &Field, refuse: &mut Refusals) {
    refuse.one_of(&interface.get("model"), "virtio e1000 e1000e igb ne2k_pci pcnet rtl8139");
    let mac = interface.get("macAddress");
    if mac.text().is_some_and(|text| text.parse::<Mac>().is_err()) {
        refuse.add(&mac, format!("`{}` is not a MAC address", mac.shown()), "write it like `02:00:00:00:00:01`");
    }
    for port in interface.items("ports") {
        refuse.one_of(&port.get("protocol"), "TCP UDP");
        let number = port.get("port");
        if !number.int().is_some_and(|number| (1..=65535).contains(&number)) {
            refuse.add(&number, "a port is a number from 1 to 65535", "write it like `port: 50000`");
        }
    }
}
