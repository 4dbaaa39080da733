//! The ways in from the host cluster: Services, the names in the Talos API's certificate, and NetworkPolicies.

use std::net::IpAddr;

use ichor_talos_config::Role;
use ichor_yaml::closest;

use super::may_be;
use crate::files::field::Field;
use crate::files::model::{Binding, Machine, Model};
use crate::files::objects::Object;
use crate::files::read::is_unknown;
use crate::files::report::{Found, Grade, Link};
use crate::files::rules::{PORT_NOT_FORWARDED, REFERENCE_DANGLING};

ichor_yaml::rules! {
    pub(super) static RULES;

    CERTIFICATE_NAMES = Error "talos-certificate-names" "The Talos API is dialled at an address that it does not certify",
        "Its certificate holds the node's own addresses, its hostname and `machine.certSANs`. A Service's address is \
         never the node's own, and behind masquerade neither is the pod's. `talosctl gen config` adds the endpoint only \
         to the API server's list. `apply-config --insecure` checks nothing, so it works and every later call fails.",
        recovery: Permanent;

    SELECTS_NOTHING = Error "service-selects-nothing" "A Service selects none of the VMs",
        "A Service selects pods. A VM's pod has the labels under `spec.template.metadata`, and `vm.kubevirt.io/name`; \
         those on the VirtualMachine itself do not reach it.",
        stage: Endpoint, recovery: Permanent;

    SELECTS_WORKERS = Error "service-selects-workers" "A Service for control planes also selects workers",
        "Workers serve neither the Kubernetes API nor certificates, so a share of all connections is refused. They do \
         serve the Talos API, but forward no call to another node.",
        stage: Endpoint, recovery: Permanent;

    POLICY_BLOCKS = Warning "network-policy-blocks" "A NetworkPolicy closes a port that the nodes need",
        "Once a policy selects a VM's pod, only what some policy allows gets in. Nodes reach each other on 2380, 6443, \
         10250, 50000 and 50001, and on the port of their CNI.",
        recovery: Permanent;
}

pub(super) fn check(model: &Model, found: &mut Found) {
    for service in model.objects.of("Service") {
        found.about(&model.cluster_of(service), &[]);
        selector(model, service, found);
    }
    for machine in model.talos_machines() {
        machine.introduce(found);
        endpoint(model, machine, found);
        certificate(model, machine, found);
        policies(model, machine, found);
    }
}

/// The entry of a Service that leads to this port of its pods.
fn forwarding(service: &Object, port: u16) -> Option<Field<'_>> {
    let target = |entry: &Field| entry.get("targetPort").present().unwrap_or_else(|| entry.get("port")).int();
    service.items("spec.ports").into_iter().find(|entry| target(entry) == Some(port.into()))
}

/// Whether a name or address leads to the Service.
fn leads_to(service: &Object, host: &str) -> bool {
    let mut parts = host.split('.');
    let by_name = parts.next() == Some(&service.name)
        && service.may_be_in(parts.next())
        && parts.next().is_none_or(|part| part == "svc");
    let others = [service.items("spec.externalIPs"), service.items("status.loadBalancer.ingress")].concat();
    let others = others.iter().map(|it| it.text().or(it.text_at("ip")).or(it.text_at("hostname")));
    let mut addresses = [service.text("spec.clusterIP"), service.text("spec.loadBalancerIP")].into_iter().chain(others);
    by_name || addresses.any(|address| address == Some(host))
}

/// The host and port of the endpoint that the machine's config names.
fn endpoint_of(machine: &Machine) -> Option<(String, u16)> {
    let setup = machine.setup.as_ref()?;
    let url = setup.config.endpoint().filter(|url| !url.node.secret && (setup.is_whole || url.node.span.is_some()))?;
    let authority = url.value.split_once("://")?.1.split('/').next()?;
    let (host, port) = authority.rsplit_once(':').unwrap_or((authority, "443"));
    Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
}

fn selector(model: &Model, service: &Object, found: &mut Found) {
    let selector = service.get("spec.selector");
    let is_near = |it: &&Machine| {
        service.may_be_in(it.namespace) && model.objects.variant(it.object) == model.objects.variant(service)
    };
    let near: Vec<&Machine> = model.talos_machines().filter(is_near).collect();
    let is_endpoint = near.iter().any(|it| endpoint_of(it).is_some_and(|(host, _)| leads_to(service, &host)));
    let serves = |port| forwarding(service, port).is_some();
    // What a controller made for other VMs, or for some other program, is not these machines' concern.
    if near.is_empty() || selector.keys().is_empty() || !(is_endpoint || serves(50000) || serves(6443)) {
        return;
    }
    let selected: Vec<&&Machine> = near.iter().filter(|machine| machine.is_selected_by(service)).collect();
    let title = service.title();
    if selected.is_empty() && !model.machines.iter().any(|machine| machine.is_selected_by(service)) {
        let on_vm = |it: &&&Machine| selector.pairs().iter().all(|(key, value)| it.object.label(key) == Some(value));
        let labelled = near.iter().find(on_vm);
        let hint = if labelled.is_some() { ": its labels are on the VM, and do not reach the pod" } else { "" };
        let labels =
            selector.pairs().iter().map(|(key, value)| format!("{key}: {value}")).collect::<Vec<_>>().join(", ");
        let finding = selector.finding(&SELECTS_NOTHING, format!("{title} selects no VM's pod{hint}"));
        let finding = finding.help(format!("put `{labels}` under the control planes' `spec.template.metadata.labels`"));
        let is_certain = is_endpoint || labelled.is_some() || (serves(50000) && !service.is_stored());
        // The control planes that it is meant for may just not be here.
        let has_control_plane = near.iter().any(|machine| !machine.is_worker());
        if labelled.is_some() || (has_control_plane && (is_certain || !service.is_stored())) {
            found.add(Link::Infrastructure, finding.error_if(is_certain));
        }
    }
    let Some(worker) =
        selected.iter().find(|machine| machine.is_worker() && (machine.pool.is_some() || !machine.by_provider))
    else {
        return;
    };
    let for_control_planes = serves(6443) || serves(50001);
    if for_control_planes || selected.iter().any(|machine| !machine.is_worker()) {
        let outcome =
            if for_control_planes { "which refuses its connections" } else { "which forwards no call to other nodes" };
        let finding =
            selector.finding(&SELECTS_WORKERS, format!("{title} also selects the worker {}, {outcome}", worker.name));
        let help = match worker.by_provider {
            true => "add `cluster.x-k8s.io/role: control-plane` to the selector",
            false => "select by a label that only the control planes' pods have",
        };
        found.add(Link::Kubernetes, finding.help(help).info_if(!for_control_planes));
    }
}

fn endpoint(model: &Model, machine: &Machine, found: &mut Found) {
    let Some((setup, (host, port))) = machine.setup.as_ref().zip(endpoint_of(machine)) else { return };
    let node = setup.config.endpoint().map(|url| url.node);
    let Some(service) = model.objects.of("Service").find(|service| leads_to(service, &host)) else {
        let (name, is_service) = (host.split('.').next().unwrap_or_default(), host.split('.').nth(2) == Some("svc"));
        let others = || model.objects.of("Service").filter(|service| forwarding(service, 6443).is_some());
        let meant = closest(name, others().map(|it| it.name.as_str()));
        let meant =
            others().find(|it| Some(it.name.as_str()) == meant).or(others().find(|it| machine.is_selected_by(it)));
        if is_service && !machine.by_provider {
            let message = format!("the endpoint is the Service {host}, which is not there");
            let help = match meant {
                Some(it) => {
                    format!("name `{}.{}.svc` instead", it.name, it.namespace.as_deref().unwrap_or("<namespace>"))
                }
                None => {
                    "create it, selecting the control planes' pods, with the ports 6443, 50000 and 50001".to_owned()
                }
            };
            let finding = setup.finding(&REFERENCE_DANGLING, "cluster.controlPlane.endpoint", node.as_ref(), message);
            let is_known_absent =
                model.objects.is_listed("Service") && machine.object.may_be_in(host.split('.').nth(1));
            found.add(Link::Infrastructure, finding.help(help).info_if(meant.is_none() && !is_known_absent));
        }
        return;
    };
    let served =
        setup.config.at("cluster.controlPlane.localAPIServerPort").and_then(|port| port.as_int()).unwrap_or(6443);
    let ports = service.items("spec.ports");
    let entry = ports.iter().find(|entry| may_be(&entry.get("port"), port));
    let target = entry.map(|entry| entry.get("targetPort").present().unwrap_or_else(|| entry.get("port")));
    let is_direct = service.text("spec.clusterIP") == Some("None") || service.text("spec.type") == Some("ExternalName");
    if !is_direct && !machine.is_worker() && target.as_ref().is_none_or(|it| it.int().is_some_and(|it| it != served)) {
        let message =
            format!("{} does not lead the endpoint's port {port} to the API server's {served}", service.title());
        let finding = target.unwrap_or_else(|| service.get("spec.ports")).finding(&PORT_NOT_FORWARDED, message);
        found.add(Link::Kubernetes, finding.help(format!("write `{{name: api, port: {port}, targetPort: {served}}}`")));
    }
}

/// Whether the Talos API can be verified at the addresses that a Service or a script dials.
fn certificate(model: &Model, machine: &Machine, found: &mut Found) {
    let Some(setup) = machine.setup.as_ref().filter(|_| machine.is_on_pod_network() && !machine.is_worker()) else {
        return;
    };
    let names: Vec<String> = setup.config.talos_cert_sans().into_iter().map(|name| name.value).collect();
    let scripts = &model.inputs.scripts;
    let calls = || scripts.iter().flat_map(|script| script.calls.iter().map(move |call| (script, call)));
    let is_added = calls().any(|(_, call)| !call.values(&["--additional-sans"]).is_empty())
        || scripts.iter().any(|script| script.source.text().contains("certSANs"));
    if is_added || names.iter().any(|name| is_unknown(name)) {
        return;
    }
    let has_address = names.iter().any(|name| name.parse::<IpAddr>().is_ok_and(|address| !address.is_loopback()));
    let is_behind_nat = machine.binding == Binding::Masquerade;
    let services = model.objects.of("Service").filter(|service| machine.is_selected_by(service));
    let service = services.into_iter().find(|it| forwarding(it, 50000).is_some() || forwarding(it, 50001).is_some());
    let is_uncertified = |dialled: &str| match dialled {
        _ if ["clusterIP", "loadBalancer"].iter().any(|it| dialled.contains(it)) => !has_address,
        _ if ["podIP", "ipAddress"].iter().any(|it| dialled.contains(it)) => is_behind_nat && !has_address,
        _ => {
            let is_foreign =
                service.is_some_and(|it| leads_to(it, dialled)) || (is_behind_nat && dialled.parse::<IpAddr>().is_ok());
            is_foreign && dialled != machine.name && !names.iter().any(|name| name == dialled)
        }
    };
    let failing = calls().find(|(script, call)| call.verified().into_iter().any(|it| is_uncertified(script.value(it))));
    let failing = failing.filter(|_| !machine.by_provider);
    let is_certified = |service: &Object| {
        // A bare name serves only clients in the Service's own namespace.
        let is_own = |name: &&String| name.contains('.') && leads_to(service, name);
        let is_outer = |name: &&String| name.contains('.') && !name.contains(".svc") && !name.starts_with("127.");
        names.iter().any(|name| is_own(&name) || is_outer(&name))
    };
    let is_hidden = is_behind_nat && !machine.by_provider && service.is_none() && names.is_empty();
    if failing.is_none() && !is_hidden && service.is_none_or(is_certified) {
        return;
    }
    let way =
        service.map_or("the address that it is dialled at".to_owned(), |it| format!("the address of {}", it.title()));
    let message = match is_behind_nat {
        true => format!(
            "the Talos API certificate of {} names neither {way} nor the pod's, so every call but an insecure one fails",
            machine.name
        ),
        false => format!("the Talos API certificate of {} does not name {way}, so calls through it fail", machine.name),
    };
    let name =
        service.map(|it| format!("{}.{}.svc.cluster.local", it.name, it.namespace.as_deref().unwrap_or("default")));
    let help = format!(
        "add `machine: {{certSANs: [{}]}}` and dial that name, or add the address that you dial",
        name.as_deref().unwrap_or("<a name>")
    );
    let finding = setup.finding(&CERTIFICATE_NAMES, "machine.certSANs", setup.config.at("machine.certSANs"), message);
    let finding = finding.at(failing.map(|(_, call)| call.span.clone()), "dialled here").help(help);
    // Behind masquerade, a Service is the only way in, and a certificate without any name for it shuts that.
    let is_shut = is_behind_nat && service.is_some_and(|it| it.name != machine.name && names.is_empty());
    let is_certain = failing.is_some() || (is_shut && !machine.is_configured_by_guess());
    found.add(Link::TalosApi, finding.error_if(is_certain).info_if(machine.by_provider));
}

fn policies(model: &Model, machine: &Machine, found: &mut Found) {
    let applies = |policy: &&Object| {
        let types = policy.items("spec.policyTypes");
        let selector = policy.get("spec.podSelector");
        policy.may_be_in(machine.namespace)
            && (types.is_empty() || types.iter().any(|kind| kind.text() == Some("Ingress")))
            && selector.get("matchLabels").pairs().iter().all(|(key, value)| machine.pod_has(key, value))
    };
    let policies: Vec<&Object> = model.objects.of("NetworkPolicy").filter(applies).collect();
    let surely = policies.iter().find(|policy| !policy.root().has("spec.podSelector.matchExpressions"));
    let Some(policy) = surely.filter(|_| machine.is_on_pod_network()) else { return };
    let allows = |rule: &Field, port: u16| {
        let covers = |entry: &Field| match (entry.get("port").int(), entry.get("endPort").int()) {
            (Some(first), last) => (first..=last.unwrap_or(first)).contains(&port.into()),
            (None, _) => true,
        };
        let ports = rule.items("ports");
        ports.is_empty() || ports.iter().any(|it| it.text_at("protocol").is_none_or(|it| it == "TCP") && covers(it))
    };
    let rules: Vec<Field> = policies.iter().flat_map(|policy| policy.items("spec.ingress")).collect();
    let has_peers = model.talos_machines().map(|it| it.count).sum::<usize>() > 1;
    let needed: &[u16] = match machine.role {
        Some(Role::Worker) => &[10250, 50000],
        _ if has_peers => &[2380, 6443, 10250, 50000, 50001],
        _ => &[6443, 50000],
    };
    let closed = needed.iter().filter(|port| !rules.iter().any(|rule| allows(rule, **port)));
    let closed: Vec<String> = closed.map(u16::to_string).collect();
    if !closed.is_empty() {
        let message = format!("{} lets nothing reach the nodes on {}", policy.title(), closed.join(", "));
        let ports = closed.iter().map(|port| format!("{{port: {port}}}")).collect::<Vec<_>>().join(", ");
        let finding = policy.get("spec.ingress").finding(&POLICY_BLOCKS, message);
        found.add(Link::Kubernetes, finding.help(format!("add the rule `{{ports: [{ports}]}}` under `ingress`")));
    }
}
