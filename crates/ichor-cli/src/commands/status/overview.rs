//! What `status` shows, in one form for the table, the JSON and the live view.

use ichor_doctor::live::{Evidence, NodeEvidence};
use ichor_planner::{
    Answer, Api, Etcd, KubeNode, Machine, Member, NodeStatus, Observed, Request, Service, Stage, State,
};
use ichor_spec::{Host, NodeSpec};
use ichor_talos_config::Role;
use ichor_yaml::Findings;
use serde_json::{Value, json};

use crate::live::Live;
use crate::project::Project;
use crate::show::{self, counted};
use crate::viewer::Viewer;

#[derive(Default)]
pub(super) struct Overview {
    pub(super) cluster: String,
    pub(super) endpoint: Option<String>,
    /// `None` if the credentials give no access to Kubernetes.
    pub(super) api: Option<Api>,
    pub(super) nodes: Vec<NodeView>,
    pub(super) addons: Addons,
    /// The run that holds the cluster's lock.
    pub(super) changed_by: Option<String>,
    pub(super) findings: Findings,
}

#[derive(Default)]
pub(super) struct Addons {
    pub(super) text: String,
    pub(super) json: Vec<Value>,
    /// Each add-on's name and state, and whether that is a healthy one.
    pub(super) states: Vec<(String, bool)>,
    /// Add-ons that were skipped may be broken.
    pub(super) are_unknown: bool,
}

#[derive(Clone)]
pub(super) struct NodeView {
    pub(super) name: String,
    pub(super) pool: Option<String>,
    pub(super) role: Option<Role>,
    /// Where ichor connects to it.
    pub(super) host: Host,
    pub(super) address: String,
    pub(super) state: String,
    pub(super) is_healthy: bool,
    pub(super) is_out_of_service: bool,
    pub(super) talos: Option<String>,
    pub(super) etcd: Option<&'static str>,
    pub(super) kubernetes: Option<KubeNode>,
    pub(super) changes: Option<usize>,
    pub(super) note: Option<String>,
    pub(super) services: Vec<Service>,
}

impl Overview {
    pub(super) async fn of_cluster(project: &Project, live: &Live, request: &Request) -> Self {
        let changed_by = live.watcher.lock_holder().await;
        let observed = live.watcher.observed().clone();
        let statuses = ichor_planner::status(&live.desired, request, &observed);
        let mut nodes: Vec<NodeView> = statuses.iter().map(|node| NodeView::of_status(node, &observed)).collect();
        if project.partial.is_some() {
            nodes.iter_mut().for_each(|node| node.changes = None);
        }
        let conflicts =
            statuses.into_iter().filter(|node| !node.spec.is_out_of_service).filter_map(|node| match node.state {
                State::Conflict(finding) => Some(finding),
                _ => None,
            });
        let addons = ichor_planner::addon_status(&live.desired, &observed);
        let state = |it: &ichor_planner::AddonStatus<'_>| {
            (format!("{} {}", it.spec.name, it.state), show::addons::is_healthy(it))
        };
        Self {
            cluster: project.cluster.name.clone(),
            endpoint: Some(project.cluster.kubernetes.endpoint.url.clone()),
            api: Some(observed.api().clone()),
            nodes,
            addons: Addons {
                text: show::addons::text(&addons),
                json: show::addons::json(&addons),
                states: addons.iter().map(state).collect(),
                are_unknown: project.partial.as_ref().is_some_and(|partial| partial.has_addons),
            },
            changed_by,
            findings: conflicts.collect(),
        }
    }

    pub(super) fn of_evidence(viewer: &Viewer, evidence: &Evidence) -> Self {
        let view = |node: &NodeEvidence| {
            NodeView::of_evidence(node, viewer.cluster().and_then(|cluster| cluster.node(&node.name)), &evidence.api)
        };
        let mut overview = Self {
            cluster: viewer.cluster_name().to_owned(),
            endpoint: evidence.endpoint.clone(),
            api: evidence.endpoint.is_some().then(|| evidence.api.clone()),
            nodes: evidence.nodes.iter().map(view).collect(),
            ..Self::default()
        };
        // The examination stops early only for a certificate that no node would accept.
        if evidence.nodes.is_empty() {
            overview.findings = ichor_doctor::live::diagnose(evidence).findings();
        }
        overview
    }

    pub(super) fn api_state(&self) -> &'static str {
        match self.api {
            None => "unknown",
            Some(Api::Ready(_)) => "ready",
            Some(Api::Starting(_)) => "not ready",
            Some(_) => "unreachable",
        }
    }

    pub(super) fn api_line(&self) -> String {
        let (Some(endpoint), Some(api)) = (&self.endpoint, &self.api) else {
            return "the Kubernetes API is not checked, since this talosconfig gives no access to it".to_owned();
        };
        let because =
            if let Api::Starting(reason) | Api::Silent(reason) = api { format!(" ({reason})") } else { String::new() };
        format!("the Kubernetes API at {endpoint} is {}{because}", self.api_state())
    }

    /// A rollout, from this computer or any other.
    pub(super) fn activity(&self) -> Option<String> {
        let rolling = self.nodes.iter().filter(|node| node.kubernetes.as_ref().is_some_and(|listed| listed.has_turn));
        let rolling: Vec<&str> = rolling.map(|node| node.name.as_str()).collect();
        let names = rolling.join(", ");
        match (&self.changed_by, rolling.is_empty()) {
            (Some(holder), true) => Some(format!("{holder} is changing the cluster")),
            (Some(holder), false) => Some(format!("{holder} is changing the cluster, and is at {names}")),
            (None, false) => Some(format!("ichor has drained {names}; `ichor up` finishes that")),
            (None, true) => None,
        }
    }

    pub(super) fn is_healthy(&self) -> Option<bool> {
        let is_healthy = matches!(self.api, None | Some(Api::Ready(_)))
            && !self.nodes.is_empty()
            && self.nodes.iter().all(|node| node.is_healthy || node.is_out_of_service)
            && self.addons.states.iter().all(|(_, is_healthy)| *is_healthy);
        if is_healthy && self.addons.are_unknown { None } else { Some(is_healthy) }
    }
}

impl NodeView {
    /// Everything that comes from the machine itself.
    pub(super) fn new(name: &str, host: &Host, role: Option<Role>, machine: Option<&Machine>) -> Self {
        let member = machine.and_then(|machine| machine.member.as_ref());
        let etcd = |member: &Member| match member.etcd {
            Etcd::Healthy => "healthy",
            Etcd::Unhealthy => "unhealthy",
            Etcd::NotRunning => "not running",
            Etcd::Unknown => "unknown",
        };
        let host = machine.map_or(host, |machine| &machine.address);
        Self {
            name: name.to_owned(),
            pool: None,
            role,
            host: host.clone(),
            address: host.to_string(),
            state: match (machine, member) {
                (_, Some(member)) => member.stage.to_string(),
                (Some(_), None) => "maintenance".to_owned(),
                (None, None) => "unreachable".to_owned(),
            },
            is_healthy: false,
            is_out_of_service: false,
            talos: machine.and_then(|machine| machine.talos.as_ref()).map(ToString::to_string),
            etcd: member.filter(|_| role == Some(Role::ControlPlane)).map(etcd),
            kubernetes: None,
            changes: None,
            note: member.and_then(|member| member.unmet.first()).map(|condition| condition.reason.clone()),
            services: member.map(|member| member.services.clone()).unwrap_or_default(),
        }
    }

    fn of_status(node: &NodeStatus<'_>, observed: &Observed) -> Self {
        let spec = node.spec;
        let mut view =
            Self::new(spec.name.as_str(), &spec.address, Some(spec.role), node.machine).with_spec(Some(spec));
        if let Some(given) = observed.provider().and_then(|state| state.address_of(spec)) {
            view.address = given.to_string();
        }
        match &node.state {
            State::Unreachable(reason) => view.note = Some(reason.clone()),
            State::Conflict(_) => "foreign".clone_into(&mut view.state),
            State::Maintenance => {}
            State::Member { healthy } => view.is_healthy = *healthy && node.kubernetes.is_some_and(|it| it.ready),
        }
        view.set_node_object(node.kubernetes, node.machine.and_then(|machine| machine.member.as_ref()));
        Self { changes: node.changes, ..view }
    }

    /// Talos's own conditions include whether the Node is Ready.
    fn of_evidence(node: &NodeEvidence, spec: Option<&NodeSpec>, api: &Api) -> Self {
        let mut view = Self::new(&node.name, &node.address, node.role, node.machine.as_ref()).with_spec(spec);
        match &node.answer {
            Some(Answer::Foreign(_)) => "foreign".clone_into(&mut view.state),
            Some(Answer::Unusable(reason)) => view.note = Some(reason.clone()),
            _ => {}
        }
        if let Some(member) = node.machine.as_ref().and_then(|machine| machine.member.as_ref()) {
            view.is_healthy = member.stage == Stage::Running
                && member.unmet.is_empty()
                && matches!(view.etcd, None | Some("healthy"));
            let listed = api.nodes().into_iter().flatten().find(|it| member.node_name.as_ref() == Some(&it.name));
            view.set_node_object(listed, Some(member));
        }
        view
    }

    fn set_node_object(&mut self, listed: Option<&KubeNode>, member: Option<&Member>) {
        self.kubernetes = listed.cloned();
        if let (Some(listed), Some(member)) = (&mut self.kubernetes, member)
            && listed.is_from_earlier_boot(member)
        {
            listed.ready = false;
            self.is_healthy = false;
            self.note.get_or_insert_with(|| "the kubelet has not reported since the node booted".to_owned());
        }
    }

    fn with_spec(self, spec: Option<&NodeSpec>) -> Self {
        Self {
            pool: spec.map(|it| it.pool.clone()),
            is_out_of_service: spec.is_some_and(|it| it.is_out_of_service),
            ..self
        }
    }

    /// The note, after what the spec and the Node say of maintenance.
    pub(super) fn remarks(&self) -> String {
        let cordon = match &self.kubernetes {
            Some(listed) if listed.is_drained && listed.is_cordoned => Some("drained"),
            Some(listed) if listed.is_cordoned => Some("cordoned"),
            _ => None,
        };
        let parts = [self.is_out_of_service.then_some("maintenance: true"), cordon, self.note.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }

    pub(super) fn cells(&self) -> [String; 9] {
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".to_owned());
        let ready = |it: &KubeNode| format!("{} {}", if it.ready { "Ready" } else { "NotReady" }, it.kubelet_version);
        [
            self.name.clone(),
            or_dash(self.role.map(|role| role.to_string())),
            self.address.clone(),
            self.state.clone(),
            or_dash(self.talos.clone()),
            or_dash(self.etcd.map(str::to_owned)),
            or_dash(self.kubernetes.as_ref().map(ready)),
            or_dash(self.changes.map(|count| if count == 0 { "current".to_owned() } else { counted(count, "change") })),
            self.remarks(),
        ]
    }

    pub(super) fn json(&self) -> Value {
        let listed = self.kubernetes.as_ref();
        json!({
            "name": self.name,
            "pool": self.pool,
            "role": self.role.map(|role| role.to_string()),
            "address": self.address,
            "state": self.state,
            "healthy": self.is_healthy,
            "maintenance": self.is_out_of_service,
            "talosVersion": self.talos,
            "etcd": self.etcd,
            "ready": listed.map(|listed| listed.ready),
            "cordoned": listed.map(|listed| listed.is_cordoned),
            "kubeletVersion": listed.map(|listed| &listed.kubelet_version),
            "changes": self.changes,
            "note": self.note,
        })
    }
}
