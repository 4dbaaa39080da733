//! A cluster or VM that has no spec, and how to connect to its nodes.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ichor_doctor::live::{Check, Link, host_checks};
use ichor_engine::{Driver, Stream};
use ichor_planner::Inventory;
use ichor_spec::Host;
use ichor_yaml::{Diagnostic, closest};

use super::{Subject, gather, related, snapshot};
use crate::config::{KubeVirt, Manifest};
use crate::io::host::{HostCluster, NOT_ON_HOST};
use crate::plan::{instance_address, is_running};

/// What to examine in a host cluster.
#[derive(Clone, Copy, Debug)]
pub enum Guest<'a> {
    /// A Cluster of Cluster API.
    Cluster(&'a str),
    Vm(&'a str),
}

/// What a host cluster says about a guest.
pub struct Visit {
    pub checks: Vec<Check>,
    /// The text of the talosconfig that the bootstrap provider keeps for a Cluster.
    pub talosconfig: Option<Vec<u8>>,
    /// The names of the VMs that run.
    pub running: Vec<Host>,
    /// Connects to a VM by one of those names, and to a control plane for any other address.
    pub provider: Arc<dyn Driver>,
}

/// Fails only if the host does not answer, or has no such guest.
pub async fn visit(options: &KubeVirt, guest: Guest<'_>) -> Result<Visit, Diagnostic> {
    let (subject, kind, name) = match guest {
        Guest::Cluster(name) => (Subject::Cluster(name), "Cluster", name),
        Guest::Vm(name) => (Subject::Vm(name), "VirtualMachine", name),
    };
    let host = HostCluster::new(name, options);
    let mut fetch = gather(&host, None, &subject).await.map_err(|failure| {
        failure.finding().help("name the host with `--kubeconfig` and `--context`, as you would for kubectl")
    })?;
    let has = |kinds: &[String]| kinds.iter().any(|own| own == kind);
    if has(&fetch.notes.listed) && !has(&fetch.notes.unserved) && !fetch.objects.iter().any(|it| subject.is(it)) {
        let others: Vec<&str> = fetch.objects.iter().filter(|it| it.kind() == kind).map(Manifest::name).collect();
        let help = match closest(name, others.iter().copied()).or(others.first().copied()) {
            Some(other) => format!("did you mean `{other}`?"),
            None => format!("name its namespace with `-n`; `kubectl get {} -A` lists them all", kind.to_lowercase()),
        };
        return Err(NOT_ON_HOST
            .finding(format!("the namespace {} has no {kind} {name:?}", options.namespace))
            .help(help));
    }
    let is_hidden = !has(&fetch.notes.listed);
    let mut objects = related::to(&subject, std::mem::take(&mut fetch.objects));
    let secrets = fetch.secrets(&related::secrets(&subject, &objects)).await;
    let own = secrets.iter().find(|secret| secret.name() == format!("{name}-talosconfig"));
    let talosconfig = own.and_then(|secret| STANDARD.decode(secret.text("/data/talosconfig")?).ok());
    objects.extend(secrets);
    let mut checks = host_checks(&snapshot(fetch.notes, &objects), &str::to_owned);
    if is_hidden {
        let finding = NOT_ON_HOST.finding(format!("this user may not read the {kind} {name:?}"));
        checks.push(Check::cause(
            Link::Provider,
            finding.help(format!("have `list` granted on it in {}", options.namespace)),
        ));
    }
    objects.retain(|object| object.kind() == "VirtualMachineInstance" && is_running(object));
    let running = objects.iter().filter_map(|instance| instance.name().parse().ok()).collect();
    Ok(Visit { checks, talosconfig, running, provider: Arc::new(Instances { host, running: objects }) })
}

struct Instances {
    host: HostCluster,
    running: Vec<Manifest>,
}

#[async_trait]
impl Driver for Instances {
    async fn inventory(&self) -> Result<Inventory, Diagnostic> {
        Ok(Inventory { addresses: self.running.iter().filter_map(|it| it.name().parse().ok()).collect(), state: None })
    }

    async fn dial(&self, address: &Host, port: u16) -> io::Result<Box<dyn Stream>> {
        let (name, ip) = (address.to_string(), address.ip());
        let named = self.running.iter().find(|it| it.name() == name || (ip.is_some() && instance_address(it) == ip));
        let serves = |it: &&Manifest| it.label("cluster.x-k8s.io/role") != Some("worker");
        let instance = named.or_else(|| self.running.iter().find(serves).filter(|_| port != 50000));
        let instance = instance.ok_or_else(|| io::Error::other("no running VM has that address"))?;
        let is_on_pods = instance.items("/spec/networks").first().is_none_or(|network| network["pod"].is_object());
        let outside: Option<IpAddr> = instance_address(instance).filter(|_| !is_on_pods);
        match outside {
            // A Multus network is outside the host cluster, and so is an endpoint on it.
            Some(own) => {
                ichor_engine::dial_directly(&if named.is_some() { Host::Ip(own) } else { address.clone() }, port).await
            }
            None => self.host.port_forward(instance.name(), port).await,
        }
    }

    fn needs_tunnel(&self) -> bool {
        true
    }
}
