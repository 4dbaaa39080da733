//! Refusing the changes that would leave nothing at the cluster's endpoint.
//!
//! ichor needs the API to finish such a change, and to undo it.

use ichor_spec::{Endpoint, Host};
use ichor_talos_config::Config;
use ichor_yaml::Diagnostic;

use crate::locate::Found;
use crate::observed::{Etcd, Machine, Member};
use crate::rules::ENDPOINT_WOULD_BE_LOST;
use crate::situation::Situation;

/// The refusal to take this machine out of the cluster, if the spec or another node has its address as the endpoint.
pub(super) fn refuse_removal(situation: &Situation<'_>, name: &str, machine: &Machine) -> Option<Diagnostic> {
    // A node whose etcd has stopped serves no API, so there is nothing left to lose.
    let member = machine.member.as_ref().filter(|member| member.etcd != Etcd::NotRunning)?;
    let own = own_addresses(situation, machine, member);
    let mut endpoints = vec![situation.desired.cluster().kubernetes.endpoint.clone()];
    for other in situation.members().filter(|other| !std::ptr::eq(*other, member)) {
        endpoints.extend(other.config.endpoint().and_then(|url| Endpoint::parse(&url.value)));
    }
    let endpoint = endpoints.iter().find(|endpoint| situation.observed.leads_only_to(&endpoint.host, &own))?;
    let finding = ENDPOINT_WOULD_BE_LOST
        .finding(format!("the cluster's endpoint, {endpoint}, is at the address of {name}"))
        .object(name)
        .help(format!(
            "undo your edit of {name}, point {} at a VIP, a load balancer or another control plane node, and run \
             `ichor up`; then make the edit again",
            setting(endpoint)
        ));
    (!situation.desired.waives(&finding)).then_some(finding)
}

/// The refusal of configs that take the VIP from every control plane, while it stays the endpoint.
pub(super) fn refuse_vip_removal(situation: &Situation<'_>) -> Option<Diagnostic> {
    let endpoint = &situation.desired.cluster().kubernetes.endpoint;
    let mut is_in_use = false;
    for node in situation.control_planes() {
        // A node that does not answer, or is new, may be one that is to have the VIP.
        let Found::Member(machine, member) = node.found else { return None };
        if is_vip(situation, &situation.desired.assess_member(node.spec, machine, member).config, &endpoint.host) {
            return None;
        }
        is_in_use |= is_vip(situation, &member.config, &endpoint.host);
    }
    let finding = ENDPOINT_WOULD_BE_LOST
        .finding(format!("the VIP would be removed from every node, and is still the endpoint, {endpoint}"))
        .help(format!("keep the VIP, or change {} too", setting(endpoint)));
    (is_in_use && !situation.desired.waives(&finding)).then_some(finding)
}

/// What a user changes to move the endpoint.
pub(super) fn setting(endpoint: &Endpoint) -> String {
    match &endpoint.host {
        Host::Ip(_) => "`kubernetes.endpoint`".to_owned(),
        Host::Name(name) => format!("`kubernetes.endpoint` or the DNS record of {name}"),
    }
}

/// The addresses that no other node takes over when this one goes down.
pub(super) fn own_addresses(situation: &Situation<'_>, machine: &Machine, member: &Member) -> Vec<Host> {
    let mut own: Vec<Host> = member.config.static_addresses().iter().map(|it| Host::Ip(it.value.addr())).collect();
    own.push(machine.address.clone());
    own.retain(|address| !is_vip(situation, &member.config, address));
    own
}

fn is_vip(situation: &Situation<'_>, config: &Config, address: &Host) -> bool {
    let vips: Vec<Host> = config.vips().iter().map(|vip| Host::Ip(vip.value)).collect();
    situation.observed.leads_only_to(address, &vips)
}
