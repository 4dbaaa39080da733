//! Collects evidence about a whole cluster for the doctor. It only reads, and ends in time however many nodes are dead.

mod etcd_peers;
mod network_pods;
mod node;
mod programs;
mod talosconfig;

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use ichor_doctor::live::{Check, Evidence, Link, NetworkPod, NodeEvidence, SandboxFailure};
use ichor_planner::{Answer, Api, Etcd, Observed, Silence, Time};
use ichor_spec::{Cluster, Host};
use ichor_talos_config::Role;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use tokio::time::{Instant, timeout_at};

pub use talosconfig::{Talosconfig, examine_with_talosconfig};

use crate::access::{Access, dial};
use crate::driver::Driver;
use crate::kubernetes::Kubernetes;

/// The deadline for the first round of requests, counted from the start.
const FIRST_LOOK: Duration = Duration::from_secs(7);
/// The deadline for the follow-up requests, also counted from the start.
const SECOND_LOOK: Duration = Duration::from_secs(9);
const TRUSTD_PORT: u16 = 50001;
const ETCD_PORTS: [u16; 2] = [2379, 2380];

/// Also returns the observations in the form that the planner takes.
pub async fn examine(access: &Access, cluster: &Cluster) -> (Evidence, Observed) {
    let (start, provider) = (Instant::now(), &*access.provider);
    let deadline = start + FIRST_LOOK;
    let addresses = cluster.nodes.iter().flat_map(|node| [Some(&node.address), node.boot_address.as_ref()]);
    let addresses: BTreeSet<&Host> = addresses.flatten().collect();
    let visits = addresses.into_iter().map(|address| async move {
        node::visit(address.clone(), access.talos_by(deadline, address, ichor_talos_api::PORT).await, deadline).await
    });
    let (visits, kubernetes, inventory, checks) = tokio::join!(
        join_all(visits),
        KubernetesView::of(access.kubernetes.as_ref(), deadline),
        timeout_at(deadline, provider.inventory()),
        timeout_at(start + SECOND_LOOK, provider.examine())
    );

    let mut observed = Observed::default();
    for visit in &visits {
        match (&visit.machine, &visit.answer) {
            (Some(machine), _) => observed.saw_machine(machine.clone()),
            (None, Some(answer)) => drop(observed.saw(visit.address.clone(), answer.clone(), Time::ZERO)),
            (None, None) => {}
        }
    }
    observed.saw_api(kubernetes.api.clone(), Time::ZERO);
    let too_slow = || Check::unseen(Link::Provider, "it did not answer in time");
    let mut checks = checks.unwrap_or_else(|_| vec![too_slow()]);
    match inventory {
        Ok(Ok(inventory)) => inventory.state.into_iter().for_each(|state| observed.saw_provider(state, Time::ZERO)),
        // The provider's own checks explain a failure better than this error would.
        _ if !checks.is_empty() => {}
        Ok(Err(finding)) if observed.machines().next().is_none() => checks.push(Check::cause(Link::Provider, finding)),
        Ok(Err(finding)) => checks.push(Check::aside(Link::Provider, finding)),
        Err(_) => checks.push(too_slow()),
    }

    let mut evidence = Evidence::of(cluster, &observed);
    evidence.checks.splice(0..0, checks);
    for node in &mut evidence.nodes {
        let at = node.machine.as_ref().map_or(&node.address, |machine| &machine.address);
        node.details = visits.iter().find(|it| it.address == *at).map(|it| it.details.clone()).unwrap_or_default();
    }
    kubernetes.add_to(&mut evidence);
    let silent = evidence.nodes.iter().map(|node| cluster.node(&node.name).filter(|_| node.machine.is_none()));
    let console = |spec| async move { timeout_at(start + SECOND_LOOK, provider.console(spec?)).await.ok()?.ok()? };
    let consoles = join_all(silent.map(console).collect::<Vec<_>>());
    let (consoles, ()) = tokio::join!(consoles, probe_ports(provider, &mut evidence, start + SECOND_LOOK));
    for (node, console) in evidence.nodes.iter_mut().zip(consoles) {
        node.details.console = console.unwrap_or_default();
    }
    if let Some(state) = observed.provider() {
        let checks = provider.diagnose(cluster, &**state, &evidence);
        evidence.checks.extend(checks);
    }
    let answers = etcd_peers::probe(access, &evidence).await;
    evidence.etcd_peers.extend(answers);
    (evidence, observed)
}

/// What the Kubernetes API said.
#[derive(Default)]
struct KubernetesView {
    api: Api,
    cordoned: Vec<String>,
    exhausted_budgets: Vec<String>,
    network_pods: Option<Vec<NetworkPod>>,
    sandbox_failures: Vec<SandboxFailure>,
}

impl KubernetesView {
    async fn of(kubernetes: Option<&Kubernetes>, deadline: Instant) -> Self {
        let Some(kubernetes) = kubernetes else { return Self::default() };
        let api = timeout_at(deadline, kubernetes.observe()).await;
        let mut view = Self { api: api.unwrap_or_else(|_| Api::Silent("timed out".to_owned())), ..Self::default() };
        if view.api.nodes().is_some() {
            let client = &kubernetes.client;
            let (_, pods, failures) = tokio::join!(
                timeout_at(deadline, view.read_drains(client)),
                timeout_at(deadline, network_pods::list(client)),
                timeout_at(deadline, network_pods::sandbox_failures(client))
            );
            view.network_pods = pods.ok().and_then(Result::ok);
            view.sandbox_failures = failures.ok().and_then(Result::ok).unwrap_or_default();
        }
        view
    }

    async fn read_drains(&mut self, client: &kube::Client) -> kube::Result<()> {
        let nodes = kube::Api::<Node>::all(client.clone()).list(&Default::default()).await?;
        let cordoned =
            nodes.into_iter().filter(|node| node.spec.as_ref().is_some_and(|it| it.unschedulable == Some(true)));
        self.cordoned = cordoned.filter_map(|node| node.metadata.name).collect();
        if !self.cordoned.is_empty() {
            let name = |budget: PodDisruptionBudget| {
                budget.status.filter(|status| status.expected_pods > 0 && status.disruptions_allowed == 0)?;
                Some(format!("{}/{}", budget.metadata.namespace?, budget.metadata.name?))
            };
            let budgets = kube::Api::<PodDisruptionBudget>::all(client.clone()).list(&Default::default()).await?;
            self.exhausted_budgets = budgets.into_iter().filter_map(name).collect();
        }
        Ok(())
    }

    fn add_to(self, evidence: &mut Evidence) {
        (evidence.api, evidence.cordoned, evidence.exhausted_budgets) =
            (self.api, self.cordoned, self.exhausted_budgets);
        (evidence.network_pods, evidence.sandbox_failures) = (self.network_pods, self.sandbox_failures);
        evidence.now = Some(SystemTime::now());
    }
}

/// Probes trustd's and etcd's ports, but only if a node seems unable to reach them: etcd logs each such connection.
async fn probe_ports(provider: &dyn Driver, evidence: &mut Evidence, deadline: Instant) {
    let is_control_plane = |node: &NodeEvidence| node.role == Some(Role::ControlPlane);
    let lacks_etcd =
        |node: &NodeEvidence| is_control_plane(node) && node.member().is_some_and(|it| it.etcd != Etcd::Healthy);
    let lacks_trustd = |node: &NodeEvidence| {
        !is_control_plane(node)
            && matches!(
                node.answer,
                Some(Answer::Silent(Silence::PortClosed | Silence::NoHandshake | Silence::HandshakeFailed(_)))
            )
    };
    let wants_trustd = evidence.nodes.iter().any(lacks_trustd);
    let etcd_ports = ETCD_PORTS.into_iter().filter(|_| evidence.nodes.iter().any(lacks_etcd));
    let ports: Vec<u16> = etcd_ports.chain(wants_trustd.then_some(TRUSTD_PORT)).collect();

    let is_closed =
        async |host: &Host, port| !matches!(timeout_at(deadline, dial(provider, host, port)).await, Ok(Ok(_)));
    let endpoint = evidence.endpoint_host().filter(|_| wants_trustd && evidence.api.nodes().is_some());
    let at_endpoint = async { is_closed(&endpoint?, TRUSTD_PORT).await.then_some(()) };
    // The ports of a node that was reached through another node, or through NAT, cannot be probed from here.
    let is_direct = |node: &&mut NodeEvidence| {
        is_control_plane(node) && node.holds_its_address() && !node.details.certified_names.is_empty()
    };
    let (ports, is_closed) = (&ports, &is_closed);
    let at_nodes = evidence.nodes.iter_mut().filter(is_direct).map(|node| async move {
        let verdicts = join_all(ports.iter().map(|port| is_closed(&node.address, *port))).await;
        node.details.closed_ports = ports.iter().zip(verdicts).filter_map(|(port, it)| it.then_some(*port)).collect();
    });
    let (at_endpoint, _) = tokio::join!(at_endpoint, join_all(at_nodes));
    evidence.endpoint_lacks_trustd = at_endpoint.is_some();
}
