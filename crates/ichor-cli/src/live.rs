//! Opening a live cluster, and planning against it.

use ichor_engine::{Access, StateFolder, Watcher};
use ichor_planner::{Action, Answer, Desired, Effect, Intent, Plan, Request, Step};
use ichor_spec::{Cluster, Lifecycle, NodeSpec};
use ichor_talos_config::Secrets;

use crate::Failure;
use crate::project::Project;
use crate::rules::SECRETS_LOST;
use crate::shared_secrets;

/// A cluster that is being observed.
pub(crate) struct Live {
    pub(crate) desired: Desired,
    pub(crate) watcher: Watcher,
}

impl Live {
    pub(crate) async fn open(project: &Project, secrets: Secrets) -> Result<Self, Failure> {
        let access = crate::rotation_file::access(project, &secrets).await?;
        Self::with(access, project.cluster.clone(), secrets).await
    }

    pub(crate) async fn with(access: Access, cluster: Cluster, secrets: Secrets) -> Result<Self, Failure> {
        let watcher = Watcher::start(access, &cluster).await?;
        Ok(Self { desired: Desired::new(cluster, secrets), watcher })
    }

    /// With no secrets yet, the plan uses placeholders, provided that no cluster exists that needs the real ones.
    pub(crate) async fn of(project: &Project) -> Result<Self, Failure> {
        let cluster = project.cluster.clone();
        if project.has_secrets() {
            return Self::open(project, project.secrets()?).await;
        }
        let watcher = Watcher::start(Access::anonymous(crate::providers::driver(&cluster)), &cluster).await?;
        let doubt = {
            let observed = watcher.observed();
            let answers = |node: &NodeSpec| {
                let addresses = [Some(&node.address), node.boot_address.as_ref()].into_iter().flatten();
                addresses.filter_map(|address| Some(observed.probe_result(address)?.answer.clone())).collect::<Vec<_>>()
            };
            let has_machines = observed.has_machines_of(&cluster.name);
            cluster.nodes.iter().find_map(|node| match answers(node) {
                _ if node.vm.is_some() => has_machines.then_some((node, "may be on an existing VM")),
                answers if matches!(answers.first(), Some(Answer::Foreign(_))) => Some((node, "is configured")),
                answers if answers.iter().any(|answer| matches!(answer, Answer::Machine(_))) => None,
                _ => Some((node, "does not answer, so it may be configured")),
            })
        };
        if let Some((node, doubt)) = doubt {
            return Err(SECRETS_LOST
                .finding(format!("{} does not exist, and {} {doubt}", cluster.secrets, node.name))
                .help(
                    "restore the file, or point `secrets` at the cluster's secrets file; for a new cluster, run `ichor \
                     init`",
                )
                .into());
        }
        Ok(Self { desired: Desired::new(cluster, Secrets::placeholder()), watcher })
    }

    /// Machines can be deleted when their secrets are lost. If the secrets exist, they must decrypt, and prove
    /// ownership.
    pub(crate) async fn to_delete(project: &Project) -> Result<Self, Failure> {
        let cluster = project.cluster.clone();
        if project.has_secrets() {
            return Self::open(project, project.secrets()?).await;
        }
        let watcher = Watcher::start(Access::anonymous(crate::providers::driver(&cluster)), &cluster).await?;
        Ok(Self { desired: Desired::new(cluster, Secrets::placeholder()), watcher })
    }

    /// The plan, with the findings of the checks that need I/O, such as those at the Image Factory.
    pub(crate) async fn plan(&mut self, request: &Request) -> Plan {
        if self.desired.cluster().provider.lifecycle() != Lifecycle::Delegated {
            if request.prune || !request.rebuild.is_empty() || request.intent == Intent::Down {
                self.watcher.watch_orphans(StateFolder::of(self.desired.cluster()).record().wiped_addresses()).await;
            } else if !matches!(request.intent, Intent::Backup | Intent::Shutdown) {
                self.watcher.look_at_orphans().await;
            }
        }
        self.watch_data(request).await;
        if may_interrupt_endpoint(request) {
            self.watcher.resolve_names(self.desired.cluster()).await;
        }
        let cluster = self.desired.cluster();
        let (observed, record) = (self.watcher.observed().clone(), StateFolder::of(cluster).record());
        let mut plan = ichor_planner::plan(&self.desired, request, &observed, &record, self.watcher.now());
        for finding in ichor_engine::check_images(cluster, &self.needing_images(&plan)).await {
            if finding.is_error() { &mut plan.refusals } else { &mut plan.findings }.push(finding);
        }
        for finding in ichor_engine::check_kubernetes_upgrade(&self.watcher, cluster, &plan).await {
            if finding.is_error() { &mut plan.refusals } else { &mut plan.findings }.push(finding);
        }
        let is_new = plan.steps().any(|step| matches!(step.action, Action::Bootstrap { .. }));
        if is_new {
            let with_running_cluster = shared_secrets::with_running_cluster(cluster, self.desired.secrets());
            plan.refusals.extend(with_running_cluster.or_else(|| shared_secrets::with_other_spec(cluster)));
        }
        plan.refusals.extend(ichor_engine::check_helm(plan.steps()).await.err());
        plan
    }

    /// Looks for the data that the run could destroy, or is to save.
    async fn watch_data(&mut self, request: &Request) {
        let replaces_machines = self.desired.cluster().provider.lifecycle() == Lifecycle::Delegated;
        let removes_nodes = request.prune || !request.replace.is_empty() || !request.rebuild.is_empty();
        if replaces_machines || removes_nodes || matches!(request.intent, Intent::Down | Intent::Restore) {
            self.watcher.watch_volumes().await;
        }
        if matches!(request.intent, Intent::Backup | Intent::Restore) {
            self.watcher.watch_databases(request.intent).await;
        }
    }

    /// The nodes that get their first config, or one with another installer.
    pub(crate) fn needing_images(&self, plan: &Plan) -> Vec<&NodeSpec> {
        let needs_image = |step: &&Step| match &step.action {
            Action::Configure { .. } | Action::Upgrade(_) => true,
            Action::Provide(operation) => operation.effect() == Effect::Creates,
            Action::Update { changes, .. } => {
                changes.iter().any(|it| matches!(&*it.path, "machine.install.image" | "installer.image"))
            }
            _ => false,
        };
        // Under Cluster API, steps belong to a pool or to the cluster, and not to a node.
        let cluster = self.desired.cluster();
        if cluster.provider.lifecycle() == Lifecycle::Delegated {
            return cluster.nodes.iter().filter(|_| plan.steps().any(|step| needs_image(&step))).collect();
        }
        let needs_one =
            |node: &&NodeSpec| plan.steps().filter(needs_image).any(|it| it.subject.node() == Some(&node.name));
        cluster.nodes.iter().filter(needs_one).collect()
    }
}

/// The others do not wait for DNS, whose server may be the first thing that a power cut stops.
fn may_interrupt_endpoint(request: &Request) -> bool {
    match request.intent {
        Intent::Up | Intent::Reboot | Intent::Restore | Intent::Rotate => true,
        Intent::Shutdown => request.only.is_some(),
        Intent::Down | Intent::Backup | Intent::Drain | Intent::Uncordon => false,
    }
}
